"""The loss is found, cut from the network and printed with PyTorch's own functions."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from harness import normal, tf1, variable
from resuming import (
    classifier,
    cross_entropy,
    lstm,
    minimising,
    port,
    resume,
    saved_run,
)

import tf2torch

losses = tf1.losses


def indices(logits):
    return tf1.placeholder(tf.int64, logits.shape[:-1], name="label")


def targets(logits):
    return tf1.placeholder(tf.float32, logits.shape, name="target")


def pixel_logits():
    image = tf1.placeholder(tf.float32, [None, 4, 5, 2], name="image")
    return tf.nn.conv2d(image, variable("kernel", 3, 3, 2, 3), 1, "SAME", name="logits")


def masked_one_hot(y):
    label = indices(y) * 2  # 4 lies outside the classes
    each = tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(label, 3), y)
    return tf.reduce_mean(each * tf.cast(label < 3, tf.float32))


def dice(y):
    chances, truth = tf.nn.softmax(y), tf.one_hot(indices(y), 3)
    return 1 - 2 * tf.reduce_sum(chances * truth) / tf.reduce_sum(chances + truth)


def class_weighted(y):
    label = indices(y)
    return losses.sparse_softmax_cross_entropy(
        label, y, tf.gather([1.0, 2.0, 0.0], label)
    )


LOSSES = {
    "sparse": (
        lambda y: losses.sparse_softmax_cross_entropy(indices(y), y),
        "return F.cross_entropy(logits, label",
    ),
    "one_hot": (
        lambda y: losses.softmax_cross_entropy(tf.one_hot(indices(y), 3), y),
        "return F.cross_entropy(logits, label",
    ),
    "summed": (
        lambda y: 0.1
        * tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(indices(y), y)),
        'reduction="sum"',
    ),
    "soft": (
        lambda y: losses.softmax_cross_entropy(tf.nn.softmax(targets(y)), y),
        "cross_entropy(",
    ),
    "sigmoid": (
        lambda y: losses.sigmoid_cross_entropy(targets(y), y),
        "return F.binary_cross_entropy_with_logits(logits, target)",
    ),
    "squared": (
        lambda y: losses.mean_squared_error(targets(y), y),
        "return F.mse_loss(logits, target)",
    ),
    "absolute": (
        lambda y: tf.reduce_mean(tf.abs(targets(y) - y)),
        "return F.l1_loss(logits, target)",
    ),
    "huber": (lambda y: losses.huber_loss(targets(y), y), "abs()"),
    "masked_one_hot": (masked_one_hot, "cross_entropy("),
    "class_weighted": (class_weighted, "[1.0, 2.0, 0.0]"),
    "silu": (lambda y: tf.reduce_mean(tf.nn.silu(y) * targets(y)), "silu"),
    "dice": (dice, "softmax(dim=1)"),
    "not_a_scalar": (lambda y: 0.01 * tf.square(y - targets(y)), ".sum()"),
}


@pytest.mark.parametrize("network", [classifier, pixel_logits])
@pytest.mark.parametrize("name", LOSSES)
def test_loss(name, network, tmp_path):
    make, printed = LOSSES[name]
    resumed = resume(lambda: minimising(make(network())), tmp_path, before=1)
    assert printed in resumed.loss_source
    assert len(resumed.conversion.outputs) == 1


@pytest.mark.parametrize("name", ["sparse", "class_weighted"])
def test_labels_may_have_any_width(name, tmp_path):
    *_, checkpoint = saved_run(
        lambda: minimising(LOSSES[name][0](classifier())), tmp_path, 0
    )
    trainer = port(checkpoint, tmp_path, outputs=["logits"]).trainer
    image, label = torch.ones(3, 2, 4, 5), torch.tensor([2, 0, 1])
    for dtype in (torch.uint8, torch.int16, torch.int32):
        assert trainer.loss(image, label.to(dtype)) == trainer.loss(image, label)


def test_the_module_also_returns_the_logits(tmp_path):
    def build():
        logits = classifier()
        tf.nn.softmax(logits, name="chances")
        return minimising(cross_entropy(logits))

    conversion = resume(build, tmp_path, outputs=["chances"], verify=True).conversion
    assert [port.name for port in conversion.outputs] == ["chances", "logits"]
    assert conversion.verification.status == "verified"


def test_layers_and_variables_that_only_the_loss_uses_join_the_module(tmp_path):
    def build():
        logits = classifier()
        side = tf.matmul(tf.tanh(logits), variable("side/kernel", 3, 2))
        error = tf.reduce_mean(tf.square(side - targets(side)))
        doubt = variable("doubt", 1)
        return minimising(
            cross_entropy(logits) + tf.reduce_sum(error * tf.exp(-doubt) + doubt)
        )

    assert len(resume(build, tmp_path).trainer.trained) == 5


def test_a_loss_on_the_input_needs_no_label(tmp_path):
    def build():
        x = tf1.placeholder(tf.float32, [None, 4, 5, 2], name="x")
        y = tf.nn.conv2d(
            x / 2, variable("kernel", 3, 3, 2, 2), 1, "SAME", name="logits"
        )
        return minimising(tf.reduce_mean(tf.square(x / 2 - y)))

    conversion = resume(build, tmp_path).conversion
    assert (len(conversion.training_inputs), len(conversion.outputs)) == (1, 1)


def regularised(penalty):
    def build():
        loss = cross_entropy(classifier(resource=True))
        total = tf.add_n([loss, penalty(tf1.trainable_variables())], name="total")
        tf.add(total, 1.0, name="for_a_summary")
        gradients = tf.gradients(total, tf1.trainable_variables())
        optimizer = tf1.train.GradientDescentOptimizer(0.1)
        return total, optimizer.apply_gradients(
            zip(gradients, tf1.trainable_variables())
        )

    return build


@pytest.mark.parametrize(
    ("penalty", "printed"),
    [
        (
            lambda ws: 0.02 * tf.add_n([tf.nn.l2_loss(w) for w in ws]),
            "for p in self.trained",
        ),
        (
            lambda ws: sum(tf.reduce_sum(0.01 * tf.abs(w)) for w in ws[:2]),
            "p.abs().sum() for p in self.regularised",
        ),
        (
            lambda ws: tf.nn.l2_loss(ws[0]) + 0.1 * tf.nn.l2_loss(ws[1]),
            "0.05 * self.net.get_parameter(",
        ),
        (
            lambda ws: tf.reduce_sum(tf.reduce_max(ws[0], [0, 2]))
            + tf.reduce_sum(ws[1][3] ** 2),
            ".permute(",
        ),
    ],
)
def test_regularisation_refers_to_the_parameters(penalty, printed, tmp_path):
    resumed = resume(regularised(penalty), tmp_path)
    assert printed in resumed.loss_source
    assert any("`total:0`" in note for note in resumed.conversion.notes)


def test_a_fixed_batch_is_freed_in_the_loss_too(tmp_path):
    def build():
        x = tf1.placeholder(tf.float32, [4, 5], name="x")
        return minimising(
            cross_entropy(tf.matmul(x, variable("kernel", 5, 3), name="logits"))
        )

    trainer = resume(build, tmp_path).trainer
    x, label = torch.randn(2, 5), torch.tensor([0, 2])
    np.testing.assert_allclose(
        trainer.loss(x, label).item(),
        trainer.loss(x.repeat(2, 1), label.repeat(2)).item(),
        1e-6,
    )


def test_constants_of_a_fixed_batch_are_written_briefly(tmp_path):
    def build():
        x = tf1.placeholder(tf.float32, [20, 5], name="x")
        logits = tf.matmul(x, variable("kernel", 5, 3), name="logits")
        picked = tf.gather(
            tf.reshape(logits, [-1]), np.arange(20) * 3 + indices(logits)
        )
        return minimising(losses.sigmoid_cross_entropy(targets(picked), picked))

    source = resume(build, tmp_path).loss_source
    assert "torch.arange(0, 60, 3" in source
    assert "F.binary_cross_entropy_with_logits" in source


def test_a_batch_norm_in_a_functional_cond(tmp_path):
    def build():
        logits, gamma = classifier(resource=True), variable(
            "gamma", 3, use_resource=True
        )
        x = tf.reshape(logits, [-1, 1, 1, 3])
        training = tf1.placeholder(tf.bool, [], name="training")
        x = tf.cond(
            training, lambda: tf1.nn.fused_batch_norm(x, gamma, gamma)[0], lambda: x
        )
        return minimising(cross_entropy(tf.reshape(x, [-1, 3], name="scores")))

    assert (
        len(resume(build, tmp_path, outputs=["scores"], tolerance=1e-4).trainer.trained)
        == 4
    )


def test_a_batch_norm_that_the_graph_trains_in_inference_mode(tmp_path):
    def build():
        scale, offset = variable("gamma", 3), variable("beta", 3)
        moving = (
            variable(f"moving_{n}", 3, shift=2, trainable=False)
            for n in ("mean", "variance")
        )
        x, *_ = tf1.nn.fused_batch_norm(
            pixel_logits(), scale, offset, *moving, is_training=False
        )
        return minimising(cross_entropy(tf.identity(x, name="scores")))

    trainer = resume(build, tmp_path, outputs=["scores"]).trainer
    assert all(layer.training for layer in trainer.net.modules())


def annealed():
    step = tf.cast(tf1.train.get_or_create_global_step(), tf.float32)
    return minimising(cross_entropy(classifier()) * step)


def layer_on_the_labels():
    logits = classifier()
    return minimising(
        tf.reduce_mean(logits * tf.matmul(targets(logits), variable("mix", 3, 3)))
    )


def with_python():
    logits = classifier()
    weights = tf.numpy_function(np.abs, [targets(logits)], tf.float32)
    return minimising(tf.reduce_mean(logits * tf.reshape(weights, [-1, 3])))


@pytest.mark.parametrize(
    ("build", "message"),
    [(with_python, "(?s)of the loss.*PyFunc")],
)
def test_refusals(build, message, tmp_path):
    *_, checkpoint = saved_run(build, tmp_path, 0)
    with pytest.raises(tf2torch.Refusal, match=message):
        port(checkpoint, tmp_path, outputs=["logits"])


def test_a_loss_may_read_the_step(tmp_path):
    assert "self.global_step" in resume(annealed, tmp_path).loss_source


@pytest.mark.parametrize("last", ["variable", "term", "difference"])
def test_ungated_gradients_keep_a_last_term_that_adds_no_node(last, tmp_path):
    def build():
        error, doubt = cross_entropy(classifier()), variable("doubt")
        weighted = tf.exp(-doubt) * error
        loss = weighted - error if last == "difference" else weighted
        loss += doubt if last == "variable" else error
        variables = tf1.trainable_variables()
        gradients, _ = tf.clip_by_global_norm(tf.gradients(loss, variables), 1.0)
        optimizer = tf1.train.AdamOptimizer(0.05, epsilon=0.01)
        return loss, optimizer.apply_gradients(zip(gradients, variables))

    assert len(resume(build, tmp_path).trainer.trained) == 4


def test_weights_in_a_branch_that_is_not_taken_keep_moving(tmp_path):
    def build():
        logits, extra = classifier(resource=True), variable(
            "extra", 3, use_resource=True
        )
        is_taken = (
            tf.reduce_sum(tf1.get_default_graph().get_tensor_by_name("image:0")) > 0
        )
        scores = tf.cond(is_taken, lambda: logits * extra, lambda: logits)
        loss = cross_entropy(tf.identity(scores, name="scores"))
        return minimising(loss, tf1.train.AdamOptimizer(0.05, epsilon=0.01))

    assert "fill_gradients" in resume(build, tmp_path, outputs=["scores"]).source


def log1pexp(x):
    return tf.math.softplus(x), lambda gradient: gradient * (1 - 1 / (1 + tf.exp(x)))


def overridden(x):
    with tf1.get_default_graph().gradient_override_map({"Tanh": "Identity"}):
        return tf.tanh(x)


CUSTOM_GRADIENTS = {
    "straight through": tf.custom_gradient(lambda x: (tf.sign(x), lambda g: g)),
    "reversed": tf.custom_gradient(lambda x: (x, lambda g: -0.5 * g)),
    "of the operand": tf.custom_gradient(log1pexp),
    "overridden": overridden,
}


@pytest.mark.parametrize("name", CUSTOM_GRADIENTS)
def test_custom_gradient(name, tmp_path):
    def build():
        x = CUSTOM_GRADIENTS[name](classifier())
        return minimising(cross_entropy(tf.matmul(x, variable("head", 3, 3), name="y")))

    resume(build, tmp_path, outputs=["y"])
    assert ".detach()" in (tmp_path / "net.py").read_text()


def test_gradients_that_are_weighted_by_what_is_fed(tmp_path):
    def build():
        logits = classifier()
        pull = targets(logits)
        _, train_op = minimising(logits, grad_loss=-pull)
        return -logits * pull, train_op

    (step,) = resume(build, tmp_path).conversion.training_steps
    assert (step.loss, [port.name for port in step.inputs]) == ("", ["image", "target"])


def test_weights_may_meet_the_labels(tmp_path):
    assert len(resume(layer_on_the_labels, tmp_path).trainer.trained) == 4


@pytest.mark.parametrize("penalised", [1, 2], ids=["kernel", "kernel and bias"])
def test_an_lstm_whose_variables_are_split_and_reordered(penalised, tmp_path):
    def build():
        loss = tf.reduce_mean(tf.square(lstm() - 0.3))
        penalty = sum(map(tf.nn.l2_loss, tf1.trainable_variables()[:penalised]))
        return minimising(
            loss + 0.01 * penalty, tf1.train.AdamOptimizer(0.05, epsilon=0.01)
        )

    model = resume(build, tmp_path).trainer.net
    assert any(isinstance(layer, torch.nn.LSTM) for layer in model.modules())


def center_loss():
    y = classifier()
    label, centers = indices(y), variable("centers", 3, 3, trainable=False)
    gap = tf.gather(centers, label) - y
    tf1.add_to_collection("update_ops", tf1.scatter_sub(centers, label, 0.1 * gap))
    return tf.reduce_mean(tf.square(gap))


def edge_loss():
    y = pixel_logits()
    return tf.reduce_mean(
        tf.abs(tf.image.sobel_edges(y) - tf.image.sobel_edges(targets(y)))
    )


def perceptual_loss():
    y, kernel = pixel_logits(), tf.constant(normal(3, 3, 3, 200) / 5)
    a, b = (tf.tanh(tf.nn.conv2d(x, kernel, 1, "SAME")) for x in (y, targets(y)))
    return tf.reduce_mean(tf.square(a - b))


@pytest.mark.parametrize(
    ("loss", "inputs"),
    [(center_loss, ["label"]), (edge_loss, []), (perceptual_loss, ["target"])],
)
def test_a_loss_that_takes_its_labels_through_a_layer(loss, inputs, tmp_path):
    def build():
        total = loss()
        with tf.control_dependencies(tf1.get_collection("update_ops")):
            return minimising(total)

    resumed = resume(build, tmp_path)
    assert [port.name for port in resumed.conversion.inputs] == ["image", *inputs]
