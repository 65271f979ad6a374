"""Make one bidirectional layer of a layer and its twin on the reversed sequence."""

from __future__ import annotations

from dataclasses import replace

from tf2torch.ir.graph import Graph, Node, Value, in_order
from tf2torch.ops.joining import concat
from tf2torch.ops.recurrent import Recurrent
from tf2torch.ops.slicing import WHOLE, Flip, ReverseSequence, Slice, Span, sliced
from tf2torch.patterns.recurrent.axes import uncast


def pair_directions(graph: Graph) -> None:
    for backward in graph.nodes():
        op = backward.op
        if (
            not isinstance(op, Recurrent)
            or op.directions > 1
            or not _is_reversed(backward, op)
        ):
            continue
        x = backward.inputs[0].node.inputs[0]
        twins = (user for user in x.users if _are_twins(user, backward, op))
        if forward := next(twins, None):
            _join(forward, backward, op)


def _is_reversed(node: Node, op: Recurrent) -> bool:
    source = node.inputs[0].node
    if not op.has_lengths:
        return source.op == Flip((op.time_axis,))
    within = ReverseSequence(op.time_axis, 1 - op.time_axis)
    return source.op == within and uncast(source.inputs[1]) is uncast(node.inputs[1])


def _are_twins(forward: Node, backward: Node, op: Recurrent) -> bool:
    if forward.op != op or forward.inputs[0] is not backward.inputs[0].node.inputs[0]:
        return False
    pair = forward, backward
    if len({tuple(x.shape for x in node.inputs) for node in pair}) > 1:
        return False
    if len({tuple(map(uncast, op.lengths(node))) for node in pair}) > 1:
        return False
    # A layer that runs elsewhere too keeps its weights to itself.
    if any(len(op.weights(node)[0].users) > 1 for node in pair):
        return False
    return forward not in in_order([backward]) and backward not in in_order([forward])


def _join(forward: Node, backward: Node, op: Recurrent) -> None:
    graph, reversal = forward.graph, backward.inputs[0].node
    graph.naming = forward.name
    states = [concat(pair, 0) for pair in zip(op.states(forward), op.states(backward))]
    weights = op.weights(forward) + op.weights(backward)
    inputs = [forward.inputs[0], *op.lengths(forward), *states, *weights]
    outputs, *finals = graph.add_node(replace(op, directions=2), *inputs).outputs
    size = forward.output.dims[2]
    halves = [
        sliced(outputs, [WHOLE, WHOLE, s]) for s in (Span(None, size), Span(size))
    ]
    halves[1] = graph.add(reversal.op, halves[1], *reversal.inputs[1:])
    replacements: list[tuple[Value, Value]] = []
    for direction, node in enumerate((forward, backward)):
        replacements.append((node.output, halves[direction]))
        for old, new in zip(node.outputs[1:], finals):
            new.hint = old.hint
            for user in old.users:
                if isinstance(user.op, Slice) and user.op.entries[0] == 0:
                    entries = [direction, *user.op.entries[1:]]
                    replacements.append((user.output, sliced(new, entries)))
                else:  # as where it is the first state of another layer
                    own = sliced(new, [Span(direction, direction + 1)])
                    replacements.append((old, own))
    for old, new in replacements:
        graph.replace(old, new)
