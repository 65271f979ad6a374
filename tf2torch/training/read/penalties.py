"""Gather a loss's regularisation terms into sums over the module's parameters."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tf2torch.emit.printer import literal
from tf2torch.ir.dtypes import short_float
from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.reductions import reduce
from tf2torch.ops.values import scalar_in
from tf2torch.patterns.matcher import Match, Rule, apply_rules, call, rule, var, weight
from tf2torch.training.write.parameters import Parameters, only_moves


def penalty_text(
    method: str, scale: float, keys: Sequence[str], parameters: Parameters
) -> str:
    """`scale` times the sum of `method`, square or abs, over the parameters' elements."""
    if len(keys) == 1:
        total = f"{parameters.one(keys[0])}.{method}().sum()"
    else:
        listed = parameters.listed(keys, "regularised")
        total = f"torch.stack([p.{method}().sum() for p in {listed}]).sum()"
    return total if scale == 1 else f"{literal(short_float(scale))} * {total}"


@dataclass(frozen=True)
class Penalty(Op):
    method: str
    keys: tuple[str, ...]
    dtype: str
    parameters: Parameters
    scale: float = 1.0

    def infer(self, node: Node) -> Type:
        return Type(self.dtype, ())

    def code(self, node: Node, p: Printer) -> str:
        return penalty_text(self.method, self.scale, self.keys, self.parameters)


@dataclass(frozen=True)
class Elements(Op):
    """All of a variable's elements, in any order."""

    source: str
    type: Type

    def infer(self, node: Node) -> Type:
        return self.type

    def code(self, node: Node, p: Printer) -> str:
        return self.source


factor = var("factor").where(lambda value: isinstance(scalar_in(value), int | float))
penalty = call("Penalty").named("penalty")
each = (call("square", weight("w")) | call("abs", weight("w"))).named("each")


def _factor(m: Match) -> float:
    number = scalar_in(m["factor"]) if m.get("factor") else 1.0
    assert isinstance(number, int | float)
    return number


@rule(penalty * factor | penalty / factor, shared=True)
def scaled(m: Match) -> Value | None:
    op, divides = m.op("penalty", Penalty), m.root.is_a("div")
    if not _factor(m):
        return None
    return m.graph.add(
        replace(op, scale=op.scale * _factor(m) ** (-1 if divides else 1))
    )


def terms_of(total: Value) -> list[Value]:
    terms, pending = [], [total]
    while pending:
        value = pending.pop()
        if (
            value.is_a("add")
            and value.shape == ()
            and (value is total or len(value.users) == 1)
        ):
            pending += reversed(value.node.inputs)
        else:
            terms.append(value)
    return terms


@rule(call("add"), shared=True)
def alike(m: Match) -> Value | None:
    """Join the penalties of one kind and scale, wherever in a sum they stand."""
    rest, joined = list[Value](), dict[tuple[str, float], Penalty]()
    terms = terms_of(m.root)
    for term in terms:
        op = term.made_by(Penalty)
        first = op and joined.get((op.method, op.scale), replace(op, keys=()))
        if op and first and set(first.keys).isdisjoint(op.keys):
            joined[op.method, op.scale] = replace(op, keys=first.keys + op.keys)
        else:
            rest.append(term)
    if len(rest) + len(joined) == len(terms):
        return None
    total, *others = *rest, *map(m.graph.add, joined.values())
    return functools.reduce(functools.partial(pointwise, "add"), others, total)


def fold_penalties(graph: Graph, parameters: Parameters) -> None:
    def of_one_variable(m: Match) -> Value | None:
        held = m["w"].weight
        assert held is not None
        if (
            m.root.shape != ()
            or not only_moves(held)
            or held.size != held.sources[0].size
        ):
            return None
        method, key = m["each"].node.op.kind, held.sources[0].arguments[0]
        if (keys := parameters.covering(key)) is None:
            if (source := parameters.unshifted(key)) is None:
                return None
            elements = graph.add(Elements(source, m["w"].type))
            total = reduce("sum", pointwise(method, elements), range(elements.rank))
            return pointwise("mul", total, m["factor"]) if m.get("factor") else total
        return graph.add(
            Penalty(method, tuple(keys), held.dtype, parameters, _factor(m))
        )

    total = Rule(call("sum", each | each * factor), of_one_variable, shared=True)
    apply_rules(graph, [total, scaled, alike])
