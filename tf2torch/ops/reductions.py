"""Ops that reduce or normalise along axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.bounds import may_be_zero
from tf2torch.ir.dtypes import FLOATS, INTEGERS, extremes
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Printer, Type
from tf2torch.ir.symbols import product, unknown
from tf2torch.ops.axes import AlongAxes, dim_argument
from tf2torch.ops.calls import calling
from tf2torch.ops.creation import Range
from tf2torch.ops.elementwise import cast, pointwise
from tf2torch.ops.registry import TfOp, lifts, positive_axis
from tf2torch.ops.reshaping import reshape
from tf2torch.ops.slicing import Flip
from tf2torch.ops.unknown_rank import measured_by
from tf2torch.ops.values import Item

_METHODS = {"Sum": "sum", "Mean": "mean", "Max": "amax", "Min": "amin"}
_METHODS |= {"Prod": "prod", "All": "all", "Any": "any"}


@dataclass(frozen=True)
class Reduce(AlongAxes, variants=[*_METHODS.values(), "var", "argmax", "argmin"]):
    """Its kind is the tensor method. `prod`, `argmax` and `argmin` take one axis."""

    method: str
    axes: tuple[int, ...]
    keepdim: bool = False
    axis_fields = ("axes",)

    @property
    def kind(self) -> str:
        return self.method

    def dropped_axes(self) -> Sequence[int]:
        return () if self.keepdim else self.axes

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        widens = self.method.startswith("arg") or (
            self.method in ("sum", "prod") and x.dtype in (*INTEGERS, "bool")
        )
        dtype = "int64" if widens else x.dtype
        if x.shape is None:
            return Type(dtype, None)
        kept = [axis for axis in range(x.rank) if axis not in self.dropped_axes()]
        return Type(
            dtype, tuple(1 if axis in self.axes else x.shape[axis] for axis in kept)
        )

    def code(self, node: Node, p: Printer) -> str:
        (x,) = node.inputs
        axes = tuple(sorted(self.axes))
        arguments = [f"dim={dim_argument(axes[0], x) if len(axes) == 1 else axes}"]
        if x.shape is not None and len(axes) == x.rank and not self.keepdim:
            arguments = []
        if self.method == "var":
            arguments.append("correction=0")
        if self.keepdim:
            arguments.append("keepdim=True")
        sizes = [x.shape[axis] for axis in axes] if x.shape else []
        if self.is_a("amax", "amin") and any(map(may_be_zero, sizes)):
            ends = extremes(x.dtype) if x.dtype in INTEGERS else (-math.inf, math.inf)
            arguments = [p(x), p(ends[self.is_a("amin")]), *arguments]
            return f"extreme(torch.{self.method}, {', '.join(arguments)})"
        return f"{p(x)}.{self.method}({', '.join(arguments)})"


def reduce(method: str, x: Value, axes: Sequence[int], keepdim: bool = False) -> Value:
    unique = tuple(sorted({positive_axis(axis, x) for axis in axes}))
    if method == "prod" and len(unique) > 1 and (keepdim or len(unique) < x.rank):
        for axis in reversed(unique):
            x = reduce(method, x, [axis], keepdim)
        return x
    return x.node.graph.add(Reduce(method, unique, keepdim), x) if unique else x


def _is_every_axis(axes: Value, x: Value) -> bool:
    """Whether it is `range(rank(x))`, as TensorFlow writes where it knows no rank."""
    op, anchors = axes.made_by(Range), axes.node.anchors
    if op is None or len(anchors) != 1 or not anchors[0].made_by(Item):
        return False
    counts = (op.start, op.stop, op.step) == (0, anchors[0].symbol, 1)
    return counts and measured_by(anchors[0].node.inputs[0], "dim") is x


@lifts(
    *_METHODS,
    attrs="keep_dims",
    limits="The axes of a mean of integers are constant. Max and Min raise on an empty axis of an input.",
)
def lift_reduction(tf: TfOp) -> Value:
    x, keepdim = tf.inputs[0], tf.attrs["keep_dims"]
    if _is_every_axis(tf.inputs[1], x) and not keepdim:
        x, axes = reshape(x, [-1]), [0]
    elif tf.inputs[1].array is None and not (tf.op == "Mean" and x.dtype in INTEGERS):
        shape = tuple(unknown() for _ in x.shape) if keepdim and x.shape else None
        options = {"method": _METHODS[tf.op], "keepdim": keepdim, "reads_data": True}
        return calling("reduce_along", tf.inputs, Type(x.dtype, shape), **options)[0]
    else:
        axes = list(tf.ints(1, "list of axes"))
    if tf.op == "Mean" and x.dtype in INTEGERS:
        count = product(x.dims[axis] for axis in {positive_axis(a, x) for a in axes})
        total = reduce("sum", x, axes, keepdim)
        y = pointwise("truncate_div", total, tf.scalar(count, total.dtype))
    else:
        y = reduce(_METHODS[tf.op], x, axes, keepdim)
    return cast(y, x.dtype)


@lifts("EuclideanNorm", attrs="keep_dims", limits="Of floats.")
def lift_norm(tf: TfOp) -> Value:
    if tf.dtypes[0] not in FLOATS:
        raise Unsupported(f"it takes {tf.dtypes[0]} values")
    squares, axes = pointwise("square", tf.inputs[0]), tf.ints(1, "list of axes")
    return pointwise("sqrt", reduce("sum", squares, axes, tf.attrs["keep_dims"]))


@lifts(
    "ArgMax", "ArgMin", limits="NaN counts as the extreme, where TensorFlow skips it."
)
def lift_arg_extreme(tf: TfOp) -> Value:
    x = tf.inputs[0]
    x = cast(x, "uint8") if x.dtype == "bool" else x
    return cast(reduce(tf.op.lower(), x, tf.ints(1, "axis")), tf.dtypes[0])


@dataclass(frozen=True)
class Accumulate(AlongAxes):
    method: str  # cumsum, cumprod or logcumsumexp
    axis: int
    first: float | None = None  # where each result leaves out its own element

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        return Type("int64" if x.dtype in INTEGERS else x.dtype, x.shape)

    def code(self, node: Node, p: Printer) -> str:
        (x,) = node.inputs
        dim = f"dim={dim_argument(self.axis, x)}"
        totals = f"{p(x)}.{self.method}({dim})"
        if self.first is None:
            return totals
        return f"shift_in({totals}, {p(self.first)}, {dim})"


_ACCUMULATIONS = {
    "Cumsum": ("cumsum", 0),
    "Cumprod": ("cumprod", 1),
    "CumulativeLogsumexp": ("logcumsumexp", -math.inf),
}


@lifts(*_ACCUMULATIONS, attrs="exclusive reverse")
def lift_accumulation(tf: TfOp) -> Value:
    x, (method, first) = tf.inputs[0], _ACCUMULATIONS[tf.op]
    axis = tf.axis(1, x)

    def directed(y: Value) -> Value:
        return tf.add(Flip((axis,)), y) if tf.attrs["reverse"] else y

    op = Accumulate(method, axis, first if tf.attrs["exclusive"] else None)
    return cast(directed(tf.add(op, directed(x))), x.dtype)


@dataclass(frozen=True)
class OverClasses(AlongAxes):
    """What softmax and its logarithm share."""

    axis: int

    method: ClassVar[str]

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def code(self, node: Node, p: Printer) -> str:
        (x,) = node.inputs
        return f"{p(x)}.{self.method}(dim={dim_argument(self.axis, x)})"


@dataclass(frozen=True)
class Softmax(OverClasses):
    method = "softmax"


@dataclass(frozen=True)
class LogSoftmax(OverClasses):
    method = "log_softmax"


@lifts("Softmax", "LogSoftmax")
def lift_softmax(tf: TfOp) -> Value:
    (x,) = tf.inputs
    kind = Softmax if tf.op == "Softmax" else LogSoftmax
    return tf.add(kind(positive_axis(-1, x)), x)
