"""Activations fold from their primitives, and keep TensorFlow's gradients at kinks."""

import math

import numpy as np
import pytest
import tensorflow as tf
from harness import compare, normal, variable
from mode_helpers import kinds

WITH_KINKS = np.float32([[-4, -3, -2.5, -1, -0.3, 0, 0.4, 1, 2.5, 3, 6, 7]])
ROOT = math.sqrt(2 / math.pi)


def stable_softmax(x):
    exponential = tf.exp(x - tf.reduce_max(x, 1, keepdims=True))
    return exponential / tf.reduce_sum(exponential, 1, keepdims=True)


@pytest.mark.parametrize(
    ("build", "code"),
    [
        (lambda x: x * tf.sigmoid(x), "F.silu(in0)"),
        (tf.nn.silu, "F.silu(in0)"),
        (lambda x: x * tf.tanh(tf.nn.softplus(x)), "F.mish(in0)"),
        (tf.nn.gelu, "F.gelu(in0)"),
        (lambda x: x * (0.5 * (1.0 + tf.math.erf(x / tf.sqrt(2.0)))), "F.gelu(in0)"),
        (lambda x: 0.5 * x * (1.0 + tf.math.erf(x * 0.70710678)), "F.gelu(in0)"),
        (lambda x: tf.nn.gelu(x, approximate=True), 'approximate="tanh"'),
        (
            lambda x: 0.5 * x * (1 + tf.tanh(ROOT * (x + 0.044715 * x * x * x))),
            'approximate="tanh"',
        ),
        (
            lambda x: 0.5 * x * (1 + tf.tanh(x * ROOT * (1 + 0.044715 * x * x))),
            'approximate="tanh"',
        ),
        (lambda x: tf.nn.relu6(x + 3) / 6, "F.hardsigmoid(in0)"),
        (lambda x: x * tf.nn.relu6(x + 3) * (1 / 6), "F.hardswish(in0)"),
        (lambda x: x * (tf.nn.relu6(x + 3) / 6), "F.hardswish(in0)"),
        (lambda x: tf.clip_by_value(x, -1, 2.5), "in0.clamp(-1.0, 2.5)"),
        (lambda x: tf.minimum(tf.maximum(x, 0), 6), "in0.clamp(0.0, 6.0)"),
        (lambda x: tf.maximum(0.2 * x, x), "F.leaky_relu(in0, 0.2)"),
        (lambda x: tf.where(x > 0, x, x * 0.1), "F.leaky_relu(in0, 0.1)"),
        (stable_softmax, "in0.softmax(dim=1)"),
    ],
)
def test_folded(build, code):
    assert code in compare(build, WITH_KINKS).source


@pytest.mark.parametrize(
    "build",
    [
        lambda x: tf.maximum(x, 0.2 * x),
        lambda x: tf.nn.relu(x) - 0.2 * tf.nn.relu(-x),
        lambda x: tf.maximum(0.0, tf.minimum(6.0, x)),
        lambda x: tf.maximum(tf.minimum(x, -1), 1),
        lambda x: x * tf.sigmoid(1.702 * x),
        lambda x: tf.exp(x)
        / tf.reduce_sum(
            tf.exp(x - tf.reduce_max(x, 1, keepdims=True)), 1, keepdims=True
        ),
    ],
)
def test_lookalikes_stay_exact(build):
    source = compare(build, WITH_KINKS).source
    assert not any(name in source for name in ("leaky_relu", "silu", "softmax"))


PRELUS = [
    lambda x, a: tf.nn.relu(x) + -a * tf.nn.relu(-x),
    lambda x, a: tf.nn.relu(x) + a * (x - tf.abs(x)) * 0.5,
    lambda x, a: tf.maximum(0.0, x) + a * tf.minimum(0.0, x),
    lambda x, a: tf.nn.relu(x) + a * -tf.nn.relu(-x),
]


@pytest.mark.parametrize(
    ("prelu", "shape"), list(zip(PRELUS, [(1, 1, 5), (5,), (), (3, 1, 1)]))
)
def test_prelu(prelu, shape):
    converted = compare(
        lambda x: prelu(x, variable("alpha", *shape)), normal(2, 3, 4, 5)
    )
    assert kinds(converted) == ["PReLU"]
    assert converted.trainable == math.prod(shape)
    assert "exactly 0" in " ".join(converted.conversion.differences)


def test_a_slope_for_each_element_stays_arithmetic():
    converted = compare(
        lambda x: PRELUS[0](x, variable("alpha", 3, 4, 5)), normal(2, 3, 4, 5)
    )
    assert (kinds(converted), converted.trainable) == ([], 60)
