"""Make blocks that differ by one optional step into instances of one class.

The step is a closing skip connection, a dropout or a crop. Where a block lacks a dropout
or a crop, it gets one that does nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from tf2torch.ir.graph import Value
from tf2torch.modules.blocks import is_sum, without_step
from tf2torch.modules.merging import look_of
from tf2torch.modules.regions import idle_dropout
from tf2torch.modules.scopes import numbering
from tf2torch.modules.steps import Body, Family, Step
from tf2torch.passes.spatial_forms import CropLike

LONGEST_TWIN = 24  # steps


def adopt_twins(bodies: Sequence[Body]) -> None:
    """`bodies` are modules of one height, whose members have no names yet."""
    series: dict[str, list[Body]] = defaultdict(list)
    for body in bodies:
        if body.family.kind == "scope" and len(body.steps) <= LONGEST_TWIN:
            series[numbering(body.scopes[-1])[0]].append(body)
    for siblings in series.values():
        by_look: dict[Hashable, list[Body]] = defaultdict(list)
        for body in siblings:
            by_look[look_of(body)].append(body)
        for look, alike in list(by_look.items()):
            if look not in by_look:  # these were adopted
                continue
            model = alike[0]
            for position in _optional_steps(model):
                if twins := by_look.pop(look_of(_without(model, position)), None):
                    _adopt(alike, twins, position)
                    del by_look[look]
                    break


def _optional_steps(body: Body) -> list[int]:
    *_, last, ending = steps = body.steps
    found = [i for i, step in enumerate(steps) if isinstance(step.op, CropLike)]
    is_skip = is_sum(last) and last.operands[1:] == body.arguments
    is_dropout = last.is_call and last.member and last.member.role == "dropout"
    is_closing = ending.operands == last.results and len(steps) > 3
    return found + [len(steps) - 2] * bool(is_closing and (is_skip or is_dropout))


def _without(body: Body, position: int) -> Body:
    shorter = replace(body, steps=list(body.steps))
    without_step(shorter, position)
    return shorter


def _adopt(models: list[Body], twins: list[Body], position: int) -> None:
    if not is_sum(models[0].steps[position]):
        for twin in twins:
            _insert(models[0], twin, position)
        return
    family = Family("scope", [*models, *twins], is_settled=True, skip_is_optional=True)
    for body in family.bodies:
        body.family = family


def _insert(model: Body, twin: Body, position: int) -> None:
    """Give the twin an idle copy of one of the model's steps."""

    def values(body: Body) -> list[Value]:
        made = (value for step in body.steps[:position] for value in step.results)
        return [*body.arguments, *made]

    step, own = model.steps[position], dict(zip(values(model), values(twin)))
    x, *_ = operands = [own[value] for value in step.operands]
    y = Value(x.node, x.index, x.type)
    member = step.member and idle_dropout(step.member)
    later: list[Step] = []
    for mine, theirs in zip(twin.steps[position:], model.steps[position + 1 :]):
        pairs = zip(mine.operands, theirs.operands)
        read = [y if other in step.results else value for value, other in pairs]
        later.append(mine if read == mine.operands else replace(mine, operands=read))
    copy = replace(step, operands=operands, results=[y], member=member)
    twin.steps[position:] = [copy, *later]
