"""Find regions with one entry and one exit, such as residual blocks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from tf2torch.ir.graph import Value
from tf2torch.ir.op import Layer
from tf2torch.modules.blocks import (
    Span,
    block_step,
    collapse,
    dissolve,
    families_in,
    family_of,
    is_sum,
    kernel_size,
    last_uses,
    majors,
    token,
    wiring,
    without_step,
)
from tf2torch.modules.steps import CALL, Body, Family, Member, Step

LONGEST_REGION = 300  # steps, with those of inner regions
LONGEST_SHORTCUT = 3


def collapse_regions(body: Body, side: set[Value], pinned: set[Step]) -> None:
    families: dict[Hashable, Family] = {}
    last_use = last_uses(body.steps)
    stack: list[Step] = []
    first_position: list[int] = []  # in the flat order, of each step on the stack
    for position, step in enumerate(body.steps):
        stack.append(step)
        first_position.append(position)
        if (
            len(step.results) != 1
            or step.conditional
            or len(set(step.operands) - side) < 2
        ):
            continue
        wanted: Counter[Value] = Counter()
        for start in range(len(stack) - 1, -1, -1):
            inner = stack[start]
            escapes = inner is not step and any(
                last_use.get(v, 0) > position for v in inner.results
            )
            if (
                inner in pinned
                or escapes
                or position - first_position[start] > LONGEST_REGION
            ):
                break
            for value in inner.results:
                del wanted[value]
            wanted.update(value for value in inner.operands if value not in side)
            if len(wanted) > 1 or (
                start
                and stack[start - 1].conditional
                and not wanted.keys().isdisjoint(stack[start - 1].results)
            ):
                continue
            if wanted.total() > 1 and majors(stack[start:]):
                steps = _with_shortcut(stack[start:], next(iter(wanted)))
                family = families.setdefault(wiring(steps), Family("region"))
                stack[start:] = [block_step(steps, step.results, family)]
                del first_position[start + 1 :]
            break
    body.steps = stack


def _with_shortcut(steps: list[Step], entry: Value) -> list[Step]:
    """A residual block with its shortcut as one layer, so that its variants are one class."""
    *inner, join = steps
    if not is_sum(join):
        return steps
    producers = {value: step for step in inner for value in step.results}
    uses = Counter(value for step in steps for value in step.operands)
    paths = []
    for value in join.operands:
        chain: list[Step] = []
        while (
            value in producers and uses[value] == 1 and _is_layer_call(producers[value])
        ):
            chain.insert(0, producers[value])
            value = producers[value].operands[0]
        paths.append(chain if value is entry else None)
    short = min(
        (0, 1), key=lambda side: len(steps) if (p := paths[side]) is None else len(p)
    )
    path = paths[short]
    main = [step for step in inner if step not in (path or ())]
    if path is None or len(path) > LONGEST_SHORTCUT or len(main) <= len(path):
        return steps
    if not path:
        identity = Member("shortcut", (), layer=Layer("nn.Identity", "shortcut"))
        shortcut = Step(
            None, CALL, [entry], [Value(entry.node, 0, entry.type)], identity
        )
    else:
        shortcut = (
            path[0]
            if len(path) == 1
            else block_step(path, path[-1].results, Family("sequence"))
        )
        assert shortcut.member is not None
        shortcut.member.role = "shortcut"
    return [
        *main,
        shortcut,
        replace(join, operands=[join.operands[1 - short], *shortcut.results]),
    ]


def _is_layer_call(step: Step) -> bool:
    return bool(step.is_call and step.member and step.member.layer)


def _is_identity(step: Step) -> bool:
    return bool(
        step.member and step.member.layer and step.member.layer.kind == "nn.Identity"
    )


def tidy_shortcuts(root: Family) -> None:
    """Drop the shortcuts that no instance needs, and unpack those outside any class."""
    dissolve(
        root,
        {f for f in map(family_of, root.bodies[0].steps) if f and f.kind == "sequence"},
    )
    for family in families_in(root):
        for position in reversed(range(len(family.bodies[0].steps))):
            if all(_is_identity(body.steps[position]) for body in family.bodies):
                for body in family.bodies:
                    without_step(body, position)


def adopt_plain_twins(root: Family, pinned: set[Step], needs_kernels: bool) -> None:
    """Make runs that equal a residual block without its skip into instances of its class.

    Dense layers can do so by chance, and `needs_kernels` leaves them out.
    """
    (body,) = root.bodies
    for family in families_in(root)[:-1]:
        if family.is_settled or not (main := _main_path(family.bodies[0])):
            continue
        columns = zip(*(instance.steps for instance in family.bodies))
        kernels = [set(map(kernel_size, column)) for column in columns]
        if (
            needs_kernels
            and not any(map(kernel_size, main))
            and not any(map(family_of, main))
        ):
            continue
        wanted, last_use = wiring(main), last_uses(body.steps)
        spans: list[Span] = []
        for start in range(len(body.steps) - len(main)):
            run = body.steps[start : (stop := start + len(main))]
            if (spans and spans[-1][1] > start) or token(run[0]) != token(main[0]):
                continue
            alike = all(kernel_size(step) in sizes for step, sizes in zip(run, kernels))
            if (
                alike
                and _is_closed(run, stop, last_use, pinned)
                and wiring(run) == wanted
            ):
                spans.append((start, stop))
        known = len(family.bodies)
        collapse(root, spans, [family] * len(spans))
        family.skip_is_optional = bool(spans)
        for twin in family.bodies[known:]:
            dropouts = (
                s.member for s in family.bodies[0].steps[len(main) :] if s.member
            )
            twin.members = [idle_dropout(member) for member in dropouts]


def _main_path(body: Body) -> list[Step]:
    """A residual block's steps, less the addition and any dropout just before it."""
    *main, join, _ = body.steps
    if len(main) < 3 or not is_sum(join) or join.operands[1:] != body.arguments:
        return []
    return main[:-1] if main[-1].member and main[-1].member.role == "dropout" else main


def idle_dropout(dropout: Member) -> Member:
    assert dropout.layer is not None
    return replace(dropout, layer=replace(dropout.layer, arguments={"p": 0.0}))


def _is_closed(
    run: list[Step], stop: int, last_use: dict[Value, int], pinned: set[Step]
) -> bool:
    inner = (value for step in run[:-1] for value in step.results)
    free = pinned.isdisjoint(run) and not run[-1].conditional
    return free and all(last_use.get(value, 0) < stop for value in inner)
