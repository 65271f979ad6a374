"""Gradient kernels that a forward pass can hold, as for forces, saliency or unpooling."""

from __future__ import annotations

from collections.abc import Callable

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.dtypes import COMPLEX, short_float
from tf2torch.ir.graph import Value
from tf2torch.ir.symbols import product
from tf2torch.ops import windows
from tf2torch.ops.calls import calling
from tf2torch.ops.creation import Range, fill
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.reductions import reduce
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import reshape, transpose, unsqueeze, with_rank
from tf2torch.ops.scattering import scatter
from tf2torch.ops.slicing import SLICE_MASKS, strided_slice
from tf2torch.ops.values import constant

_SELU_SCALE, _SELU_FLOOR = 1.0507009873554805, 1.7580993408473768


def _times(a: Value, b: Value | float) -> Value:
    return pointwise("mul", a, b)


def _one_minus(x: Value) -> Value:
    return pointwise("sub", constant(x.node.graph, 1, x.dtype), x)


def _if(comparison: str, x: Value, bound: float, a: Value, b: Value | float) -> Value:
    b = b if isinstance(b, Value) else constant(x.node.graph, b, a.dtype)
    return pointwise("where", pointwise(comparison, x, bound), a, b)


# Each takes the op's own operands: `g` is the incoming gradient, and `x` or `y` the
# input or the result of the function that is differentiated.
_FORMULAS: dict[str, Callable[[Value, Value], Value]] = {
    "TanhGrad": lambda y, g: _times(g, _one_minus(pointwise("square", y))),
    "SigmoidGrad": lambda y, g: _times(_times(g, y), _one_minus(y)),
    "SqrtGrad": lambda y, g: pointwise("div", _times(g, 0.5), y),
    "RsqrtGrad": lambda y, g: _times(_times(g, -0.5), pointwise("pow", y, 3)),
    "ReciprocalGrad": lambda y, g: _times(pointwise("neg", g), pointwise("square", y)),
    "ReluGrad": lambda g, x: _if("greater", x, 0, g, 0),
    "Relu6Grad": lambda g, x: _if("less", x, 6, _if("greater", x, 0, g, 0), 0),
    "SoftplusGrad": lambda g, x: _times(g, pointwise("sigmoid", x)),
    "EluGrad": lambda g, y: _if("less", y, 0, _times(g, pointwise("add", y, 1)), g),
    "SeluGrad": lambda g, y: _times(
        g, _if("less", y, 0, pointwise("add", y, _SELU_FLOOR), _SELU_SCALE)
    ),
}


@lifts(*_FORMULAS, limits="Of real numbers.")
def lift_formula(tf: TfOp) -> Value:
    if tf.dtypes[0] in COMPLEX:
        raise Unsupported("it differentiates complex numbers")
    return _FORMULAS[tf.op](*tf.inputs)


@lifts("LeakyReluGrad", attrs="alpha")
def lift_leaky_slope(tf: TfOp) -> Value:
    g, x = tf.inputs
    return _if("greater", x, 0, g, _times(g, short_float(tf.attrs["alpha"])))


@lifts("BiasAddGrad", attrs="data_format")
def lift_bias_gradient(tf: TfOp) -> Value:
    (g,) = tf.inputs
    channels = g.rank - 1 if windows.is_channels_last(tf) else 1
    return reduce("sum", g, [axis for axis in range(g.rank) if axis != channels])


@lifts("BroadcastGradientArgs", limits="A size that is not fixed is not broadcast.")
def lift_broadcast_axes(tf: TfOp) -> list[Value]:
    shapes = tf.sizes(0), tf.sizes(1)
    rank, dtype = max(map(len, shapes)), tf.dtypes[0]
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    are_equal = shapes[0] == shapes[1]
    return [
        constant(
            tf.graph, [a for a in range(rank) if own[a] == 1 and not are_equal], dtype
        )
        for own in padded
    ]


@lifts("StridedSliceGrad", attrs=SLICE_MASKS)
def lift_slice_gradient(tf: TfOp) -> Value:
    shape, g = tf.sizes(0), tf.inputs[4]
    chosen = strided_slice(
        tf, reshape(tf.add(Range(0, product(shape), 1, "int64")), shape)
    )
    zeros = fill(tf.scalar(0, g.dtype), [product(shape)])
    return reshape(scatter(zeros, unsqueeze(chosen, chosen.rank), g), shape)


@lifts(
    "MaxPoolGrad",
    attrs="ksize strides padding data_format",
    limits="It pads SAME or VALID.",
)
def lift_unpool(tf: TfOp) -> Value:
    if tf.attrs["padding"] == "EXPLICIT":
        raise Unsupported("its padding is explicit")
    is_last = windows.is_channels_last(tf)
    x, g = (with_rank(tf.inputs[position], 4) for position in (0, 2))
    x, g = (transpose(each, (0, 3, 1, 2)) if is_last else each for each in (x, g))
    (y,) = calling(
        "max_unpool",
        [x, g],
        x.type,
        window=windows.steps(tf, tf.attrs["ksize"]),
        stride=windows.steps(tf, tf.attrs["strides"]),
        same=tf.attrs["padding"] == "SAME",
    )
    return transpose(y, (0, 2, 3, 1)) if is_last else y
