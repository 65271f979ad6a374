"""Ops on tensors whose rank is known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Order, Placement, Printer, Type
from tf2torch.ir.symbols import unknown


@dataclass(frozen=True)
class SqueezeAll(Op):
    """Drops every axis of size 1, so its rank depends on the sizes."""

    def infer(self, node: Node) -> Type:
        return Type(node.inputs[0].dtype, None)

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        kept = [axis for axis in held[0] or () if node.inputs[0].dims[axis] != 1]
        return Placement(self, held if kept == sorted(kept) else ())

    def code(self, node: Node, p: Printer) -> str:
        return f"{p(node.inputs[0])}.squeeze()"


@dataclass(frozen=True)
class ChangeRank(Op):
    method: str  # squeeze or unsqueeze
    axes: tuple[int, ...]

    def infer(self, node: Node) -> Type:
        return Type(node.inputs[0].dtype, None)

    def code(self, node: Node, p: Printer) -> str:
        return f"{p(node.inputs[0])}.{self.method}({', '.join(map(str, self.axes))})"


@dataclass(frozen=True)
class ReshapeTo(Op):
    """Takes x, and a tensor of sizes of which nothing is known. Any may be -1."""

    data_dependent = True

    def infer(self, node: Node) -> Type:
        x, sizes = node.inputs
        length = sizes.static_shape
        shape = tuple(unknown() for _ in range(length[0])) if length else None
        return Type(x.dtype, shape)

    def code(self, node: Node, p: Printer) -> str:
        x, sizes = node.inputs
        if (measured := measured_by(sizes, "size")) is not None:
            return f"{p(x)}.reshape({p(measured)}.shape)"
        return f"{p(x)}.reshape({p(sizes)}.tolist())"


@dataclass(frozen=True)
class ExpandTo(Op):
    """Takes x, and a tensor of the sizes to broadcast it to."""

    data_dependent = True

    def infer(self, node: Node) -> Type:
        return ReshapeTo().infer(node)

    def code(self, node: Node, p: Printer) -> str:
        x, sizes = map(p, node.inputs)
        return f"{x}.expand({sizes}.tolist())"


def has_unknown_length(sizes: Value) -> bool:
    """Whether it is a vector whose length, and so the rank that it gives, is unknown."""
    return sizes.static_shape is None


@dataclass(frozen=True)
class Measure(Op):
    """The shape, element count or rank of a tensor."""

    method: str  # size, numel or dim
    dtype: str

    def infer(self, node: Node) -> Type:
        return Type(self.dtype, (unknown(),) if self.method == "size" else ())

    def code(self, node: Node, p: Printer) -> str:
        numbers = f"{p(node.inputs[0])}.{self.method}()"
        return f"torch.tensor({numbers}, {p.factory(self.dtype)})"


def measured_by(value: Value, method: str) -> Value | None:
    """The tensor that `value` is this measure of."""
    op = value.made_by(Measure)
    return value.node.inputs[0] if op and op.method == method else None
