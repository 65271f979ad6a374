"""Find the numbers in a row that a loop reads, where every row holds the same.

Detectors repeat an image's size for each image of the batch, and read it back in a loop.
Known sizes change which steps look alike, and so the keys: only the authored style
has this.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tf2torch.ir.bounds import is_from_data
from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Value
from tf2torch.ir.symbols import Expr, Number, applied, unknown
from tf2torch.ops.creation import Expand, Fill, Tile
from tf2torch.ops.elementwise import Cast
from tf2torch.ops.joining import Concat, Stack, Unstack
from tf2torch.ops.lists import StackItems, collecting_loop
from tf2torch.ops.slicing import WHOLE, Slice, Span
from tf2torch.ops.values import FromNumbers, from_numbers, numbers_in, numbers_of

Row: TypeAlias = NDArray[Any] | None  # of Numbers
LONGEST_ROW = 8
FEW_TERMS = 8  # on more, the lifter does no arithmetic
DEEPEST = 6  # ops between a row and the numbers that it is made of


def plainer(value: Value, totals: dict[Expr, Expr]) -> Value:
    """A newly lifted value as numbers, or as the parts that it is cut from.

    `totals` has a symbol for each long sum of sizes so far, such as that of all classes' boxes.
    """
    graph, op, shape = value.node.graph, value.node.op, value.static_shape
    total = value.shape[0] if op == Concat(0) and value.shape else 0
    if isinstance(total, Expr) and len(total.terms) > FEW_TERMS and is_from_data(total):
        graph.set_shape(value, (totals.setdefault(total, unknown()), *value.dims[1:]))
    if shape is None or len(shape) > 1 or sum(shape) > LONGEST_ROW:
        return value
    if isinstance(op, FromNumbers):
        return from_numbers(graph, list(map(_unshifted, op.numbers)), shape, op.dtype)
    if not isinstance(op, Slice):
        return value
    (x,), (first, *others) = value.node.inputs, op.entries
    if isinstance(first, Expr) and set(others) <= {WHOLE}:
        row = _row(x, DEEPEST)
        return (
            value if row is None else from_numbers(graph, [*row.flat], shape, x.dtype)
        )
    cut = _fixed(op.entries) if x.made_by(Stack) and x.rank == len(shape) == 1 else None
    parts: list[Value] = x.node.inputs[cut[0]] if cut else []
    if parts[1:]:
        whole = parts[0].node
        if isinstance(whole.op, Unstack) and whole.outputs == parts:
            return whole.inputs[0]
    return value


def _unshifted(number: Number) -> Number:
    difference = applied(number, "-")
    return difference[0] if difference and difference[1] == 0 else number


def _fixed(entries: Sequence[Span | int | Expr]) -> tuple[Any, ...] | None:
    """As numpy takes them, unless a bound is known only at run time."""
    bounds = (n for e in entries for n in (e[:3] if isinstance(e, Span) else [e]))
    if any(isinstance(bound, Expr) for bound in bounds):
        return None
    return tuple(slice(*e[:3]) if isinstance(e, Span) else e for e in entries)


def _row(x: Value, depth: int) -> Row:
    rest = [size for size in (x.shape or [None])[1:] if isinstance(size, int)]
    is_small = x.shape and len(rest) == x.rank - 1 < 2 and sum(rest) <= LONGEST_ROW
    if not (is_small and depth) or x.dtype not in ("int32", "int64", "float32"):
        return None
    op, inputs = x.node.op, x.node.inputs
    if op.is_a("zeros_like"):
        return np.zeros(rest, object)
    is_repeat = isinstance(op, Tile | Expand) and inputs[0].dims == (1, *rest)
    if isinstance(op, Fill) or is_repeat:
        numbers = numbers_in(inputs[0])
        return None if not numbers else np.resize(np.array(numbers, object), rest)
    if isinstance(op, StackItems):
        return _collected(inputs[0]) if op.axis == 0 else None
    if not (isinstance(op, Stack | Unstack | Slice | Cast) or op.is_a("mul", "div")):
        return None
    rows = [_operand(each, x, depth - 1) for each in inputs]
    known = [row for row in rows if row is not None]
    return _computed(x, known) if len(known) == len(rows) else None


def _operand(x: Value, result: Value, depth: int) -> Row:
    if x.shape == ():
        numbers = numbers_in(x) if result.is_a("mul", "div") else None
        return np.array(numbers[0], object) if numbers else None
    is_aligned = x.shape is not None and x.rank == result.rank
    return _row(x, depth) if is_aligned or not result.is_a("mul", "div") else None


def _computed(x: Value, rows: list[NDArray[Any]]) -> Row:
    op, first = x.node.op, rows[0]
    if isinstance(op, Stack | Unstack) and op.axis != 1:
        return None
    if isinstance(op, Stack):
        return np.stack(rows)
    if isinstance(op, Unstack):
        return np.array(first[x.index], object)
    if isinstance(op, Slice):
        cut = _fixed(op.entries[1:]) if op.entries[0] == WHOLE else None
        return None if cut is None else np.array(first[cut], object)
    if isinstance(op, Cast):
        is_exact = all(isinstance(n, Expr) or abs(n) < 2**24 for n in first.flat)
        return first if x.node.inputs[0].dtype == "int32" and is_exact else None
    if x.dtype not in FLOATS:
        is_ones = op.is_a("mul") and first.shape == rows[1].shape and np.all(first == 1)
        return rows[1] if is_ones else None
    if any(isinstance(number, Expr) for row in rows for number in row.flat):
        return None
    function = operator.mul if op.is_a("mul") else operator.truediv
    with np.errstate(all="ignore"):
        return np.array(
            function(*(row.astype(x.dtype) for row in rows)).tolist(), object
        )


def _collected(items: Value) -> Row:
    """What a loop appends on every step, if that is always the same."""
    if (loop := collecting_loop(items)) is None or items.dtype in FLOATS:
        return None
    (value,) = (value for value, each in loop.collected if each is items)
    if value.node in loop.inside() or value.static_shape is None:
        return None
    numbers: list[Number] = []
    for part in value.node.inputs if value.made_by(Stack) else [value]:
        # So that a size which was read from the whole vector keeps its symbol.
        is_piece = part.made_by(Unstack) and part.shape == ()
        whole = numbers_of(part.node.inputs[0] if is_piece else part)
        numbers += [whole[part.index]] if is_piece else whole
    return np.array(numbers, object).reshape(value.static_shape)
