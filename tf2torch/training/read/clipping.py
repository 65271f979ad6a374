"""Read what is done to a gradient on its way to the optimiser."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tf2torch.contracts.errors import Refusal
from tf2torch.ir.graph import Node, Value
from tf2torch.patterns.matcher import Formula, Match, call, maybe, rule, scalar, var
from tf2torch.training.read.optimizers import Clip
from tf2torch.training.read.penalties import terms_of
from tf2torch.training.read.schedules import Numbers, constant_in
from tf2torch.training.read.update_ops import Measure

g, limit, parts = var("g"), var("limit"), call("Stack").named("parts")


def _measure(m: Match, part: Formula, op: Measure) -> Value | None:
    # A variable with no gradient may be given zeros, which add nothing.
    terms = [
        x for x in m["parts"].node.inputs if constant_in(x) != (op.name == "finite")
    ]
    found = [next(part.matches(x, Match(x)), None) for x in terms]
    members = [each["g"] for each in found if each]
    return m.graph.add(op, *members) if members and all(found) else None


@rule(call("sqrt", call("sum", parts) * 2), shared=True)
def global_norm(m: Match) -> Value | None:
    return _measure(m, maybe("sum", call("square", g)) / 2, Measure("norm"))


@rule(call("sqrt", call("add")), shared=True)
def summed_norm(m: Match) -> Value | None:
    """As standalone Keras spells it."""
    part = maybe("sum", call("square", g) | g * g).where(lambda y: y.shape == ())
    terms = (x for x in terms_of(m.root.node.inputs[0]) if constant_in(x) != 0)
    found = [next(part.matches(x, Match(x)), None) for x in terms]
    members = [each["g"] for each in found if each and each["g"].shape]
    return (
        m.graph.add(Measure("norm"), *members)
        if len(members) == len(found) > 1
        else None
    )


@rule(call("all", parts), shared=True)
def all_finite(m: Match) -> Value | None:
    return _measure(m, maybe("all", call("isfinite", g)), Measure("finite"))


MEASURES = [global_norm, summed_norm, all_finite]

norm, inverse = call("Measure").named("norm"), scalar("inverse") | 1 / limit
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
    "value": call("maximum", call("minimum", g, limit), var("low")),
    "sum": call("Summed", g),
    "multiply": g * limit,
    "divide": g / limit,
}
SCALINGS = ("multiply", "divide")


@dataclass(frozen=True)
class Stage:
    """One thing that is done to a gradient."""

    kind: str
    bounds: tuple[Value, ...]
    operand: Value
    result: Value
    norm: Node | None  # the global norm that it divides by


def stages(
    gradient: Value, update: Sequence[Node], own: Collection[Value]
) -> Iterator[Stage]:
    """What happens to a gradient, for as long as `update` uses just the result.

    `own` are the values that differ from one variable to the next.
    """
    while stage := next(_stages_on(gradient, update, own), None):
        yield stage
        gradient = stage.result


def _stages_on(
    gradient: Value, update: Sequence[Node], own: Collection[Value]
) -> Iterator[Stage]:
    users = {node for node in update if node in gradient.users}
    for kind, formula in _FORMULAS.items():
        for y in (node.output for node in update):
            for m in formula.matches(y, Match(y, {"g": gradient})):
                bounds = tuple(m[name] for name in ("low", "limit") if m.get(name))
                is_plain = all(x.shape == () and x not in own for x in bounds)
                if is_plain and users.issubset(m.inner) and _inverts(m):
                    shared = m["norm"].node if m.get("norm") else None
                    yield Stage(kind, bounds, gradient, y, shared)


def _inverts(m: Match) -> bool:
    if not m.get("inverse"):
        return True
    product = (constant_in(m["limit"]) or 0) * m.number("inverse")
    return math.isclose(product, 1, rel_tol=1e-6)


def in_turn(chains: Mapping[str, Sequence[Stage]], numbers: Numbers) -> list[Clip]:
    """Each variable's stages, as clips that treat together all that they can."""
    left = {v: [s for s in chain if s.kind != "sum"] for v, chain in chains.items()}
    clips = []
    while heads := {name: chain[0] for name, chain in left.items() if chain}:
        groups: dict[tuple[Clip, Node | None], list[str]] = {}
        for name, stage in heads.items():
            rates = (numbers.rate(bound) for bound in stage.bounds)
            bounds = tuple(r if r.constant is None else r.constant for r in rates)
            groups.setdefault((Clip(stage.kind, bounds), stage.norm), []).append(name)
        ready = [
            (clip, names)
            for (clip, shared), names in groups.items()
            if not shared or set(shared.inputs) == {heads[n].operand for n in names}
        ]
        if not ready:
            raise Refusal(
                f"{next(iter(heads.values())).result.node.name!r} clips a gradient by the "
                "norm of gradients that no optimiser applies. Convert without --training."
            )
        for clip, names in ready:
            keys = tuple(numbers.variables[name].key for name in names)
            clips.append(Clip(clip.kind, clip.bounds, keys))
            left |= {name: left[name][1:] for name in names}
    return clips
