"""Blocks that look like a layer, and are not quite that layer."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from harness import assert_close, compare, convert, normal, variable


@pytest.mark.parametrize("excluded", [-1e6, -1e9, np.finfo("float32").min])
def test_a_query_that_sees_no_key_takes_the_mean(excluded):
    def build(x, mask):
        scores = tf.matmul(x, tf.sin(x), transpose_b=True) / 2
        return tf.nn.softmax(tf.where(mask, scores, excluded)) @ tf.cos(x)

    real = np.arange(5) < np.array([[3], [0]])
    converted = compare(build, normal(2, 5, 4), real[:, None] & real[:, :, None])
    assert "return masked_attention(" in converted.source


def test_log_softmax_is_not_attention():
    def build(x):
        return tf.nn.log_softmax(tf.matmul(x, tf.sin(x), transpose_b=True) / 2) @ x

    assert "attention" not in compare(build, normal(2, 5, 4)).source


def test_labels_from_a_log_softmax_do_not_sum_to_one():
    def build(x, y):
        labels = tf.stop_gradient(tf.nn.log_softmax(y))
        return tf.raw_ops.SoftmaxCrossEntropyWithLogits(features=x, labels=labels)[0]

    compare(build, normal(2, 5), normal(2, 5, seed=1))


def test_attention_of_unknown_rank_stays_plain():
    def build(x):
        return tf.matmul(tf.nn.softmax(tf.matmul(x, x)), x)

    compare(build, normal(2, 4, 4), shapes=[None])


@pytest.mark.parametrize("bound", [tf.maximum, tf.minimum])
@pytest.mark.parametrize("limit", [8, 500])
def test_a_sum_over_a_bounded_count_is_no_mean(bound, limit):
    def build(x):
        return tf.reduce_sum(x, 0) / tf.cast(bound(tf.shape(x)[0], limit), "float32")

    compare(build, normal(3, 2), shapes=[(None, 2)], more=[[normal(600, 2)]])


def test_a_guarded_mean_of_nothing_is_zero():
    def build(x):
        kept = tf.boolean_mask(x, x > 0)
        total, count = tf.reduce_sum(kept), tf.maximum(tf.shape(kept)[0], 1)
        safe = tf.math.divide_no_nan(total, tf.reduce_sum(tf.ones_like(kept)))
        return tf.reduce_sum(kept) / tf.cast(count, "float32"), safe

    compare(build, np.float32([1, 2, -1]), more=[[np.float32([-1, -2, -1])]])


def test_a_gamma_on_the_offset_alone_is_no_norm():
    def build(x):
        mean, variance = tf.nn.moments(x, [1], keepdims=True)
        inverse = tf.math.rsqrt(variance + 1e-3)
        offset = -mean * inverse * variable("gamma", 4) + variable("beta", 4)
        return x * inverse + offset

    compare(build, normal(3, 4))


def test_a_slice_of_weights_that_starts_before_them():
    def build(x):
        kernel = variable("kernel", 3, 4)
        return x @ kernel[:, -6:2], x @ kernel[:, :2], x @ kernel[:, 2:]

    compare(build, normal(2, 3))


@pytest.mark.slow
def test_one_direction_gives_the_next_layer_its_state():
    layers, x = tf_keras.layers, tf_keras.Input((4, 3))
    both = layers.Bidirectional(layers.GRU(2, return_sequences=True, return_state=True))
    y, _, backward = both(x)
    model = tf_keras.Model(x, layers.GRU(2)(y, initial_state=backward))
    converted = convert(model)
    assert [gru.bidirectional for gru in converted.layers(torch.nn.GRU)] == [
        True,
        False,
    ]
    assert_close(converted(normal(2, 4, 3))[0], model(normal(2, 4, 3)))


def test_a_norm_of_two_inputs_keeps_its_released_keys():
    inputs, norm = [
        tf_keras.Input((2, 2, 3)) for _ in "ab"
    ], tf_keras.layers.BatchNormalization()
    converted = convert(tf_keras.Model(inputs, list(map(norm, inputs))))
    assert list(converted.model.state_dict()) == [
        "gamma",
        "beta",
        "moving_mean",
        "moving_variance",
    ]
