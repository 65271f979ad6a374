"""Sizes that are rounded from floats are those of a graph as TensorFlow runs it."""

import numpy as np
import pytest
import tensorflow as tf
from harness import assert_close, convert, normal, tf1


def scaled(x):
    height = tf.cast(tf.shape(x)[1], tf.float32)
    return tf.image.resize(x, (tf.cast(height / 7 * 21, tf.int32), 3))


def cropped(x):
    return x[:, : tf.cast(tf.shape(x)[1] / 49 * 49, tf.int32)]


def padded(x):
    return tf.image.resize_with_pad(x, 28, 30)


SIZES = [(height, width) for height in range(7, 100, 7) for width in (9, 30, 98)]
IMAGES = [normal(1, *size, 1) for size in SIZES]
SPEC = tf.TensorSpec([1, None, None, 1])


def assert_same(net, run):
    for image in IMAGES:
        assert_close(*net(image), run(image), 1e-4)


@pytest.mark.parametrize("build", [scaled, cropped, padded])
def test_a_graph_in_a_default_session(build):
    with tf.Graph().as_default() as graph, tf1.Session() as session:
        x = tf1.placeholder(tf.float32, SPEC.shape, "x")
        y = tf.identity(build(x), "y")
        source = graph.as_graph_def()
        net = convert(source, outputs=["y"])
        assert source == graph.as_graph_def()
        assert_same(net, lambda image: session.run(y, {x: image}))


def test_a_saved_model(tmp_path):
    module = tf.Module()
    module.pad = tf.function(padded, input_signature=[SPEC])
    tf.saved_model.save(module, tmp_path, module.pad)
    assert not all(np.allclose(module.pad(x), padded(x)) for x in IMAGES)
    net = convert(tmp_path, verify=True)
    assert net.conversion.verification.status == "verified"
    assert_same(net, module.pad)
