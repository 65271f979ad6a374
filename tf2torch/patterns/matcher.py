"""Formulas over the layer graph, and rules that rewrite what they match."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias, TypeVar

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.check import check_graph
from tf2torch.ir.debug import is_debugging
from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Op, kinds
from tf2torch.ops.registry import load_ops
from tf2torch.ops.values import uniform_value
from tf2torch.patterns.near_misses import NearMiss, with_last_line

OpT = TypeVar("OpT", bound=Op)


@dataclass(frozen=True)
class Match:
    """The values that a formula's names stand for."""

    root: Value
    bound: dict[str, Value] = field(default_factory=dict)
    inner: tuple[Node, ...] = ()
    miss: NearMiss | None = None  # only while debugging

    @property
    def graph(self) -> Graph:
        return self.root.node.graph

    def __getitem__(self, name: str) -> Value:
        return self.bound[name]

    def get(self, name: str) -> Value | None:
        return self.bound.get(name)

    def fail(self, value: Value, wanted: object) -> None:
        if self.miss:
            reason = f"{len(self.inner)} ops matched, but {value} is not {wanted}"
            self.miss.note(len(self.inner), reason)

    def number(self, name: str) -> float:
        found = _number_in(self.bound[name])
        assert found is not None
        return found

    def op(self, name: str, kind: type[OpT]) -> OpT:
        op = self.bound[name].node.op
        assert isinstance(op, kind)
        return op


@dataclass(frozen=True)
class Formula:
    """Build one with `var`, `number`, `call` and Python's operators; `|` gives a choice."""

    kind: str | None = None  # of the op that makes the value; None for any value
    operands: tuple[Formula, ...] | None = None  # None for any
    name: str | None = None
    test: Callable[[Value], object] | None = None
    choices: tuple[Formula, ...] = ()

    def named(self, name: str) -> Formula:
        return replace(self, name=name)

    def where(self, test: Callable[[Value], object]) -> Formula:
        return replace(self, test=test)

    def __or__(self, other: Formula) -> Formula:
        return Formula(choices=(self, other))

    def __add__(self, other: Term) -> Formula:
        return call("add", self, other)

    def __sub__(self, other: Term) -> Formula:
        return call("sub", self, other)

    def __rsub__(self, other: Term) -> Formula:
        return call("sub", other, self)

    def __mul__(self, other: Term) -> Formula:
        return call("mul", self, other)

    def __truediv__(self, other: Term) -> Formula:
        return call("div", self, other)

    def __rtruediv__(self, other: Term) -> Formula:
        return call("div", other, self)

    def __neg__(self) -> Formula:
        return call("neg", self)

    __radd__, __rmul__ = __add__, __mul__

    @cached_property
    def kinds(self) -> set[str | None]:
        """Those that its root may have."""
        return {k for choice in self.choices for k in choice.kinds} or {self.kind}

    @cached_property
    def wanted(self) -> str:
        """In words, for a near miss."""
        options = " or ".join(sorted(kind or "" for kind in self.kinds))
        return (
            options
            if None not in self.kinds
            else f"a fitting {self.name or 'constant'}"
        )

    def can_match(self, present: Collection[str]) -> bool:
        if self.choices:
            return any(choice.can_match(present) for choice in self.choices)
        has_root = self.kind is None or self.kind in present
        return has_root and all(each.can_match(present) for each in self.operands or ())

    def matches(self, value: Value, so_far: Match) -> Iterator[Match]:
        if self.name in so_far.bound:
            if so_far.bound[self.name] is value:
                yield so_far
            else:
                so_far.fail(value, f"the same {self.name!r} as before")
            return
        if None not in self.kinds and value.node.op.kind not in self.kinds:
            so_far.fail(value, self.wanted)
            return
        if self.test and not self.test(value):
            so_far.fail(value, self.wanted)
            return
        bound = {**so_far.bound, self.name: value} if self.name else so_far.bound
        inner = (*so_far.inner, value.node) if self.kind else so_far.inner
        match, inputs = Match(so_far.root, bound, inner, so_far.miss), value.node.inputs
        if self.choices:
            for choice in self.choices:
                yield from choice.matches(value, match)
        elif self.operands is None:
            yield match
        elif len(self.operands) == len(inputs) and value.index == 0:
            yield from _all_match(self.operands, inputs, match)
            if value.node.op.commutative:
                yield from _all_match(self.operands, inputs[::-1], match)


Term: TypeAlias = Formula | float


def _all_match(
    formulas: Sequence[Formula], values: Sequence[Value], match: Match
) -> Iterator[Match]:
    if not formulas:
        yield match
        return
    for partial in formulas[0].matches(values[0], match):
        yield from _all_match(formulas[1:], values[1:], partial)


def var(name: str) -> Formula:
    """Any value, and the same one wherever the name recurs."""
    return Formula(name=name)


def weight(name: str) -> Formula:
    """A variable, or anything computed from constants."""
    return var(name).where(lambda value: value.weight)


def scalar(name: str) -> Formula:
    """A constant of one element. `Match.number` reads it."""
    return var(name).where(lambda value: _number_in(value) is not None)


def _number_in(value: Value) -> float | None:
    is_single = value.array is not None and value.array.size == 1
    trains = value.weight is not None and value.weight.trainable
    return uniform_value(value) if is_single and not trains else None


def number(expected: float) -> Formula:
    """A constant of one element, equal to `expected` but for round-off."""
    # A whole number has no round-off: 0.9999999 is there to stay short of 1.
    slack = 0 if float(expected).is_integer() else 1e-6

    def test(value: Value) -> bool:
        found = _number_in(value)
        return found is not None and math.isclose(found, expected, rel_tol=slack)

    return Formula(test=test)


def call(kind: str, *operands: Term) -> Formula:
    """The result of an op of this kind, on any inputs if none are given."""
    load_ops()
    kinds(kind)
    formulas = tuple(o if isinstance(o, Formula) else number(o) for o in operands)
    return Formula(kind, formulas or None)


def maybe(kind: str, operand: Formula) -> Formula:
    """`operand`, with or without an op of this kind on it."""
    return call(kind, operand) | operand


def squared(base: Formula) -> Formula:
    return call("square", base) | call("pow", base, 2) | base * base


def times(factor: float, operand: Formula) -> Formula:
    return operand * factor | operand / (1 / factor)


Rewrite: TypeAlias = Callable[[Match], Value | None]


@dataclass(frozen=True)
class Rule:
    formula: Formula
    rewrite: Rewrite  # gives None to decline
    shared: bool  # whether the match's inner values may be used elsewhere too

    def apply(self, value: Value) -> bool:
        miss = NearMiss() if is_debugging() else None
        for match in self.formula.matches(value, Match(value, miss=miss)):
            outcome = self._replacement(match)
            if isinstance(outcome, Value):
                match.graph.replace(value, outcome)
                return True
            if miss:
                miss.note(math.inf if len(match.inner) > 1 else 0, outcome)
        if miss:
            miss.report(self.rewrite.__name__, value)
        return False

    def _replacement(self, match: Match) -> Value | str:
        """The value that stands for the match, or the reason why none does."""
        if not self.shared and (user := _outside_user(match)):
            return f"{user.op.kind} at {user.name} uses a value inside the match"
        match.graph.naming = match.root.node.name
        try:
            if match.miss:
                new, line = with_last_line(lambda: self.rewrite(match))
            else:
                new, line = self.rewrite(match), ""
        except Unsupported as problem:  # as where a rank is unknown
            return str(problem)
        if new is None or new is match.root:
            return f"declined at {line}"
        return new if _has_type_of(new, match.root) else f"{new} has another type"


def rule(formula: Formula, shared: bool = False) -> Callable[[Rewrite], Rule]:
    return lambda rewrite: Rule(formula, rewrite, shared)


def _has_type_of(new: Value, old: Value) -> bool:
    """A constant of one element can add axes by broadcasting, which formulas do not see."""
    ranks = {len(value.shape) for value in (new, old) if value.shape is not None}
    return new.dtype == old.dtype and len(ranks) < 2


def _outside_user(match: Match) -> Node | None:
    inner = set(match.inner)
    hidden = (
        v for node in match.inner if node is not match.root.node for v in node.outputs
    )
    users = (user for value in hidden if not value.weight for user in value.users)
    return next((u for u in users if u not in inner and not _is_leftover(u)), None)


def _is_leftover(node: Node) -> bool:
    """Whether a rewrite made it and then declined."""
    return not node.op.is_root and not any(value.users for value in node.outputs)


def apply_rules(graph: Graph, rules: Sequence[Rule]) -> None:
    """Rewrite until no rule applies. Where several do, the earliest listed wins."""
    while by_kind := _index(rules, {node.op.kind for node in graph.members}):
        changed = False
        for node in graph.nodes():
            if node in graph.members and node.outputs and node.output.users:
                candidates = by_kind.get(node.op.kind, ())
                changed |= any(each.apply(node.output) for each in candidates)
        graph.sweep()
        if not changed:
            break
    check_graph(graph)


def _index(
    rules: Sequence[Rule], present: Collection[str]
) -> dict[str | None, list[Rule]]:
    """The rules that a graph of such ops could match, by the kind of their root."""
    by_kind: dict[str | None, list[Rule]] = {}
    for each in rules:
        is_tried = each.formula.can_match(present) or is_debugging()
        for kind in each.formula.kinds if is_tried else ():
            by_kind.setdefault(kind, []).append(each)
    return by_kind
