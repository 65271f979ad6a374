"""Plainer forms of what feature columns spell at length."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.weights import Weight
from tf2torch.ops.bags import MultiHot
from tf2torch.ops.creation import OneHot
from tf2torch.ops.lookup import LookUp
from tf2torch.ops.searching import SearchSorted
from tf2torch.ops.slicing import sliced
from tf2torch.ops.values import (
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


RULES = [missing_is_unknown, one_hot_as_a_bag]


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
