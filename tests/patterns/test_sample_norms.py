"""Layer, instance, group and RMS norm."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from harness import assert_close, compare, convert, normal, variable
from mode_helpers import kinds, scale


def by_moments(axes, *affine):
    def build(x):
        gamma, beta = (
            (scale("gamma", *affine), variable("beta", *affine))
            if affine
            else (None, None)
        )
        return tf.nn.batch_normalization(
            x, *tf.nn.moments(x, axes, keepdims=True), beta, gamma, 1e-3
        )

    return build


def by_hand(x):
    mean = tf.reduce_mean(x, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(x - mean), -1, keepdims=True)
    return scale("gamma", 6) * ((x - mean) / (variance + 1e-6) ** 0.5) + variable(
        "beta", 6
    )


def in_groups(x, first=False):
    grouped = tf.reshape(x, [-1, 2, 3, 4, 5] if first else [-1, 4, 5, 2, 3])
    mean, variance = tf.nn.moments(
        grouped, [2, 3, 4] if first else [1, 2, 4], keepdims=True
    )
    y = tf.reshape((grouped - mean) / tf.sqrt(variance + 1e-5), tf.shape(x))
    shape = (6, 1, 1) if first else (6,)
    return y * scale("gamma", *shape) + variable("beta", *shape)


def root_mean_square(x):
    return (
        x
        * tf.math.rsqrt(tf.reduce_mean(x**2, -1, keepdims=True) + 1e-6)
        * scale("gamma", 6)
    )


def adaptive(x):
    mean, variance = tf.nn.moments(x, [1, 2], keepdims=True)
    return tf.nn.batch_normalization(
        x, mean, variance, x[:, :1, :1], x[:, -1:, -1:], 1e-3
    )


@pytest.mark.parametrize(
    ("build", "shape", "kind"),
    [
        (by_moments([2], 6), (3, 4, 6), "LayerNorm"),
        (by_moments([1]), (3, 6), "LayerNorm"),
        (by_moments([3], 6), (3, 4, 5, 6), "LayerNorm"),
        (by_moments([1], 6, 1, 1), (3, 6, 4, 5), "LayerNorm"),
        (by_moments([1, 2], 4, 6), (3, 4, 6), "LayerNorm"),
        (by_hand, (3, 4, 6), "LayerNorm"),
        (by_moments([1], 6), (3, 4, 6), "InstanceNorm1d"),
        (by_moments([1, 2], 6), (3, 4, 5, 6), "InstanceNorm2d"),
        (by_moments([2, 3], 6, 1, 1), (3, 6, 4, 5), "InstanceNorm2d"),
        (by_moments([1, 2], 6), (1, 4, 5, 6), "InstanceNorm2d"),
        (by_moments([1, 2, 3]), (2, 3, 4, 5, 6), "InstanceNorm3d"),
        (adaptive, (3, 4, 5, 6), "InstanceNorm2d"),
        (by_moments([1, 2, 3], 6), (3, 4, 5, 6), "GroupNorm"),
        (in_groups, (3, 4, 5, 6), "GroupNorm"),
        (lambda x: in_groups(x, first=True), (3, 6, 4, 5), "GroupNorm"),
        (root_mean_square, (3, 4, 6), "RMSNorm"),
    ],
)
def test_spellings(build, shape, kind):
    converted = compare(build, normal(*shape))
    assert kinds(converted) == [kind]
    assert "sqrt" not in converted.source


def test_one_pixel_is_not_left_to_instance_norm():
    assert (
        kinds(
            compare(
                by_moments([1, 2], 6),
                normal(3, 1, 1, 6),
                tolerance=1e-4,
                gradients=False,
            )
        )
        == []
    )


def test_epsilon_on_the_deviation_is_not_layer_norm():
    def build(x):
        return (x - tf.reduce_mean(x, -1, keepdims=True)) / (
            tf.math.reduce_std(x, -1, keepdims=True) + 0.1
        )

    assert kinds(compare(build, normal(3, 6))) == []


def test_unit_length_keeps_its_floor():
    x = normal(3, 4, 6) * np.float32([1, 1e-8, 1e-3])[:, None, None]
    assert (
        "F.normalize(in0, dim=1, eps=1e-06)"
        in compare(lambda x: tf.nn.l2_normalize(x, 1), x).source
    )


@pytest.mark.parametrize("library", [tf_keras, keras], ids=["keras2", "keras3"])
def test_keras_layers(library):
    layers = library.layers
    model = library.Sequential(
        [
            library.Input((None, 5, 6)),
            layers.LayerNormalization(),
            layers.GroupNormalization(2),
            layers.GroupNormalization(-1),
            layers.LayerNormalization(center=False),
            layers.LayerNormalization(axis=[2, 3], epsilon=1e-6),
        ]
    )
    model.set_weights(
        [1 + normal(*w.shape, seed=i) / 5 for i, w in enumerate(model.weights)]
    )
    converted = convert(model)
    assert kinds(converted) == ["GroupNorm", "InstanceNorm2d", *["LayerNorm"] * 3]
    assert converted.trainable == model.count_params()
    x = normal(3, 4, 5, 6)
    assert_close(converted(x)[0], model(x))
