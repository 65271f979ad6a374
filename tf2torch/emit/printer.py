"""Spell one node's operands, sizes and literals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tf2torch.emit.steps import DEVICE, FLOAT, MARK
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Code
from tf2torch.ir.symbols import FUNCTIONS, Applied, Atom, Dim, Expr, Setting, Symbol
from tf2torch.ops.control import Select
from tf2torch.ops.values import scalar_in


def literal(item: Any) -> str:
    """A Python value as source that is safe inside any expression."""
    if isinstance(item, Code):
        return item.text
    if isinstance(item, tuple | list):
        return _sequence(item, [literal(each) for each in item])
    if isinstance(item, float) and not math.isfinite(item):
        return (
            "math.nan"
            if math.isnan(item)
            else "math.inf" if item > 0 else "(-math.inf)"
        )
    text = ascii(item)
    return f"({text})" if text.startswith("-") else text


def _sequence(like: tuple[Any, ...] | list[Any], items: list[str]) -> str:
    inner = ", ".join(items)
    return (
        f"[{inner}]"
        if isinstance(like, list)
        else f"({inner}{',' * (len(items) == 1)})"
    )


class SizeSources:
    """For each size, the tensors so far from which it can be read.

    Those that have passed a weight are kept apart from those, such as masks, that have
    not. Reading within its own kind keeps a block from needing a further argument.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.position = {node: index for index, node in enumerate(nodes)}
        self.deep: set[Node] = set()
        for node in nodes:
            if any(
                x.node in self.deep or (x.weight and x.weight.sources)
                for x in node.inputs
            ):
                self.deep.add(node)
        self.offered: dict[tuple[Expr, bool], list[tuple[Value, int]]] = (
            {}
        )  # with last uses

    def offer(self, node: Node) -> None:
        for y in node.outputs:
            last_use = max((self.position.get(user, 0) for user in y.users), default=0)
            for dim in y.shape or () if y.kind == "tensor" else ():
                if isinstance(dim, Expr):
                    self.offered.setdefault((dim, node in self.deep), []).append(
                        (y, last_use)
                    )

    def nearest(self, size: Expr, reader: Node) -> Value | None:
        """The latest that is still needed anyway, or else the one that was needed longest."""
        deep = reader in self.deep or not reader.inputs
        offered = self.offered.get((size, deep)) or self.offered.get(
            (size, not deep), []
        )
        while len(offered) > 1 and offered[-1][1] < self.position[reader]:
            offered[-2:] = [max(offered[:-3:-1], key=lambda entry: entry[1])]
        return offered[-1][0] if offered else None


class NodePrinter:
    """The Printer that ops are given. It gathers the values that their code reads."""

    device = DEVICE

    def __init__(self, node: Node, sources: SizeSources) -> None:
        self.node, self.sources = node, sources
        self.operands: dict[Value, int] = {}

    def __call__(self, item: Any) -> str:
        if isinstance(item, Value):
            return f"{MARK}{self.operands.setdefault(item, len(self.operands))}"
        if isinstance(item, Expr):
            return f"({self._expr(item)})"
        if isinstance(item, tuple | list):
            return _sequence(item, [self(each) for each in item])
        return literal(item)

    def sizes(self, sizes: Sequence[Dim]) -> str:
        texts = [self(size) for size in sizes]
        for x, index in self.operands.items() if len(texts) > 1 else ():
            start = len(x.shape or ()) - len(texts)
            own = [f"({MARK}{index}.shape[{start + i}])" for i in range(len(texts))]
            if texts == own:
                return f"{MARK}{index}.shape{f'[{start}:]' * bool(start)}"
        return _sequence((), texts)

    def scalar(self, value: Value) -> str:
        number = scalar_in(value)
        if isinstance(number, float) and number.is_integer() and abs(number) < 1e4:
            number = int(number)
        return self(value if number is None else number)

    def dtype(self, dtype: str) -> str:
        return FLOAT if dtype == "float32" else f"torch.{dtype}"

    def factory(self, dtype: str) -> str:
        return f"dtype={self.dtype(dtype)}, device={DEVICE}"

    def _expr(self, expr: Expr) -> str:
        # A condition that read a branch's result would pull the branch out of its `if`.
        inputs = [] if isinstance(self.node.op, Select) else self.node.inputs
        own = [x for x in inputs if x.kind == "tensor" and x.shape]
        for x in own:
            if expr in x.dims:
                return self._size(x, expr)
        for x in own:
            for dim in x.dims:
                if isinstance(dim, Expr) and (text := self._in_terms_of(expr, x, dim)):
                    return text
        if source := self.sources.nearest(expr, self.node):
            return self._size(source, expr)
        if atom := expr.atom:
            return self._atom(atom)
        text = ""
        for monomial, coefficient in sorted(expr.terms, key=lambda term: term[1] < 0):
            factors = [self(atom.expr) for atom in monomial]
            factors += [str(abs(coefficient))] * (abs(coefficient) != 1 or not factors)
            text += f"{' - ' if coefficient < 0 else ' + '}{' * '.join(factors)}"
        return text.removeprefix(" + ").strip()

    def _in_terms_of(self, expr: Expr, x: Value, dim: Expr) -> str | None:
        """`expr` as a whole multiple of one of an input's sizes, plus a number."""
        (monomial, unit), coefficients = dim.terms[0], dict(expr.terms)
        scale = coefficients.get(monomial, 0) // unit
        offset = expr - dim * scale
        if scale < 1 or not isinstance(offset, int):
            return None
        text = self._size(x, dim) + (f" * {scale}" if scale != 1 else "")
        return f"{text} {'+' if offset > 0 else '-'} {abs(offset)}" if offset else text

    def _size(self, x: Value, dim: Expr) -> str:
        return f"{self(x)}.shape[{x.dims.index(dim)}]"

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Applied):
            return FUNCTIONS[atom.function][1].format(*map(self, atom.arguments))
        if isinstance(atom, Setting):
            return f"self.{atom.name}"
        assert isinstance(atom, Symbol)
        origin = self.node.graph.origins[atom]
        return (
            self._size(origin, atom.expr) if origin.kind == "tensor" else self(origin)
        )
