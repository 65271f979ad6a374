"""Take the cells that only repeat themselves out of their loop, as recurrent layers."""

from __future__ import annotations

from tf2torch.ir.graph import Node, Value, in_order
from tf2torch.ops.axes import Elementwise
from tf2torch.ops.control import Element
from tf2torch.ops.dropout import Dropout
from tf2torch.ops.joining import Concat
from tf2torch.ops.linear import Linear
from tf2torch.ops.lists import Unbind
from tf2torch.ops.loops import Carried, Loop
from tf2torch.ops.recurrent import Cell, Recurrent
from tf2torch.ops.reshaping import unsqueeze
from tf2torch.ops.slicing import sliced
from tf2torch.patterns.recurrent.lengths import holding
from tf2torch.patterns.recurrent.results import is_zero
from tf2torch.patterns.recurrent.sequences import plan_for, sequence_of, take_out


def make_layers(loop: Loop) -> bool:
    """A stack of cells comes apart from the bottom, each leaving its outputs to the next.

    True if nothing is left of the loop.
    """
    graph = loop.graph
    if loop.trips is None or loop.end not in graph.members:
        return False
    inside = loop.inside()
    for node in in_order([loop.end]):
        if node in inside and isinstance(node.op, Cell) and loop.end in graph.members:
            _make_layer(loop, node)
    if loop.end in graph.members and not loop.carried:
        _collect_at_once(loop)
    return loop.end not in graph.members


def _make_layer(loop: Loop, node: Node) -> None:
    graph, cell, x = loop.graph, node.op, node.inputs[0]
    assert isinstance(cell, Cell)
    states = [v for s in cell.states(node) for v in loop.carried if v.current is s]
    if len(states) < len(node.outputs) or (plan := plan_for(loop, [x])) is None:
        return
    held = holding(states[0].following, loop)
    lengths = [held["lengths"]] if held else []
    if not _only_recurs(loop, node, states, lengths):
        return
    take_out(loop, plan)
    graph.naming, element = node.name, node.inputs[0].made_by(Element)
    axis = min(element.axis, 1) if element else 1
    initial = [variable.initial for variable in states]
    initial = [] if all(map(is_zero, initial)) else [unsqueeze(s, 0) for s in initial]
    op = Recurrent(cell.form, axis, bool(lengths))
    sequence = sequence_of(loop, node.inputs[0], axis)
    inputs = [sequence, *lengths, *initial, *cell.weights(node)]
    outputs, *finals = graph.add_node(op, *inputs).outputs
    for variable, final, name in zip(states, finals, cell.form.state_names):
        final.hint = name
        variable.initial.hint = variable.initial.hint or name
        graph.replace(variable.final, sliced(final, [0]))
    if loop.end in graph.members:
        graph.replace(node.output, graph.add(Element(axis), outputs, loop.step))
        loop.keep(set(loop.end.outputs) - {variable.final for variable in states})


def _only_recurs(
    loop: Loop, node: Node, states: list[Carried], lengths: list[Value]
) -> bool:
    """Whether the loop sees nothing of the cell but what the layer would return."""
    inside, ends = loop.inside(), loop.end.inputs
    for variable, result in zip(states, node.outputs):
        following = variable.following
        if lengths:
            m = holding(following, loop)
            wanted = lengths[0], variable.current, result
            if m is None or (m["lengths"], m["old"], m["new"]) != wanted:
                return False
            if lengths[0].node in inside or len(following.users) > 1:
                return False
        elif following is not result:
            return False
        own = {node, following.node}
        if not own.issuperset(variable.current.users):
            return False
        is_outputs = following is node.output
        if not is_outputs and ends.count(following) > 1:
            return False
        if result.index and not {following.node, loop.end}.issuperset(result.users):
            return False
        if result.index and lengths and loop.end in result.users:
            return False
    return not lengths or _is_masked(loop, node.output, lengths[0])


def _is_masked(loop: Loop, outputs: Value, lengths: Value) -> bool:
    """Whether nothing that is made of an example's outputs past its length is kept."""
    seen, pending = {outputs}, [outputs]
    while pending:
        value = pending.pop()
        for user in value.users:
            m = holding(user.output, loop) if user is not loop.end else None
            if m and m["lengths"] is lengths and m["old"] is not value:
                continue
            by_rows = isinstance(
                user.op, Elementwise | Linear | Cell
            ) or user.op == Concat(1)
            if not by_rows or any(len(y.shape or ()) != 2 for y in user.outputs):
                return False
            pending += [y for y in user.outputs if y not in seen]
            seen.update(user.outputs)
    return True


def _collect_at_once(loop: Loop) -> None:
    """With no variables left, a loop is needless if its body runs on whole sequences."""
    graph = loop.graph
    for value, _ in loop.collected:
        m = holding(value, loop)
        if m and is_zero(m["old"]) and _is_padded(m["new"], m["lengths"]):
            graph.replace(value, m["new"])
    if (plan := plan_for(loop, [value for value, _ in loop.collected])) is None:
        return
    take_out(loop, plan)
    sequences = [sequence_of(loop, value, 0) for value, _ in loop.collected]
    for sequence, (_, items) in zip(sequences, loop.collected):
        graph.replace(items, graph.add(Unbind(), sequence))


def _is_padded(value: Value, lengths: Value) -> bool:
    """Whether a layer has already made it zero past these lengths."""
    while value.made_by(Dropout) or value.made_by(Element):
        value = value.node.inputs[0]
    op = value.made_by(Recurrent)
    return op is not None and op.lengths(value.node) == [lengths]
