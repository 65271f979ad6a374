import ast
import subprocess
import sys

import pytest
import tensorflow as tf
import torch
from harness import assert_close, compare, normal, tf1, variable
from hypothesis import given
from hypothesis import strategies as st
from image_helpers import compare_images, conv, few_examples, per_axis
from torch import nn

FAST = {"for_inference": True, "gradients": False}
BATCH_NORM = nn.modules.batchnorm._BatchNorm


def before_tune(converted):
    """The source down to the end of the main class."""
    (net,) = (
        s for s in ast.parse(converted.source).body if getattr(s, "name", "") == "Net"
    )
    return "\n".join(converted.source.splitlines()[: net.end_lineno])


def batch_norm(x, name="bn"):
    size = x.shape[-1]
    operands = [variable(f"{name}/{key}", size) for key in ("gamma", "beta")]
    moving = [
        variable(f"{name}/moving_mean", size, trainable=False),
        variable(f"{name}/moving_variance", size, scale=0.1, shift=1, trainable=False),
    ]
    return tf1.nn.fused_batch_norm(x, *operands, *moving, is_training=False)[0]


def test_batch_norm_and_scales_move_into_the_weights():
    def build(x):
        y = batch_norm(conv(x / 255 * normal(3)) + variable("b", 6))
        return tf.nn.relu(y * variable("scale", 6) - 0.5)

    converted = compare_images(build, [5, 7], free=True, verify=True, **FAST)
    assert [type(layer) for layer in converted.model.children()] == [nn.Conv2d]
    assert set(converted.model.state_dict()) == {"conv.weight", "conv.bias"}
    assert "return F.relu(self.conv(in0), inplace=True)" in converted.source


def test_the_module_starts_frozen_in_eval_mode_and_channels_last():
    model = type(compare(conv, normal(2, 5, 7, 3), **FAST).model)()
    assert not model.training
    assert not model.conv.weight.requires_grad
    assert model.conv.weight.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: conv(x + 1),
        lambda x: conv(x) * normal(5, 1, 1),
        lambda x: 2 / (conv(x) ** 2 + 1) - (1 - conv(x, "v")),
        lambda x: (y := conv(x), batch_norm(y)),
        lambda x: conv(batch_norm(x)),
        lambda x: tf.nn.depthwise_conv2d(
            x * normal(3), variable("w", 3, 3, 3, 2), [1] * 4, "SAME"
        ),
        lambda x: tf.nn.conv3d(
            conv(x)[:, None], variable("v", 1, 2, 2, 6, 4), [1] * 5, "SAME"
        ),
    ],
)
def test_what_cannot_be_folded_is_still_exact(build):
    compare(build, normal(2, 5, 7, 3), **FAST)


def test_the_mode_is_gone():
    def build(x):
        training = tf1.placeholder_with_default(False, (), "training")
        y = conv(x)
        y = tf.cond(training, lambda: tf.nn.dropout(y, 0.5), lambda: y)
        return tf.cond(training, lambda: y * 3, lambda: tf.tanh(y))

    converted = compare(build, normal(2, 5, 7, 3), **FAST)
    assert not converted.layers(nn.Dropout)
    assert "training" not in converted.source.partition("class ")[2]


@few_examples
@given(kernel=per_axis(2, 1, 7), stride=st.integers(2, 4), same=st.booleans())
def test_transposed_convolutions_become_sub_pixel_ones(kernel, stride, same):
    def build(x):
        batch, *sizes, _ = tf.unstack(tf.shape(x))
        spare = [0 if same else max(size - stride, 0) for size in kernel]
        shape = tf.stack([batch, *(n * stride + e for n, e in zip(sizes, spare)), 4])
        weight = variable("w", *kernel, 4, 3)
        y = tf.nn.conv2d_transpose(
            x, weight, shape, stride, "SAME" if same else "VALID"
        )
        return tf.nn.relu(batch_norm(y))

    converted = compare_images(build, [3, 5], free=True, **FAST)
    assert not converted.layers(nn.ConvTranspose2d | BATCH_NORM)
    assert "F.pixel_shuffle" in converted.source


def test_a_pointwise_convolution_joins_no_tensors():
    def build(x):
        joined = tf.concat([conv(x), x, conv(x, "v", 2)], -1)
        return tf.nn.relu(batch_norm(conv(joined, "u", size=1)))

    converted = compare_images(build, [5, 7], free=True, **FAST)
    assert "torch.cat" not in before_tune(converted)


@pytest.mark.parametrize("axis", [1, 3])
@pytest.mark.parametrize("find, method", [(tf.argmax, "max"), (tf.argmin, "min")])
def test_the_faster_argmax_still_takes_the_first_of_equals(find, method, axis):
    def build(x):
        return find(tf.nn.max_pool2d(tf.sign(x), 2, 1, "VALID"), axis)

    converted = compare(build, normal(2, 5, 7, 40), **FAST)
    assert f".{method}(dim={2 if axis == 1 else 1}).indices" in converted.source


def test_the_script_converts_another_checkpoint(tmp_path):
    def build(x):
        return batch_norm(conv(x))

    x = normal(2, 5, 7, 3)
    converted = compare(build, x, folder=tmp_path, **FAST)
    with converted.graph.as_default():
        converted.session.run([v.assign(v * 1.5) for v in tf1.global_variables()])
        later = tf1.train.Saver().save(converted.session, f"{tmp_path}/later")
    command = [sys.executable, "net_weights.py", later, "-o", "later.pt"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    converted.model.load_state_dict(torch.load(tmp_path / "later.pt"))
    assert_close(converted(x)[0], converted.session.run("out0:0", {"in0:0": x}))


@pytest.mark.parametrize("for_inference", [False, True])
def test_only_private_temporaries_are_overwritten(for_inference):
    def build(x):
        shared = conv(x, "a", 3)
        summed = tf.nn.relu(tf.nn.relu(shared) + shared)
        return tf.nn.relu(x) + x, tf.nn.relu(conv(summed, "b"))

    x = normal(2, 5, 7, 3)
    converted = compare(
        build, x, for_inference=for_inference, gradients=not for_inference
    )
    assert converted.source.count("inplace=True") == 2
    assert before_tune(converted).count(".add_(") == 2 * for_inference


def test_a_value_from_outside_a_loop_is_not_overwritten_in_it():
    def build(x):
        outside = conv(x, channels=3)
        return tf.while_loop(
            lambda i, _: i < 3, lambda i, y: (i + 1, outside + y), (0, x)
        )[1]

    assert ".add_(" not in before_tune(compare(build, normal(2, 5, 7, 3), **FAST))
