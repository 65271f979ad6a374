"""Read what is done to a gradient on its way to the optimiser."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.patterns.matcher import Match, apply_rules, call, maybe, rule, scalar, var
from tf2torch.training.read.optimizers import Clip
from tf2torch.training.read.update_ops import GlobalNorm

g, limit, inverse = var("g"), scalar("limit"), scalar("inverse")
_HALF_SQUARES = maybe("sum", call("square", g)) / 2


@rule(call("sqrt", call("sum", call("Stack").named("halves")) * 2), shared=True)
def global_norm(m: Match) -> Value | None:
    halves = m["halves"].node.inputs
    found = [next(_HALF_SQUARES.matches(half, Match(half)), None) for half in halves]
    members = [each["g"] for each in found if each]
    return m.graph.add(GlobalNorm(), *members) if all(found) else None


def fold_norms(graph: Graph) -> None:
    apply_rules(graph, [global_norm])


norm = call("GlobalNorm").named("norm")
ratio = limit * call("minimum", 1 / norm, inverse)
squares = (call("sum", g * g) | g * g).where(lambda y: set(y.dims) <= {1})
safe_root = call("sqrt", call("where", var("some"), squares, var("one")))
own_norm = call("sqrt", squares) | call("where", var("some"), safe_root, squares)
_FORMULAS = {
    # Later versions turn the scale into NaN where the norm is not finite.
    "global norm": g
    * (
        ratio | call("where", call("isfinite"), ratio, var("_")) | ratio + (norm - norm)
    ),
    "norm": g * limit / call("maximum", own_norm, limit)
    | g * limit * call("minimum", call("rsqrt", squares), inverse),
    "value": call("maximum", call("minimum", g, limit), scalar("low")),
    "sum": call("Summed", g),
}


@dataclass(frozen=True)
class Stage:
    """One thing that is done to a gradient."""

    clip: Clip
    result: Value
    norm: Node | None  # the global norm that it divides by


def stages(gradient: Value, update: Sequence[Node]) -> Iterator[Stage]:
    """What happens to a gradient, for as long as `update` uses just the result."""
    while stage := next(_stages_on(gradient, update), None):
        yield stage
        gradient = stage.result


def _stages_on(gradient: Value, update: Sequence[Node]) -> Iterator[Stage]:
    users = {node for node in update if node in gradient.users}
    for node in update:
        for kind, formula in _FORMULAS.items():
            for m in formula.matches(node.output, Match(node.output, {"g": gradient})):
                outside = users.difference(m.inner)
                if _is_plain(m) and all(_only_tests(user, m) for user in outside):
                    bounds = tuple(m.number(n) for n in ("low", "limit") if m.get(n))
                    shared = m["norm"].node if m.get("norm") else None
                    yield Stage(Clip(kind, bounds), node.output, shared)


def _only_tests(user: Node, m: Match) -> bool:
    return isinstance(user.op, GlobalNorm) and m.get("norm") is user.output


def _is_plain(m: Match) -> bool:
    if not m.get("inverse"):
        return True
    return math.isclose(m.number("limit") * m.number("inverse"), 1, rel_tol=1e-6)
