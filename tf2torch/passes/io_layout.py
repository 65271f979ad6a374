"""Decide which inputs and outputs are channels first."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Order
from tf2torch.ops.axes import channels_first
from tf2torch.ops.reshaping import Reshape, Transpose


def io_orders(graph: Graph, layout: str) -> tuple[list[Order], list[Order]]:
    """Channels first for each input that reaches, and each output that comes from, an op
    that is channels last, through ops that keep the rank."""
    nodes = graph.nodes() if layout == "torch" else []
    comes_from: set[Value] = set()
    for node in nodes:
        if node.op.wants_channels_first(node):
            comes_from.update(
                y for y in node.outputs if _is_alike(node, node.inputs[0], y)
            )
        comes_from.update(y for x, y in _paths(node) if x in comes_from)
    reaches = reaching_image_ops(nodes)
    inputs = [channels_first(x.rank) if x in reaches else None for x in graph.inputs]
    return inputs, [
        channels_first(y.rank) if y in comes_from else None for y in graph.outputs
    ]


def reaching_image_ops(nodes: Sequence[Node]) -> set[Value]:
    """The values that reach an op that is channels last, through ops that keep the rank."""
    return _reaching(nodes, lambda node: node.op.wants_channels_first(node))


def reaching_dense_layers(nodes: Sequence[Node]) -> set[Value]:
    """The sequences that reach a dense layer, through ops that keep the rank."""
    return _reaching(
        nodes,
        lambda node: node.op.is_a("Linear") and len(node.inputs[0].shape or ()) == 3,
    )


def _reaching(nodes: Sequence[Node], is_target: Callable[[Node], bool]) -> set[Value]:
    reaches: set[Value] = set()
    for node in reversed(nodes):
        if is_target(node):
            reaches.add(node.inputs[0])
        reaches.update(x for x, y in _paths(node) if y in reaches)
    return reaches


def _paths(node: Node) -> list[tuple[Value, Value]]:
    return [(x, y) for x in node.inputs for y in node.outputs if _is_alike(node, x, y)]


def _is_alike(node: Node, x: Value, y: Value) -> bool:
    if not x.shape or not y.shape or x.rank != y.rank or y.kind != "tensor":
        return False
    # A tensor that the graph transposes is already channels first on the other side.
    if isinstance(node.op, Transpose):
        return node.op.order[-1] == x.rank - 1
    return not isinstance(node.op, Reshape) or x.shape[-1] == y.shape[-1]
