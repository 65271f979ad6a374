"""Carry apart the states that TensorFlow 1 packs into one tensor (`state_is_tuple=False`)."""

from __future__ import annotations

from tf2torch.ops.creation import fill
from tf2torch.ops.joining import Concat, Split
from tf2torch.ops.loops import Carried, Loop
from tf2torch.ops.values import constant
from tf2torch.patterns.recurrent.results import is_zero


def unpack_states(loop: Loop) -> None:
    """The packed variable is left with no reader, for `prune_loops` to drop."""
    for position in range(len(loop.carried)):
        if _is_packed(packed := loop.carried[position]):
            _unpack(loop, packed)


def _is_packed(variable: Carried) -> bool:
    users, joined = list(variable.current.users), variable.following.node
    if len(users) != 1 or not isinstance(split := users[0].op, Split):
        return False
    shapes = [
        [part.shape for part in each] for each in (users[0].outputs, joined.inputs)
    ]
    is_known = variable.initial.shape is not None and None not in shapes[0]
    return is_known and joined.op == Concat(split.axis) and shapes[0] == shapes[1]


def _unpack(loop: Loop, packed: Carried) -> None:
    graph, (split,) = loop.graph, packed.current.users
    graph.naming = split.name
    assert isinstance(split.op, Split)
    initial = graph.add_node(split.op, packed.initial).outputs
    if is_zero(packed.initial):
        zero = constant(graph, 0, packed.initial.dtype)
        initial = [fill(zero, part.dims) for part in initial]
    finals = []
    for part, first, last in zip(split.outputs, initial, packed.following.node.inputs):
        own = loop.carry(first, last, part.type)
        graph.replace(part, own.current)
        finals.append(own.final)
    graph.replace(packed.final, graph.add(Concat(split.op.axis), *finals))
