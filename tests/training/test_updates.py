"""Updates that have no class of their own, sparse ones, and what else a train op moves."""

import pytest
import tensorflow as tf
import tf_keras
import torch
from harness import assert_close, tf1, variable
from resuming import (
    classifier,
    cross_entropy,
    embedding_classifier,
    lstm,
    made_up_feed,
    minimising,
    port,
    resume,
    saved_run,
)
from tf2torch.templates.training.lookups import Lookups

train, legacy = tf1.train, tf_keras.optimizers.legacy
slow = pytest.mark.slow


def step():
    return train.get_or_create_global_step()


def rising_momentum():
    return train.MomentumOptimizer(0.1, 0.9 - 1 / tf.cast(step() + 2, tf.float32), True)


def keras(make):
    """Keras' optimisers, as a TensorFlow 1 graph uses them."""
    return lambda loss: tf.group(make().get_updates(loss, tf1.trainable_variables()))


def own(make):
    return lambda loss: minimising(loss, make())[1]


def case(name, *values, marks=()):
    return pytest.param(*values, id=name, marks=marks)


@pytest.mark.parametrize(
    ("minimise", "kind"),
    [
        case(
            "ftrl",
            own(lambda: train.FtrlOptimizer(0.1, -0.4, 0.2, 0.01, 0.1)),
            "GraphFtrl",
        ),
        case(
            "shrinking",
            own(
                lambda: train.FtrlOptimizer(
                    0.1, l2_shrinkage_regularization_strength=0.1
                )
            ),
            "GraphFtrlV2",
            marks=slow,
        ),
        case(
            "proximal",
            own(lambda: train.ProximalAdagradOptimizer(0.1, 0.2, 0.05, 0.1)),
            "GraphProximalAdagrad",
            marks=slow,
        ),
        case(
            "proximal_sgd",
            own(lambda: train.ProximalGradientDescentOptimizer(0.1, 0.05, 0.1)),
            "GraphProximalGradientDescent",
            marks=slow,
        ),
        case(
            "dual",
            own(lambda: train.AdagradDAOptimizer(0.1, step(), 0.2, 0.01, 0.1)),
            "GraphAdagradDA",
            marks=slow,
        ),
        case("momentum", own(rising_momentum), "GraphMomentum", marks=slow),
        case(
            "amsgrad",
            keras(lambda: legacy.Adam(0.05, 0.8, 0.5, 0.01, True)),
            "GraphAdamWithAmsgrad",
            marks=slow,
        ),
        case("adamax", keras(lambda: legacy.Adamax(0.05)), "GraphAdaMax", marks=slow),
        case(
            "nadam", keras(lambda: legacy.Nadam(0.05, epsilon=0.01)), "GraphOptimizer"
        ),
        case(
            "rmsprop",
            keras(lambda: legacy.RMSprop(0.01, epsilon=0.01, centered=True)),
            "GraphOptimizer",
            marks=slow,
        ),
    ],
)
def test_an_update_without_a_class_is_printed(minimise, kind, tmp_path):
    def build():
        loss = cross_entropy(classifier(resource=True))
        return loss, minimise(loss)

    assert type(resume(build, tmp_path).trainer.optimizer).__name__ == kind


def spelled(update, network=classifier):
    """`update` gives the assignments for one variable and its gradient."""

    def build():
        loss, variables = tf.reduce_mean(network() ** 2), tf1.trainable_variables()
        gradients = tf.tuple(tf.gradients(loss, variables))
        rate = train.polynomial_decay(0.05, step(), 10, 0.01)
        assignments = [update(v, g, rate) for v, g in zip(variables, gradients)]
        with tf.control_dependencies(tf.nest.flatten(assignments)):
            return loss, step().assign(step() + 1)

    return build


def slot(v, name):
    return tf1.Variable(
        tf.zeros(v.shape), False, name=f"{v.op.name}/{name}", use_resource=False
    )


def bert(v, gradient, rate, trust=lambda v, direction: 1):
    m, s = slot(v, "adam_m"), slot(v, "adam_v")
    new_m, new_s = 0.9 * m + 0.1 * gradient, 0.99 * s + 0.01 * tf.square(gradient)
    direction = new_m / (tf.sqrt(new_s) + 0.01)
    if "bias" not in v.name:
        direction += 0.1 * v
    return (
        v.assign(v - rate * (trust(v, direction) * direction)),
        m.assign(new_m),
        s.assign(new_s),
    )


@pytest.mark.parametrize("before", [0, 3], ids=["fresh", "resumed"])
def test_adamw_in_primitive_ops_is_one_class_with_two_groups(before, tmp_path):
    resumed = resume(spelled(bert), tmp_path, before)
    optimizer = resumed.trainer.optimizer
    assert [group["weight_decay"] for group in optimizer.param_groups] == [0.1, 0]
    assert list(next(iter(optimizer.state.values()))) == ["adam_m", "adam_v"]
    assert resumed.source.count("def updated") == 1


def test_a_decay_leaves_out_the_forget_bias_that_is_folded_in(tmp_path):
    def decaying(v, gradient, rate):
        return v.assign(0.9 * v - rate * gradient)

    assert ".unfold(" in resume(spelled(decaying, lstm), tmp_path).source


@slow
def test_an_update_may_take_each_variables_norm(tmp_path):
    def lamb(v, gradient, rate):
        return bert(v, gradient, rate, lambda v, d: tf.norm(v) / (tf.norm(d) + 0.1))

    assert resume(spelled(lamb), tmp_path).source.count("def updated") == 1


@slow
def test_weights_that_are_clipped_after_the_update(tmp_path):
    def build():
        loss, train_op = minimising(cross_entropy(classifier(resource=True)))
        with tf.control_dependencies([train_op]):
            clips = [
                v.assign(tf.clip_by_value(v.read_value(), -0.2, 0.2))
                for v in tf1.trainable_variables()
            ]
        return loss, tf.group(clips)

    assert all(p.abs().max() <= 0.2 for p in resume(build, tmp_path).trainer.trained)


def applying(transform, make, network=classifier):
    def build():
        loss, variables = cross_entropy(network()), tf1.trainable_variables()
        gradients = transform(tf.gradients(loss, variables, gate_gradients=True))
        return loss, make().apply_gradients(zip(gradients, variables), step())

    return build


def momentum():
    return train.MomentumOptimizer(0.3, 0.8)


def test_gradients_that_are_scaled_and_clipped_unevenly(tmp_path):
    def transform(gs):
        limit = tf1.placeholder(tf.float32, [], name="limit")
        return [
            tf.clip_by_value(gs[0] * 3, -limit, limit),
            *tf.clip_by_global_norm(gs[1:], 0.2)[0],
        ]

    resumed = resume(applying(transform, momentum), tmp_path)
    assert type(resumed.trainer.optimizer) is torch.optim.SGD
    assert "p.grad.mul_(3.0)" in resumed.source


def test_an_update_along_an_axis_sees_tensorflows_arrangement(tmp_path):
    def transform(gs):
        centred = gs[0] - tf.reduce_mean(gs[0], [0, 1, 2], keepdims=True)
        first_row_held = tf.concat([tf.zeros([1, 3]), gs[1][1:]], 0)
        return [centred, tf.clip_by_norm(first_row_held, 0.1, [0]), gs[2]]

    source = resume(applying(transform, momentum), tmp_path).source
    assert source.count(".arrange(") == 2


@slow
def test_a_variable_that_is_given_zeros_for_a_gradient(tmp_path):
    def build():
        loss, _ = cross_entropy(classifier()), variable("unused", 2)
        variables = tf1.trainable_variables()
        gradients = [
            *tf.gradients(loss, variables[:-1], gate_gradients=True),
            tf.zeros([2]),
        ]
        clipped, _ = tf.clip_by_global_norm(gradients, 0.1)
        return loss, momentum().apply_gradients(zip(clipped, variables))

    assert type(resume(build, tmp_path).trainer.optimizer) is torch.optim.SGD


def wide_embedding():
    """Most rows are never looked up after the first steps."""
    tokens = tf1.placeholder(tf.int32, [None, 2], name="tokens")
    offset = tf.cast(tf1.placeholder(tf.float32, [], name="offset") * 100, tf.int32)
    x = tf.gather(variable("table", 9, 5, use_resource=False), tokens + offset)
    return tf.matmul(tf.reduce_mean(x, 1), variable("kernel", 5, 3), name="logits")


@pytest.mark.parametrize("before", [case("fresh", 0, marks=slow), case("resumed", 1)])
@pytest.mark.parametrize(
    "make",
    [
        case("momentum", momentum),
        case("rmsprop", lambda: train.RMSPropOptimizer(0.05, 0.8, 0.5, 0.1)),
        case("adadelta", lambda: train.AdadeltaOptimizer(0.7, 0.8, 0.01), marks=slow),
        case("ftrl", lambda: train.FtrlOptimizer(0.1, -0.5, 0.2, 0.01), marks=slow),
    ],
)
def test_a_sparse_update_moves_only_the_rows_that_are_used(make, before, tmp_path):
    resumed = resume(applying(list, make, wide_embedding), tmp_path, before)
    assert "self.lookups.step(self.optimizer)" in resumed.source


@pytest.mark.parametrize(
    "transform",
    [
        case("global", lambda gs: tf.clip_by_global_norm(gs, 0.1)[0]),
        case("own", lambda gs: [tf.clip_by_norm(g, 0.05) for g in gs], marks=slow),
        case("value", lambda gs: [tf.clip_by_value(g, -0.01, 0.01) for g in gs]),
    ],
)
@pytest.mark.parametrize(
    "make",
    [momentum, case("sgd", lambda: train.GradientDescentOptimizer(0.5), marks=slow)],
)
def test_a_sparse_gradient_is_clipped_before_repeats_are_summed(
    make, transform, tmp_path
):
    assert (
        "with self.lookups"
        in resume(applying(transform, make, embedding_classifier), tmp_path).source
    )


@slow
def test_an_update_that_decays_only_the_rows_that_are_used(tmp_path):
    """As tf.contrib's AdamW does, before Adam moves every row."""

    class DecayingAdam(train.AdamOptimizer):
        def _apply_sparse(self, gradient, table):
            with tf.control_dependencies([gradient.values]):
                rows = tf.gather(table, gradient.indices)
            with tf.control_dependencies(
                [tf1.scatter_add(table, gradient.indices, -0.1 * rows)]
            ):
                return super()._apply_sparse(gradient, table)

    build = applying(list, lambda: DecayingAdam(0.05, epsilon=0.01), wide_embedding)
    assert "torch.where(used" in resume(build, tmp_path, 1).source


@slow
def test_a_limit_that_follows_the_gradients_norm(tmp_path):
    def transform(gs):
        usual = tf1.Variable(0.1, False, name="lambda", use_resource=False)
        limit = usual.assign(0.5 * usual + 0.25 * tf.linalg.global_norm(gs))
        return tf.clip_by_global_norm(gs, limit)[0]

    assert (
        "self.lambda_ = "
        in resume(applying(transform, momentum, embedding_classifier), tmp_path).source
    )


def test_a_bag_uses_its_rows_but_not_its_padding():
    bag = torch.nn.EmbeddingBag(4, 2, mode="sum")
    with Lookups([bag.weight], bag) as lookups:
        total = bag(
            torch.tensor([[2, 0], [3, 2]]), None, torch.tensor([[1.0, 0], [1, 1]])
        )
    total.sum().backward()
    assert lookups.used(bag.weight).flatten().tolist() == [False, False, True, True]
    assert lookups.parts(bag.weight)[0].equal(bag.weight.grad)


def accumulating(loss, variables):
    """As gpt-2-simple does: three ops, of which the second may run any number of times."""
    totals = [slot(v, "total") for v in variables]
    count = tf1.Variable(0.0, False, name="count", use_resource=False)
    clear = tf.group([v.assign(tf.zeros_like(v)) for v in (*totals, count)])
    adding = [t.assign_add(g) for t, g in zip(totals, tf.gradients(loss, variables))]
    add = tf.group(*adding, count.assign_add(1.0))
    optimizer = train.AdamOptimizer(0.05, epsilon=0.01)
    return [
        clear,
        add,
        optimizer.apply_gradients((t / count, v) for t, v in zip(totals, variables)),
    ]


def test_gradients_that_add_up_over_batches(tmp_path):
    def build():
        loss = cross_entropy(classifier())
        return loss, accumulating(loss, tf1.trainable_variables())

    session, (_, (clear, add, apply)), checkpoint = saved_run(build, tmp_path, 2)
    resumed = port(checkpoint, tmp_path, outputs=["logits"], verify=True)
    assert "trainer" in resumed.conversion.verification.checks
    first, second = (made_up_feed(session.graph, seed) for seed in (5, 6))
    for op, feed in ((clear, {}), (add, first), (add, second), (apply, {})):
        session.run(op, feed)
    image, label = map(torch.from_numpy, first.values())
    resumed.trainer.accumulate(image.permute(0, 3, 1, 2), label)
    resumed.step(second)
    variables = {v.op.name: v for v in session.graph.get_collection("variables")}
    resumed.assert_weights(session.run(variables), 2e-5)


@slow
def test_gradients_that_one_op_applies_every_other_step(tmp_path):
    def build():
        loss, variables = cross_entropy(classifier(True)), tf1.trainable_variables()
        totals = [
            tf1.Variable(tf.zeros(v.shape), False, name=f"{v.op.name}/total")
            for v in variables
        ]
        adding = [
            t.assign_add(g) for t, g in zip(totals, tf.gradients(loss, variables))
        ]
        counter = step()

        def apply():
            with tf.control_dependencies(
                [momentum().apply_gradients(zip(map(tf.identity, totals), variables))]
            ):
                return tf.group([t.assign(tf.zeros(t.shape)) for t in totals])

        with tf.control_dependencies(adding):
            applied = tf.cond(tf.equal(counter % 2, 1), apply, tf.no_op)
        with tf.control_dependencies([applied]):
            return loss, counter.assign_add(1)

    tf1.disable_control_flow_v2()
    try:
        assert "step % 2 == 1" in resume(build, tmp_path).source
    finally:
        tf1.enable_control_flow_v2()


@slow
def test_dynamic_loss_scaling(tmp_path):
    def build():
        scale = tf1.mixed_precision.DynamicLossScale(4.0, increment_period=2)
        optimizer = tf1.mixed_precision.MixedPrecisionLossScaleOptimizer(
            momentum(), scale
        )
        loss = cross_entropy(classifier(resource=True))
        return loss * scale(), minimising(loss, optimizer)[1]

    resumed = resume(build, tmp_path)
    assert resumed.trainer.state_dict()["current_loss_scale"] == 64


def test_averaged_weights_are_kept_with_the_trainer(tmp_path):
    def build():
        loss, train_op = minimising(cross_entropy(classifier(resource=True)))
        with tf.control_dependencies([train_op]):
            averages = train.ExponentialMovingAverage(0.9, step())
            return loss, averages.apply(tf1.trainable_variables())

    resumed = resume(build, tmp_path)
    assert not resumed.conversion.differences
    shadows = {
        k.removesuffix("/ExponentialMovingAverage"): a
        for k, a in sorted(resumed.arrays.items())
    }
    saved = resumed.trainer.state_dict()["averages_slots"]
    assert len(saved) == 3
    for key, own in saved.items():
        assert_close(
            own["average"].numpy(), resumed.recipes[key].evaluate(shadows), 2e-5
        )


def test_a_target_network_follows_in_the_module(tmp_path):
    def build():
        x = tf1.placeholder(tf.float32, [None, 4], name="x")
        online, target = variable("online/kernel", 4, 3), variable(
            "target/kernel", 4, 3, trainable=False
        )
        error = tf.matmul(x, online, name="logits") - 1 - tf.matmul(x, target)
        loss, train_op = minimising(tf.reduce_mean(error**2))
        with tf.control_dependencies([train_op]):
            return loss, target.assign(0.7 * target + 0.3 * online)

    assert (
        "move_followers(self.net, self.followers, 0.3)"
        in resume(build, tmp_path).source
    )


def test_spectral_norm_updates_its_vector(tmp_path):
    def build():
        x = tf1.placeholder(tf.float32, [None, 4], name="x")
        kernel, u = variable("kernel", 4, 3), variable("u", 1, 3, trainable=False)
        v = tf.stop_gradient(
            tf.math.l2_normalize(tf.matmul(u, kernel, transpose_b=True))
        )
        new_u = tf.stop_gradient(tf.math.l2_normalize(v @ kernel))
        sigma = tf.matmul(v @ kernel, new_u, transpose_b=True)
        loss, train_op = minimising(
            cross_entropy(tf.matmul(x, kernel / sigma, name="logits"))
        )
        with tf.control_dependencies([train_op]):
            return loss, u.assign(new_u)

    assert [tuple(b.shape) for b in resume(build, tmp_path).trainer.net.buffers()] == [
        (1, 3)
    ]


@slow
def test_an_average_of_the_loss_is_a_known_difference(tmp_path):
    def build():
        loss = cross_entropy(classifier())
        with tf.control_dependencies(
            [train.ExponentialMovingAverage(0.9).apply([loss])]
        ):
            return minimising(tf.identity(loss, name="total_loss"))

    (difference,) = resume(build, tmp_path).conversion.differences
    assert "loss/ExponentialMovingAverage" in difference
