import numpy as np
import pytest
import tensorflow as tf
from harness import compare, normal
from hypothesis import given
from hypothesis import strategies as st
from image_helpers import compare_images, conv, few_examples, per_axis

covers = pytest.mark.covers
CONVENTIONS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]


@pytest.mark.parametrize(
    "op",
    [
        pytest.param(op, marks=covers(op))
        for op in ("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic")
    ],
)
@few_examples
@given(sizes=per_axis(2, 1, 13), wanted=per_axis(2, 1, 29), free=st.booleans())
def test_every_convention(op, sizes, wanted, free):
    def build(x):
        targets = [wanted, tf.shape(x)[1:3] * [2, 3]]
        resize = getattr(tf.raw_ops, op)
        return [
            resize(images=x, size=size, **c) for size in targets for c in CONVENTIONS
        ]

    converted = compare_images(build, sizes, free)
    assert "permute" not in converted.source


@covers("ResizeArea")
@few_examples
@given(sizes=per_axis(2, 2, 13), wanted=per_axis(2, 1, 17), aligned=st.booleans())
def test_area(sizes, wanted, aligned):
    def build(x):
        return tf.raw_ops.ResizeArea(images=x, size=wanted, align_corners=aligned)

    compare_images(build, sizes, free=True, gradients=False)


def test_upsampling_by_a_whole_factor_reads_no_size():
    def build(x):
        return tf.image.resize(x, tf.shape(x)[1:3] * 2, "nearest")

    converted = compare_images(build, [4, 5], free=True)
    assert "scale_factor=2.0)" in converted.source


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float16", "float64"])
def test_only_the_nearest_keeps_the_type(dtype):
    def build(x):
        return [
            tf.image.resize(x, [9, 4], method)
            for method in ("nearest", "bilinear", "bicubic")
        ]

    compare(build, np.abs(normal(2, 5, 7, 3) * 40).astype(dtype), gradients=False)


@covers("ScaleAndTranslate")
@pytest.mark.parametrize(
    "method",
    ["bilinear", "bicubic", "gaussian", "mitchellcubic", "lanczos3", "lanczos5"],
)
def test_antialiasing(method):
    def build(x):
        return tf.image.resize(x, [7, 13], method, antialias=True)

    compare_images(build, [17, 6], free=True)


@pytest.mark.parametrize("kernel", ["box", "lanczos1"])
@pytest.mark.parametrize("antialias", [False, True])
def test_translation_leaves_zeros(kernel, antialias):
    def build(x):
        return tf.raw_ops.ScaleAndTranslate(
            images=x,
            size=[7, 13],
            scale=[0.5, 1.7],
            translation=[1.0, -2.2],
            kernel_type=kernel,
            antialias=antialias,
        )

    compare(build, normal(2, 9, 8, 3))


def repeat_by_slices(x, count, axis):
    """As Keras 2 repeats an axis of known size."""
    parts = tf.split(x, x.shape[axis], axis)
    return tf.concat([part for part in parts for _ in range(count)], axis)


@pytest.mark.parametrize("repeat", [tf.repeat, repeat_by_slices])
@pytest.mark.parametrize(
    "counts, idiom",
    [
        ({1: 2, 2: 2}, "scale_factor=2.0)"),
        ({1: 3, 2: 7}, "scale_factor=[3.0, 7.0])"),
        ({2: 41}, "repeat_interleave(41, dim=3)"),
        ({3: 2}, "repeat_interleave(2, dim=1)"),
    ],
)
def test_repeated_elements_are_one_call(repeat, counts, idiom):
    def build(x):
        y = conv(x)
        for axis, count in counts.items():
            y = repeat(y, count, axis)
        return y

    assert idiom in compare(build, normal(2, 4, 5, 3)).source
