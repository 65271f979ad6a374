"""Find the lists whose items are called in turn, but not simply one on another's result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from tf2torch.modules.steps import Member, Step
from tf2torch.modules.walks import is_joined

FEWEST_ITEMS = 4


def listed_heads(steps: Sequence[Step]) -> set[Step]:
    """The calls of a detector's heads, which each take a map of their own."""
    found = set[Step]()
    for calls in _whole_lists(steps):
        made = {value for step in calls for value in step.results}
        maps = {x for step in calls for x in step.operands} - made
        is_parallel = all(len(step.operands) == 1 for step in calls)
        if is_parallel and len(maps) == len(calls) and all(map(is_joined, made)):
            found.update(calls)
    return found


def listed_paths(steps: Sequence[Step]) -> set[Step]:
    """The calls of a U-Net's blocks, which form a chain that gives or takes skips."""
    found = set[Step]()
    for calls in _whole_lists(steps):
        if all(b.operands[:1] == a.results[:1] for a, b in pairwise(calls)):
            found.update(calls)
    return found


def _whole_lists(steps: Sequence[Step]) -> Iterator[list[Step]]:
    lists: dict[Member, list[Step]] = defaultdict(list)
    for step in steps:
        if step.member and step.member.holder and step.member.name.isdecimal():
            lists[step.member.holder].append(step)
    for holder, calls in lists.items():
        items = holder.block.members if holder.block else []
        if len(items) >= FEWEST_ITEMS and [step.member for step in calls] == items:
            yield calls
