"""Find the tensor that an unrolled network cuts into its steps."""

from __future__ import annotations

import itertools

from tf2torch.ir.graph import Value
from tf2torch.ops.joining import Split, Stack
from tf2torch.ops.reshaping import reshape
from tf2torch.ops.slicing import WHOLE, Slice, Span, sliced
from tf2torch.patterns.recurrent.axes import flip, unstacked

Values = tuple[Value, ...]  # one for each step


class NotAlike(Exception):
    """The steps differ, or need one another in a way that a loop cannot."""


def sequence_from(values: Values, count: int) -> tuple[Value, int]:
    """A tensor whose slices along an axis hold these values, and that axis."""
    node = values[0].node
    if len(values) < count:
        ends = (node.outputs, node.outputs[::-1])
        whole = [parts for parts in ends if tuple(parts[:-1]) == values]
        if not whole:
            raise NotAlike
        values = tuple(whole[0])
    return cut_from(values) or (node.graph.add(Stack(0), *values), 0)


def cut_from(values: Values) -> tuple[Value, int] | None:
    """The same, where the values were cut from one tensor."""
    return unstacked(list(values)) or _from_pieces(values) or _from_slices(values)


def _from_pieces(values: Values) -> tuple[Value, int] | None:
    node, dims = values[0].node, values[0].dims
    if not isinstance(node.op, Split) or list(values) not in (
        node.outputs,
        node.outputs[::-1],
    ):
        return None
    axis = node.op.axis
    size = dims[axis : axis + 1] if dims[axis] != 1 else ()
    whole = reshape(
        node.inputs[0], (*dims[:axis], len(values), *size, *dims[axis + 1 :])
    )
    return (flip(whole, axis) if values[0].index else whole), axis


def _from_slices(values: Values) -> tuple[Value, int] | None:
    """As `x[:, t]` or `x[:, t:t + 1]` gives them."""
    if not values[0].made_by(Slice):
        return None
    whole, count = values[0].node.inputs[0], len(values)
    for axis, backward in itertools.product(range(whole.rank), (False, True)):
        steps = range(count)[::-1] if backward else range(count)
        if all(_is_step(value, whole, axis, t) for value, t in zip(values, steps)):
            whole = sliced(whole, [*[WHOLE] * axis, Span(0, count, 1, count)])
            return (flip(whole, axis) if backward else whole), axis
    return None


def _is_step(value: Value, whole: Value, axis: int, step: int) -> bool:
    op = value.made_by(Slice)
    if op is None or value.node.inputs[0] is not whole:
        return False
    entries = list(op.entries)
    entry = entries.pop(axis)
    if isinstance(entry, Span) and value.rank == whole.rank and value.dims[axis] == 1:
        entry = entry.start or 0
    return entry == step and set(entries) <= {WHOLE}
