"""Padding with a constant or with a mirror image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ir.symbols import Dim
from tf2torch.ops.axes import AlongAxes
from tf2torch.ops.elementwise import cast, pointwise
from tf2torch.ops.precision import wide_enough
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import with_rank
from tf2torch.ops.values import uniform_value
from tf2torch.ops.windows import last_axis_first

Margins: TypeAlias = tuple[tuple[Dim, Dim], ...]  # before and after each axis
Mode: TypeAlias = Literal["constant", "reflect", "symmetric"]


@dataclass(frozen=True)
class Pad(AlongAxes):
    """Make one with `pad`."""

    pads: Margins
    mode: Mode = "constant"
    value: float = 0
    axis_fields = ()
    per_axis_fields = ("pads",)

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        sizes = zip(x.dims, self.pads)
        return Type(x.dtype, tuple(n + before + after for n, (before, after) in sizes))

    def code(self, node: Node, p: Printer) -> str:
        (x,) = node.inputs
        first = next(axis for axis, pair in enumerate(self.pads) if pair != (0, 0))
        amounts = p(last_axis_first(self.pads[first:]))
        if self.mode == "constant":
            value = f", value={p(self.value)}" if self.value else ""
            return f"F.pad({wide_enough(x, p, self.value)}, {amounts}{value})"
        # torch mirrors the last one to three axes, behind one or two others.
        first = min(first, 2)
        is_stock = first > 0 and x.rank - first <= 3 and x.dtype in FLOATS
        is_narrow = all(n in (0, 1) for pair in self.pads for n in pair)
        if is_stock and (self.mode == "reflect" or is_narrow):
            mode = "reflect" if self.mode == "reflect" else "replicate"
            return f"F.pad({p(x)}, {p(last_axis_first(self.pads[first:]))}, {mode=})"
        return f"mirror_pad({p(x)}, {amounts}, repeat_edge={self.mode == 'symmetric'})"


def pad(
    x: Value, pads: Sequence[tuple[Dim, Dim]], mode: Mode = "constant", value: float = 0
) -> Value:
    with_rank(x, len(pads))
    if all(pair == (0, 0) for pair in pads):
        return x
    return x.node.graph.add(Pad(tuple(pads), mode, value), x)


@dataclass(frozen=True)
class PadOrClip(Op):
    """Gives exactly `length` rows, whose number depended on the data."""

    length: Dim
    value: float
    data_dependent = True

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        return Type(x.dtype, (self.length, *x.dims[1:]))

    def code(self, node: Node, p: Printer) -> str:
        fill = f", fill={p(self.value)}" if self.value else ""
        return f"pad_or_clip({p(node.inputs[0])}, {p(self.length)}{fill})"


def margins(tf: TfOp, position: int, axes: int | None = None) -> Margins:
    """An input of shape [axes, 2]. By default they are those of the first input."""
    flat = (
        tf.sizes(position, 2 * axes)
        if axes
        else tf.sizes_for(position, tf.inputs[0], 2)
    )
    if any(isinstance(amount, int) and amount < 0 for amount in flat):
        raise Unsupported("its padding is negative")
    return tuple(zip(flat[::2], flat[1::2]))


@lifts("Pad", "PadV2")
def lift_pad(tf: TfOp) -> Value:
    x, pads = tf.inputs[0], margins(tf, 1)
    if tf.op == "Pad":
        return pad(x, pads)
    fill = tf.inputs[2]
    # F.pad takes its value as a double, which not every int64 is.
    value = uniform_value(fill)
    if value is not None and (x.dtype in FLOATS or abs(value) < 2**53):
        return pad(x, pads, value=value)
    is_inside = pointwise("or", cast(x, "bool"), True)
    return pointwise(
        "where", pad(is_inside, pads), pad(x, pads), pointwise("detach", fill)
    )


@lifts("MirrorPad", attrs="mode")
def lift_mirror_pad(tf: TfOp) -> Value:
    return pad(tf.inputs[0], margins(tf, 1), tf.attrs["mode"].lower())
