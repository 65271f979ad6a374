import pytest
import tensorflow as tf
from harness import compare, normal, variable
from hypothesis import given
from hypothesis import strategies as st
from image_helpers import (
    PADDINGS,
    compare_channels_first,
    compare_images,
    conv,
    few_examples,
    per_axis,
)

covers = pytest.mark.covers


@covers("DepthToSpace", "SpaceToDepth")
@pytest.mark.parametrize("block, channels", [(2, 1), (2, 3), (3, 2)])
def test_channels_keep_tensorflows_order(block, channels):
    def build(deep, wide):
        return tf.nn.depth_to_space(deep, block), tf.nn.space_to_depth(wide, block)

    deep, wide = normal(2, 4, 5, channels * block**2), normal(2, 6, 12, channels)
    converted = compare(build, deep, wide)
    assert ("def depth_to_space" in converted.source) == (channels > 1)


def test_convolutions_take_up_the_order():
    def build(x):
        deep = tf.nn.relu(conv(x, "a", 12) * variable("scale", 12) + 1)
        return conv(
            tf.tanh(tf.nn.space_to_depth(tf.nn.depth_to_space(deep, 2) ** 2, 2)), "b"
        )

    converted = compare_images(build, [4, 5], free=True)
    assert "F.pixel_shuffle" in converted.source
    assert "F.pixel_unshuffle" in converted.source
    assert "transpose" not in converted.source


def test_a_feature_map_with_another_user_keeps_its_order():
    def build(x):
        deep = conv(x, "a", 12)
        return tf.nn.depth_to_space(deep, 2), deep

    compare(build, normal(2, 4, 5, 3))


def test_channels_first():
    def build(x, data_format):
        deep = tf.nn.conv2d(x, variable("w", 1, 1, 3, 8), 1, "SAME", data_format)
        return tf.nn.depth_to_space(deep, 2, data_format)

    compare_channels_first(build, normal(2, 4, 5, 3))


@covers("SpaceToBatchND", "BatchToSpaceND")
@few_examples
@given(data=st.data(), rank=st.integers(1, 3), free=st.booleans())
def test_moves_to_and_from_the_batch(data, rank, free):
    block = data.draw(per_axis(rank, 1, 3))

    def build(x):
        pads, crops = tf.required_space_to_batch_paddings(
            tf.shape(x)[1:-1], block, [[1, 2]] * rank
        )
        batches = tf.space_to_batch(x, block, pads)
        return batches, tf.batch_to_space(batches * 2, block, crops + 1)

    compare_images(build, [4, 5, 6][:rank], free)


@covers("SpaceToBatch", "BatchToSpace")
def test_the_older_ops_for_square_blocks():
    def build(x):
        batches = tf.raw_ops.SpaceToBatch(
            input=x, paddings=[[1, 0], [2, 1]], block_size=2
        )
        return batches, tf.raw_ops.BatchToSpace(
            input=batches, crops=[[0, 2], [1, 1]], block_size=2
        )

    compare(build, normal(2, 5, 7, 3))


@covers("ExtractImagePatches")
@few_examples
@given(per_axis(2, 1, 3), per_axis(2, 1, 3), per_axis(2, 1, 2), PADDINGS, st.booleans())
def test_patches(kernel, stride, rates, padding, free):
    def build(x):
        return tf.image.extract_patches(
            x, *([1, *n, 1] for n in (kernel, stride, rates)), padding
        )

    compare_images(build, [6, 7], free)


@covers("Dilation2D")
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_grey_dilation(padding):
    def build(x):
        return tf.nn.dilation2d(
            x - 5, variable("w", 3, 2, 3), [1, 2, 1, 1], padding, "NHWC", [1, 1, 2, 1]
        )

    compare_images(build, [6, 7], free=True)
