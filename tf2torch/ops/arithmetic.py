"""Which row of `elementwise.py` each of TensorFlow's elementwise ops becomes."""

from __future__ import annotations

from collections.abc import Sequence

from tf2torch.ir.dtypes import COMPLEX, FLOATS, INTEGERS, short_float
from tf2torch.ir.graph import Value
from tf2torch.ops.control import select
from tf2torch.ops.elementwise import ROWS, cast, filled_with, pointwise
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import reshape
from tf2torch.ops.values import constant, scalar_in

_ROW_OF = {op: name for name, row in ROWS.items() for op in row.tensorflow.split()}
_LIMITS = {
    **dict.fromkeys(
        ("Igamma", "Igammac", "Zeta"), "Differentiating by the first operand raises."
    ),
    "Sign": "The sign of NaN is 0.",
    "Selu": "At exactly 0 the gradient is that of the negative side.",
    **dict.fromkeys(("Xlogy", "Xlog1py"), "The result for 0 and NaN is NaN."),
    **dict.fromkeys(
        ("LeftShift", "RightShift"), "The shift is from 0 to the type's width less 1."
    ),
}


def lift_row(tf: TfOp) -> Value:
    if tf.op in ("Round", "Rint") and tf.dtypes[0] not in FLOATS:
        return tf.inputs[0]
    if tf.op == "SquaredDifference" and tf.dtypes[0] in COMPLEX:
        gap = pointwise("sub", *tf.inputs)
        return pointwise("mul", pointwise("conj", gap), gap)
    return pointwise(_ROW_OF[tf.op], *_without_fills(tf.inputs))


for _op in _ROW_OF:
    lifts(_op, limits=_LIMITS.get(_op, ""))(lift_row)


def _without_fills(inputs: Sequence[Value]) -> list[Value]:
    """With a number in place of a tensor full of it, where another input has its shape."""
    plain = list(inputs)
    for position, x in enumerate(inputs):
        others = plain[:position] + plain[position + 1 :]
        if x.shape and any(other.shape == x.shape for other in others):
            if x.is_a("Fill"):
                plain[position] = x.node.inputs[0]
            elif x.is_a("zeros_like", "ones_like"):
                plain[position] = constant(x.node.graph, filled_with(x), x.dtype)
    return plain


@lifts(
    *("Equal", "NotEqual"),
    attrs="incompatible_shape_error",
    limits="The shapes broadcast.",
)
def lift_equal(tf: TfOp) -> Value:
    return pointwise(
        "equal" if tf.op == "Equal" else "not_equal", *_without_fills(tf.inputs)
    )


@lifts("LeakyRelu", attrs="alpha")
def lift_leaky_relu(tf: TfOp) -> Value:
    return pointwise(
        "leaky_relu", tf.inputs[0], parameters=(short_float(tf.attrs["alpha"]),)
    )


@lifts("Div", "RealDiv", "TruncateDiv")
def lift_div(tf: TfOp) -> Value:
    truncates = tf.op == "TruncateDiv" or tf.dtypes[0] in INTEGERS
    return pointwise("truncate_div" if truncates else "div", *_without_fills(tf.inputs))


@lifts("FloorDiv")
def lift_floor_div(tf: TfOp) -> Value:
    if tf.dtypes[0] in INTEGERS:
        return pointwise("floor_div", *tf.inputs)
    # TensorFlow rounds the quotient before its floor: 1.0 by 0.1 is 10, and // gives 9.
    return pointwise("floor", pointwise("div", *tf.inputs))


@lifts("ClipByValue")
def lift_clip(tf: TfOp) -> Value:
    x, low, high = tf.inputs
    return pointwise("maximum", pointwise("minimum", x, high), low)


@lifts("AddN", "AccumulateNV2", attrs="shape")
def lift_add_n(tf: TfOp) -> Value:
    total, *others = tf.inputs
    for other in others:
        total = pointwise("add", total, other)
    return total


@lifts("Select", "SelectV2")
def lift_select(tf: TfOp) -> Value:
    condition, a, b = tf.inputs
    same_shape = tf.op == "Select" or (a.shape is not None and a.shape == b.shape)
    if same_shape and (known := scalar_in(condition)) is not None:
        return select(tf.graph, known, a, b)
    # In Select a vector picks along the first axis, where broadcasting takes the last.
    if tf.op == "Select":
        if condition.shape is None or (condition.rank == 1 and a.shape is None):
            return pointwise("where_leading", condition, a, b)
        if condition.rank == 1 < a.rank:
            condition = reshape(condition, (*condition.dims, *[1] * (a.rank - 1)))
    return pointwise("where", *_without_fills([condition, a, b]))


@lifts("BiasAdd", "BiasAddV1", attrs="data_format")
def lift_bias_add(tf: TfOp) -> Value:
    x, bias = tf.inputs
    if tf.attrs.get("data_format", "NHWC").startswith("NC"):
        bias = reshape(bias, (*bias.dims, *[1] * (x.rank - 2)))
    return pointwise("add", x, bias)


@lifts("Cast", limits="Floats that become integers lie in the range of the new type.")
def lift_cast(tf: TfOp) -> Value:
    (x,), (dtype,) = tf.inputs, tf.dtypes
    if x.dtype in COMPLEX and dtype not in COMPLEX:
        x = pointwise("real", x)
    if x.dtype == "int32" and x.is_a("Cast") and x.node.inputs[0].is_a("SearchSorted"):
        x = x.node.inputs[0]  # the number of a bin, which int32 left as it was
    return cast(x, dtype)
