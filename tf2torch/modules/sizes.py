"""Decide from which tensor each run-time size is read."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.symbols import Applied, Atom, Expr, Setting, Symbol
from tf2torch.ops.control import Select

# A number, a Setting or a Value; ("size", tensor, axis); or (function, *formulas).
Formula = Any
Nearest = Callable[[Expr], Value | None]


class SizeSources:
    """For each size, the tensors so far from which it can be read.

    Those that have passed a weight are kept apart from those, such as masks, that have
    not. Reading within its own kind keeps a block from needing a further argument.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.position = {node: index for index, node in enumerate(nodes)}
        self.deep: set[Node] = set()
        for node in nodes:
            weighted = any(x.weight and x.weight.sources for x in node.inputs)
            if weighted or any(x.node in self.deep for x in node.inputs):
                self.deep.add(node)
        # Each tensor is listed with the position of its last use.
        self.offered: dict[tuple[Expr, bool], list[tuple[Value, int]]] = {}

    def offer(self, node: Node) -> None:
        for y in node.outputs:
            last_use = max((self.position.get(user, 0) for user in y.users), default=0)
            for dim in y.shape or () if y.kind == "tensor" else ():
                if isinstance(dim, Expr):
                    key = dim, node in self.deep
                    self.offered.setdefault(key, []).append((y, last_use))

    def nearest(self, size: Expr, reader: Node) -> Value | None:
        """The latest that is still needed anyway, or else the one that was needed longest."""
        deep = reader in self.deep or not reader.inputs
        other_kind = self.offered.get((size, not deep), [])
        offered = self.offered.get((size, deep)) or other_kind
        while len(offered) > 1 and offered[-1][1] < self.position[reader]:
            offered[-2:] = [max(offered[:-3:-1], key=lambda entry: entry[1])]
        return offered[-1][0] if offered else None


def formula(number: Any, node: Node, nearest: Nearest) -> Formula:
    """How `node` computes a number: from its own inputs' sizes where it can."""
    if not isinstance(number, Expr):
        return number
    # A condition that read a branch's result would pull the branch out of its `if`.
    inputs = [] if isinstance(node.op, Select) else node.inputs
    own = [(x, dim) for x in inputs if x.kind == "tensor" for dim in x.shape or ()]
    for x, dim in sorted(own, key=lambda pair: pair[1] != number):
        if isinstance(dim, Expr) and (found := _in_terms_of(number, x, dim)):
            return found
    if source := nearest(number):
        return _size(source, number)
    if atom := number.atom:
        return _atom(atom, node, nearest)
    total = None
    for monomial, scale in sorted(number.terms, key=lambda term: term[1] < 0):
        factors = [formula(atom.expr, node, nearest) for atom in monomial]
        factors += [abs(scale)] * (abs(scale) != 1 or not factors)
        if total is None and scale < 0:
            factors[0] = "negative", factors[0]
        term = functools.reduce(lambda a, b: ("*", a, b), factors)
        total = term if total is None else ("-" if scale < 0 else "+", total, term)
    return total


def _in_terms_of(expr: Expr, x: Value, dim: Expr) -> Formula:
    """`expr` as a whole multiple of one of an input's sizes, plus a number; or None."""
    (monomial, unit), coefficients = dim.terms[0], dict(expr.terms)
    scale = coefficients.get(monomial, 0) // unit
    offset = expr - dim * scale
    if scale < 1 or not isinstance(offset, int):
        return None
    multiple = _size(x, dim) if scale == 1 else ("*", _size(x, dim), scale)
    return ("+" if offset > 0 else "-", multiple, abs(offset)) if offset else multiple


def _size(x: Value, dim: Expr) -> Formula:
    return "size", x, x.dims.index(dim)


def _atom(atom: Atom, node: Node, nearest: Nearest) -> Formula:
    if isinstance(atom, Applied):
        return atom.function, *(formula(a, node, nearest) for a in atom.arguments)
    if isinstance(atom, Setting):
        return atom
    assert isinstance(atom, Symbol)
    origin = node.graph.origins[atom]
    return _size(origin, atom.expr) if origin.kind == "tensor" else origin
