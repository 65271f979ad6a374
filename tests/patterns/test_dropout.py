"""Dropout in each spelling, and the placeholders that control it."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from harness import assert_close, convert_session, normal, tf1
from mode_helpers import Switched
from torch import nn

SHAPE = (40, 5, 6, 7)


def floored(x, keep, shape=None):
    """TensorFlow 1.0 to 1.12."""
    return x / keep * tf.floor(keep + tf.random.uniform(shape or tf.shape(x)))


def compared(x, keep):
    """TensorFlow 1.13 to 2.3."""
    rate = 1 - keep
    return (
        x
        * (1 / (1 - rate))
        * tf.cast(tf.random.uniform(tf.shape(x)) >= rate, "float32")
    )


def selected(x, keep):
    return tf.nn.dropout(x, 1 - keep)


def mask_first(x, keep):
    return x * (tf.cast(tf.random.uniform(tf.shape(x)) < keep, "float32") / keep)


SPELLINGS = [floored, compared, selected, mask_first]


def factors(net, training):
    torch.manual_seed(0)
    return net.run(training) / net.sample()


def assert_drops(net, rate, training=True):
    found = factors(net, training)
    np.testing.assert_allclose(found[found != 0], 1 / (1 - rate), rtol=1e-5)
    assert (found == 0).mean() == pytest.approx(rate, abs=0.02)


def assert_follows_mode(net, rate=0.3):
    assert net.kinds == ["Dropout"]
    assert net.converted.layers(nn.Dropout)[0].p == rate
    assert "self.training" not in net.source
    assert_drops(net, rate)
    np.testing.assert_array_equal(net.run(False), net.sample())


@pytest.mark.parametrize("dropout", SPELLINGS)
def test_in_a_cond(dropout):
    net = Switched(
        lambda x, t: tf.cond(t, lambda: dropout(x, 0.7), lambda: x), *SHAPE, flag="p"
    )
    assert_follows_mode(net)
    net.compare(False)


@pytest.mark.parametrize("dropout", SPELLINGS)
def test_keep_probability_placeholder(dropout):
    def build(x, _):
        return dropout(x, tf1.placeholder("float32", name="keep"))

    assert_follows_mode(Switched(build, *SHAPE, set={"keep": "0.7"}))


@pytest.mark.parametrize(
    "keep",
    [
        lambda t: tf.cond(t, lambda: 0.7, lambda: 1.0),
        lambda t: tf.where(t, 0.7, 1.0),
        lambda t: 1 - 0.3 * tf.cast(t, "float32"),
        lambda t: 1 - tf1.placeholder_with_default(0.3, []),
        lambda t: 0.7,
    ],
)
def test_rate_that_follows_the_mode(keep):
    assert_follows_mode(Switched(lambda x, t: selected(x, keep(t)), *SHAPE))


def test_rate_in_half_precision():
    def build(x, _):
        return tf.cast(tf.nn.dropout(tf.cast(x, "float16"), 0.3), "float32")

    assert Switched(build, *SHAPE).model.dropout.p == 0.3


def test_flag_that_is_true_for_inference():
    assert_follows_mode(
        Switched(
            lambda x, t: tf.cond(t, lambda: x, lambda: floored(x, 0.7)),
            *SHAPE,
            flag="p",
        )
    )


def test_flag_that_is_a_variable():
    def build(x, _):
        flag = tf1.Variable(False, trainable=False, name="is_training")
        return tf.cond(flag, lambda: floored(x, 0.7), lambda: x)

    assert_follows_mode(Switched(build, *SHAPE))


def test_flag_that_is_a_number():
    def build(x, _):
        flag = tf.equal(tf1.placeholder("int32", [], "phase"), 1)
        return tf.cond(flag, lambda: floored(x, 0.7), lambda: x)

    assert_follows_mode(Switched(build, *SHAPE))


def test_dropout_that_ignores_the_switch_stays_on():
    net = Switched(
        lambda x, t: floored(tf.cond(t, lambda: x * 2, lambda: x), 0.7), *SHAPE
    )
    assert net.kinds == ["AlwaysDropout"]
    assert "ignores the graph's training switch" in " ".join(
        net.converted.conversion.notes
    )
    assert_drops(net, 0.3, training=False)


@pytest.mark.parametrize(
    ("shape", "kind"),
    [([1, 1, 7], "Dropout2d"), ([1, 1, 1], "Dropout"), ([5, 1, 7], "Dropout")],
)
def test_noise_shape(shape, kind):
    def build(x, training):
        x = tf.nn.conv2d(x, np.eye(7, dtype="float32")[None, None], 1, "SAME")
        return tf.cond(
            training, lambda: floored(x, 0.5, [tf.shape(x)[0], *shape]), lambda: x
        )

    net = Switched(build, *SHAPE)
    assert net.kinds == ["Conv2d", kind]
    net.compare(False)
    found = factors(net, True).round(2)
    assert set(found.flat) == {0, 2}
    varies = [bool(np.ptp(found, axis).any()) for axis in (1, 2, 3)]
    assert varies == [size != 1 for size in shape]


def test_each_step_of_a_loop_draws_again():
    def build(x, _):
        body = lambda i, total: (i + 1, total + floored(x, 0.5))
        return tf.while_loop(lambda i, _: i < 2, body, (0, tf.zeros_like(x)))[1]

    net = Switched(build, *SHAPE)
    assert set(factors(net, True).round(2).flat) == {0, 2, 4}
    assert_close(net.run(False), net.sample() * 2)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x / 0.5 * tf.floor(0.7 + tf.random.uniform(tf.shape(x))),
        lambda x: x * tf.floor(0.7 + tf.random.uniform(tf.shape(x))),
        lambda x: x / 0.7 * (mask := tf.floor(0.7 + tf.random.uniform(tf.shape(x))))
        + mask,
    ],
)
def test_other_masks_are_not_dropout(build):
    net = Switched(lambda x, _: build(x), *SHAPE)
    assert net.kinds == []
    assert (factors(net, False) == 0).mean() == pytest.approx(0.3, abs=0.02)


def test_exploration_rate_stays_an_input():
    with tf.Graph().as_default():
        x, epsilon = tf1.placeholder("float32", [None], "x"), tf1.placeholder(
            "float32", [], "epsilon"
        )
        tf.where(tf.random.uniform(tf.shape(x)) < epsilon, -x, x, name="y")
        converted = convert_session(tf1.Session(), outputs=["y"])
    assert_close(converted(normal(9), np.float32(0))[0], normal(9))
    assert_close(converted(normal(9), np.float32(1))[0], -normal(9))


def test_other_bool_stays_an_input():
    with tf.Graph().as_default():
        x, flag = tf1.placeholder("float32", [None], "x"), tf1.placeholder(
            "bool", [], "use_pretrained"
        )
        image, ones = tf.reshape(x, [1, 1, -1, 1]), [[1.0]] * 4
        frozen = lambda: tf1.nn.fused_batch_norm(image, *ones, is_training=False)[0]
        tf.identity(tf.cond(flag, frozen, lambda: image), "y")
        converted = convert_session(tf1.Session(), outputs=["y"])
    assert [port.name for port in converted.conversion.inputs] == [
        "x",
        "use_pretrained",
    ]
