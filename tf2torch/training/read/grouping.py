"""Gather the variables' updates into optimisers, with a parameter group for each setting."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.ir.graph import Value
from tf2torch.training.read.fused import Fused, adam_steps, algorithm_of
from tf2torch.training.read.optimizers import Algorithm, Optimizer, Rate
from tf2torch.training.read.own_rules import Form, OwnRule
from tf2torch.training.read.saved import Saved
from tf2torch.training.read.schedules import Numbers
from tf2torch.training.read.updates import VariableUpdate


@dataclass(frozen=True)
class _Member:
    variable: str
    update: VariableUpdate
    algorithm: Algorithm
    updates_made: int


def read_optimizers(
    updates: Mapping[str, VariableUpdate],
    results: Mapping[str, Value],
    numbers: Numbers,
    saved: Saved,
) -> list[Optimizer]:
    step = int(saved.number(numbers.counter)) if numbers.counter else 0
    algorithms = _own_algorithms(updates, numbers, saved)
    groups: dict[str, list[_Member]] = {}
    for variable, update in updates.items():
        made, rule = step, update.rule
        if isinstance(rule, Fused):
            rate = numbers.rate(rule.inputs["lr"])
            algorithms[variable] = algorithm_of(rule, rate, saved)
            if rule.rule == "Adam" and saved.array(rule.slots[0]) is not None:
                made = adam_steps(rule, results, saved) or 0
        member = _Member(variable, update, algorithms[variable], made)
        groups.setdefault(repr((_but_constants(member.algorithm), made)), []).append(
            member
        )
    return [_optimizer(members, step, numbers, saved) for members in groups.values()]


def _own_algorithms(
    updates: Mapping[str, VariableUpdate], numbers: Numbers, saved: Saved
) -> dict[str, Algorithm]:
    forms = {v: u.rule for v, u in updates.items() if isinstance(u.rule, Form)}
    places = {f.key: f.decay_place for f in forms.values() if f.decay}
    alike: dict[Hashable, list[str]] = {}
    for variable, form in forms.items():
        place = form.decay_place if form.decay else places.get(form.key)
        alike.setdefault((form.key, place), []).append(variable)
    algorithms: dict[str, Algorithm] = {}
    for names in alike.values():
        rule = OwnRule(
            [forms[n] for n in names], updates[names[0]].title, saved, numbers
        )
        algorithms |= {name: rule.algorithm(forms[name]) for name in names}
    return algorithms


def _constants(algorithm: Algorithm) -> dict[str, Any]:
    """The settings that a parameter group may have its own of."""
    rate = algorithm.rate.constant
    own = dict(algorithm.arguments) if algorithm.definition else {}
    return own if rate is None else {"lr": rate, **own}


def _but_constants(algorithm: Algorithm) -> Algorithm:
    free = _constants(algorithm)
    return replace(
        algorithm,
        rate=Rate(0) if "lr" in free else algorithm.rate,
        arguments={k: None if k in free else v for k, v in algorithm.arguments.items()},
    )


def _optimizer(
    members: Sequence[_Member], step: int, numbers: Numbers, saved: Saved
) -> Optimizer:
    def key(member: _Member) -> str:
        return numbers.variables[member.variable].key

    first = members[0]
    usual, count = _constants(first.algorithm), len(first.algorithm.slots)
    slots = {}
    groups: dict[tuple[Any, ...], list[str]] = {}
    for member in members:
        arrays = [saved.array(name) for name in member.update.slots[:count]]
        if arrays and all(array is not None for array in arrays):
            slots[key(member)] = [array for array in arrays if array is not None]
        own = _constants(member.algorithm).items()
        if odd := tuple((name, value) for name, value in own if value != usual[name]):
            groups.setdefault(odd, []).append(key(member))
        _check_slots(member, numbers)
    forms = [m.update.rule for m in members if isinstance(m.update.rule, Form)]
    return Optimizer(
        first.algorithm,
        (),
        [*map(key, members)],
        slots,
        step,
        first.updates_made,
        groups=[(keys, dict(odd)) for odd, keys in groups.items()],
        lookups=[
            key(m)
            for m in members
            if m.update.is_lazy or m.update.clips_rows or m.algorithm.takes_lookups
        ],
        lazy=[key(m) for m in members if m.update.is_lazy],
        needs_values=[
            key(m)
            for m in members
            if isinstance(m.update.rule, Form) and m.update.rule.reads_values
        ],
        needs_whole=any(form.takes_norms for form in forms),
        needs_axes=any(form.needs_axes for form in forms),
        slot_nodes=frozenset(name for m in members for name in m.update.slots),
    )


def _check_slots(member: _Member, numbers: Numbers) -> None:
    shape = numbers.variables[member.variable].shape
    # A graph without weights may not record a slot's shape.
    known = (n for n in member.update.slots if numbers.variables[n].stored)
    if odd := [n for n in known if numbers.variables[n].shape != shape]:
        raise Refusal(
            f"The optimiser's slot {odd[0]!r} has another shape than {member.variable!r}, so "
            "it cannot be rearranged with it. Convert without --training."
        )


def share_optimizers(steps: Sequence[list[Optimizer]]) -> None:
    """Where steps move the same slots, give each the one optimiser that holds them all."""
    every = [(own, index) for own in steps for index in range(len(own))]
    for number, (own, index) in enumerate(every):
        for other, position in every[:number]:
            a, b = other[position], own[index]
            if a is b or a.slot_nodes.isdisjoint(b.slot_nodes):
                continue
            if (a.algorithm, a.groups, a.lazy) != (b.algorithm, b.groups, b.lazy):
                raise Refusal(
                    f"Two train ops share the slot {min(a.slot_nodes & b.slot_nodes)!r} "
                    "under different settings. Choose one with --loss."
                )
            both = replace(
                a,
                variables=list(dict.fromkeys([*a.variables, *b.variables])),
                slots={**a.slots, **b.slots},
                slot_nodes=a.slot_nodes | b.slot_nodes,
            )
            for each in steps:
                each[:] = [both if o is a or o is b else o for o in each]
