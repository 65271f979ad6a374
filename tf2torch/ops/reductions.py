"""Ops that reduce or normalise along axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tf2torch.ir.dtypes import INTEGERS
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Printer, Type
from tf2torch.ir.symbols import product
from tf2torch.ops.axes import AlongAxes, dim_argument
from tf2torch.ops.elementwise import cast, pointwise
from tf2torch.ops.registry import TfOp, lifts, positive_axis


@dataclass(frozen=True)
class Reduce(AlongAxes):
    """Its kind is the tensor method: sum, mean, var, prod, amax, amin, all, any,
    argmax or argmin. `prod` and the last two take one axis."""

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
            self.method in ("sum", "prod") and x.dtype in INTEGERS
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
        arguments += ["correction=0"] * (self.method == "var") + [
            "keepdim=True"
        ] * self.keepdim
        return f"{p(x)}.{self.method}({', '.join(arguments)})"


def reduce(method: str, x: Value, axes: Sequence[int], keepdim: bool = False) -> Value:
    unique = tuple(sorted({positive_axis(axis, x) for axis in axes}))
    if method == "prod" and len(unique) > 1 and (keepdim or len(unique) < x.rank):
        for axis in reversed(unique):
            x = reduce(method, x, [axis], keepdim)
        return x
    return x.node.graph.add(Reduce(method, unique, keepdim), x) if unique else x


_METHODS = {"Sum": "sum", "Mean": "mean", "Max": "amax", "Min": "amin"}
_METHODS |= {"Prod": "prod", "All": "all", "Any": "any"}


@lifts(*_METHODS, attrs="keep_dims")
def lift_reduction(tf: TfOp) -> Value:
    x = tf.inputs[0]
    axes, keepdim = tf.ints(1, "axes"), tf.attrs["keep_dims"]
    if tf.op == "Mean" and x.dtype in INTEGERS:
        count = product(x.dims[axis] for axis in {positive_axis(a, x) for a in axes})
        total = reduce("sum", x, axes, keepdim)
        y = pointwise("truncate_div", total, tf.scalar(count, total.dtype))
    else:
        y = reduce(_METHODS[tf.op], x, axes, keepdim)
    return cast(y, x.dtype)


@lifts(
    "ArgMax", "ArgMin", limits="NaN counts as the extreme, where TensorFlow skips it."
)
def lift_arg_extreme(tf: TfOp) -> Value:
    return cast(reduce(tf.op.lower(), tf.inputs[0], tf.ints(1, "axis")), tf.dtypes[0])


@dataclass(frozen=True)
class Softmax(AlongAxes):
    method: str  # softmax or log_softmax
    axis: int

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def code(self, node: Node, p: Printer) -> str:
        (x,) = node.inputs
        return f"{p(x)}.{self.method}(dim={dim_argument(self.axis, x)})"


@lifts("Softmax", "LogSoftmax")
def lift_softmax(tf: TfOp) -> Value:
    (x,) = tf.inputs
    method = "softmax" if tf.op == "Softmax" else "log_softmax"
    return tf.add(Softmax(method, positive_axis(-1, x)), x)
