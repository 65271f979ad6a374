"""Tell from a loop's test how many steps it takes."""

from __future__ import annotations

import functools
from collections.abc import Collection

from tf2torch.ir.dtypes import FLOATS, INTEGERS
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.symbols import (
    Applied,
    Dim,
    Expr,
    Number,
    Symbol,
    applied,
    ceil_divide,
    minimum,
)
from tf2torch.ops.loops import is_steady
from tf2torch.ops.values import Item, scalar_in

# Each comparison as `sign * (right - left) + slack > 0`.
_COMPARISONS = {"<": (1, 0), "<=": (1, 1), ">": (-1, 0), ">=": (-1, 1)}
_ROUNDINGS = ("int", "floor", "ceil")
_SIGNS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}


def trip_count(test: Value, step: Value, inside: Collection[Node]) -> Dim | None:
    """The count, if the test only holds counters to bounds that do not change."""
    graph, counts = step.node.graph, []
    pending: list[Value | Number] = [test]
    assert step.symbol is not None
    while pending:
        part = pending.pop()
        if isinstance(part, Value) and (number := scalar_in(part)) is not None:
            part = number
        if part is True:
            continue
        operation, operands = _operation(part)
        if operation == "and":
            pending += operands
            continue
        sides = [_integer(operand, inside) for operand in operands]
        if not sides or sides[0] is None or sides[1] is None:
            return None
        sign, slack = _COMPARISONS[operation]
        margin = (sides[1] - sides[0]) * sign + slack
        terms = dict(margin.terms) if isinstance(margin, Expr) else {}
        stride = -terms.get(step.symbol.terms[0][0], 0)
        room = margin + step.symbol * stride
        if stride <= 0 or not is_steady(room, graph, inside):
            return None
        if isinstance(room, Expr) and not _is_whole(room, step):
            return None
        counts.append(ceil_divide(room, stride))
    return _least(counts) if counts else None


def _operation(part: Value | Number) -> tuple[str, list[Value | Number]]:
    if isinstance(part, Value):
        kind = _SIGNS.get(part.node.op.kind, part.node.op.kind)
        known = kind == "and" or kind in _COMPARISONS
        return (kind, list(part.node.inputs)) if known else ("", [])
    for function in ("and", *_COMPARISONS):
        if arguments := applied(part, function):
            return function, list(arguments)
    return "", []


def _integer(operand: Value | Number, inside: Collection[Node]) -> Dim | None:
    if isinstance(operand, Value):
        if operand.dtype not in INTEGERS:
            return None
        if (number := scalar_in(operand)) is None:
            is_bound = operand.node not in inside and not operand.shape
            return operand.node.graph.add(Item(), operand).symbol if is_bound else None
        operand = number
    return None if isinstance(operand, float) else operand


def _is_whole(number: Expr, step: Value) -> bool:
    """Whether it holds no floats, which are compared with counters too."""
    origins = step.node.graph.origins
    pending: list[Number] = [number]
    while pending:
        item = pending.pop()
        if isinstance(item, float):
            return False
        for monomial, _ in item.terms if isinstance(item, Expr) else ():
            for atom in monomial:
                if isinstance(atom, Symbol):
                    origin = origins.get(atom)
                    if not origin or (
                        origin.kind == "number" and origin.dtype in FLOATS
                    ):
                        return False
                elif isinstance(atom, Applied) and atom.function in ("/", "float"):
                    return False
                elif isinstance(atom, Applied) and atom.function not in _ROUNDINGS:
                    pending += atom.arguments
    return True


def _least(counts: list[Dim]) -> Dim:
    """The smallest. TensorFlow bounds a loop of n steps by `min(n, max(1, n))` as well."""
    bounds: dict[Number, None] = {}
    pending: list[Number] = list(counts)
    while pending:
        count = pending.pop()
        if parts := applied(count, "min"):
            pending += parts
        else:
            bounds[count] = None
    needed = [
        bound
        for bound in bounds
        if not isinstance(bound, float)
        and bounds.keys().isdisjoint(applied(bound, "max") or ())
    ]
    return functools.reduce(minimum, needed)
