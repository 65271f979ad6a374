"""Walks over a body's steps."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tf2torch.ir.graph import Value
from tf2torch.modules.author_names import has_weights
from tf2torch.modules.steps import Step
from tf2torch.ops.control import Element
from tf2torch.ops.elementwise import Pointwise
from tf2torch.ops.joining import Concat
from tf2torch.ops.reshaping import Reshape


def true_inputs(step: Step) -> list[Value]:
    """The operands that it needs for more than their sizes."""
    inputs = step.node.inputs if step.node else step.operands
    return [
        value for value in step.operands if value in inputs or value.kind != "tensor"
    ]


def needs_of(step: Step) -> list[Value]:
    """Its operands, and for a loop's element the start of that loop."""
    start = step.node.inputs[1:] if step.node and isinstance(step.op, Element) else []
    return [*step.operands, *start]


def following(steps: Iterable[Step], sources: set[Step]) -> set[Step]:
    """The sources, and the steps that depend on them."""
    found, values = set[Step](), set[Value]()
    for step in steps:
        if step in sources or not values.isdisjoint(needs_of(step)):
            found.add(step)
            values.update(step.results)
    return found


def with_call(steps: list[Step], run: set[Step], call: Step) -> list[Step]:
    """The steps with the call in place of the run. Empty if the call would need its own results."""
    stop = max(index for index, step in enumerate(steps) if step in run)
    behind = following(steps[:stop], run) - run
    if any(v in call.operands for step in behind for v in step.results):
        return []
    before = [step for step in steps[:stop] if step not in behind and step not in run]
    return [
        *before,
        call,
        *(s for s in steps[:stop] if s in behind),
        *steps[stop + 1 :],
    ]


def depth_first(run: list[Step], results: Sequence[Value]) -> list[Step]:
    """Depth first from the results, so that equal blocks list their steps alike."""
    if any(step.loops for step in run):
        return run
    producers = {value: step for step in run for value in step.results}
    ordered: dict[Step, None] = {}
    pending = [producers[value] for value in reversed(results)]
    while pending:
        needed = map(producers.get, pending[-1].operands)
        if missing := next((s for s in needed if s and s not in ordered), None):
            pending.append(missing)
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def main_input(run: Sequence[Step], inputs: Sequence[Value]) -> Value | None:
    """The argument that feeds the first layer."""
    producers = {value: step for step in run for value in step.results}
    layers = (s for s in run if s.member and has_weights(s.member))
    step = next(layers, run[0])
    while step.operands and step.operands[0] in producers:
        step = producers[step.operands[0]]
    return next((value for value in step.operands if value in inputs), None)


def is_joined(value: Value) -> bool:
    """Whether it goes into a concatenation, and through no other layer."""
    while len(value.users) == 1:
        (user,) = value.users
        if not isinstance(user.op, Reshape | Pointwise):
            return isinstance(user.op, Concat)
        value = user.output
    return False
