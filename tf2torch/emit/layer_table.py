"""List the layer calls of a module, for the reports and for verification."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

from tf2torch.contracts.results import LayerEntry
from tf2torch.emit.members import walk
from tf2torch.emit.steps import MEMBER, Body, Step
from tf2torch.ir.graph import Value

MOST_FEEDERS = 16
Describe = Callable[[Value], list[int | str | None] | None]


def flat_steps(body: Body) -> Iterator[Step]:
    """The steps in the order that they run, with each block's in place of its call."""
    for step in body.steps:
        if step.member and step.member.block:
            yield from flat_steps(step.member.block)
        elif step.node is not None:
            yield step


def layer_table(
    body: Body, argument_names: Sequence[str], shape: Describe
) -> list[LayerEntry]:
    paths = {member: path for path, member in walk(body)}
    feeders: dict[Value, tuple[int | str, ...]] = {
        value: (name,) for value, name in zip(body.arguments, argument_names)
    }
    table: list[LayerEntry] = []
    listed: set[Step] = set()  # a shared block's steps stand for its first call only
    for step in flat_steps(body):
        sources = tuple(
            dict.fromkeys(s for x in step.operands for s in feeders.get(x, ()))
        )
        if step.member and (layer := step.member.layer):
            y = step.results[0]
            is_repeat = step in listed
            listed.add(step)
            comparable = not is_repeat and (
                y.tensors
                and not step.loops
                and re.fullmatch(rf"{MEMBER}\(.*\)", step.parts[0])
            )
            table.append(
                LayerEntry(
                    paths[step.member],
                    layer.kind.removeprefix("nn."),
                    y.tensors[0] if comparable else None,
                    list(y.order) if y.order else None,
                    shape(y),
                    sum(weight.size for weight in layer.parameters.values()),
                    [source for source in sources if isinstance(source, int)],
                    [source for source in sources if isinstance(source, str)],
                )
            )
            sources = (len(table) - 1,)
        feeders.update(dict.fromkeys(step.results, sources[:MOST_FEEDERS]))
    return table
