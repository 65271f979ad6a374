"""Channels-first nodes, respelled, give what their channels-last twins give."""

import numpy as np
import pytest
import tensorflow as tf
import torch
import torch.nn.functional as F
from harness import AS_WRITTEN, assert_close, normal, tf1

from tf2torch.verification.cpu_forms import use_cpu_forms, use_cpu_gradients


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


def on_cpu(build):
    with tf.Graph().as_default() as graph:
        names = [y.name for y in build()]
    graph_def = graph.as_graph_def()
    use_cpu_forms(graph_def)
    with tf.Graph().as_default(), tf1.Session(config=AS_WRITTEN) as session:
        tf1.import_graph_def(graph_def, name="")
        return session.run(names)


def test_volumes_depthwise_kernels_and_computed_windows():
    x, kernel, raw = normal(2, 3, 5, 6, 7), normal(2, 2, 3, 3, 2), tf.raw_ops
    volume = {"padding": "VALID", "data_format": "NCDHW", "strides": [1, 1, 1, 1, 2]}
    image = {"padding": "VALID", "data_format": "NCHW", "strides": [1, 1, 1, 1]}

    def build():
        return [
            raw.Conv3D(input=x, filter=kernel, dilations=[1, 1, 2, 3, 1], **volume),
            raw.MaxPool3D(input=x, ksize=[1, 1, 2, 3, 1], **volume),
            raw.DepthwiseConv2dNative(
                input=x[:, :, 0], filter=kernel[0], dilations=[1, 1, 2, 3], **image
            ),
            raw.MaxPoolV2(input=x[:, :, 0], ksize=[1, 1, 2, 3], **image),
        ]

    data, weight = torch.tensor(x), torch.tensor(kernel)
    depthwise = weight[0].reshape(2, 3, 1, 6).permute(3, 2, 0, 1)
    wanted = [
        F.conv3d(data, weight.permute(4, 3, 0, 1, 2), None, (1, 1, 2), 0, (2, 3, 1)),
        F.max_pool3d(data, (2, 3, 1), (1, 1, 2)),
        F.conv2d(data[:, :, 0], depthwise, dilation=(2, 3), groups=3),
        F.max_pool2d(data[:, :, 0], (2, 3), 1),
    ]
    for got, want in zip(on_cpu(build), wanted, strict=True):
        assert_close(got, want)


def test_the_gradient_of_a_grouped_and_dilated_convolution():
    arrays = normal(2, 7, 8, 4), normal(3, 2, 2, 6)
    with tf.Graph().as_default() as graph, tf1.Session(config=AS_WRITTEN) as session:
        operands = list(map(tf.constant, arrays))
        y = tf.nn.conv2d(*operands, 1, [[0, 0], [1, 1], [2, 2], [0, 0]], dilations=2)
        use_cpu_gradients(graph)
        found = session.run(tf.gradients(y * y, operands))
    x, kernel = (torch.tensor(array, requires_grad=True) for array in arrays)
    y = F.conv2d(
        x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), None, 1, (1, 2), 2, 2
    )
    for got, want in zip(found, torch.autograd.grad(y.square().sum(), [x, kernel])):
        assert_close(got, want)
