"""Make families that are wired and named alike one family, and so one class."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from tf2torch.ir.graph import Return, Value
from tf2torch.modules.blocks import families_in, family_of, wiring
from tf2torch.modules.scopes import numbering
from tf2torch.modules.steps import Body, Family, Member, Step, slots
from tf2torch.ops.elementwise import Pointwise
from tf2torch.ops.reshaping import Reshape
from tf2torch.ops.slicing import Slice

MOST_RESULTS = 6


class Merger:
    def __init__(self, any_sizes: bool = False, any_factors: bool = False) -> None:
        """With `any_sizes`, the numbers in slices and reshapes may differ, and then with
        `any_factors` those that multiply or divide.
        """
        self._any_sizes, self._any_factors = any_sizes, any_factors
        self._families: dict[Hashable, Family] = {}

    def merge_inside(self, root: Family) -> None:
        for family in families_in(root)[:-1]:
            family.is_settled = True
            if not family.skip_is_optional:
                model = family.bodies[0]
                steps = [
                    _sizeless(s, self._any_factors) if self._any_sizes else s
                    for s in model.steps
                ]
                first = self._families.setdefault(_look(model, steps), family)
                for body in family.bodies if first is not family else ():
                    body.family = first
                    first.bodies.append(body)


def even_out_results(calls: Mapping[Body, list[Step]]) -> None:
    """Have blocks that differ only in what they return all return the same."""
    groups: dict[Hashable, list[Body]] = defaultdict(list)
    for body in calls:
        stem = numbering(body.scopes[-1])[0]
        groups[stem, _look(body, body.steps[:-1])].append(body)
    for bodies in groups.values():
        made = {b: [v for step in b.steps for v in step.results] for b in bodies}
        own = {b: list(map(made[b].index, b.steps[-1].operands)) for b in bodies}
        places = list(
            dict.fromkeys(chain(*sorted(own.values(), key=len, reverse=True)))
        )
        for body in bodies if len(places) <= MOST_RESULTS else ():
            results = [made[body][place] for place in places]
            body.steps[-1] = Step(Return(), slots(len(results)), results, [])
            for call in calls[body]:
                used = dict(zip(own[body], call.results))
                unused = (Value(v.node, v.index, v.type) for v in results)
                call.results = [used.get(*pair) for pair in zip(places, unused)]


def order_results(root: Body) -> None:
    """Have a class that gives three or more results give them as it makes them, boxes first."""
    calls: dict[Family, list[Step]] = defaultdict(list)
    for family in families_in(root.family):
        for step in (step for body in family.bodies for step in body.steps):
            if inner := family_of(step):
                calls[inner].append(step)
    # A loop over a list passes each block's first result on to the next.
    listed = {
        family_of(step)
        for family in calls
        if not family.is_class
        for step in family.bodies[0].steps
    }
    for family, steps in calls.items():
        model = family.bodies[0]
        made = [value for step in model.steps for value in step.results]
        results = model.steps[-1].operands
        is_free = family.kind == "scope" and family not in listed
        if not is_free or len(results) < 3 or not set(results) <= set(made):
            continue
        order = sorted(
            range(len(results)),
            key=lambda i: (
                (results[i].shape or ())[-1:] != (4,) or bool(results[i].order),
                made.index(results[i]),
            ),
        )
        for body in family.bodies:
            operands = [body.steps[-1].operands[i] for i in order]
            body.steps[-1] = Step(Return(), slots(len(order)), operands, [])
        for step in steps:
            step.results = [step.results[i] for i in order]


def look_of(body: Body) -> Hashable:
    return _look(body, body.steps)


def _sizeless(step: Step, any_factors: bool) -> Step:
    match step.outline:
        case (kind, "mul" | "div" as name, a, b) if kind is Pointwise and any_factors:
            blank = (float if isinstance(n, float) else n for n in (a, b))
            return replace(step, outline=(kind, name, *blank))
        case (kind, x, tuple(sizes)) if kind is Reshape:
            blank = (type(n) if isinstance(n, int) and n > 1 else n for n in sizes)
            return replace(step, outline=(kind, x, tuple(blank)))
        case (kind, tuple(entries), x) if kind is Slice:
            return replace(step, outline=(kind, tuple(map(_boundless, entries)), x))
    return step


def _boundless(entry: object) -> object:
    match entry:
        case (None, int(stop), 1) | (int(), int(stop), 1) if stop > 0:
            return "span"
    return entry


def _look(body: Body, steps: Sequence[Step]) -> Hashable:
    members = [step.member for step in body.steps if step.member]
    places = {member: place for place, member in enumerate(dict.fromkeys(members))}
    reads = list(dict.fromkeys(v for step in body.steps for v in step.operands))
    return (
        body.family.kind,
        wiring(steps),
        tuple(reads.index(value) for value in body.arguments if value in reads),
        tuple((places[member], _name(member)) for member in members),
    )


def _name(member: Member) -> Hashable:
    """Until the members are named, the numbers in their authors' names may differ."""
    holder = member.holder and _name(member.holder)
    return member.name or re.sub(r"_?\d", "", member.given), member.role, holder
