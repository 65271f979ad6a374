"""Order the steps so that each block's are next to one another."""

from __future__ import annotations

from collections import Counter

from tf2torch.ir.graph import Value
from tf2torch.modules.blocks import token
from tf2torch.modules.steps import Body, Step
from tf2torch.ops.control import LoopEnd, LoopStart, State
from tf2torch.ops.joining import Concat
from tf2torch.ops.values import Stored


def side_values(body: Body) -> set[Value]:
    """Values, such as an attention mask, that like steps take beside a deeper operand."""
    depth: dict[Value, int] = {}
    uses: Counter[tuple[Value, object]] = Counter()
    for step in body.steps:
        deepest = max((depth.get(value, 0) for value in step.operands), default=0)
        depth.update(dict.fromkeys(step.results, deepest + 1))
        uses.update(
            (v, token(step)) for v in step.operands if depth.get(v, 0) < deepest
        )
    return {value for (value, _), count in uses.items() if count > 1}


def arrange(body: Body, side: set[Value]) -> None:
    """Move what side values need to the front, and weights and branches down to their use."""
    producers = {value: step for step in body.steps for value in step.results}
    early: set[Step] = set()
    pending = [producers[value] for value in side if value in producers]
    while pending:
        step = pending.pop()
        if step not in early:
            early.add(step)
            pending += (
                producers[value] for value in step.operands if value in producers
            )
    if any(step.loops or isinstance(step.op, LoopStart | LoopEnd) for step in early):
        early.clear()

    late = _sinkable(body, producers) - early
    steps: list[Step] = []
    for step in sorted(body.steps, key=lambda step: step not in early):
        stack = [] if step in late else [(step, iter(step.operands))]
        while stack:
            needed = map(producers.get, stack[-1][1])
            following = next((s for s in needed if s in late), None)
            if following is None:
                steps.append(stack.pop()[0])
            else:
                late.remove(following)
                stack.append((following, iter(following.operands)))
    body.steps = steps


def _sinkable(body: Body, producers: dict[Value, Step]) -> set[Step]:
    """Weights, and the side branches that a concatenation gathers."""
    uses = Counter(value for step in body.steps for value in step.operands)
    late = {step for step in body.steps if isinstance(step.op, Stored)}
    for step in body.steps:
        for value in (
            step.operands if isinstance(step.op, Concat) and not step.loops else ()
        ):
            while uses[value] == 1 and (link := producers.get(value)):
                if len(link.operands) != 1 or len(link.results) != 1 or link.loops:
                    break
                late.add(link)
                value = link.operands[0]
    return late


def can_move(step: Step) -> bool:
    """Whether a step means the same in a class of its own."""
    is_tied = step.loops or isinstance(step.op, LoopStart | LoopEnd | State)
    if (
        is_tied
        or step.settings
        or not step.results
        or (step.member and step.member.tied_to)
    ):
        return False
    return all(v.kind == "tensor" for v in (*step.operands, *step.results))


def pinned_steps(body: Body) -> set[Step]:
    """The steps that must stay in this module."""
    calls = Counter(step.member for step in body.steps if step.member)
    return {
        s for s in body.steps if not can_move(s) or (s.member and calls[s.member] > 1)
    }
