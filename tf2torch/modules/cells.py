"""Make the gated layers in a loop's body a cell class."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from tf2torch.ir.graph import Node
from tf2torch.modules.blocks import block_step, inputs_of, is_pointwise, majors, wiring
from tf2torch.modules.order import can_move
from tf2torch.modules.steps import Body, Family, Step
from tf2torch.modules.walks import needs_of
from tf2torch.ops.control import Element, LoopEnd, LoopStart, Scalar
from tf2torch.ops.values import Stored

MOST_PORTS = 8
MOST_STACKED = 8
MOST_LOOPS = 32
_GATES = ("sigmoid", "hardsigmoid", "clamp", "maximum")


def collapse_cells(body: Body) -> None:
    loops: dict[frozenset[Node], list[Step]] = defaultdict(list)
    for step in body.steps:
        if step.loops and not isinstance(
            step.op, LoopStart | LoopEnd | Element | Scalar
        ):
            loops[step.loops].append(step)
    families: dict[Hashable, Family] = {}
    for key, steps in list(loops.items())[:MOST_LOOPS]:
        is_innermost = not any(key < other for other in loops)
        if is_innermost and _is_cell(steps):
            steps = [
                s for s in steps if not (body.is_authored and _repeats_an_output(s))
            ]
            for cell in _stacked(steps):
                _collapse(body, cell, families)


def _is_cell(steps: Sequence[Step]) -> bool:
    layers = [step.member.layer for step in steps if step.member and step.member.layer]
    if any(layer.kind.endswith("Cell") for layer in layers) or not majors(steps):
        return False
    is_gated = any(is_pointwise(step.op, *_GATES) for step in steps)
    return is_gated and all(
        can_move(replace(step, loops=frozenset())) for step in steps
    )


def _repeats_an_output(step: Step) -> bool:
    """That is the loop's work, so that cells with and without it are one class."""
    if not (is_pointwise(step.op, "where") and len(step.operands) == 3):
        return False
    _, state, last = step.operands
    return state.is_a("where") and last.is_a("LoopStart") and not last.hint


def _stacked(steps: list[Step]) -> list[list[Step]]:
    """The equal cells that the steps are, one on another; or all as one."""
    for count in range(MOST_STACKED, 1, -1):
        size, left_over = divmod(len(steps), count)
        if size and not left_over:
            cells = [
                steps[start : start + size] for start in range(0, len(steps), size)
            ]
            if len({wiring(cell) for cell in cells}) == 1 and all(map(_is_cell, cells)):
                return cells
    return [steps]


def _collapse(body: Body, cell: list[Step], families: dict[Hashable, Family]) -> None:
    inside = set(cell)
    others = [step for step in body.steps if step not in inside]
    read_outside = {value for step in others for value in step.operands}
    called_outside = Counter(step.member for step in others if step.member)
    if any(called_outside[step.member] for step in cell if step.member):
        return
    own = set(inputs_of(cell)) - read_outside
    weights = [
        s
        for s in others
        if isinstance(s.op, Stored) and s.results[0] in own and can_move(s)
    ]
    weights.sort(key=lambda step: inputs_of(cell).index(step.results[0]))
    steps = [*weights, *cell]
    results = [
        value for step in cell for value in step.results if value in read_outside
    ]
    results.sort(key=lambda value: value.hint != "new_h")
    if len(inputs_of(steps)) + len(results) > MOST_PORTS:
        return

    # Whatever reads the cell's results goes after it, and must not feed it.
    behind = {value for step in cell for value in step.results}
    before: list[Step] = []
    after: list[Step] = []
    for step in others:
        if behind.isdisjoint(needs_of(step)) and step.results:
            before += [step] * (step not in weights)
        else:
            after.append(step)
            behind.update(step.results)
    if behind.isdisjoint(inputs_of(steps)):
        made = [value for step in cell for value in step.results]
        key = wiring(steps), tuple(map(made.index, results))
        call = block_step(steps, results, families.setdefault(key, Family("cell")))
        body.steps = [
            *before,
            replace(call, loops=cell[0].loops, conditional=True),
            *after,
        ]
