"""The helpers of generated code export with free sizes, and follow `.double()`."""

import pytest
import tensorflow as tf
import torch
from harness import compare, normal, variable
from image_helpers import conv


def shrink_and_restore(x):
    small = conv(x, stride=2)
    return tf.nn.conv2d_transpose(small, variable("up", 3, 3, 3, 6), tf.shape(x), 2)


def doubled(op, **flags):
    return lambda x: op(images=x, size=tf.shape(x)[1:3] * 2, **flags)


BUILDS = {
    "transposed": shrink_and_restore,
    "max_pool": lambda x: tf.nn.max_pool2d(
        tf.nn.max_pool2d(x, 3, 2, "SAME"), 2, 2, "SAME"
    ),
    "avg_pool": lambda x: tf.nn.avg_pool2d(x, 3, 2, "SAME"),
    "mirror": lambda x: tf.pad(x, [[0, 0], [2, 1], [0, 2], [0, 0]], "SYMMETRIC"),
    "bilinear": doubled(tf.raw_ops.ResizeBilinear),
    "nearest": doubled(tf.raw_ops.ResizeNearestNeighbor, align_corners=True),
    "bicubic": doubled(tf.raw_ops.ResizeBicubic, half_pixel_centers=True),
    "area": doubled(tf.raw_ops.ResizeArea),
}


@pytest.mark.parametrize("name", BUILDS)
def test_export_with_free_sizes(name):
    shapes = [(None, None, None, 3)]
    model = compare(
        BUILDS[name], normal(2, 12, 17, 3), shapes=shapes, gradients=False
    ).model
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    program = torch.export.export(
        model, (torch.randn(2, 3, 12, 17),), dynamic_shapes=[free]
    )
    x = torch.randn(3, 3, 21, 14, generator=torch.Generator().manual_seed(0))
    wanted = model(x)
    torch.testing.assert_close(program.module()(x), wanted)
    torch.testing.assert_close(
        model.double()(x.double()), wanted.double(), atol=1e-5, rtol=0
    )
