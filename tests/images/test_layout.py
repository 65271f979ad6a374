import functools

import pytest
import tensorflow as tf
from harness import compare, normal, variable
from hypothesis import given
from hypothesis import strategies as st
from image_helpers import conv, few_examples
from torch import nn

from tf2torch import pipeline


def test_flatten_then_dense_needs_no_permute():
    def build(x):
        return tf.nn.relu(tf.reshape(conv(x), [-1, 5 * 7 * 6])) @ variable("d", 210, 4)

    converted = compare(build, normal(2, 5, 7, 3))
    assert "permute" not in converted.source
    assert len(converted.layers(nn.Linear)) == 1


@pytest.mark.parametrize("propagate", [True, False])
def test_axis_ops_follow_the_layout(propagate, monkeypatch):
    monkeypatch.setattr(
        pipeline, "lay_out", functools.partial(pipeline.lay_out, propagate=propagate)
    )

    def build(x):
        y = tf.concat([conv(x), x * normal(3)], -1)
        return tf.nn.softmax(y[:, 1:, ::-2]), tf.reduce_mean(y, 1), y[..., 2]

    converted = compare(build, normal(2, 5, 7, 3), shapes=[(None, None, None, 3)])
    assert ("permute" in converted.source) != propagate


def flat(x):
    return tf.reshape(x, [-1, x.shape[1:].num_elements()])


def batch_norm(x, name):
    size = x.shape[-1]
    mean = variable(f"{name}/moving_mean", size, trainable=False)
    variance = variable(
        f"{name}/moving_variance", size, scale=0.1, shift=1, trainable=False
    )
    beta, gamma = variable(f"{name}/beta", size), variable(f"{name}/gamma", size)
    return tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-3)


def test_the_order_passes_through_concat_and_featurewise_layers():
    def build(x, extra):
        a, b = flat(conv(x, "a", 2)), flat(conv(x, "b", 4, stride=2))
        y = batch_norm(tf.concat([a * tf.sigmoid(a), extra, b], 1), "bn")
        return tf.maximum(y, y * variable("slope", 123)) @ variable("d", 123, 4)

    converted = compare(build, normal(2, 5, 7, 3), normal(2, 5))
    assert "permute" not in converted.source


@pytest.mark.parametrize(
    "rest",
    [
        lambda y, z: (y, y @ variable("d", 210, 4)),
        lambda y, z: (y * z) @ variable("d", 210, 4),
        lambda y, z: tf.concat([y, y], 1) @ variable("d", 420, 4),
        lambda y, z: (y + tf.stack([z] * 3)) @ variable("d", 210, 4),
        lambda y, z: tf.cumsum(y, 1) @ variable("d", 210, 4),
    ],
)
def test_features_whose_order_shows_are_permuted(rest):
    converted = compare(
        lambda x, z: rest(flat(conv(x)), z), normal(2, 5, 7, 3), normal(2, 210)
    )
    assert "permute(0, 2, 3, 1)" in converted.source


@pytest.mark.parametrize("joined", [False, True])
def test_a_shared_dense_layer_stays_one_parameter(joined):
    def build(x, z):
        weight, y = variable("d", 210 + 3 * joined, 4), flat(conv(x))
        return (tf.concat([y, z[:, :3]], 1) if joined else y) @ weight, z @ weight

    converted = compare(build, normal(2, 5, 7, 3), normal(2, 210 + 3 * joined))
    assert converted.trainable == 162 + (210 + 3 * joined) * 4


def test_dense_then_feature_map_needs_no_permute():
    def build(z):
        y = tf.nn.relu(batch_norm(z @ variable("d", 8, 60) + variable("b", 60), "bn"))
        return conv(tf.reshape(y, [-1, 4, 5, 3]))

    converted = compare(build, normal(2, 8), shapes=[(None, 8)])
    assert "permute" not in converted.source


@few_examples
@given(
    first=st.permutations(range(4)),
    second=st.permutations(range(4)),
    cut=st.integers(1, 3),
)
def test_transposes_and_reshapes_between_layers(first, second, cut):
    def build(x):
        y = tf.transpose(conv(tf.transpose(x, first)), second)
        y = tf.reshape(y, [*y.shape[:cut], -1])
        return y @ variable("d", y.shape[-1], 4)

    compare(build, normal(2, 5, 7, 3))


def permutations(ports):
    return [port.permutation and tuple(port.permutation) for port in ports]


def mixed_ports(image, mask, code):
    y = conv(tf.nn.relu(image * mask))
    return tf.nn.softmax(y), tf.argmax(y, -1), tf.tanh(code)


def test_only_what_meets_an_image_op_at_its_rank_is_channels_first():
    converted = compare(
        mixed_ports, normal(2, 5, 7, 3), normal(2, 5, 7, 1), normal(2, 4, 6)
    )
    first = (0, 3, 1, 2)
    assert permutations(converted.conversion.inputs) == [first, first, None]
    assert permutations(converted.conversion.outputs) == [first, None, None]


def test_the_tf_layout_keeps_the_graphs_shapes():
    arrays = normal(2, 5, 7, 3), normal(2, 5, 7, 1), normal(2, 4, 6)
    conversion = compare(mixed_ports, *arrays, io_layout="tf").conversion
    assert not any(permutations([*conversion.inputs, *conversion.outputs]))


def test_an_input_that_the_graph_transposes_is_already_channels_first():
    converted = compare(
        lambda x: conv(tf.transpose(x, [0, 2, 3, 1])), normal(2, 3, 5, 7)
    )
    assert permutations(converted.conversion.inputs) == [None]
    assert "permute" not in converted.source
