"""Make runs that call the same layers, as a Siamese network's do, one shared block."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import pairwise

from tf2torch.ir.graph import Value
from tf2torch.modules.blocks import block_step, inputs_of, majors, token, wiring
from tf2torch.modules.order import can_move
from tf2torch.modules.steps import Body, Family, Member, Step
from tf2torch.ops.values import Stored

MOST_TOWERS = 8  # kinds of them, in one module


def collapse_towers(body: Body, settled: Container[Member]) -> list[Family]:
    towers: list[Family] = []
    while len(towers) < MOST_TOWERS and (runs := _shared_runs(body, settled)):
        towers.append(_collapse(body, runs))
    return towers


def _shared_runs(body: Body, settled: Container[Member]) -> list[list[Step]] | None:
    steps = [step for step in body.steps if not isinstance(step.op, Stored)]
    calls: dict[Member, list[int]] = defaultdict(list)
    for position, step in enumerate(steps):
        if step.member and step.member.layer:
            calls[step.member].append(position)
    for starts in calls.values():
        room = min((b - a for a, b in pairwise(starts)), default=0)
        length = 0
        while length < room and starts[-1] + length < len(steps):
            column = [steps[start + length] for start in starts]
            member = column[0].member
            is_fixed = member and (
                member in settled or len(calls.get(member, ())) > len(starts)
            )
            if is_fixed or not _are_one(column):
                break
            length += 1
        runs = [steps[start : start + length] for start in starts]
        if majors(runs[0]) > 1 and len({wiring(run) for run in runs}) == 1:
            return runs
    return None


def _are_one(column: Sequence[Step]) -> bool:
    """Whether the steps do the same with the same weights."""
    first = column[0]
    if not all(can_move(step) and not step.conditional for step in column):
        return False
    return all(_held(step) == _held(first) for step in column)


def _held(step: Step) -> object:
    layer = step.member.layer if step.member else None
    weights = [value for value in step.operands if value.weight is not None]
    return token(step), step.margins, layer, weights


def _collapse(body: Body, runs: Sequence[list[Step]]) -> Family:
    inside = {step for run in runs for step in run}
    used_outside = {
        value for step in body.steps if step not in inside for value in step.operands
    }
    used_outside.update(
        value for run in runs for value in inputs_of(run) if not value.weight
    )
    own = set(inputs_of(runs[0])) - used_outside
    weights = [
        step
        for step in body.steps
        if isinstance(step.op, Stored) and step.results[0] in own and can_move(step)
    ]
    made = [[value for step in run for value in step.results] for run in runs]
    kept = [
        i for i, column in enumerate(zip(*made)) if not used_outside.isdisjoint(column)
    ]

    family = Family("tower")
    first = block_step([*weights, *runs[0]], [made[0][i] for i in kept], family)
    calls: dict[Step, Step] = {}
    for run, values in zip(runs, made):
        operands: list[Value] = inputs_of([*weights, *run])
        calls[run[-1]] = replace(
            first, operands=operands, results=[values[i] for i in kept]
        )
    gone = (inside | set(weights)) - calls.keys()
    body.steps = [calls.get(step, step) for step in body.steps if step not in gone]
    return family
