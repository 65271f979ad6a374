"""Plainer forms of what feature columns spell at length."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Type
from tf2torch.ir.weights import Weight
from tf2torch.ops.bags import MultiHot
from tf2torch.ops.creation import OneHot
from tf2torch.ops.elementwise import Cast, Pointwise, pointwise
from tf2torch.ops.joining import Concat, Stack
from tf2torch.ops.lookup import LookUp
from tf2torch.ops.searching import SearchSorted
from tf2torch.ops.slicing import sliced
from tf2torch.ops.values import (
    constant,
    stored,
)
from tf2torch.patterns.matcher import (
    Match,
    call,
    rule,
    var,
)

x = var("x")
FEWEST_STACKED = 4


@rule(
    call(
        "where",
        call("not_equal", x, -1),
        call("LookUp", x, var("keys"), var("values")).named("found"),
        -1,
    )
)
def missing_is_unknown(m: Match) -> Value | None:
    """Feature columns pass over an id of -1, which the table gives -1 for anyway."""
    keys = m["keys"].array
    is_idle = (
        keys is not None and -1 not in keys and m.op("found", LookUp).default == -1
    )
    return m["found"] if is_idle else None


@rule(call("Reshape", call("Cast", call("OneHot", x).named("hot"))))
def one_hot_as_a_bag(m: Match) -> Value | None:
    """A bucketized column, spelled as the columns beside it are."""
    ids, depth = m["x"], m.op("hot", OneHot).depth
    is_column = ids.is_a("SearchSorted") and ids.shape == (m.root.dims[0], 1)
    if not (
        is_column
        and isinstance(depth, int)
        and m["hot"].dims[2:] == m.root.dims[1:] == (depth,)
    ):
        return None
    return m.graph.add(MultiHot(depth, m.root.dtype, True), ids)


@rule(call("Concat"))
def joined_first(m: Match) -> Value | None:
    """What is done to each of many parts is done once to the whole.

    Columns that each have a number of their own take a vector of those.
    """
    join, steps = m.root.node, [part.node for part in m.root.node.inputs]
    op, first = steps[0].op, steps[0]
    if len(set(steps)) < max(len(steps), FEWEST_STACKED) or not isinstance(
        op, Pointwise | Cast
    ):
        return None
    if any(s.op != op or len(s.output.users) > 1 or not s.output.shape for s in steps):
        return None
    parts = [step.inputs[0] for step in steps]
    if any(
        a.type != Type(parts[0].dtype, s.output.shape) for a, s in zip(parts, steps)
    ):
        return None
    if not first.inputs[1:]:
        # An activation stays with its layer, unless the results are rearranged first.
        is_free = isinstance(op, Cast) or all(a.is_a("Reshape") for a in parts)
        return m.graph.add(op, m.graph.add(join.op, *parts)) if is_free else None
    numbers = [a for s in steps if (a := s.inputs[1].array) is not None and a.size == 1]
    are_columns = m.root.dims[1:] == (len(steps),) and join.op == Concat(1)
    if not (are_columns and op.is_a("sub", "div") and len(numbers) == len(steps)):
        return None
    if any(s.inputs[1].weight and s.inputs[1].weight.trainable for s in steps):
        return None
    vector = constant(m.graph, [a.item() for a in numbers], parts[0].dtype)
    return pointwise(op.kind, m.graph.add(join.op, *parts), vector)


@rule(call("Concat"))
def stacked_columns(m: Match) -> Value | None:
    parts = m.root.node.inputs
    vectors = [part.node.inputs[0] for part in parts if part.is_a("Reshape")]
    if len(vectors) < max(len(parts), FEWEST_STACKED) or m.root.node.op != Concat(1):
        return None
    are_vectors = all(
        v.shape == part.dims[:1] and part.rank == 2 for v, part in zip(vectors, parts)
    )
    return m.graph.add(Stack(1), *vectors) if are_vectors else None


RULES = [joined_first, stacked_columns, missing_is_unknown, one_hot_as_a_bag]


def stack_boundaries(graph: Graph) -> None:
    """Hold many columns' boundaries as the rows of one tensor."""
    alike: dict[object, list[Node]] = defaultdict(list)
    for node in graph.nodes():
        weight = node.inputs[0].weight if isinstance(node.op, SearchSorted) else None
        if weight and weight.step == "literal" and len(weight.shape) == 1:
            alike[weight.shape, weight.dtype].append(node)
    for nodes in (nodes for nodes in alike.values() if len(nodes) >= FEWEST_STACKED):
        rows = [row for node in nodes if (row := node.inputs[0].array) is not None]
        table = stored(graph, Weight.literal(np.stack(rows)))
        table.hint = "boundaries"
        for index, node in enumerate(nodes):
            graph.naming = node.name
            graph.set_inputs(node, [sliced(table, [index]), node.inputs[1]])
