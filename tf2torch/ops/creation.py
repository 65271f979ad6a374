"""Ops that make a tensor of a given shape, or repeat one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.bounds import is_whole
from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Order, Placement, Printer, Type
from tf2torch.ir.symbols import (
    Dim,
    Shape,
    apply,
    ceil_divide,
    maximum,
    unknown,
)
from tf2torch.ops.axes import AlongAxes
from tf2torch.ops.elementwise import cast, pointwise
from tf2torch.ops.registry import TfOp, lifts, positive_axis
from tf2torch.ops.reshaping import reshape, with_rank
from tf2torch.ops.unknown_rank import ExpandTo, has_unknown_length, measured_by
from tf2torch.ops.values import constant, scalar_in, sizes_of


def size_arguments(shape: Shape, p: Printer) -> str:
    return ", ".join(map(p, shape)) or "()"


@dataclass(frozen=True)
class Fill(Op):
    """Takes a scalar. Make one with `fill`."""

    shape: Shape

    def infer(self, node: Node) -> Type:
        return Type(node.inputs[0].dtype, self.shape)

    def code(self, node: Node, p: Printer) -> str:
        (x,) = node.inputs
        number, sizes = scalar_in(x), size_arguments(self.shape, p)
        if number is None:
            return f"{p(x)}.repeat({sizes})"
        if number in (0, 1):
            return (
                f"torch.{'ones' if number else 'zeros'}({sizes}, {p.factory(x.dtype)})"
            )
        return f"torch.full({p(self.shape)}, {p(number)}, {p.factory(x.dtype)})"


def fill(scalar: Value, shape: Sequence[Dim]) -> Value:
    return scalar.node.graph.add(Fill(tuple(shape)), scalar) if shape else scalar


@lifts("Fill", attrs="index_type")
def lift_fill(tf: TfOp) -> Value:
    scalar = reshape(tf.inputs[1], ())
    if (model := measured_by(tf.inputs[0], "size")) is not None:
        return pointwise("expand_as", model, scalar)
    if has_unknown_length(tf.inputs[0]):
        return tf.add(ExpandTo(), scalar, tf.inputs[0])
    return fill(scalar, tf.sizes(0))


@lifts("ZerosLike", "OnesLike")
def lift_like(tf: TfOp) -> Value:
    (x,), ones = tf.inputs, tf.op == "OnesLike"
    if x.kind != "tensor":
        raise Unsupported("its input is a list")
    if x.weight is not None or x.shape == () or x.made_by(Fill):
        return fill(constant(tf.graph, ones, x.dtype), x.dims)
    return pointwise("ones_like" if ones else "zeros_like", x)


@dataclass(frozen=True)
class Range(Op):
    start: Dim
    stop: Dim
    step: Dim
    dtype: str

    def infer(self, node: Node) -> Type:
        if not isinstance(self.step, int):
            return Type(self.dtype, (unknown(),))
        # TensorFlow raises where the length would be negative.
        span = self.stop - self.start if self.step > 0 else self.start - self.stop
        return Type(self.dtype, (ceil_divide(span, abs(self.step)),))

    def code(self, node: Node, p: Printer) -> str:
        bounds = [self.start, self.stop, self.step]
        if self.step == 1:
            bounds = bounds[1:2] if self.start == 0 else bounds[:2]
        return f"torch.arange({', '.join(map(p, bounds))}, {p.factory(self.dtype)})"


def _steps_from(start: Value, step: Value, count: Dim) -> Value:
    steps = start.node.graph.add(Range(0, count, 1, start.dtype))
    return pointwise("add", start, pointwise("mul", steps, step))


@lifts("Range")
def lift_range(tf: TfOp) -> Value:
    start, stop, step = tf.inputs
    numbers = [scalar_in(x) for x in tf.inputs]
    if start.dtype not in FLOATS or all(n is not None and is_whole(n) for n in numbers):
        return tf.add(
            Range(tf.sizes(0)[0], tf.sizes(1)[0], tf.sizes(2)[0], start.dtype)
        )
    # torch.arange would count its steps in float64, and now and then find one more.
    if start.array is None or stop.array is None or step.array is None:
        steps = pointwise("div", pointwise("sub", stop, start), step)
        (count,) = sizes_of(cast(pointwise("ceil", steps), "int64"))
    else:
        count = math.ceil((stop.array - start.array) / step.array)
    return _steps_from(start, step, count)


@lifts("LinSpace")
def lift_linspace(tf: TfOp) -> Value:
    (start, stop), (count,) = tf.inputs[:2], tf.sizes(2)
    gaps = tf.scalar(maximum(count - 1, 1), start.dtype)
    return _steps_from(
        start, pointwise("div", pointwise("sub", stop, start), gaps), count
    )


@dataclass(frozen=True)
class Expand(AlongAxes):
    """Broadcasts to a shape of the input's rank. Make one with `expand`."""

    shape: Shape
    axis_fields = ()
    per_axis_fields = ("shape",)

    def infer(self, node: Node) -> Type:
        return Type(node.inputs[0].dtype, self.shape)

    def code(self, node: Node, p: Printer) -> str:
        (x,) = node.inputs
        sizes = [-1 if new == old else new for new, old in zip(self.shape, x.dims)]
        return f"{p(x)}.expand({', '.join(map(p, sizes))})"


def expand(x: Value, shape: Sequence[Dim]) -> Value:
    if x.shape == ():
        return fill(x, shape)
    if x.rank > len(shape):
        raise Unsupported(
            f"an operand has rank {x.rank}, and cannot become {len(shape)}"
        )
    x = reshape(x, (1,) * (len(shape) - x.rank) + x.dims)
    return x if x.shape == tuple(shape) else x.node.graph.add(Expand(tuple(shape)), x)


@lifts("BroadcastTo")
def lift_broadcast_to(tf: TfOp) -> Value:
    if has_unknown_length(tf.inputs[1]) or tf.inputs[0].shape is None:
        return tf.add(ExpandTo(), *tf.inputs)
    return expand(tf.inputs[0], tf.sizes(1))


@lifts("BroadcastArgs")
def lift_broadcast_args(tf: TfOp) -> Value:
    a, b = tf.sizes(0), tf.sizes(1)
    a, b = (1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b
    sizes = [
        m if n == 1 else apply("if", apply("==", m, 1), n, m) for m, n in zip(a, b)
    ]
    return tf.vector(sizes, tf.dtypes[0])


@dataclass(frozen=True)
class Tile(AlongAxes):
    repeats: Shape
    axis_fields = ()
    per_axis_fields = ("repeats",)

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        return Type(x.dtype, tuple(n * times for n, times in zip(x.dims, self.repeats)))

    def code(self, node: Node, p: Printer) -> str:
        return f"{p(node.inputs[0])}.repeat({size_arguments(self.repeats, p)})"


@lifts("Tile")
def lift_tile(tf: TfOp) -> Value:
    repeats = tf.sizes_for(1, tf.inputs[0])
    x = with_rank(tf.inputs[0], len(repeats))
    is_fixed = x.weight is not None and x.weight.trainable is False
    if is_fixed and x.array is not None and x.array.size == 1:
        return fill(reshape(x, ()), repeats)
    return x if all(times == 1 for times in repeats) else tf.add(Tile(repeats), x)


@dataclass(frozen=True)
class OneHot(Op):
    """Whether each index is each class. Unlike F.one_hot, any index is allowed."""

    depth: Dim
    axis: int

    def infer(self, node: Node) -> Type:
        if (shape := node.inputs[0].shape) is None:
            return Type("bool", None)
        return Type("bool", (*shape[: self.axis], self.depth, *shape[self.axis :]))

    def index_limit(self, node: Node, position: int) -> Dim:
        return self.depth

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        if (order := held[0]) is None:
            return Placement(self)
        result = (*(axis + (axis >= self.axis) for axis in order), self.axis)
        return Placement(OneHot(self.depth, len(order)), held, [result])

    def code(self, node: Node, p: Printer) -> str:
        (x,) = node.inputs
        classes = f"torch.arange({p(self.depth)}, device={p.device})"
        if x.shape is None or self.axis == x.rank:
            return f"{p(x)}.unsqueeze(-1) == {classes}"
        spread = ", None" * (x.rank - self.axis)
        return f"{p(x)}.unsqueeze({self.axis}) == {classes}[:{spread}]"


@lifts("OneHot", attrs="axis")
def lift_one_hot(tf: TfOp) -> Value:
    (x, _, on, off), (depth,) = tf.inputs, tf.sizes(1)
    axis = positive_axis(tf.attrs["axis"], x, added=1)
    if x.shape is None and axis != -1:
        raise Unsupported("the rank of its indices is unknown")
    hot = tf.add(OneHot(depth, axis), x)
    if (scalar_in(on), scalar_in(off)) == (1, 0):
        return cast(hot, on.dtype)
    return pointwise("where", hot, on, off)
