"""Compute before a loop, for all its steps at once, what no variable of it affects."""

from __future__ import annotations

from dataclasses import replace

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op
from tf2torch.ops.control import Element, Select
from tf2torch.ops.creation import Range, expand
from tf2torch.ops.dropout import Dropout
from tf2torch.ops.elementwise import Cast, Pointwise
from tf2torch.ops.gathering import Embedding
from tf2torch.ops.joining import Concat
from tf2torch.ops.linear import Linear
from tf2torch.ops.loops import Loop, is_steady
from tf2torch.ops.reductions import OverClasses
from tf2torch.ops.reshaping import Reshape, reshape, unsqueeze
from tf2torch.ops.resizing import Resize
from tf2torch.ops.values import scalar_in
from tf2torch.patterns.recurrent.axes import move_axis

Plan = list[Node]  # each after those that it needs


def plan_for(
    loop: Loop, values: list[Value], also: tuple[type[Op], ...] = ()
) -> Plan | None:
    """The nodes to take out of the loop, if all that these values need in it can go.

    `also` are further ops that treat each row of their one input alike.
    """
    inside, plan = loop.inside(), dict[Node, None]()
    pending = [value.node for value in values]
    while pending:
        node = pending[-1]
        if node in plan or node not in inside or _is_element(node, loop):
            pending.pop()
            continue
        if not _is_movable(node, loop, inside, also):
            return None
        needed = (x.node for x in node.inputs if x.node in inside)
        missing = [n for n in needed if n not in plan and not _is_element(n, loop)]
        pending += missing
        if not missing:
            plan[node] = None
    return list(plan)


def _is_element(node: Node, loop: Loop) -> bool:
    return isinstance(node.op, Element) and node.inputs[1] is loop.step


def _is_movable(
    node: Node, loop: Loop, inside: set[Node], also: tuple[type[Op], ...]
) -> bool:
    op = node.op
    if any(x.shape is None or x.kind != "tensor" for x in node.inputs + node.outputs):
        return False
    if not node.inputs:
        return scalar_in(node.output) == loop.step.symbol
    if not all(
        is_steady(n, loop.graph, inside) for n in (*op.exprs(), *node.output.dims)
    ):
        return False
    if isinstance(op, also):
        return len(node.inputs) == 1
    if isinstance(op, Linear | Embedding):
        return all(x.node not in inside for x in node.inputs[1:])
    if isinstance(op, Dropout):
        return op.mask is None
    return isinstance(op, Pointwise | Cast | Reshape | Concat | OverClasses | Select)


def take_out(loop: Loop, plan: Plan) -> None:
    """Leave, in the place of each node, the element of a sequence."""
    graph = loop.graph
    for node in plan:
        graph.naming = node.name
        axis = _time_axis(node, loop)
        whole = _over_time(node, loop, axis)
        graph.replace(node.output, graph.add(Element(axis), whole, loop.step))


def _time_axis(node: Node, loop: Loop) -> int:
    """After the batch axis where an input has it there, so as to move nothing."""
    y = node.output
    if isinstance(node.op, Resize):
        return 0
    if isinstance(node.op, Pointwise) and y.rank == 1:
        # The step number meets each example's length.
        return int(any(x.rank == 0 and _is_element(x.node, loop) for x in node.inputs))
    for x in node.inputs:
        if _is_element(x.node, loop) and x.node.op == Element(1):
            if isinstance(node.op, Reshape):
                return int(x.dims[:1] == y.dims[:1])
            if isinstance(node.op, Embedding) or x.rank == y.rank > isinstance(
                node.op, Linear
            ):
                return 1
    return 0


def sequence_of(loop: Loop, x: Value, axis: int) -> Value:
    """An element on all the steps. A value from outside the loop is repeated."""
    assert loop.trips is not None
    if op := x.made_by(Element) if _is_element(x.node, loop) else None:
        return move_axis(x.node.inputs[0], op.axis, axis)
    return expand(unsqueeze(x, axis), (*x.dims[:axis], loop.trips, *x.dims[axis:]))


def _over_time(node: Node, loop: Loop, axis: int) -> Value:
    graph, op, y = node.graph, node.op, node.output
    assert loop.trips is not None
    if not node.inputs:
        return graph.add(Range(0, loop.trips, 1, y.dtype))
    if isinstance(op, Pointwise):
        return graph.add(
            op, *(_broadcastable(loop, x, y.rank, axis) for x in node.inputs)
        )
    if isinstance(op, Linear | Embedding):
        return graph.add(op, sequence_of(loop, node.inputs[0], axis), *node.inputs[1:])
    inputs = [sequence_of(loop, x, axis) for x in node.inputs]
    if isinstance(op, Reshape):
        return reshape(inputs[0], (*y.dims[:axis], loop.trips, *y.dims[axis:]))
    if isinstance(op, Resize):
        images = reshape(inputs[0], (loop.trips * y.dims[0], *node.inputs[0].dims[1:]))
        return reshape(graph.add(op, images), (loop.trips, *y.dims))
    if isinstance(op, Concat | OverClasses):
        op = replace(op, axis=op.axis + (op.axis >= axis))
    return graph.add_node(op, *inputs, after=loop.start.anchors * op.random).output


def _broadcastable(loop: Loop, x: Value, rank: int, axis: int) -> Value:
    """An operand as it meets tensors of this rank that have gained a time axis."""
    if not _is_element(x.node, loop):
        return unsqueeze(x, axis - rank + x.rank) if x.rank > rank - axis else x
    if x.rank == rank:
        return sequence_of(loop, x, axis)
    steps = sequence_of(loop, x, 0)
    return reshape(steps, (steps.dims[0], *[1] * (rank - axis - x.rank), *x.dims))
