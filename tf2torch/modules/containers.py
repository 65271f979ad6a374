"""Put chains of layers and blocks into nn.Sequential and nn.ModuleList."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tf2torch.ir.op import Layer
from tf2torch.modules.author_names import has_weights, own_words, series_of
from tf2torch.modules.blocks import Span, collapse, family_of, majors
from tf2torch.modules.steps import (
    CALL,
    Family,
    Member,
    Repeat,
    Step,
    flat_steps,
    slot,
)
from tf2torch.ops.elementwise import ROWS, Pointwise
from tf2torch.ops.reductions import OverClasses
from tf2torch.passes.in_place import InPlace

SHORTEST_PLAIN_CHAIN = 4  # major layers; fewer read better as attributes
LONGEST_STAGE = 4  # blocks that stay together though the image size changes among them
_SLOPE = "negative_slope"


def collapse_chains(parent: Family, pinned: set[Step], is_root: bool) -> None:
    steps = parent.bodies[0].steps
    spans = [
        span
        for chain in _chains(steps, pinned)
        for span in _segments(steps, *chain, is_root)
    ]
    _contain(parent, spans)


def collapse_heads(root: Family, pinned: set[Step]) -> None:
    """Make each of the unnamed chains that fork off a trunk and end in an output one head."""
    (body,) = root.bodies
    steps, forks = body.steps, defaultdict(list)
    uses = Counter(value for step in steps for value in step.operands)
    outputs = {v for step in steps[-1:] for v in step.operands}
    outputs |= {
        s.operands[0]
        for s in steps
        if isinstance(s.op, OverClasses) and outputs >= {*s.results}
    }
    for start, stop in _chains(steps, pinned):
        chain = steps[start:stop]
        is_plain = not any(_is_named(step) or family_of(step) for step in chain)
        is_end = chain[-1].results[0] in outputs and uses[chain[-1].results[0]] == 1
        if is_plain and is_end and majors(chain) > 1:
            forks[chain[0].operands[0]].append((start, stop))
    spans = sorted(
        s
        for x, own in forks.items()
        if own[1:] and x not in body.arguments
        for s in own
    )
    for family in _contain(root, spans):
        call = next(step for step in body.steps if family_of(step) is family)
        assert call.member is not None
        call.member.given = "head"


def _contain(parent: Family, spans: Sequence[Span]) -> list[Family]:
    steps = parent.bodies[0].steps
    families = [
        Family("sequence" if len(steps[a].operands) == 1 else "list") for a, _ in spans
    ]
    for body in parent.bodies:
        for start, stop in spans:
            body.steps[start:stop] = [
                as_module(step) or step for step in body.steps[start:stop]
            ]
    collapse(parent, spans, families)
    for body in parent.bodies:
        for step in body.steps:
            if (family := family_of(step)) and family.kind == "list":
                step.op = Repeat()
    return families


def as_module(step: Step) -> Step | None:
    """The step as the call of a module on one tensor, if it can be one."""
    if step.member or len(step.operands) != 1:
        return step if step.is_call and len(step.results) == 1 else None
    flattens = step.outline == ("merge", slot(0), 1, -1)
    layer = Layer("nn.Flatten", "flatten") if flattens else None
    if isinstance(step.op, Pointwise) and (kind := ROWS[step.op.name].module):
        arguments = dict(
            zip([_SLOPE] if kind == "nn.LeakyReLU" else [], step.op.parameters)
        )
        if len(arguments) == len(step.op.parameters):
            in_place = {"inplace": True} if isinstance(step.op, InPlace) else {}
            layer = Layer(kind, "act", arguments | in_place)
    if layer is None:
        return None
    return replace(step, outline=CALL, member=Member(layer.role, (), layer=layer))


def _chains(steps: Sequence[Step], pinned: set[Step]) -> Iterator[Span]:
    uses = Counter(value for step in steps for value in step.operands)

    def is_link(step: Step) -> bool:
        is_block = (
            family_of(step) is not None
            and len(step.results) == 1
            and bool(step.operands)
        )
        free = step not in pinned and not step.conditional
        return (
            free
            and (is_block or as_module(step) is not None)
            and not (step.member and step.member.role == "shortcut")
        )

    start = 0
    for position, (step, following) in enumerate(itertools.pairwise(steps), 1):
        linked = (
            is_link(step)
            and is_link(following)
            and following.operands[0] is step.results[0]
        )
        if not (
            linked
            and uses[step.results[0]] == 1
            and step.operands[1:] == following.operands[1:]
        ):
            if position - start > 1:
                yield start, position
            start = position


def _segments(
    steps: Sequence[Step], start: int, stop: int, is_root: bool
) -> Iterator[Span]:
    """The parts of a chain that each make one container."""
    chain = steps[start:stop]
    blocks = [index for index, step in enumerate(chain) if family_of(step)]
    if not blocks:
        if (
            is_root
            and majors(chain) >= SHORTEST_PLAIN_CHAIN
            and not any(map(_is_named, chain))
        ):
            flat = [
                i
                for i, step in enumerate(chain)
                if len(step.results[0].shape or ()) <= 2
            ]
            cuts = [start, *(start + i for i in flat[:1] if i), stop]
            yield from (
                (a, b) for a, b in itertools.pairwise(cuts) if majors(steps[a:b]) > 1
            )
        return
    first, last = blocks[0], blocks[-1] + 1
    family = family_of(chain[last - 1])
    while family and family.kind == "run" and last < len(chain):
        # A pool, or the one layer that ends the chain, goes with the runs before it.
        step = chain[last]
        if (
            not step.member
            or _is_named(step)
            or (_has_weights(step) and majors(chain[last:]) > 1)
        ):
            break
        last += 1
    cuts = [
        i
        for i in range(first + 1, last)
        if is_root and _starts_stage(chain, i, len(blocks) > LONGEST_STAGE)
    ]
    stages = list(itertools.pairwise([first, *cuts, last]))
    # Stages of one block each, as in a network that halves at every block, say nothing.
    if not any(map(_is_named, chain[first:last])) and sum(
        b - a == 1 for a, b in stages
    ) * 2 > len(stages):
        stages = [(first, last)]
    for a, b in stages:
        if sum(step.member is not None for step in chain[a:b]) > 1 and any(
            map(family_of, chain[a:b])
        ):
            yield start + a, start + b


def _is_named(step: Step) -> bool:
    return bool(step.member and own_words(step.member))


def _starts_stage(chain: Sequence[Step], index: int, is_long: bool) -> bool:
    step = chain[index]
    previous = next((s for s in chain[index - 1 :: -1] if _has_weights(s)), chain[0])
    if not (step.member and previous.member and _has_weights(step)):
        return False
    families = family_of(previous), family_of(step)
    if _is_named(previous) or _is_named(step):
        series = series_of(step.member)
        # TensorFlow numbers a scope from its second use on.
        before = series_of(previous.member) or own_words(previous.member)
        return not (series and series == before and all(families))
    follows_pool = previous is not chain[index - 1] and _resizes(chain[index - 1])
    return is_long and families[1] is not None and (_resizes(step) or follows_pool)


def _has_weights(step: Step) -> bool:
    return step.member is not None and has_weights(step.member)


def _resizes(step: Step) -> bool:
    x, y = step.operands[0], step.results[0]
    is_image = x.shape is not None and y.shape is not None and x.rank == y.rank > 3
    inner = (
        flat_steps(step.member.block) if step.member and step.member.block else [step]
    )
    layers = (s.member.layer for s in inner if s.member and s.member.layer)
    strides = (
        layer.arguments.get("stride", None if layer.role == "pool" else 1)
        for layer in layers
    )
    return (
        is_image and x.dims[2:] != y.dims[2:] and any(stride != 1 for stride in strides)
    )
