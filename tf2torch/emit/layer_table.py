"""List the layer calls of a module, for the reports and for verification."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence

from tf2torch.contracts.results import LayerEntry
from tf2torch.emit.printer import print_step
from tf2torch.ir.graph import Value
from tf2torch.modules.members import walk
from tf2torch.modules.steps import Body, Step, flat_steps

MOST_FEEDERS = 16
Describe = Callable[[Value], list[int | str | None] | None]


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
            comparable = y.tensors and step not in listed and _ends_with_its_layer(step)
            listed.add(step)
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


def _ends_with_its_layer(step: Step) -> bool:
    """Whether the step's result is what a hook on the layer sees, once in a call."""
    match step.is_call or print_step(step, "layer").parts[0].tree:
        case True | ast.Call(ast.Name("layer")):
            return not step.loops
    return False
