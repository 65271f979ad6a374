"""Make a recurrent layer that keeps its state between calls one module with that state."""

from __future__ import annotations

from collections import Counter, defaultdict

from tf2torch.ir.graph import Value
from tf2torch.modules.blocks import block_step
from tf2torch.modules.steps import Body, Family, Step
from tf2torch.modules.walks import with_call
from tf2torch.ops.control import State, Store
from tf2torch.ops.recurrent import Recurrent
from tf2torch.ops.reshaping import Reshape
from tf2torch.ops.slicing import Slice

MOST_LAYERS = 32  # each costs a pass over the steps


def collapse_stateful_layers(body: Body) -> None:
    producers = {value: step for step in body.steps for value in step.results}
    users: dict[Value, list[Step]] = defaultdict(list)
    calls = Counter(step.member for step in body.steps)
    for step in body.steps:
        for value in step.operands:
            users[value].append(step)

    def link(steps: list[Step], *kinds: type) -> list[Step]:
        return steps if len(steps) == 1 and isinstance(steps[0].op, kinds) else []

    def around(layer: Step) -> list[Step]:
        """The steps that read and store its states, if nothing else uses them."""
        before, after = list[Step](), list[Step]()
        for first, last in zip(layer.operands[1:], layer.results[1:], strict=True):
            widened = link([producers[first]] if first in producers else [], Reshape)
            held = [producers[x] for s in widened for x in s.operands if x in producers]
            narrowed = link(users[last], Slice, Reshape)
            stored = link([u for s in narrowed for u in users[s.results[0]]], Store)
            if not (
                link(held, State) and stored and held[0].member is stored[0].member
            ):
                return []
            if users[first][1:] or users[held[0].results[0]][1:]:
                return []
            before += [*held, *widened]
            after += [*narrowed, *stored]
        return [*before, layer, *after]

    layers = [step for step in body.steps if isinstance(step.op, Recurrent)]
    for layer in layers[:MOST_LAYERS]:
        is_plain = not layer.conditional and calls[layer.member] == 1
        if (
            is_plain
            and len(layer.operands) == len(layer.results)
            and (run := around(layer))
        ):
            call = block_step(run, layer.results[:1], Family("stateful"))
            assert call.member is not None and layer.member is not None
            call.member.role, call.member.scope = layer.member.role, layer.member.scope
            others = [step for step in body.steps if step is layer or step not in run]
            body.steps = with_call(others, {layer}, call)
