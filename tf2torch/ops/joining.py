"""Ops that join tensors along an axis, and that take them apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Order, Placement, Printer, Type
from tf2torch.ir.symbols import Dim
from tf2torch.ir.weights import Weight
from tf2torch.ops.axes import AlongAxes, dim_argument, leading_order
from tf2torch.ops.registry import TfOp, lifts, positive_axis
from tf2torch.ops.reshaping import squeeze, unsqueeze, with_rank
from tf2torch.ops.values import stored


@dataclass(frozen=True)
class Concat(AlongAxes):
    axis: int

    def infer(self, node: Node) -> Type:
        first, *others = node.inputs
        if first.shape is None:
            return first.type
        dims = list(first.shape)
        for x in others:
            for axis, dim in enumerate(x.dims):
                joined = axis == self.axis
                dims[axis] = (
                    dims[axis] + dim if joined else node.require(dims[axis], dim)
                )
        return Type(first.dtype, tuple(dims))

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        return super().place(node, [leading_order(node, held)])

    def code(self, node: Node, p: Printer) -> str:
        dim = f", dim={dim_argument(self.axis, node.output)}" if self.axis else ""
        return f"torch.cat({p(node.inputs)}{dim})"


def _of_one_rank(parts: Sequence[Value]) -> Sequence[Value]:
    ranked = [x for x in parts if x.shape is not None]
    return [with_rank(x, ranked[0].rank) for x in parts] if ranked else parts


def concat(parts: Sequence[Value], axis: int) -> Value:
    graph, parts = parts[0].node.graph, _of_one_rank(parts)
    axis = positive_axis(axis, parts[0])
    weights = [x.weight for x in parts if x.weight and x.weight.step == "narrow"]
    if len(weights) == len(parts) > 1 and _is_partitioned(weights, axis):
        return stored(graph, weights[0].operands[0])
    return parts[0] if len(parts) == 1 else graph.add(Concat(axis), *parts)


def _is_partitioned(parts: Sequence[Weight], axis: int) -> bool:
    """Whether these are the parts of one variable, complete and in order."""
    whole, start = parts[0].operands[0], 0
    for part in parts:
        if part.operands[0] != whole or part.arguments[:2] != (axis, start):
            return False
        start += part.shape[axis]
    return start == whole.shape[axis]


@lifts("ConcatV2", "Concat")
def lift_concat(tf: TfOp) -> Value:
    first = tf.op == "Concat"
    (axis,) = tf.ints(0 if first else -1, "axis")
    return concat(tf.inputs[1:] if first else tf.inputs[:-1], axis)


@dataclass(frozen=True)
class Stack(Op):
    axis: int

    def infer(self, node: Node) -> Type:
        first, *others = node.inputs
        if first.shape is None:
            return first.type
        dims = list(first.shape)
        for x in others:
            dims = [
                node.require(*pair) for pair in zip(dims, with_rank(x, first.rank).dims)
            ]
        dims.insert(self.axis, len(node.inputs))
        return Type(first.dtype, tuple(dims))

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        if (order := next(filter(None, held), None)) is None:
            return Placement(self)
        # The new axis follows the axis that it follows in TensorFlow.
        position = order.index(self.axis - 1) + 1 if self.axis else 0
        result = [axis + (axis >= self.axis) for axis in order]
        result.insert(position, self.axis)
        return Placement(Stack(position), [order] * len(held), [tuple(result)])

    def code(self, node: Node, p: Printer) -> str:
        dim = f", dim={dim_argument(self.axis, node.output)}" if self.axis else ""
        return f"torch.stack({p(node.inputs)}{dim})"


@lifts("Pack", attrs="axis")
def lift_pack(tf: TfOp) -> Value:
    parts = _of_one_rank(tf.inputs)
    axis = positive_axis(tf.attrs["axis"], parts[0], added=1)
    return unsqueeze(parts[0], axis) if len(parts) == 1 else tf.add(Stack(axis), *parts)


@dataclass(frozen=True)
class Unstack(AlongAxes):
    axis: int
    count: int

    def dropped_axes(self) -> Sequence[int]:
        return (self.axis,)

    def infer(self, node: Node) -> list[Type]:
        (x,) = node.inputs
        if x.shape is None:
            return [x.type] * self.count
        node.require(x.shape[self.axis], self.count)
        rest = x.shape[: self.axis] + x.shape[self.axis + 1 :]
        return [Type(x.dtype, rest)] * self.count

    def code(self, node: Node, p: Printer) -> str:
        (x,) = node.inputs
        dim = f"dim={dim_argument(self.axis, x)}" if self.axis else ""
        return f"{p(x)}.unbind({dim})"


@lifts("Unpack", attrs="axis")
def lift_unpack(tf: TfOp) -> Sequence[Value]:
    (x,), count = tf.inputs, len(tf.dtypes)
    axis = positive_axis(tf.attrs["axis"], x)
    return [squeeze(x, [axis])] if count == 1 else tf.add_many(Unstack(axis, count), x)


@dataclass(frozen=True)
class Split(AlongAxes):
    axis: int
    sizes: tuple[Dim, ...] | int  # or, at an unknown rank, how many equal pieces

    def infer(self, node: Node) -> list[Type]:
        (x,) = node.inputs
        if isinstance(self.sizes, int):
            return [x.type] * self.sizes
        if x.shape is None:
            return [x.type] * len(self.sizes)
        node.require(x.shape[self.axis], sum(self.sizes))
        before, after = x.shape[: self.axis], x.shape[self.axis + 1 :]
        return [Type(x.dtype, (*before, size, *after)) for size in self.sizes]

    def code(self, node: Node, p: Printer) -> str:
        (x,) = node.inputs
        dim = f", dim={dim_argument(self.axis, x)}" if self.axis else ""
        if isinstance(self.sizes, tuple) and len(set(self.sizes)) > 1:
            return f"{p(x)}.split({p(list(self.sizes))}{dim})"
        return f"{p(x)}.chunk({len(node.outputs)}{dim})"


@lifts("Split")
def lift_split(tf: TfOp) -> Sequence[Value]:
    x, count = tf.inputs[1], len(tf.dtypes)
    axis = tf.axis(0, x)
    sizes = count if x.shape is None else (x.shape[axis] // count,) * count
    return [x] if count == 1 else tf.add_many(Split(axis, sizes), x)


@lifts("SplitV", limits="Sizes that are computed at run time are not -1.")
def lift_split_v(tf: TfOp) -> Sequence[Value]:
    x, sizes = tf.inputs[0], tf.sizes(1, len(tf.dtypes))
    axis = tf.axis(2, x)
    if len(sizes) != len(tf.dtypes):
        raise Unsupported("it has not one size for each piece")
    if -1 in sizes:
        rest = x.dims[axis] - sum(sizes) - 1
        sizes = tuple(rest if size == -1 else size for size in sizes)
    return [x] if len(sizes) == 1 else tf.add_many(Split(axis, sizes), x)
