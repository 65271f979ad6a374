"""Ops that join tensors along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Order, Placement, Printer, Type
from tf2torch.ir.weights import Weight
from tf2torch.ops.axes import AlongAxes, dim_argument, leading_order
from tf2torch.ops.registry import TfOp, lifts, positive_axis
from tf2torch.ops.reshaping import with_rank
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


def concat(parts: Sequence[Value], axis: int) -> Value:
    graph = parts[0].node.graph
    if ranked := [x for x in parts if x.shape is not None]:
        parts = [with_rank(x, ranked[0].rank) for x in parts]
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

    def code(self, node: Node, p: Printer) -> str:
        dim = f", dim={dim_argument(self.axis, node.output)}" if self.axis else ""
        return f"torch.stack({p(node.inputs)}{dim})"


@lifts("Pack", attrs="axis")
def lift_pack(tf: TfOp) -> Value:
    return tf.add(
        Stack(positive_axis(tf.attrs["axis"], tf.inputs[0], added=1)), *tf.inputs
    )
