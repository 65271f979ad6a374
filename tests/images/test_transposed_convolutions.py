import pytest
import tensorflow as tf
from harness import compare, normal, variable
from hypothesis import given
from hypothesis import strategies as st
from image_helpers import (
    PADDINGS,
    compare_channels_first,
    compare_images,
    compare_with_reference,
    few_examples,
    per_axis,
    strides_for,
)
from torch import nn

covers = pytest.mark.covers
LAYERS = {1: nn.ConvTranspose1d, 2: nn.ConvTranspose2d, 3: nn.ConvTranspose3d}
RANKS = [
    1,
    pytest.param(2, marks=covers("Conv2DBackpropInput")),
    pytest.param(3, marks=covers("Conv3DBackpropInputV2")),
]


def grown(x, kernel, stride, padding):
    """The output shape that Keras gives a transposed convolution with 4 channels."""
    batch, *sizes, _ = tf.unstack(tf.shape(x))
    spare = [0 if padding == "SAME" else max(k - s, 0) for k, s in zip(kernel, stride)]
    return tf.stack([batch, *(n * s + e for n, s, e in zip(sizes, stride, spare)), 4])


@pytest.mark.parametrize("rank", RANKS)
@few_examples
@given(data=st.data(), padding=PADDINGS, free=st.booleans())
def test_sizes_as_keras_computes_them(rank, data, padding, free):
    kernel = data.draw(per_axis(rank, 1, 5))
    stride = data.draw(strides_for(kernel))

    def build(x):
        weight, shape = variable("w", *kernel, 4, 3), grown(x, kernel, stride, padding)
        transposed = getattr(tf.nn, f"conv{rank}d_transpose")
        return transposed(x, weight, shape, stride, padding) + variable("b", 4)

    converted = compare_images(build, data.draw(per_axis(rank, 1, 4)), free)
    assert converted.layers(LAYERS[rank])[0].bias is not None
    assert "shape" not in converted.source.partition("class Net")[2]


@few_examples
@given(
    kernel=per_axis(2, 1, 5),
    stride=per_axis(2, 1, 3),
    padding=PADDINGS | per_axis(4, 0, 2).map(lambda n: [[0, 0], n[:2], n[2:], [0, 0]]),
    free=st.booleans(),
    is_stored=st.booleans(),
)
@pytest.mark.parametrize("sizes", [[5, 6], [6, 8]])
def test_sizes_copied_from_another_tensor(
    sizes, kernel, stride, padding, free, is_stored
):
    def build(x):
        small = tf.nn.conv2d(x, variable("down", *kernel, 3, 4), stride, padding)
        weight = variable("up", *kernel, 3, 4)
        weight = weight if is_stored else tf.tanh(weight)
        y = tf.nn.conv2d_transpose(small, weight, tf.shape(x), stride, padding)
        return y + variable("b", 3)

    converted = compare_images(build, sizes, free)
    assert len(converted.layers(nn.ConvTranspose2d)) == is_stored


@pytest.mark.parametrize("padding, size", [("SAME", [5, 6]), ("VALID", [9, 9])])
def test_dilation(padding, size):
    def build(x):
        weight = variable("w", 3, 2, 4, 3)
        return tf.nn.conv2d_transpose(
            x, weight, [2, *size, 4], 1, padding, dilations=[2, 3]
        )

    def reference(x):
        """The same with the gaps written into the kernel, which every CPU can run."""
        weight = variable("w", 3, 2, 4, 3)
        spread = tf.scatter_nd(
            [[[2 * i, 3 * j] for j in range(2)] for i in range(3)], weight, [5, 4, 4, 3]
        )
        return tf.nn.conv2d_transpose(x, spread, [2, *size, 4], 1, padding)

    converted = compare_with_reference(build, reference, normal(2, 5, 6, 3))
    assert converted.layers(nn.ConvTranspose2d)[0].dilation == (2, 3)


@covers("DepthwiseConv2dNativeBackpropInput")
@pytest.mark.parametrize("padding, size", [("SAME", [7, 10]), ("VALID", [9, 11])])
def test_depthwise(padding, size):
    def build(x):
        return tf.nn.depthwise_conv2d_backprop_input(
            [2, *size, 3], variable("w", 3, 2, 3, 2), x, [1, 2, 2, 1], padding
        )

    converted = compare(build, normal(2, 4, 5, 6))
    assert converted.layers(nn.ConvTranspose2d)[0].groups == 3


def test_channels_first():
    def build(x, data_format):
        shape = [2, 4, 9, 12] if data_format == "NCHW" else [2, 9, 12, 4]
        return tf.nn.conv2d_transpose(
            x, variable("w", 3, 4, 4, 3), shape, 2, "SAME", data_format
        )

    compare_channels_first(build, normal(2, 5, 6, 3))


@pytest.mark.parametrize("padding, size", [("SAME", [5, 6]), ("VALID", [11, 9])])
def test_space_to_batch_around_it_is_dilation(padding, size):
    def build(x):
        weight = variable("w", 3, 2, 4, 3)
        return tf.nn.atrous_conv2d_transpose(x, weight, [2, *size, 4], 3, padding)

    converted = compare(build, normal(2, 5, 6, 3))
    assert converted.layers(nn.ConvTranspose2d)[0].dilation == (3, 3)
