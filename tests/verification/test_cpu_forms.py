"""Channels-first nodes, respelled, give what their channels-last twins give."""

import numpy as np
import pytest
import tensorflow as tf
from harness import AS_WRITTEN, assert_close, normal, tf1

from tf2torch.verification.cpu_forms import use_cpu_forms


def network(x, layout):
    def per_axis(n, h, w, c):
        return [n, h, w, c] if layout == "NHWC" else [n, c, h, w]

    pads = per_axis([0, 0], [1, 2], [0, 1], [0, 0])
    kernel = tf.constant(normal(3, 2, 3, 4))
    y = tf.nn.conv2d(x, kernel, per_axis(1, 2, 1, 1), pads, layout)
    y = tf.nn.bias_add(y, normal(4), layout)
    y = tf.nn.max_pool2d(y, per_axis(1, 2, 3, 1), 1, "SAME", layout)
    y = tf.nn.avg_pool2d(y, per_axis(1, 3, 2, 1), 1, "SAME", layout)
    y = tf.nn.depth_to_space(y, 2, layout)
    return [y, *tf.gradients(y * y, [x]), tf.gradients(y * y, [kernel])[0]]


def run(layout, x, in_function):
    with tf.Graph().as_default() as graph:
        build = tf.function(network, autograph=False) if in_function else network
        names = [y.name for y in build(tf.constant(x), layout)]
    graph_def = graph.as_graph_def()
    use_cpu_forms(graph_def)
    nodes = [*graph_def.node]
    nodes += [node for each in graph_def.library.function for node in each.node_def]
    first = {node.op for node in nodes if "NCHW" in str(node.attr.get("data_format"))}
    assert first <= {"BiasAdd", "BiasAddGrad"}
    with tf.Graph().as_default(), tf1.Session(config=AS_WRITTEN) as session:
        tf1.import_graph_def(graph_def, name="")
        return session.run(names)


@pytest.mark.parametrize("in_function", [False, True])
def test_results_and_gradients_are_those_of_channels_last(in_function):
    x = normal(2, 7, 6, 3)
    want = run("NHWC", x, in_function)
    got = run("NCHW", x.transpose(0, 3, 1, 2), in_function)
    for image, wanted in zip(got[:2], want):
        assert_close(np.moveaxis(image, 1, -1), wanted)
    assert_close(got[2], want[2])


def test_a_dilated_gradient_in_a_loop_is_the_adjoint_of_its_convolution():
    x, seed, kernel = normal(1, 9, 8, 2), normal(1, 9, 8, 2, seed=1), normal(3, 2, 2, 2)

    def step(count, y):
        y = tf.raw_ops.Conv2DBackpropInput(
            input_sizes=[1, 2, 9, 8],
            filter=kernel,
            out_backprop=y,
            strides=[1] * 4,
            padding="SAME",
            data_format="NCHW",
            dilations=[1, 1, 2, 3],
        )
        return count + 1, y

    with tf.Graph().as_default() as graph:
        start = (0, tf.constant(seed.transpose(0, 3, 1, 2)))
        name = tf.while_loop(lambda count, _: count < 2, step, start)[1].name
    graph_def = graph.as_graph_def()
    use_cpu_forms(graph_def)
    with tf.Graph().as_default(), tf1.Session(config=AS_WRITTEN) as session:
        tf1.import_graph_def(graph_def, name="")
        back = np.moveaxis(session.run(name), 1, -1)
    forth = x
    for _ in range(2):
        forth = tf.nn.conv2d(forth, kernel, 1, "SAME", dilations=[2, 3])
    assert np.vdot(back, x) == pytest.approx(np.vdot(seed, forth), rel=1e-4)
