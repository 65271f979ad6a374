import numpy as np
import pytest
import tensorflow as tf
from harness import compare, normal, tf1, variable
from hypothesis import given
from hypothesis import strategies as st
from image_helpers import (
    PADDINGS,
    compare_channels_first,
    compare_images,
    conv,
    few_examples,
    per_axis,
    strides_for,
)
from tensorflow.python.framework import op_def_library
from torch import nn

covers = pytest.mark.covers
CONVS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}


@pytest.mark.parametrize(
    "rank",
    [
        1,
        pytest.param(2, marks=covers("Conv2D")),
        pytest.param(3, marks=covers("Conv3D")),
    ],
)
@few_examples
@given(data=st.data(), padding=PADDINGS, free=st.booleans())
def test_any_window_is_one_layer(rank, data, padding, free):
    kernel = data.draw(per_axis(rank, 1, 4))
    stride = data.draw(strides_for(kernel))
    sizes = data.draw(per_axis(rank, 4, 8))

    def build(x):
        y = tf.nn.convolution(x, variable("w", *kernel, 3, 5), stride, padding)
        return y + variable("b", 5)

    converted = compare_images(build, sizes, free)
    (layer,) = converted.layers(CONVS[rank])
    assert layer.bias is not None
    assert "permute" not in converted.source


@pytest.mark.parametrize(
    "size, kernel, stride, is_stock",
    [(None, 3, 1, True), (None, 1, 2, True), (9, 3, 2, True), (8, 4, 2, True)]
    + [(8, 3, 2, False), (None, 3, 2, False), (8, 2, 1, False)],
)
def test_the_stock_layer_is_used_wherever_it_is_exact(size, kernel, stride, is_stock):
    converted = compare_images(
        lambda x: conv(x, size=kernel, stride=stride),
        [size or 8] * 2,
        free=size is None,
    )
    (layer,) = converted.layers(nn.Conv2d)
    assert (type(layer) is nn.Conv2d) == is_stock


@few_examples
@given(pads=per_axis(4, 0, 3), dilation=per_axis(2, 1, 3), free=st.booleans())
def test_explicit_padding_and_dilation(pads, dilation, free):
    def build(x):
        padding = [[0, 0], pads[:2], pads[2:], [0, 0]]
        return tf.nn.conv2d(
            x, variable("w", 3, 2, 3, 4), 1, padding, dilations=dilation
        )

    # TensorFlow has no gradient for a dilated kernel on every CPU.
    converted = compare_images(build, [7, 8], free, gradients=dilation == [1, 1])
    assert converted.layers(nn.Conv2d)[0].dilation == tuple(dilation)


@covers("DepthwiseConv2dNative")
@pytest.mark.parametrize("multiplier, stride", [(1, 1), (2, 1), (3, 2)])
def test_separable_convolution_keeps_its_channels_apart(multiplier, stride):
    def build(x):
        depthwise = variable("d", 3, 2, 3, multiplier)
        pointwise = variable("p", 1, 1, 3 * multiplier, 4)
        return tf.nn.separable_conv2d(
            x, depthwise, pointwise, [1, stride, stride, 1], "SAME"
        )

    converted = compare_images(build, [6, 7], free=True)
    assert [layer.groups for layer in converted.layers(nn.Conv2d)] == [3, 1]


def test_groups_follow_from_the_filter():
    converted = compare(
        lambda x: tf.nn.conv2d(x, variable("w", 3, 3, 2, 9), 1, "SAME"),
        normal(2, 5, 7, 6),
        gradients=False,
    )
    assert converted.layers(nn.Conv2d)[0].groups == 3


@pytest.mark.parametrize(
    "dtype, tolerance", [("float16", 2e-3), ("bfloat16", 2e-2), ("float64", 1e-12)]
)
def test_other_float_types(dtype, tolerance):
    def build(x):
        kernel = tf1.Variable(tf.cast(normal(3, 3, 3, 4), dtype), name="w")
        y = tf.nn.conv2d(x, kernel, 2, "SAME")
        return tf.nn.avg_pool2d(y, 2, 1, "SAME"), tf.nn.max_pool2d(y, 3, 2, "SAME")

    x = normal(2, 6, 7, 3).astype(tf.as_dtype(dtype).as_numpy_dtype)
    converted = compare(build, x, tolerance=tolerance)
    assert str(converted.layers(nn.Conv2d)[0].weight.dtype) == f"torch.{dtype}"


@pytest.mark.parametrize("sizes", [(7,), (6, 7), (5, 6, 7)])
def test_channels_first_graphs_are_left_as_they_are(sizes):
    def build(x, data_format):
        kernel = variable("w", *[3] * len(sizes), 3, 4)
        y = tf.nn.convolution(x, kernel, 2, "SAME", data_format)
        y = tf.nn.bias_add(y, variable("b", 4), data_format)
        return tf.nn.max_pool(y, 2, 2, "SAME", data_format)

    converted = compare_channels_first(build, normal(2, *sizes, 3))
    assert converted.layers(CONVS[len(sizes)])[0].bias is not None


@covers("Conv")
@pytest.mark.parametrize(
    "batch, sizes", [((2,), (6, 7)), ((2, 4), (6, 7)), ((2,), (4, 5, 6))]
)
def test_the_op_for_any_rank(batch, sizes):
    def build(x):
        kernel, ones = variable("w", *[2] * len(sizes), 3, 5), [1] * len(sizes)
        return tf.raw_ops.Conv(
            input=x,
            filter=kernel,
            strides=[1, 2, *ones],
            padding="SAME",
            batch_dims=len(batch),
        )

    compare(build, normal(*batch, *sizes, 3), gradients=False)


def test_a_filter_that_is_an_input():
    converted = compare(
        lambda x, w: tf.nn.conv2d(x, w, 2, "SAME"),
        normal(2, 6, 7, 3),
        normal(3, 2, 3, 4),
    )
    assert "F.conv2d" in converted.source


def test_a_scaled_filter_stays_a_layer_and_is_stored_unscaled():
    def build(x):
        kernel = variable("w", 3, 3, 3, 2) * 0.25
        return tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME")

    converted = compare(build, normal(2, 5, 7, 3))
    (layer,) = converted.layers(nn.Conv2d)
    stored = converted.session.run(converted.graph.get_collection("variables"))[0]
    assert layer.weight.max().item() == stored.max()


@pytest.mark.parametrize(
    "mode, amount, padding_mode",
    [
        ("CONSTANT", 2, "zeros"),
        ("REFLECT", 2, "reflect"),
        ("SYMMETRIC", 1, "replicate"),
    ],
)
def test_even_padding_moves_into_the_layer(mode, amount, padding_mode):
    def build(x):
        pads = [[0, 0], [amount] * 2, [1, 1], [0, 0]]
        return conv(tf.pad(x, pads, mode), stride=2, padding="VALID")

    converted = compare_images(build, [6, 7], free=True)
    (layer,) = converted.layers(nn.Conv2d)
    assert (layer.padding, layer.padding_mode) == ((amount, 1), padding_mode)
    assert "F.pad" not in converted.source


@pytest.mark.parametrize(
    "pads, options",
    [
        ([[0, 0], [1, 1], [1, 1], [0, 0]], {"constant_values": 2.0}),
        ([[0, 0], [1, 1], [1, 1], [1, 1]], {}),
        ([[1, 0], [1, 1], [1, 1], [0, 0]], {}),
        ([[0, 0], [2, 2], [2, 2], [0, 0]], {"mode": "SYMMETRIC"}),
        ([[0, 0], [1, 2], [1, 1], [0, 0]], {"mode": "REFLECT"}),
    ],
)
def test_other_padding_stays_outside(pads, options):
    def build(x):
        # As an output it is safe from oneDNN, which fuses any Pad, rightly or not.
        padded = tf.pad(x, pads, **options)
        return padded, conv(padded, padding="VALID")

    converted = compare(build, normal(2, 6, 7, 3))
    assert converted.layers(nn.Conv2d)[0].padding == (0, 0)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("free", [False, True])
def test_space_to_batch_around_a_convolution_is_dilation(rank, padding, free):
    kernel, rates = [3, 2, 2][:rank], [3, 1, 2][:rank]

    def build(x):
        weight = variable("w", *kernel, 3, 4)
        return tf.nn.with_space_to_batch(
            x,
            rates,
            padding,
            lambda part, _, inner: tf.nn.convolution(part, weight, padding=inner),
            filter_shape=weight.shape,
        )

    converted = compare_images(build, [8, 5, 4][:rank], free)
    assert converted.layers(CONVS[rank])[0].dilation == tuple(rates)
    assert "batch" not in converted.source.partition("class ")[2]


def test_one_dimensional_layers_that_follow_each_other():
    def build(x):
        y = tf.nn.conv1d(x, variable("a", 3, 3, 4), 1, "SAME")
        z = tf.nn.conv1d(y, variable("b", 2, 4, 4), 1, "SAME") + y
        z = tf.nn.separable_conv2d(
            z[:, None],
            variable("d", 1, 3, 4, 2),
            variable("p", 1, 1, 8, 5),
            [1] * 4,
            "SAME",
        )
        z = tf.squeeze(z + variable("bias", 5), 1)
        return tf.reshape(tf.nn.avg_pool1d(z, 2, 2, "VALID"), [-1, 20])

    converted = compare(build, normal(2, 9, 3))
    assert len(converted.layers(nn.Conv1d)) == 4
    assert len(converted.layers(nn.AvgPool1d)) == 1


def fused_node(op, inputs, **attrs):
    """A node of an op that has no Python wrapper."""
    return op_def_library.apply_op(op, "fused", **inputs, **attrs)


@covers("_FusedConv2D")
@pytest.mark.parametrize(
    "fused_ops",
    [
        ["BiasAdd"],
        ["BiasAdd", "Relu6"],
        ["BiasAdd", "LeakyRelu"],
        ["FusedBatchNorm", "Elu"],
    ],
)
def test_fused_convolution(fused_ops):
    count = 4 if fused_ops[0] == "FusedBatchNorm" else 1

    def build(x):
        args = [tf.constant(np.abs(normal(4, seed=index))) for index in range(count)]
        inputs = {
            "input": x,
            "filter": normal(3, 2, 3, 4),
            "args": args,
            "host_args": [],
        }
        return fused_node(
            "_FusedConv2D",
            inputs,
            num_args=count,
            strides=[1, 2, 1, 1],
            padding="SAME",
            fused_ops=fused_ops,
            epsilon=0.01,
            leakyrelu_alpha=0.3,
            explicit_paddings=[],
            data_format="NHWC",
            filter_format="HWIO",
            dilations=[1] * 4,
            use_cudnn_on_gpu=True,
        )

    converted = compare(build, normal(2, 6, 7, 3), gradients=False)
    assert len(converted.layers(nn.Conv2d)) == 1


@covers("_FusedMatMul")
@pytest.mark.parametrize(
    "fused_ops", [["BiasAdd"], ["BiasAdd", "Relu"], ["BiasAdd", "Tanh"]]
)
def test_fused_dense_layer(fused_ops):
    def build(x):
        inputs = {"a": x, "b": normal(5, 3), "args": [tf.constant(normal(5))]}
        return fused_node(
            "_FusedMatMul",
            inputs,
            fused_ops=fused_ops,
            transpose_a=False,
            transpose_b=True,
            epsilon=0.0,
            leakyrelu_alpha=0.2,
        )

    converted = compare(build, normal(2, 3), gradients=False)
    assert converted.layers(nn.Linear)[0].bias is not None


@covers("FusedPadConv2D", "FusedResizeAndPadConv2D")
@pytest.mark.parametrize("mode, aligned", [("REFLECT", False), ("SYMMETRIC", True)])
def test_fused_padding(mode, aligned):
    def build(x):
        shared = {"input": x, "filter": normal(3, 2, 3, 4), "mode": mode}
        shared |= {"paddings": [[0, 0], [2, 1], [0, 2], [0, 0]]}
        shared |= {"strides": [1, 2, 1, 1], "padding": "VALID"}
        return tf.raw_ops.FusedPadConv2D(**shared), tf.raw_ops.FusedResizeAndPadConv2D(
            size=[9, 5], resize_align_corners=aligned, **shared
        )

    compare(build, normal(1, 6, 7, 3), gradients=False)
