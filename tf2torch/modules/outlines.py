"""What a step reads, and which of its attributes make it differ from another.

Steps with equal outlines can stand at one place of one class, so these rules decide
state_dict keys and are frozen. How an op is printed has no part in them.

An outline is a nested tuple. The values in it, and the tensors from which its sizes
are read, are the step's operands, in order.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from tf2torch.ir.bounds import is_from_data
from tf2torch.ir.graph import Node, Return, Value
from tf2torch.ir.op import Op
from tf2torch.ir.symbols import Dim, Expr, Shape
from tf2torch.ops.attention import Attention
from tf2torch.ops.axes import dim_argument
from tf2torch.ops.bags import EmbeddingBag
from tf2torch.ops.control import (
    Element,
    LoopEnd,
    LoopStart,
    Scalar,
    Select,
    State,
    Store,
)
from tf2torch.ops.convolution import Conv
from tf2torch.ops.creation import Expand, Fill
from tf2torch.ops.detection import Suppression
from tf2torch.ops.dropout import Dropout
from tf2torch.ops.elementwise import ROWS, Cast, Pointwise
from tf2torch.ops.joining import Concat, Split, Stack
from tf2torch.ops.normalization import BatchNorm, Normalize, is_absent
from tf2torch.ops.padding import Pad
from tf2torch.ops.quantization import Quantize
from tf2torch.ops.recurrent import Cell, Recurrent
from tf2torch.ops.reductions import Reduce
from tf2torch.ops.reshaping import Reshape, Transpose, axis_groups
from tf2torch.ops.resizing import Resize
from tf2torch.ops.slicing import Slice, Span, Subscript
from tf2torch.ops.transposed_convolution import ConvTranspose
from tf2torch.ops.unknown_rank import ReshapeTo, measured_by
from tf2torch.ops.values import Item, Stored, scalar_in
from tf2torch.passes.in_place import InPlace
from tf2torch.passes.spatial_forms import CausalConv, PixelRows
from tf2torch.passes.stock_layers import AdaptedConv

Outline = tuple[Any, ...]


@dataclasses.dataclass(frozen=True)
class Margins:
    """Amounts of padding. They may differ in one class, as in causal convolutions."""

    count: int
    amounts: Shape = dataclasses.field(compare=False)


def layer_outline(node: Node) -> Outline:
    """That of a node whose work a submodule does. `(x,)` is a plain call."""
    op, x = node.op, node.inputs[0]
    match op:
        case CausalConv():
            return (x,)
        case Conv(padding=tuple(pads)) if op._stock_padding(node) is None:
            return x, _margins(pads)
        case AdaptedConv(padding="same") if op._stock_padding(node) is None:
            return x, op.extent(node), op.stride
        case ConvTranspose():
            form = op._form(node)
            if form.takes_size:
                return x, "to size", op.sizes
            if form.starts is None or op._crops_itself(node, form):
                return (x,)
            if op.padding == "same" and any(form.starts):
                return x, "centre", op.sizes
            return x, "cut", [(a, a + n) for a, n in zip(form.starts, op.sizes)]
        case Dropout() if op.mask is not None and not op._drops_channels(node):
            return x, op.mask
        case BatchNorm(borrowed=True):
            return x, op.mode
        case EmbeddingBag():
            return x, *node.inputs[2:]
        case Cell():
            return x, *op.states(node)
        case Recurrent():
            return x, *op.lengths(node), *op.states(node), *["padded"] * op.has_lengths
        case Conv() | Dropout() | BatchNorm():
            return (x,)
    if type(op).call is Op.call:
        return (x,)
    return outline(op, node)


@functools.singledispatch
def outline(op: Op, node: Node) -> Outline:
    """Unless a rule below says otherwise: the op's class, inputs and fields."""
    fields = {f.name: getattr(op, f.name) for f in dataclasses.fields(op)}
    if isinstance(axis := fields.get("axis"), int):
        along = node.output if isinstance(op, Concat | Stack) else node.inputs[0]
        fields["axis"] = dim_argument(axis, along)
        fields.pop("count", None)  # says no more than the results' shapes do
    return type(op), *node.inputs, *fields.values()


@outline.register
def _(op: Return | LoopStart | LoopEnd | Store | Stored | State, node: Node) -> Outline:
    return tuple(node.inputs)


@outline.register
def _(op: Attention, node: Node) -> Outline:
    """The rate of its dropout is a layer's argument."""
    return Attention, *node.inputs, op.scale


@outline.register
def _(op: Pointwise, node: Node) -> Outline:
    inputs: list[Any] = list(node.inputs)
    numbers = [i for i in ROWS[op.name].scalars if scalar_in(inputs[i]) is not None]
    numbers = numbers[len(numbers) > 1 :]  # a tensor remains, to give the dtype
    if op.name in ("maximum", "minimum"):
        numbers = [
            int(scalar_in(inputs[1]) is not None or scalar_in(inputs[0]) is None)
        ]
    for position in range(1, len(inputs)) if isinstance(op, InPlace) else numbers:
        inputs[position] = _number(inputs[position])
    if (type(op), op.name, inputs[0]) == (Pointwise, "maximum", 0):
        return Pointwise, "relu", inputs[1]
    return (
        InPlace if isinstance(op, InPlace) else Pointwise,
        op.name,
        *inputs,
        *op.parameters,
    )


@outline.register
def _(op: Fill | Quantize | Suppression | Normalize, node: Node) -> Outline:
    """These take their last inputs as Python numbers where they can."""
    kind, *items = outline.dispatch(Op)(op, node)
    first = {Fill: 0, Quantize: 1, Normalize: 3}.get(kind, 2)
    items[first : len(node.inputs)] = map(_number, node.inputs[first:])
    if isinstance(op, Normalize):
        for position, neutral in ((3, 1), (4, 0)):
            if is_absent(node.inputs[position], neutral):
                items[position] = neutral
    return kind, *items, node.output.dtype


@outline.register
def _(op: Scalar | Select | Element | Item | ReshapeTo, node: Node) -> Outline:
    """These leave an input unread, or read what it was made from."""
    if isinstance(op, Scalar):
        return Scalar, op.number
    if isinstance(op, Select):
        return Select, op.condition, *node.inputs
    x, *others = node.inputs
    if isinstance(op, ReshapeTo):
        return ReshapeTo, x, measured_by(others[0], "size") or others[0]
    is_cast = x.made_by(Cast) and x.dtype in ("int32", "int64")
    skips_cast = isinstance(op, Item) and len(node.outputs) == 1 and is_cast
    return op, x.node.inputs[0] if skips_cast else x


@outline.register
def _(op: Reshape, node: Node) -> Outline:
    """Which axes are merged, split, added or dropped. Their sizes matter less."""
    (x,), y = node.inputs, node.output
    if x.shape is None:
        return Reshape, x, _one_left_free(op.shape, ())
    if y.rank == 2 < x.rank and x.dims[0] == y.dims[0]:
        return "merge", x, 1, -1
    groups = axis_groups(x.dims, y.dims)
    changed = [(a, b) for a, b in groups if not len(a) == len(b) == 1]
    if changed and not any(after for _, after in changed):
        return "drop", x, [dim_argument(before[0], x) for before, _ in changed]
    if changed and not any(before for before, _ in changed):
        new = [after[0] for _, after in changed]
        return "add", x, new if new[1:] else dim_argument(new[0], y)
    before, after = changed[0] if changed else ([], [])
    if (x.rank, y.rank, before, after) == (4, 3, [1, 2, 3], [1, 2]):
        depth, last = x.dims[3], y.dims[2]
        if (
            isinstance(depth, int)
            and isinstance(last, int)
            and last
            and not depth % last
        ):
            return "rows", x, last
    if len(changed) == len(after) == 1:
        return "merge", x, before[0], before[-1] if before[-1] < x.rank - 1 else -1
    if len(changed) == len(before) == 1 < x.rank:
        sizes = _one_left_free([y.dims[axis] for axis in after], ())
        return "split", sizes, x, dim_argument(before[0], x)
    return Reshape, x, _one_left_free(op.shape, x.shape)


@outline.register
def _(op: PixelRows, node: Node) -> Outline:
    return Reshape, node.inputs[0], (PixelRows, op.shape[2])


@outline.register
def _(op: Transpose | Expand | Split | Reduce, node: Node) -> Outline:
    """The axes that these leave alone do not count."""
    (x,) = node.inputs
    if isinstance(op, Transpose):
        moved = [axis for axis, source in enumerate(op.order) if axis != source]
        return Transpose, x, moved if len(moved) == 2 < len(op.order) else [op.order]
    if isinstance(op, Expand):
        return Expand, x, [-1 if a == b else a for a, b in zip(op.shape, x.dims)]
    if isinstance(op, Split):
        is_uneven = isinstance(op.sizes, tuple) and len(set(op.sizes)) > 1
        return Split, x, is_uneven and op.sizes, dim_argument(op.axis, x)
    axes = sorted(op.axes) if op.axes[1:] else dim_argument(op.axes[0], x)
    is_total = x.shape is not None and len(op.axes) == x.rank and not op.keepdim
    return type(op), op.method, x, None if is_total else axes, op.keepdim


@outline.register
def _(op: Slice | Subscript, node: Node) -> Outline:
    entries = [e[:3] if isinstance(e, Span) else e for e in op.entries]
    cut = [axis for axis, entry in enumerate(entries) if entry != (None, None, 1)]
    if isinstance(op, Slice):
        is_trailing = cut[0] >= 2 and cut[-1] == len(entries) - 1
        entries = ["...", *entries[cut[0] :]] if is_trailing else entries[: cut[-1] + 1]
    return Slice, entries, node.inputs[0]


@outline.register
def _(op: Pad, node: Node) -> Outline:
    first = next(axis for axis, pair in enumerate(op.pads) if pair != (0, 0))
    pads = op.pads[first if op.mode == "constant" else min(first, 2) :]
    return Pad, _margins(pads), node.inputs[0], op.mode, op.value


@outline.register
def _(op: Resize, node: Node) -> Outline:
    (x,), convention = node.inputs, op.convention
    factors = op._whole_factors(x)
    if factors and (op.method, convention) == ("nearest", "half_pixel"):
        convention = "legacy"
    by_factor = op.method == "nearest" and convention == "legacy"
    by_factor |= op.method == "bilinear" and convention != "legacy"
    return Resize, x, op.method, convention, (by_factor and factors) or [op.sizes]


def _number(value: Value) -> Any:
    number = scalar_in(value)
    return value if number is None else number


def _margins(pads: Sequence[tuple[Dim, Dim]]) -> Any:
    amounts = tuple(n for pair in reversed(pads) for n in pair)
    is_fixed = all(isinstance(n, int) and n >= 0 for n in amounts)
    return Margins(len(amounts), amounts) if is_fixed else amounts


def _one_left_free(shape: Sequence[Dim], own: Shape) -> list[Dim]:
    """With -1 for a run-time size that follows from the others, and need not be read."""
    free = [axis for axis, dim in enumerate(shape) if isinstance(dim, Expr)]
    may_be_empty = 0 in shape or (len(free) > 1 and any(map(is_from_data, shape)))
    if -1 in shape or may_be_empty or not free:
        return list(shape)
    hardest = max(free, key=lambda axis: (shape[axis] not in own, axis))
    return [-1 if axis == hardest else dim for axis, dim in enumerate(shape)]
