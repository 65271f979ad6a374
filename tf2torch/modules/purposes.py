"""Name what the author left unnamed by its place in the network."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from tf2torch.ir.graph import Value
from tf2torch.modules.author_names import has_weights, own_words
from tf2torch.modules.blocks import family_of, is_activation, is_sum, majors
from tf2torch.modules.steps import Body, Member, Step, flat_steps
from tf2torch.ops.control import Element, LoopEnd, LoopStart
from tf2torch.ops.gathering import Embedding
from tf2torch.ops.linear import Linear
from tf2torch.ops.recurrent import Cell, Recurrent
from tf2torch.ops.values import Input

FARTHEST = 8  # steps between two layers that are taken to be joined


def name_by_purpose(body: Body) -> None:
    flow = _Flow(body)
    _name_encoder_and_decoder(flow)
    _name_unrolled_cell(flow)
    _name_containers(flow)
    _correct_names(flow)


class _Flow:
    def __init__(self, body: Body) -> None:
        self.steps = body.steps
        self.producers = {value: step for step in body.steps for value in step.results}
        self.users: dict[Value, list[Step]] = defaultdict(list)
        for step in body.steps:
            for value in step.operands:
                self.users[value].append(step)

    def layers_behind(self, value: Value) -> Iterator[Step]:
        """The nearest steps with weights that it is made from."""
        values = [value]
        for x in (x for _, x in zip(range(FARTHEST * 2), values)):
            step = self.producers.get(x)
            if step and step.member and has_weights(step.member):
                yield step
            elif step and isinstance(step.op, LoopStart):
                values += step.operands[x.index - 1 : x.index]
            elif step and isinstance(step.op, LoopEnd):
                values += step.operands[x.index + 1 : x.index + 2]
            elif step:
                values += step.operands[: 1 if isinstance(step.op, Element) else None]


def _give(step: Step, name: str) -> None:
    member = step.member
    if member and not (member.given or member.holder or own_words(member)):
        member.given = name


def _is_recurrent(step: Step) -> bool:
    family = family_of(step)
    return isinstance(step.op, Recurrent | Cell) or bool(
        family and family.kind == "cell"
    )


def _name_encoder_and_decoder(flow: _Flow) -> None:
    """An encoder's last state is a decoder's first."""
    sides: dict[Step, str] = {}
    for step in filter(_is_recurrent, flow.steps):
        first = (x for state in step.operands[1:] for x in _initial(state, flow))
        sources = (s for x in first for s in flow.layers_behind(x) if _is_recurrent(s))
        for source in sources:
            if source.member is not step.member and (
                not step.loops or source.loops != step.loops
            ):
                sides |= {source: "encoder", step: "decoder"}
    for step, side in sides.items():
        _give(step, side)
        for source in flow.layers_behind(step.operands[0]):
            if isinstance(source.op, Embedding):
                _give(source, f"{side}_embedding")
                if source.operands[0].made_by(Input):
                    source.operands[0].hint = f"{side}_ids"


def _initial(state: Value, flow: _Flow) -> list[Value]:
    """A cell's state before the loop. Its other operands, such as a mask, are none."""
    step = flow.producers.get(state)
    if step and isinstance(step.op, LoopStart):
        return step.operands[state.index - 1 : state.index]
    return [] if step and step.loops else [state]


def _name_unrolled_cell(flow: _Flow) -> None:
    """`h = tanh(from_x(x) + from_h(h))`, in a loop or written out for every step."""
    layers: dict[Member, str] = {}
    for step in filter(is_sum, flow.steps):
        terms = [
            s for x in step.operands if (s := flow.producers.get(x)) and majors([s])
        ]
        after = [u for u in flow.users[step.results[0]] if is_activation(u)]
        again = {u.member for s in after for u in flow.users[s.results[0]]}
        recurs = [t.member in again or t.operands[0].is_a("LoopStart") for t in terms]
        if after and sorted(recurs) == [False, True]:
            after[0].results[0].hint = "h"
            for term, is_state in zip(terms, recurs):
                assert term.member is not None
                layers[term.member] = "from_h" if is_state else "from_x"
    for step in flow.steps:
        if step.member in layers:
            _give(step, layers[step.member])


def _name_containers(flow: _Flow) -> None:
    """Towers meet at the end, and a head is a small part of its network."""
    total = majors(flow.steps)
    chains = {s for s in flow.steps if (f := family_of(s)) and f.kind == "sequence"}
    for step in flow.steps:
        sides = [flow.producers.get(x) for x in step.operands]
        is_pair = len(set(sides)) == 2 and chains.issuperset(sides)
        if is_pair and not any(s and flow.users[s.operands[0]][1:] for s in sides):
            for side in filter(None, sides):
                _give(side, "tower")
    for chain in chains:
        if len(chains) == 1 and 2 * majors([chain]) > total:
            inner = (
                chain.member.block.steps if chain.member and chain.member.block else []
            )
            _give(chain, "blocks" * any(map(family_of, inner)))


def _correct_names(flow: _Flow) -> None:
    """A `conv` has a convolution, and a `classifier` gives more than one plain number."""
    for step in flow.steps:
        member, family = step.member, family_of(step)
        if not (member and member.block and family):
            continue
        inner = list(flat_steps(member.block))
        words = member.given.split("_")
        is_dense = {type(s.op) for s in inner if majors([s])} == {Linear}
        if words[-1] == "conv" and is_dense:
            member.given = "_".join([*words[:-1], "fc"])
        is_last = (
            family.kind == "sequence" and flow.users[step.results[0]] == flow.steps[-1:]
        )
        is_bare = isinstance(inner[-1].op, Linear) if inner else False
        if is_last and is_bare and (step.results[0].shape or ())[1:] == (1,):
            _give(step, "head" * (len(step.operands[0].shape or ()) > 2))
