"""Tell whether attention's mask lets each position see itself and those before it."""

from __future__ import annotations

import operator
from collections.abc import Container
from itertools import islice
from typing import Any

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.symbols import Expr
from tf2torch.modules.blocks import is_pointwise
from tf2torch.ops.creation import Expand, Range, Tile
from tf2torch.ops.elementwise import Cast, filled_with
from tf2torch.ops.matrices import Triangle
from tf2torch.ops.reductions import Accumulate
from tf2torch.ops.reshaping import Reshape
from tf2torch.ops.values import scalar_in

MOST_OPS = 32  # that make the mask
FAR_BELOW = -1e9  # a score so low that its softmax is exactly 0
# What a mask holds on and below its diagonal, and what above it.
Halves = tuple[Any, Any]
_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_ARITHMETIC |= {"and": operator.and_, "or": operator.or_}
# With the row on the left: whether the test holds on and below the diagonal only.
_TESTS = {
    "greater_equal": (True, -2),
    "less": (False, -2),
    "less_equal": (True, -1),
    "greater": (False, -1),
}


def is_causal(attention: Node, own: Container[Value]) -> bool:
    """`own` are the values that its function makes. An argument may be any mask."""
    if len(attention.inputs) != 4 or any(x.shape is None for x in attention.inputs):
        return False
    query, key, _, mask = attention.inputs
    if (
        mask.dims[-2:] != (query.dims[-2], key.dims[-2])
        or len(set(mask.dims[-2:])) != 1
    ):
        return False
    made = [mask]
    for value in islice(made, MOST_OPS):
        made += (x for x in value.node.inputs if x.shape != ())
    if len(made) > MOST_OPS or not all(value in own for value in made):
        return False
    below, above = _halves(mask) or (None, None)
    if mask.dtype == "bool" or above is None:
        return (below, above) == (True, False)
    return bool(below == 0 and above <= FAR_BELOW)


def _halves(value: Value) -> Halves | None:
    op, inputs = value.node.op, value.node.inputs
    number = scalar_in(value) if value.shape == () else filled_with(value)
    if number is not None or not inputs or value.shape is None:
        return None if number is None or isinstance(number, Expr) else (number, number)
    if is_pointwise(op, *_TESTS):
        holds, left = _TESTS[op.kind]
        axes = [_counted_axis(x) for x in inputs]
        fits = None not in axes and axes == [(left, axes[0][1]), (-3 - left, axes[0][1])]  # type: ignore[index]
        return (holds, not holds) if fits else None
    given = [_halves(x) for x in inputs]
    for x, halves in zip(inputs, given):
        if halves and halves[0] != halves[1] and x.dims[-2:] != value.dims[-2:]:
            return None
    known = [halves for halves in given if halves]
    return _combined(value, known) if len(known) == len(given) else None


def _combined(value: Value, known: list[Halves]) -> Halves | None:
    op, (below, above) = value.node.op, known[0]
    if isinstance(op, Reshape | Expand | Tile):
        return below, above
    if isinstance(op, Cast) and {below, above} <= {0, 1}:
        return below, above
    if isinstance(op, Triangle) and (op.method, op.offset) in (
        ("tril", 0),
        ("triu", 1),
    ):
        return (below, 0) if op.method == "tril" else (0, above)
    if is_pointwise(op, "not") and value.dtype == "bool":
        return not below, not above
    if is_pointwise(op, "where"):
        return known[1 if below else 2][0], known[1 if above else 2][1]
    if is_pointwise(op, *_ARITHMETIC):
        return _ARITHMETIC[op.kind](below, known[1][0]), _ARITHMETIC[op.kind](
            above, known[1][1]
        )
    return None


def _counted_axis(value: Value) -> tuple[int, int] | None:
    """The axis, from the end, along which its integers count up, and the first of them."""
    op, inputs = value.node.op, value.node.inputs
    if value.shape is None or "int" not in value.dtype:
        return None
    if isinstance(op, Range):
        return (-1, 0) if (op.start, op.step) == (0, 1) else None
    if isinstance(op, Accumulate) and (op.method, op.first) == ("cumsum", None):
        return (op.axis - value.rank, 1) if filled_with(inputs[0]) == 1 else None
    if isinstance(op, Reshape) and (inner := _counted_axis(inputs[0])):
        before, after = (
            [a for a, n in enumerate(v.dims) if n != 1] for v in (inputs[0], value)
        )
        return (
            (after[0] - value.rank, inner[1])
            if len(before) == len(after) == 1
            else None
        )
    return None
