import functools

import pytest
import tensorflow as tf
from harness import compare, normal, variable
from torch import nn

from tf2torch import pipeline


def conv(x, name="w", channels=6):
    return tf.nn.conv2d(x, variable(name, 3, 3, x.shape[-1], channels), 1, "SAME")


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
