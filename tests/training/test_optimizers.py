"""Each optimiser, schedule and kind of clipping takes TensorFlow's steps."""

import io

import pytest
import tensorflow as tf
import tf_keras
import torch
from harness import import_file, tf1
from resuming import (
    classifier,
    cross_entropy,
    embedding_classifier,
    made_up_feed,
    minimising,
    port,
    resume,
    saved_run,
)

import tf2torch

train, legacy = tf1.train, tf_keras.optimizers.legacy

# Large epsilons show where each is added.
OPTIMIZERS = {
    "sgd": (lambda: train.GradientDescentOptimizer(0.1), "SGD"),
    "momentum": (lambda: train.MomentumOptimizer(0.1, 0.8), "SGD"),
    "nesterov": (lambda: train.MomentumOptimizer(0.1, 0.8, use_nesterov=True), "SGD"),
    "adam": (lambda: train.AdamOptimizer(0.05, 0.8, 0.95, 0.01), "TensorFlowAdam"),
    "adam_without_momentum": (
        lambda: train.AdamOptimizer(0.05, 0.0, epsilon=0.01),
        "TensorFlowAdam",
    ),
    "rmsprop": (
        lambda: train.RMSPropOptimizer(0.05, 0.8, epsilon=0.1),
        "TensorFlowRMSprop",
    ),
    "centered": (
        lambda: train.RMSPropOptimizer(0.05, 0.8, 0.5, 0.1, centered=True),
        "TensorFlowRMSprop",
    ),
    "adagrad": (lambda: train.AdagradOptimizer(0.1, 0.3), "Adagrad"),
    "adadelta": (lambda: train.AdadeltaOptimizer(0.7, 0.8, 0.01), "Adadelta"),
}


@pytest.mark.parametrize("before", [0, 3], ids=["fresh", "resumed"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer(name, before, tmp_path):
    make, kind = OPTIMIZERS[name]

    def build():
        return minimising(cross_entropy(classifier(resource=before == 0)), make())

    resumed = resume(build, tmp_path, before)
    assert type(resumed.trainer.optimizer).__name__ == kind
    assert resumed.trainer.global_step == before + 5


def decaying():
    return tf_keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5)


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: legacy.SGD(0.1, 0.8, nesterov=True), "SGD"),
        (lambda: legacy.SGD(decaying(), 0.8), "KerasSGD"),
        (lambda: legacy.SGD(decaying(), 0.8, nesterov=True), "KerasSGD"),
        (lambda: legacy.Adam(0.05, epsilon=0.01, decay=0.1), "TensorFlowAdam"),
        (lambda: legacy.RMSprop(0.01, momentum=0.5, epsilon=0.1), "TensorFlowRMSprop"),
        (lambda: legacy.Adagrad(0.1, epsilon=0.1), "Adagrad"),
    ],
)
def test_keras_optimizer_in_a_graph(make, kind, tmp_path):
    def build():
        loss = cross_entropy(classifier(resource=True))
        return loss, tf.group(make().get_updates(loss, tf1.trainable_variables()))

    assert type(resume(build, tmp_path).trainer.optimizer).__name__ == kind


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("name", ["sgd", "adam", "adagrad"])
def test_sparse_updates_that_equal_dense_ones(name, resource, tmp_path):
    make, kind = OPTIMIZERS[name]
    resumed = resume(
        lambda: minimising(cross_entropy(embedding_classifier(resource)), make()),
        tmp_path,
    )
    assert type(resumed.trainer.optimizer).__name__ == kind


SCHEDULES = {
    "staircase": lambda step: train.exponential_decay(
        0.1, step, 2, 0.5, staircase=True
    ),
    "natural": lambda step: train.natural_exp_decay(0.1, step, 2, 0.5),
    "inverse_time": lambda step: train.inverse_time_decay(0.1, step, 2, 0.5),
    "polynomial": lambda step: train.polynomial_decay(0.1, step, 6, 0.01, power=2),
    "cycling": lambda step: train.polynomial_decay(0.1, step, 3, 0.01, cycle=True),
    "piecewise": lambda step: train.piecewise_constant(step, [3, 5], [0.1, 0.03, 0.2]),
    "cosine": lambda step: train.cosine_decay(0.1, step, 6, alpha=0.1),
    "restarts": lambda step: train.cosine_decay_restarts(0.1, step, 2),
    "warm_up": lambda step: tf.cond(
        step < 5, lambda: 0.02 * tf.cast(step, tf.float32), lambda: tf.constant(0.03)
    ),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule(name, tmp_path):
    def build():
        rate = SCHEDULES[name](train.get_or_create_global_step())
        return minimising(
            cross_entropy(classifier()), train.MomentumOptimizer(rate, 0.5)
        )

    source = resume(build, tmp_path).source
    assert source.startswith("def scheduled_rate(step: int)")
    if name == "staircase":
        assert "return 0.1 * 0.5 ** math.floor(step / 2)" in source


@pytest.mark.parametrize(
    ("scale", "argument"), [(None, "learning_rate"), (2.0, "base")]
)
def test_a_fed_rate_is_an_argument(scale, argument, tmp_path):
    def build():
        rate = tf1.placeholder(tf.float32, [], name="base")
        optimizer = train.GradientDescentOptimizer(rate * scale if scale else rate)
        return minimising(cross_entropy(classifier()), optimizer)

    inputs = resume(build, tmp_path).conversion.training_inputs
    assert [port.name for port in inputs] == ["image", "label", argument]


def test_a_rate_in_a_variable_keeps_its_saved_value(tmp_path):
    def build():
        rate = tf1.Variable(0.07, trainable=False, name="rate")
        loss = cross_entropy(classifier())
        return loss, train.AdamOptimizer(rate, epsilon=0.01).minimize(loss)

    resumed = resume(build, tmp_path)
    assert "lr=0.07" in resumed.source
    assert (
        resumed.trainer.global_step == 8
    ), "Adam's own count stands in for a global step"


def transforming(transform, network=classifier):
    def build():
        loss, variables = cross_entropy(network()), tf1.trainable_variables()
        # Without the gate, TensorFlow may update a variable that a gradient still needs.
        gradients = transform(tf.gradients(loss, variables, gate_gradients=True))
        return loss, train.GradientDescentOptimizer(0.5).apply_gradients(
            zip(gradients, variables)
        )

    return build


@pytest.mark.parametrize(
    ("transform", "call"),
    [
        (
            lambda gs: tf.clip_by_global_norm(gs, 0.5)[0],
            "clip_grad_norm_(self.trained, 0.5)",
        ),
        (lambda gs: [tf.clip_by_norm(g, 0.3) for g in gs], "clip_grad_norm_(p, 0.3)"),
        (lambda gs: [tf.clip_by_value(g, -0.1, 0.1) for g in gs], "clip_grad_value_"),
        (
            lambda gs: [tf.clip_by_value(g, -0.02, 0.1) for g in gs],
            "clamp_(-0.02, 0.1)",
        ),
    ],
)
def test_clipping(transform, call, tmp_path):
    assert call in resume(transforming(transform), tmp_path).source


def test_only_the_listed_variables_train(tmp_path):
    def build():
        return minimising(
            cross_entropy(classifier()), var_list=tf1.trainable_variables("dense")
        )

    assert len(resume(build, tmp_path).trainer.trained) == 2


def two_optimizers():
    logits = classifier()
    minimising(cross_entropy(logits), train.AdamOptimizer())
    return minimising(tf.reduce_mean(logits**2, name="small"))


def test_loss_chooses_among_optimizers(tmp_path):
    resumed = resume(two_optimizers, tmp_path, loss="small")
    assert [port.name for port in resumed.conversion.training_inputs] == ["image"]


def with_optimizer(make, network=classifier):
    return lambda: minimising(cross_entropy(network()), make())


def decaying_weights():
    loss, train_op = minimising(cross_entropy(classifier()))
    bias = tf1.trainable_variables()[-1]
    return loss, tf.group(train_op, bias.assign_sub(0.1 * bias, name="decay"))


def without_optimizer():
    return cross_entropy(classifier()), tf.no_op()


def clipped_in_the_backward_pass():
    clipped = tf.custom_gradient(
        lambda x: (tf.identity(x), lambda gradient: tf.clip_by_value(gradient, -1, 1))
    )
    return minimising(cross_entropy(clipped(classifier())))


def another_networks_gradients():
    loss, local = cross_entropy(classifier()), tf1.trainable_variables()
    shared = [tf1.Variable(tf.zeros(v.shape)) for v in local]
    return loss, train.AdamOptimizer().apply_gradients(
        zip(tf.gradients(loss, local), shared)
    )


def fed_gradients():
    loss, variables = cross_entropy(classifier()), tf1.trainable_variables()
    fed = [(tf1.placeholder(tf.float32, v.shape), v) for v in variables]
    return loss, train.AdamOptimizer().apply_gradients(fed)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (decaying_weights, "AssignSub at 'decay'.* races"),
        (without_optimizer, "holds none"),
        (fed_gradients, "ApplyAdam.* are fed"),
        (clipped_in_the_backward_pass, "custom gradient.*more than scale"),
        (another_networks_gradients, "one network to the variables of another"),
        (
            transforming(lambda gs: tf.clip_by_global_norm([*gs, gs[0] + 1], 1)[0]),
            "no optimiser applies",
        ),
    ],
)
def test_refusals(build, message, tmp_path):
    *_, checkpoint = saved_run(build, tmp_path, 0)
    with pytest.raises(tf2torch.Refusal, match=message):
        port(checkpoint, tmp_path / "out", outputs=["logits"])
    assert not (tmp_path / "out").exists()


def test_training_excludes_for_inference(tmp_path):
    with pytest.raises(tf2torch.Refusal, match="--for-inference"):
        tf2torch.convert(
            "model", tmp_path / "net.py", training=True, for_inference=True
        )


def test_a_trainer_saves_and_resumes_itself(tmp_path):
    build = with_optimizer(OPTIMIZERS["adam"][0])
    resumed = resume(build, tmp_path)
    saved = io.BytesIO()
    torch.save([resumed.trainer.net.state_dict(), resumed.trainer.state_dict()], saved)
    with tf.Graph().as_default() as graph:
        build()
    feeds = [made_up_feed(graph, seed) for seed in range(3)]
    losses = list(map(resumed.step, feeds))

    weights, state = torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
    model = import_file(tmp_path / "net.py").Net()
    model.load_state_dict(weights)
    resumed.trainer = type(resumed.trainer)(model)
    resumed.trainer.load_state_dict(state)
    assert list(map(resumed.step, feeds)) == losses


def test_without_weights_there_is_no_state(tmp_path):
    *_, checkpoint = saved_run(with_optimizer(OPTIMIZERS["adam"][0]), tmp_path, 1)
    for file in [*tmp_path.glob("*.data*"), *tmp_path.glob("*.index")]:
        file.unlink()
    ported = port(f"{checkpoint}.meta", tmp_path, load_state=False, no_weights=True)
    assert ported.trainer.global_step == 0
    assert not (tmp_path / "net_training.pt").exists()


def test_a_bare_graph_trains_the_table_that_only_adams_slots_move(tmp_path):
    def build():
        loss = cross_entropy(embedding_classifier(resource=True))
        return minimising(loss, train.AdamOptimizer())

    session, _, checkpoint = saved_run(build, tmp_path, 1)
    graph = train.write_graph(session.graph_def, str(tmp_path), "graph.pb", False)
    options = {"checkpoint": checkpoint, "outputs": ["logits"], "verify": True}
    resumed = port(graph, tmp_path, **options)
    assert all(p.requires_grad for p in resumed.trainer.model.parameters())
    assert resumed.conversion.verification.status == "verified"
