import numpy as np
import pytest
import tensorflow as tf
from harness import compare, normal, tf1
from hypothesis import given
from hypothesis import strategies as st
from image_helpers import (
    PADDINGS,
    compare_channels_first,
    compare_images,
    few_examples,
    per_axis,
    strides_for,
)
from torch import nn

from tf2torch import Refusal

covers = pytest.mark.covers


@pytest.mark.parametrize(
    "rank",
    [
        1,
        pytest.param(2, marks=covers("MaxPool", "AvgPool")),
        pytest.param(3, marks=covers("MaxPool3D", "AvgPool3D")),
    ],
)
@few_examples
@given(data=st.data(), padding=PADDINGS, free=st.booleans())
def test_padding_never_wins_or_counts(rank, data, padding, free):
    kernel = data.draw(per_axis(rank, 1, 4))
    stride = data.draw(strides_for(kernel))
    sizes = data.draw(per_axis(rank, 1 if padding == "SAME" else 4, 8))

    def build(x):
        pools = (tf.nn.max_pool, tf.nn.avg_pool)
        return [pool(x - 5, kernel, stride, padding) for pool in pools]

    converted = compare_images(build, sizes, free)
    for method in ("Max", "Avg"):
        assert len(converted.layers(getattr(nn, f"{method}Pool{rank}d"))) == 1


@pytest.mark.parametrize(
    "size, kernel, stride, layer",
    [
        (None, 2, 2, "nn.MaxPool2d(2, ceil_mode=True)"),
        (None, 3, 1, "nn.MaxPool2d(3, stride=1, padding=1)"),
        (8, 2, 2, "nn.MaxPool2d(2)"),
        (8, 3, 2, "nn.MaxPool2d(3, stride=2, ceil_mode=True)"),
        (9, 3, 2, "nn.MaxPool2d(3, stride=2, padding=1)"),
        (None, 3, 2, "MaxPool2dSame((3, 3), stride=(2, 2))"),
    ],
)
def test_the_stock_layer_is_used_wherever_it_is_exact(size, kernel, stride, layer):
    converted = compare_images(
        lambda x: tf.nn.max_pool2d(x, kernel, stride, "SAME"),
        [size or 8] * 2,
        size is None,
    )
    assert layer in converted.source


@covers("MaxPoolV2")
def test_a_window_given_as_an_input():
    def build(x):
        return tf.raw_ops.MaxPoolV2(
            input=x, ksize=[1, 3, 2, 1], strides=[1, 2, 1, 1], padding="SAME"
        )

    compare_images(build, [6, 7], free=True)


def test_explicit_padding():
    pads = [[0, 0], [1, 2], [0, 1], [0, 0]]
    compare_images(
        lambda x: tf.nn.max_pool2d(x - 5, 3, 2, pads), [6, 7], True, gradients=False
    )


def test_pooling_the_channels():
    window = [1, 1, 1, 3]
    compare(
        lambda x: tf1.nn.max_pool(x, window, window, "VALID"),
        normal(2, 4, 5, 6),
        gradients=False,
    )


def test_integers():
    x = (normal(2, 6, 7, 3) * 100).astype("int32")
    compare(lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"), x)


def test_channels_first():
    def build(x, data_format):
        return tf.nn.avg_pool2d(x, 3, 2, "SAME", data_format)

    compare_channels_first(build, normal(2, 6, 7, 3))


@covers("MaxPoolWithArgmax")
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("across_batch, dtype", [(False, tf.int64), (True, tf.int32)])
def test_indices_count_in_tensorflows_order(padding, across_batch, dtype):
    def build(x):
        return tf.nn.max_pool_with_argmax(
            x - 5,
            (3, 2),
            2,
            padding,
            output_dtype=dtype,
            include_batch_in_index=across_batch,
        )

    # TensorFlow's gradient takes only 64-bit indices.
    compare_images(build, [6, 7], free=True, gradients=dtype == tf.int64)


@covers("FractionalMaxPool")
@pytest.mark.parametrize("pseudo_random, overlapping", [(False, True), (True, False)])
def test_seeded_fractional_regions(pseudo_random, overlapping):
    def build(x):
        return tf.nn.fractional_max_pool(
            x, [1, 1.4, 1.7, 1], pseudo_random, overlapping, seed=3
        )

    compare(build, normal(2, 9, 11, 3), more=[[normal(2, 9, 11, 3, seed=1)]])


@pytest.mark.parametrize(
    "seed, size, cause", [(0, 9, "has no seed"), (3, None, "depend on the image size")]
)
def test_fractional_regions_that_vary_are_refused(seed, size, cause):
    with pytest.raises(Refusal, match=cause):
        compare(
            lambda x: tf.nn.fractional_max_pool(x, [1, 1.4, 1.4, 1], seed=seed)[0],
            normal(2, 9, 9, 3),
            shapes=[(2, size, size, 3)],
        )


@covers("LRN")
@pytest.mark.parametrize("radius, beta", [(1, 0.5), (2, 0.75), (7, 1.0)])
def test_local_response_norm_sums_over_twice_its_radius(radius, beta):
    converted = compare(
        lambda x: tf.nn.local_response_normalization(x, radius, 2.0, 0.3, beta),
        normal(2, 4, 5, 6),
    )
    (layer,) = converted.layers(nn.LocalResponseNorm)
    assert layer.size == 2 * radius + 1
    assert np.isclose(layer.alpha, 0.3 * layer.size)
