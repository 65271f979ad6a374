"""Exact quotients, empty tensors, single values, and kernels that a GPU lacks."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from harness import (
    assert_close,
    compare,
    convert_session,
    normal,
    session_of,
    tf1,
    variable,
)
from op_cases import integers
from torch.utils._python_dispatch import TorchDispatchMode

WHOLE = np.arange(1, 400, dtype="float32")


class AsOnCuda(TorchDispatchMode):
    """Divides by a Python number as CUDA's kernel does."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        divides = function.overloadpacket is torch.ops.aten.div
        if divides and not torch.is_tensor(arguments[1]):
            quotient = arguments[0] * (np.float32(1) / np.float32(arguments[1])).item()
            return quotient.trunc() if options else quotient
        return function(*arguments, **options or {})


@pytest.mark.parametrize(
    "build",
    [
        lambda x: tf.cast(x * (60.0 / x), tf.int32),
        lambda x: tf.floor(x * 41 / 41),
        lambda x: x * 41 / 41 >= x,
        lambda x: tf.truncatediv(x * 41, 41.0),
        lambda x: (x * 41) // 41,
    ],
)
def test_a_quotient_before_a_step_is_exact(build):
    with AsOnCuda():
        compare(build, WHOLE, gradients=False, tolerance=0)


def test_other_quotients_keep_their_operator():
    def build(x):
        return tf.argmax((x / 255) @ variable("w", 3, 2), 1), 3 / x, tf.floor(x / 2)

    source = compare(build, normal(2, 3)).source
    assert "/ 255" in source and "3 / " in source and "/ 2)" in source


def test_resize_with_pad_at_many_sizes():
    def build():
        x = tf1.placeholder(tf.float32, [1, None, None, 1], "x")
        tf.identity(tf.image.resize_with_pad(x, 28, 44), "y")

    net = convert_session(session_of(build), outputs=["y"])
    images = [normal(1, h, w, 1) for h in range(9, 70, 2) for w in (13, 41, 50, 77)]
    # A session as users make it, whose optimiser changes how the sizes round.
    with tf1.Session(graph=net.graph) as session, AsOnCuda():
        for image in images:
            assert_close(*net(image), session.run("y:0", {"x:0": image}))


def test_products_of_integers_run_on_the_cpu():
    def build(x):
        return tf.matmul(x, x), tf.einsum("ab,cb->ac", x, x)

    assert compare(build, integers(3, 3)).source.count(".cpu()") == 4


def test_empty_slices_take_any_index():
    def build(x, indices):
        masks = tf.zeros([tf.shape(x)[0], 0, 0])
        none = tf.boolean_mask(x, x[:, 0] > 9)
        picked = [tf.gather(masks, indices), tf.gather(none, indices, axis=1)]
        return [*picked, tf.gather(masks, 7)]

    shapes = [(None, 3), (2,)]
    compare(build, normal(2, 3), np.int32([0, 5]), shapes=shapes, gradients=False)


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
def test_reductions_of_nothing(dtype):
    def build(x):
        kept = tf.boolean_mask(x, x[:, 0] > 0)
        totals = tf.cumsum(kept, exclusive=True)
        return tf.reduce_max(kept), tf.reduce_min(kept, 0, True), totals

    some = integers(4, 3, low=1).astype(dtype)
    compare(build, some, more=[[-some]])


def test_the_squared_difference_of_complex_numbers():
    def build(x, y):
        gap = tf.math.squared_difference(tf.complex(x, y), tf.complex(y, -x))
        return tf.math.real(gap)

    compare(build, normal(3), normal(3, seed=1), gradients=False)


@pytest.mark.parametrize("axes", [[0, 1, 2], [1, 2]], ids=["batch", "instance"])
def test_a_norm_of_one_value_gives_beta(axes):
    def build(x):
        moments = tf.nn.moments(x, axes, keepdims=True)
        affine = variable("beta", 3), variable("gamma", 3)
        return tf.nn.batch_normalization(x, *moments, *affine, 0.1)

    shapes, more = [(None, None, None, 3)], [[normal(1, 1, 1, 3)]]
    converted = compare(build, normal(2, 2, 3, 3), shapes=shapes, more=more)
    assert converted.layers(torch.nn.BatchNorm2d | torch.nn.InstanceNorm2d)


@pytest.mark.parametrize("op", [tf.equal, tf.not_equal, lambda a, _: tf.size(a)])
def test_strings_never_reach_the_module(op):
    def build():
        a, b = (tf1.placeholder(tf.string, [None], name) for name in "ab")
        tf.cast(op(a, b), tf.float32, name="y")

    conversion = convert_session(
        session_of(build), outputs=["y"], verify=True
    ).conversion
    assert conversion.verification.status == "verified"
    assert all(port.dtype != "string" for port in conversion.inputs)
    assert "net_features.py" in [file.name for file in conversion.files]
