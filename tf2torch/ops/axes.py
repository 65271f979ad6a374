"""The layout classes that ops inherit, and arithmetic on axis orders."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Order, Placement
from tf2torch.ir.symbols import Dim, Expr, Shape, apply

T = TypeVar("T")


def channels_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def permuted(items: Sequence[T], order: Order) -> tuple[T, ...]:
    return tuple(items) if order is None else tuple(items[axis] for axis in order)


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


def without_axes(order: Sequence[int], dropped: Sequence[int]) -> tuple[int, ...]:
    """The order of what is left once TensorFlow's axes `dropped` are gone."""
    kept = [axis for axis in order if axis not in dropped]
    return tuple(sorted(kept).index(axis) for axis in kept)


def dim_argument(axis: int, x: Value) -> int:
    """An axis as people write it: -1 for the last of three or more."""
    return -1 if x.shape is not None and axis == x.rank - 1 >= 2 else axis


def broadcast(node: Node, *shapes: Shape | None) -> Shape | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    rank = max(map(len, known))
    result: list[Dim] = [1] * rank
    for shape in known:
        for axis, dim in enumerate(shape, rank - len(shape)):
            if result[axis] == 1 or dim in (1, result[axis]):
                result[axis] = dim if result[axis] == 1 else result[axis]
                continue
            size = node.require(result[axis], dim)
            node.graph.broadcasts.add((result[axis], dim))
            # Either of two free sizes may be 1 at run time.
            result[axis] = apply("max", size, dim) if isinstance(size, Expr) else size
    return tuple(result)


def leading_order(node: Node, held: Sequence[Order]) -> Order:
    """The order of the largest input that has the output's rank and is no weight."""
    if any(value.shape is None for value in (*node.inputs, node.output)):
        return None
    candidates = [
        (sum(dim != 1 for dim in value.dims), order is not None, -position)
        for position, (value, order) in enumerate(zip(node.inputs, held))
        if value.rank == node.output.rank and value.weight is None
    ]
    return held[-max(candidates)[2]] if candidates else None


@dataclass(frozen=True)
class Elementwise(Op):
    """Runs in any order, with its inputs broadcast."""

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        order = leading_order(node, held)
        inputs = [None if value.shape == () else order for value in node.inputs]
        return Placement(self, inputs, [order] * len(node.outputs))


@dataclass(frozen=True)
class AlongAxes(Op):
    """Runs in any order once its axes are renumbered. Inputs of other rank stay as they are."""

    # The attributes that hold an axis or a tuple of axes.
    axis_fields: ClassVar[tuple[str, ...]] = ("axis",)
    # Those that hold one entry for every axis.
    per_axis_fields: ClassVar[tuple[str, ...]] = ()

    def dropped_axes(self) -> Sequence[int]:
        return ()

    def renumbered(self, order: Sequence[int]) -> Op:
        changes: dict[str, Any] = {}
        for name in self.axis_fields:
            axes = getattr(self, name)
            single = isinstance(axes, int)
            changes[name] = (
                order.index(axes) if single else tuple(map(order.index, axes))
            )
        for name in self.per_axis_fields:
            changes[name] = permuted(getattr(self, name), tuple(order))
        return replace(self, **changes)

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        if (order := held[0]) is None:
            return Placement(self)
        fits = [x.shape is not None and x.rank == len(order) for x in node.inputs]
        left = without_axes(order, self.dropped_axes())
        inputs = [order if fit else None for fit in fits]
        return Placement(self.renumbered(order), inputs, [left] * len(node.outputs))


@dataclass(frozen=True)
class Spatial(Op):
    """Needs its first input channels first. `code` and `layer` see only that form."""

    channels_last: bool

    def split(self, x: Value) -> tuple[Dim, Dim, Shape]:
        """The batch size, the channel count and the spatial sizes."""
        dims = permuted(x.dims, channels_first(x.rank) if self.channels_last else None)
        return dims[0], dims[1], dims[2:]

    def join(self, batch: Dim, channels: Dim, sizes: Sequence[Dim]) -> Shape:
        return (
            (batch, *sizes, channels)
            if self.channels_last
            else (batch, channels, *sizes)
        )

    def wants_channels_first(self, node: Node) -> bool:
        return self.channels_last and node.inputs[0].rank > 2

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        order = channels_first(node.inputs[0].rank) if self.channels_last else None
        return Placement(
            replace(self, channels_last=False), [order], [order] * len(node.outputs)
        )
