"""Overlapping frames, which tf.signal.frame spells as a gather of blocks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ir.symbols import Dim, applied
from tf2torch.ops.axes import dim_argument
from tf2torch.ops.creation import Range
from tf2torch.ops.reshaping import Reshape, reshape, transpose
from tf2torch.ops.slicing import WHOLE, Slice, Span
from tf2torch.ops.values import scalar_in


@dataclass(frozen=True)
class Unfold(Op):
    """`axis` comes to count the frames, and a new last axis runs along each."""

    axis: int
    width: int
    step: int
    count: Dim

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        before, after = x.dims[: self.axis], x.dims[self.axis + 1 :]
        return Type(x.dtype, (*before, self.count, *after, self.width))

    def code(self, node: Node, p: Printer) -> str:
        (x,) = node.inputs
        return f"{p(x)}.unfold({dim_argument(self.axis, x)}, {self.width}, {self.step})"


def frames(x: Value, indices: Value, axis: int) -> Value | None:
    """`gather(x, indices, axis)`, where the indices are all the windows that fit."""
    if x.shape is None or x.weight or indices.shape is None or indices.rank != 2:
        return None
    (count, width), step = indices.dims, _window_step(indices)
    if not step or not isinstance(width, int):
        return None
    signal, block = _unblocked(x, axis)
    signal = _uncropped(signal, axis, block)
    fitting = (signal.dims[axis] - width * block) // (step * block) + 1
    if count != fitting and applied(count, "max") != (0, fitting):
        return None
    y = x.node.graph.add(Unfold(axis, width * block, step * block, count), signal)
    order = [*range(axis + 1), y.rank - 1, *range(axis + 1, y.rank - 1)]
    shape = (*x.dims[:axis], count, width, *x.dims[axis + 1 :])
    return reshape(transpose(y, order), shape)


def _window_step(indices: Value) -> int | None:
    """The positive step for which `indices[i, j]` is `i * step + j`."""
    if (array := indices.array) is not None:
        if len(array) < 2 or array.shape[1] < 2:
            return None
        rows, columns = np.indices(array.shape)
        step = int(array[1, 0])
        return step if step > 0 and (array == rows * step + columns).all() else None
    if not indices.is_a("add"):
        return None
    starts, offsets = indices.node.inputs
    if (starts.shape, offsets.shape) != ((indices.dims[0], 1), (1, indices.dims[1])):
        return None
    return _count_step(starts) if _count_step(offsets) == 1 else None


def _count_step(x: Value) -> int | None:
    """The positive step in which the elements count up from 0."""
    if x.array is not None:
        flat = x.array.ravel()
        step = int(flat[1]) if flat.size > 1 else 1
        return (
            step if step > 0 and (flat == np.arange(flat.size) * step).all() else None
        )
    x = x.node.inputs[0] if x.made_by(Reshape) else x
    scale = 1
    if x.is_a("mul") and isinstance(factor := scalar_in(x.node.inputs[1]), int):
        x, scale = x.node.inputs[0], factor
    op = x.made_by(Range)
    return scale if op and (op.start, op.step) == (0, 1) and scale > 0 else None


def _unblocked(x: Value, axis: int) -> tuple[Value, int]:
    """The signal that `x` is, with `axis` cut into blocks, and the length of a block."""
    if x.made_by(Reshape) and axis + 1 < x.rank:
        signal, block = x.node.inputs[0], x.dims[axis + 1]
        joined = (*x.dims[:axis], x.dims[axis] * block, *x.dims[axis + 2 :])
        if isinstance(block, int) and block > 0 and signal.shape == joined:
            return signal, block
    return x, 1


def _uncropped(x: Value, axis: int, block: int) -> Value:
    """Without a crop to whole blocks, as unfold leaves out what fills no frame."""
    if (op := x.made_by(Slice)) is None:
        return x
    source = x.node.inputs[0]
    whole: list[Span | Dim] = [WHOLE] * source.rank
    whole[axis] = Span(None, source.dims[axis] // block * block)
    return source if list(op.entries) == whole else x
