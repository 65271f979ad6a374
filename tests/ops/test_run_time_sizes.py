"""Operands of sizes whose own length is unknown, and kernels of unknown size."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from harness import compare, normal
from op_cases import raw

IMAGE = normal(2, 4, 6, 4)
SIZED = {
    "resize": (lambda x, n: raw.ResizeBilinear(images=x, size=n), [3, 7]),
    "crop": (
        lambda x, n: tf.image.crop_and_resize(x, [[0.1, 0, 1, 0.9]], [1], n),
        [3, 2],
    ),
    "slice": (lambda x, n: tf.slice(x, n * 0 + 1, n), [1, 2, -1, 3]),
    "strided": (lambda x, n: tf.strided_slice(x, n - 2, n, [1, 2]), [2, 3]),
    "strided by one": (lambda x, n: tf.strided_slice(x, n - 2, [2, 3]), [2, 3]),
    "coordinates": (tf.gather_nd, [[1, 3], [0, 2]]),
    "tile": (tf.tile, [1, 2, 1, 3]),
    "pad": (tf.pad, [[0, 1], [2, 0], [0, 0], [1, 1]]),
    "split": (lambda x, n: tf.split(x, n, axis=2, num=2), [2, 4]),
    "roll": (lambda x, n: tf.roll(x, n, [1, 2]), [1, -2]),
    "blocks": (lambda x, n: tf.space_to_batch(x, [2, 3], n), [[1, 1], [0, 3]]),
    "spectrum": (lambda x, n: abs(raw.RFFT2D(input=x, fft_length=n)), [4, 4]),
    "fill": (lambda x, n: tf.fill(n, tf.reduce_sum(x)), [2, 3]),
    "broadcast": (tf.broadcast_to, [3, 2, 4, 6, 4]),
    "scatter": (lambda x, n: tf.scatter_nd([[2], [0]], x, n), [3, 4, 6, 4]),
    "upsample": (
        lambda x, n: tf.nn.conv2d_transpose(x, normal(3, 3, 2, 4), n, 2),
        [2, 7, 12, 2],
    ),
}


@pytest.mark.parametrize("name", SIZED)
def test_sizes_of_unknown_length(name):
    build, sizes = SIZED[name]
    sizes = np.int32(sizes)
    shapes = [[None] * 4, [None] * sizes.ndim]
    compare(build, IMAGE, sizes, shapes=shapes, gradients=False)


def test_noise_of_unknown_rank():
    def build(n):
        return tf.shape(tf.random.normal(n)), tf.shape(tf.random.uniform(n))

    compare(build, np.int32([2, 3]), shapes=[[None]], more=[[np.int32([4])]])


def convolutions(x, kernel):
    results = []
    for stride, padding in itertools.product((1, 3), ("SAME", "VALID")):
        y = tf.nn.conv2d(x, kernel, stride, padding)
        steps = [1, stride, stride, 1]
        results += [
            tf.nn.conv2d_transpose(y, kernel, tf.shape(x), stride, padding),
            raw.DepthwiseConv2dNative(
                input=x, filter=kernel, strides=steps, padding=padding
            ),
        ]
    return results


def dilated(x, kernel):
    return tf.nn.conv2d(x, kernel, 1, "SAME", dilations=2)


def test_a_kernel_of_unknown_size():
    more = [[normal(1, 7, 5, 2), normal(1, 4, 2, 3)], [IMAGE, normal(2, 1, 4, 1)]]
    shapes = [[None] * 4] * 2
    compare(convolutions, IMAGE, normal(3, 2, 4, 2), shapes=shapes, more=more)
    compare(dilated, IMAGE, normal(3, 2, 4, 2), shapes=shapes, gradients=False)


def test_axes_and_strides_that_are_inputs():
    def build(x, n):
        return [
            tf.reduce_sum(x, n[:2]),
            tf.reduce_max(x, n[0], keepdims=True),
            tf.reduce_prod(tf.cast(x * 2, tf.int32), n[:1] - 4),
            tf.transpose(x, n),
            x[0, None, :: n[0] * 2 - 3, 4 : 0 : n[1] * 2 - 3],
        ]

    more = [[IMAGE, np.int32([0, 3, 2, 1])]]
    compare(build, IMAGE, np.int32([2, 1, 3, 0]), more=more)


def test_a_block_shape_that_is_an_input():
    def build(x, block):
        y = tf.space_to_batch(x, block, [[1, 1], [0, 0]])
        y = tf.nn.conv2d(y, normal(1, 1, 4, 2), 1, "VALID")
        return tf.batch_to_space(y, block, [[0, 1], [1, 0]])

    more = [[IMAGE, np.int32([3, 1])]]
    compare(build, IMAGE, np.int32([2, 3]), more=more, gradients=False)
