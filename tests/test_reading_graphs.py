"""What the frontend concludes of a graph must follow from its structure."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from harness import (
    assert_close,
    compare,
    convert,
    convert_session,
    normal,
    session_of,
    tf1,
    variable,
)
from torch import nn

import tf2torch
from tf2torch.tfgraph.inline import flatten
from tf2torch.tfgraph.residuals import residual_kernels

X = normal(4, 4)


def features():
    return tf1.placeholder(tf.float32, [None, 4], name="x")


def rows(x):
    return tf.raw_ops.Shape(input=x)[0]


def rates(net):
    return [layer.p for layer in net.layers(nn.Dropout)]


def drops_unless(flag, x):
    return tf.cond(flag, lambda: x, lambda: tf.nn.dropout(x, 0.25))


def normalises_by_batch_unless(flag, x):
    stored = variable("mean", 4, trainable=False)
    batch = tf.reduce_mean(x, 0)
    return x - tf.cond(flag, lambda: tf.identity(stored), lambda: tf.identity(batch))


@pytest.mark.parametrize("name", ["phase", "is_training"])
@pytest.mark.parametrize("layer", [drops_unless, normalises_by_batch_unless])
def test_structure_outweighs_a_flags_name(layer, name):
    def build():
        tf.identity(layer(tf1.placeholder(tf.bool, [], name), features()), name="y")

    net = convert_session(session_of(build), outputs=["y"])
    assert_close(*net(X), net.session.run("y:0", {"x:0": X, f"{name}:0": True}))
    assert any("Whatever its name" in note for note in net.conversion.notes)


def test_a_name_decides_where_inference_draws_noise():
    def build():
        x, flag = features(), tf1.placeholder(tf.bool, [], "is_training")
        tf.identity(tf.cond(flag, lambda: x, lambda: tf.random.normal([4, 4])), "y")

    net = convert_session(session_of(build), outputs=["y"])
    net.model.train()
    assert_close(*net(X), X)


@pytest.mark.parametrize(
    ("dtype", "name", "keep", "in_eval"),
    [
        (tf.bool, "a", lambda flag: 1 - 0.25 * tf.cast(flag, tf.float32), False),
        (tf.bool, "a", lambda flag: 0.75 + 0.25 * tf.cast(flag, tf.float32), True),
        (tf.bool, "a", lambda flag: tf.where(flag, 0.75, 1.0), False),
        (tf.bool, "a", lambda flag: tf.cond(flag, lambda: 1.0, lambda: 0.75), True),
        (tf.int32, "a", lambda flag: 1 - 0.25 * tf.cast(flag, tf.float32), 0),
        (tf.float32, "training", lambda flag: 1 - 0.25 * flag, 0),
    ],
)
def test_a_flag_that_computes_a_rate_is_the_mode(dtype, name, keep, in_eval):
    def build():
        share = keep(tf1.placeholder(dtype, [], name))
        tf.identity(tf1.nn.dropout(features(), keep_prob=share), name="y")

    net = convert_session(session_of(build), outputs=["y"])
    assert [port.name for port in net.conversion.inputs] == ["x"]
    assert rates(net) == [0.25]
    assert_close(*net(X), net.session.run("y:0", {"x:0": X, f"{name}:0": in_eval}))


@pytest.mark.parametrize(
    ("scope", "trains"),
    [("gradients", False), ("gradient_tape", False), ("edges/gradients_1", True)],
)
def test_an_authors_scope_is_no_backward_pass(scope, trains):
    def build():
        hidden = features() @ variable("a", 4, 5)
        with tf.name_scope(scope):
            hidden = hidden[:, 1:] - hidden[:, :-1]
        y = tf.matmul(hidden, variable("b", 4, 2), name="logits")
        if trains:
            loss = tf.reduce_mean((y - tf1.placeholder(tf.float32, [None, 2])) ** 2)
            weights = tf1.trainable_variables()
            steps = zip(tf.gradients(loss, weights, name="backward"), weights)
            tf1.train.GradientDescentOptimizer(0.1).apply_gradients(steps)

    net = convert_session(session_of(build))
    assert [port.tensor for port in net.conversion.outputs] == ["logits:0"]


@pytest.mark.parametrize(
    "build",
    [
        lambda x: tf.cumsum(x, axis=0),
        lambda x: tf.nn.softmax(x, axis=0),
        lambda x: tf.linalg.band_part(x, -1, 0),
        tf.linalg.inv,
        lambda x: x[::-1],
        lambda x: tf.roll(x, 1, 0),
        lambda x: tf.reshape(tf.transpose(x), [-1, 4]),
        lambda x: tf.gather(x, tf.argmax(x, 1)),
        lambda x: x / tf.cast(rows(x), tf.float32),
        lambda x: x + tf.cast(tf.range(rows(x)), tf.float32)[:, None],
        lambda x: tf.einsum("ij,kj->ij", x, x),
        lambda x: tf.scan(tf.add, x),
        lambda x: tf.transpose(tf.cumsum(tf.transpose(x), 1)),
        lambda x: tf.reshape(tf.cumsum(tf.reshape(x, [-1])), [-1, 4]),
        lambda x: tf.nn.avg_pool1d(x[None], 2, 1, "SAME")[0],
        lambda x: tf.matmul(x, x, transpose_b=True) @ x,
    ],
)
def test_a_first_axis_whose_rows_mix_stays_fixed(build):
    assert compare(build, X, gradients=False).conversion.inputs[0].shape == [4, 4]


@pytest.mark.parametrize(
    "build",
    [
        lambda x: tf.cumsum(tf.nn.softmax(x), axis=1)[:, ::-1],
        lambda x: tf.reshape(tf.reshape(x, [-1, 2]) @ variable("w", 2, 3), [-1, 6]),
        lambda x: tf.transpose(tf.cumsum(tf.transpose(x), 0)),
        lambda x: tf.subtract(*tf.split(tf.nn.relu(tf.concat([x, -x], 0)), 2)),
        lambda x: tf.gather(variable("table", 4, 3), tf.argmax(x, 1)),
        lambda x: tf.linalg.inv(tf.reshape(x, [-1, 2, 2])),
    ],
)
def test_a_first_axis_whose_rows_stay_apart_is_freed(build):
    net = compare(build, X, gradients=False)
    assert net.conversion.inputs[0].shape == ["N", 4]
    assert_close(net(X[1:])[0], net(X)[0][1:])


def test_the_number_of_boxes_is_no_batch():
    def crop(images, boxes, which):
        return tf.image.crop_and_resize(images, boxes, which, [2, 2])

    arrays = normal(4, 6, 6, 1), np.abs(X) / 3, np.int32([3, 0, 0, 1])
    assert compare(crop, *arrays, gradients=False).conversion.inputs[1].shape == [4, 4]


@pytest.mark.parametrize("dtype", [tf.int32, tf.int64])
@pytest.mark.parametrize(
    "step",
    [
        lambda a, b: (a * 31, b),
        lambda a, b: (a + 1_500_000_000, b),
        lambda a, b: (a + b, a),
    ],
)
def test_an_integer_in_a_loop_wraps(step, dtype):
    def build(x):
        def body(i, x, a, b):
            return i + 1, x + tf.cast(a % 7, tf.float32), *step(a, b)

        first = (0, x, tf.constant(1, dtype), tf.constant(1, dtype))
        return tf.while_loop(lambda i, *_: i < tf.shape(x)[0], body, first)[1:3]

    compare(build, normal(100), shapes=[(None,)], gradients=False)


@pytest.mark.parametrize(
    "hashed", [lambda n: (n * 1103515245 + 12345) % 1000, lambda n: n * n * n * n // 7]
)
def test_arithmetic_on_a_size_wraps(hashed):
    def build(x):
        return tf.cast(x, tf.int32) + hashed(tf.shape(x)[0])

    compare(build, normal(300), shapes=[(None,)], gradients=False)


@pytest.mark.parametrize("package", [keras, tf_keras])
def test_train_mode_survives_a_cut(package, tmp_path):
    layers = package.layers
    stack = [layers.Dense(6), layers.BatchNormalization(), layers.Dropout(0.1)]
    stack += [layers.Dense(5), layers.Dropout(0.2)]
    stack += [layers.BatchNormalization(), layers.Dense(3), layers.Dropout(0.3)]
    model = package.Sequential([package.Input((4,)), *stack])
    found = tf2torch.inspect(model).layers
    dense = [layer.tensor for layer in found if layer.kind.endswith("Linear")]
    for outputs, kept in (([dense[2]], [0.2]), ([], [0.2, 0.3])):
        net = convert(model, inputs=[dense[1]], outputs=outputs, verify=True)
        assert rates(net) == kept and len(net.conversion.inputs) == 1
        assert "train" in net.conversion.verification.checks
        (norm,) = net.layers(nn.BatchNorm1d)
        net.model.train()
        net(normal(4, 5))
        assert norm.running_mean.any() and norm.momentum == pytest.approx(0.01)


def test_a_residual_branch_is_told_from_its_shortcut():
    def build():
        def convolve(x, name):
            return tf.nn.conv2d(x, variable(name, 1, 1, 2, 2), 1, "SAME")

        x = convolve(tf1.placeholder(tf.float32, [None, 3, 3, 2]), "stem") + 1
        x += tf.nn.relu(convolve(convolve(x, "a"), "b"))
        convolve(convolve(x, "shortcut") + convolve(convolve(x, "c"), "d"), "head")

    nodes = flatten(session_of(build).graph.as_graph_def(), None)
    assert residual_kernels(nodes) == {"b", "d"}
