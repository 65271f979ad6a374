"""Make one loop of the two that a Keras model has, for training and for inference."""

from __future__ import annotations

from collections.abc import Hashable

from tf2torch.ir.graph import Graph, Value
from tf2torch.ir.symbols import TRAINING
from tf2torch.ops.control import Element, select
from tf2torch.ops.loops import Loop, loops_in
from tf2torch.ops.reach import reached_from, reached_in
from tf2torch.patterns.recurrent.axes import move_axis


def fuse_modes(graph: Graph) -> None:
    """Leave selects on the mode where the two may differ, for the merging of modes."""
    while pairs := _pairs(graph):
        for trained, evaluated in pairs:
            _fuse(trained, evaluated)
    in_training = reached_in(graph, True)
    masked = {
        loop.end in in_training
        for loop in loops_in(graph)
        if any(value.dtype == "bool" for value in _elements(loop))
    }
    if masked == {False}:
        graph.notes[
            "Warning: the file's training graph ignores the mask of its recurrent layers, "
            "so train mode does too. Convert the .h5 or .keras file to keep the mask."
        ] = None


def _pairs(graph: Graph) -> list[tuple[Loop, Loop]]:
    """Like loops, taken in the same order on both sides, so that no cycle is made."""
    in_training, in_inference = reached_in(graph, True), reached_from(
        graph.roots, False
    )
    loops = [(loop, _outline(loop)) for loop in loops_in(graph)]
    others = [pair for pair in loops if pair[0].end not in in_training]
    pairs = []
    for loop, outline in loops:
        if outline is not None and loop.end not in in_inference:
            for position, (other, alike) in enumerate(others):
                if alike == outline:
                    pairs.append((loop, other))
                    del others[: position + 1]
                    break
    return pairs


def _elements(loop: Loop) -> list[Value]:
    return [user.output for user in loop.step.users if isinstance(user.op, Element)]


def _axis(element: Value) -> int:
    assert isinstance(element.node.op, Element)
    return element.node.op.axis


def _outline(loop: Loop) -> Hashable:
    """What two loops must share to be one. None where numbers tie a loop to itself."""
    inside, step = loop.inside(), loop.step
    symbols = {s for node in inside for expr in node.op.exprs() for s in expr.symbols}
    own = (loop.graph.origins.get(symbol) for symbol in symbols)
    if loop.trips is None or loop.end.output.users:
        return None
    if any(origin and origin.node is loop.start for origin in own):
        return None
    weights = frozenset(
        source
        for node in inside
        for x in node.inputs
        if x.weight and x.rank > 1
        for source in x.weight.sources
    )
    values = [*step.node.outputs, *_elements(loop), *loop.end.outputs]
    types = tuple(value.type for value in values)
    return loop.trips, types, weights, tuple(loop.start.anchors)


def _fuse(trained: Loop, evaluated: Loop) -> None:
    graph, start, end = trained.graph, trained.start, trained.end
    group = start.name

    def either(first: list[Value], second: list[Value]) -> list[Value]:
        return [select(graph, TRAINING, *pair, group) for pair in zip(first, second)]

    graph.naming = start.name
    graph.set_inputs(start, either(start.inputs, evaluated.start.inputs))
    graph.set_inputs(
        end, end.inputs[:2] + either(end.inputs[2:], evaluated.end.inputs[2:])
    )
    for kept, other in zip(_elements(trained), _elements(evaluated)):
        alike = move_axis(other.node.inputs[0], _axis(other), _axis(kept))
        sequence = either(kept.node.inputs[:1], [alike])
        graph.set_inputs(kept.node, [*sequence, trained.step])
        graph.replace(other, kept)
    # With one symbol, what merely follows the second step follows the first.
    evaluated.step.symbol = trained.step.symbol
    inner = list(zip(evaluated.start.outputs, start.outputs))
    for other, kept in [*zip(evaluated.end.outputs[1:], end.outputs[1:]), *inner]:
        graph.replace(other, kept)
