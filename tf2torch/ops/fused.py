"""The kernels that graph optimisers fuse, taken apart again."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.graph import Value
from tf2torch.ops.convolution import CONV_ATTRS, convolve
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.padding import margins, pad
from tf2torch.ops.registry import TfOp, lifts, registry
from tf2torch.ops.resizing import image_size, resize

_FUSION_ATTRS = "fused_ops epsilon leakyrelu_alpha num_args num_host_args filter_format"
_ACTIVATIONS = {
    "Relu": "relu",
    "Relu6": "relu6",
    "Elu": "elu",
    "Tanh": "tanh",
    "Sigmoid": "sigmoid",
    "GeluExact": "gelu",
    "GeluApproximate": "gelu_tanh",
}
_LIMITS = "It fuses a bias, a batch norm, a sum and a common activation."


def _as_op(tf: TfOp, op: str, *inputs: Value, **attrs: Any) -> Value:
    """The first output of another TensorFlow op, given this node's attributes."""
    lift = registry()[op].lift
    assert lift is not None
    result = lift(replace(tf, op=op, inputs=inputs, attrs={**tf.attrs, **attrs}))
    return result if isinstance(result, Value) else result[0]


def _with_fused_ops(tf: TfOp, y: Value) -> Value:
    operands = list(tf.inputs[2:])
    for op in tf.attrs["fused_ops"]:
        if op in ("BiasAdd", "Add"):
            y = _as_op(tf, op, y, operands.pop(0))
        elif op == "FusedBatchNorm":
            y = _as_op(tf, op, y, *operands[:4], is_training=False)
            del operands[:4]
        elif op == "LeakyRelu":
            y = _as_op(tf, op, y, alpha=tf.attrs["leakyrelu_alpha"])
        elif op in _ACTIVATIONS:
            y = pointwise(_ACTIVATIONS[op], y)
        else:
            raise Unsupported(f"it fuses {op!r}")
    if operands:
        raise Unsupported("it has operands that its fused ops do not use")
    return y


@lifts("_FusedConv2D", attrs=f"{CONV_ATTRS} {_FUSION_ATTRS}", limits=_LIMITS)
def lift_fused_conv(tf: TfOp) -> Value:
    if tf.attrs.get("filter_format", "HWIO") != "HWIO":
        raise Unsupported(f"its filter format is {tf.attrs['filter_format']}")
    return _with_fused_ops(tf, convolve(tf, *tf.inputs[:2]))


@lifts("_FusedMatMul", attrs=f"transpose_a transpose_b {_FUSION_ATTRS}", limits=_LIMITS)
def lift_fused_matmul(tf: TfOp) -> Value:
    return _with_fused_ops(tf, _as_op(tf, "MatMul", *tf.inputs[:2]))


@lifts(
    *("FusedPadConv2D", "FusedResizeAndPadConv2D"),
    attrs="mode strides padding resize_align_corners",
    limits="Each image is convolved, where TensorFlow's kernel can repeat the first.",
)
def lift_fused_pad_conv(tf: TfOp) -> Value:
    x = tf.inputs[0]
    if "Resize" in tf.op:
        if x.dtype != "float32":
            raise Unsupported(f"it resizes {x.dtype} values")
        aligned = tf.attrs["resize_align_corners"]
        x = resize(
            x, image_size(tf, 1), "bilinear", "align_corners" if aligned else "legacy"
        )
    x = pad(x, margins(tf, -2), tf.attrs["mode"].lower())
    return convolve(tf, x, tf.inputs[-1])
