"""Spellings that transformer libraries use."""

import tensorflow as tf
from harness import compare, normal, variable
from torch import nn


def test_a_bias_with_a_leading_axis_folds_into_its_layer():
    def build(x):
        rows = tf.reshape(x, [-1, 5]) @ variable("w", 5, 6) + variable("b", 1, 6)
        return tf.reshape(rows, [tf.shape(x)[0], tf.shape(x)[1], 6])

    net = compare(build, normal(2, 3, 5), shapes=[(None, None, 5)])
    assert (
        "return self.fc(in0)" in net.source
        and net.layers(nn.Linear)[0].bias is not None
    )


def test_a_tiny_shift_does_not_hide_attention():
    def build(q, k, v):
        return tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 2 + 1e-9) @ v

    net = compare(build, *(normal(2, 3, 5, 4, seed=seed) for seed in range(3)))
    assert "scaled_dot_product_attention" in net.source


def test_a_weight_with_a_batch_axis_of_one_is_a_dense_layer():
    net = compare(lambda x: x @ variable("w", 1, 5, 6), normal(2, 3, 5))
    assert len(net.layers(nn.Linear)) == 1
