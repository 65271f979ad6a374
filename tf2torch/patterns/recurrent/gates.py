"""Give each gate's matrix product a stored weight, and join those that share an input."""

from __future__ import annotations

import itertools
from collections import defaultdict

from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Op
from tf2torch.ir.weights import Weight
from tf2torch.ops.control import Store
from tf2torch.ops.convolution import Conv, channel_axis
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.joining import Split, Unstack
from tf2torch.ops.linear import Linear, matmul
from tf2torch.ops.loops import loops_in
from tf2torch.ops.reshaping import Transpose, reshape, transpose
from tf2torch.ops.slicing import WHOLE, Slice, Span
from tf2torch.ops.values import Stored, stored
from tf2torch.patterns import bias
from tf2torch.patterns.matcher import Match, apply_rules, call, rule, var, weight
from tf2torch.patterns.recurrent.affine import Rows

Cut = tuple[int, int, int]  # an axis, a start and a length
_stored = var("w").where(lambda value: value.made_by(Stored))


def assigned_variables(graph: Graph) -> set[Weight]:
    stores = (node.op for node in graph.roots if isinstance(node.op, Store))
    return {source for store in stores for source in store.variable.sources}


def cut_weights(graph: Graph) -> None:
    """Store apart the pieces of a variable that is only ever used piece by piece."""
    was_cut = False
    while _cut_once(graph, assigned_variables(graph)):
        apply_rules(graph, [stored_view, stored_product])
        was_cut = True
    if was_cut:
        apply_rules(graph, bias.RULES)


def _cut_once(graph: Graph, assigned: set[Weight]) -> bool:
    was_cut = False
    for whole in (node.output for node in graph.nodes() if isinstance(node.op, Stored)):
        assert whole.weight is not None
        fits = whole.dtype in FLOATS and whole.weight.sources
        if not fits or not assigned.isdisjoint(whole.weight.sources):
            continue
        for piece, cut in _partition(whole).items():
            part = whole.weight.narrow(*cut).reshape(*piece.static_shape or ())
            graph.replace(piece, stored(graph, part))
            was_cut = True
    return was_cut


def _partition(whole: Value) -> dict[Value, Cut]:
    """The pieces, if all uses take one and they cover `whole` without overlapping."""
    cuts: dict[Value, Cut] = {}
    for user in whole.users:
        for piece in user.outputs or [whole]:
            if piece is whole or (cut := _cut(whole, piece)) is None:
                return {}
            cuts[piece] = cut
    ordered, end = sorted(set(cuts.values())), 0
    for axis, start, length in ordered:
        if (axis, start) != (ordered[0][0], end):
            return {}
        end += length
    return cuts if ordered and end == whole.dims[ordered[0][0]] else {}


def _cut(whole: Value, piece: Value) -> Cut | None:
    op, shape = piece.node.op, piece.static_shape
    if not shape or 0 in shape:
        return None
    if isinstance(op, Unstack):
        return op.axis, piece.index, 1
    if isinstance(op, Split):
        start = sum(other.dims[op.axis] for other in piece.node.outputs[: piece.index])
        return (op.axis, start, shape[op.axis]) if isinstance(start, int) else None
    if not isinstance(op, Slice):
        return None
    (axis, entry), *others = (e for e in enumerate(op.entries) if e[1] != WHOLE)
    span = entry if isinstance(entry, Span) else Span(entry)
    first, size = span.start or 0, whole.dims[axis]
    if (
        others
        or span.step != 1
        or not isinstance(first, int)
        or not isinstance(size, int)
    ):
        return None
    return (
        axis,
        slice(first, None).indices(size)[0],
        shape[axis] if span is entry else 1,
    )


@rule(call("Reshape", _stored) | call("Transpose", _stored))
def stored_view(m: Match) -> Value | None:
    op = m.root.node.op
    if isinstance(op, Transpose):
        return transpose(m["w"], op.order)
    return reshape(m["w"], m.root.dims) if m.root.static_shape is not None else None


@rule(call("MatMul", var("x"), _stored))
def stored_product(m: Match) -> Value | None:
    is_matrix = m["w"].rank == 2 and m["w"].dtype in FLOATS
    return matmul(m["x"], m["w"]) if is_matrix else None


@rule(call("Linear", var("x"), var("w")).named("product") + var("rest") + weight("b"))
def bias_of_a_sum(m: Match) -> Value | None:
    """Keras adds one bias to the sum of a cell's two products."""
    if (
        vector := bias.per_channel(m["b"], m["product"], m["product"].rank - 1)
    ) is None:
        return None
    biased = m.graph.add(Linear(), m["x"], m["w"], vector)
    return pointwise("add", biased, m["rest"])


def join_gates(graph: Graph) -> None:
    """Make one layer of the gates that take one input, in the loops that stay."""
    if not (loops := loops_in(graph)):
        return
    apply_rules(graph, [bias_of_a_sum])
    inside = set().union(*(loop.inside() for loop in loops))
    siblings: dict[tuple[Op, Value, Weight, int], list[Node]] = defaultdict(list)
    for node in graph.nodes():
        if node in inside and _is_dense(node):
            runs = _rows(node)
            # A piece with other users would be stored twice.
            if runs and all(len(x.users) == 1 for x in node.inputs[1:]):
                siblings[node.op, node.inputs[0], runs[0].weight, len(runs)].append(
                    node
                )
    for (op, x, _, _), nodes in siblings.items():
        nodes.sort(key=lambda node: _rows(node)[0].start)
        columns = list(zip(*map(_rows, nodes)))
        if len(nodes) > 1 and all(map(_are_adjacent, columns)):
            graph.naming = nodes[0].name
            weights = (stored(graph, _spanning(runs)) for runs in columns)
            joint = graph.add(op, x, *weights)
            split = Split(
                channel_axis(joint.node), tuple(run.length for run in columns[0])
            )
            for node, part in zip(nodes, graph.add_node(split, joint).outputs):
                graph.replace(node.output, part)


def _is_dense(node: Node) -> bool:
    """Whether each of its outputs is made of all its inputs, by one row of its weight."""
    if isinstance(node.op, Conv):
        x, kernel = node.inputs[:2]
        return node.op.split(x)[1] == kernel.dims[1]
    return isinstance(node.op, Linear)


def _rows(node: Node) -> list[Rows]:
    weights = [x.weight for x in node.inputs[1:] if x.weight]
    complete = len(weights) == len(node.inputs) - 1
    return [Rows.of(each, 0, each.shape[0]) for each in weights] if complete else []


def _are_adjacent(runs: tuple[Rows, ...]) -> bool:
    pairs = itertools.pairwise(runs)
    return all((a.weight, a.start + a.length) == b[:2] for a, b in pairs)


def _spanning(runs: tuple[Rows, ...]) -> Weight:
    return runs[0].weight.narrow(0, runs[0].start, sum(run.length for run in runs))
