"""Compute once what the graph computes several times, such as each layer's mask."""

from __future__ import annotations

from collections.abc import Hashable

from tf2torch.ir.graph import Graph, Node
from tf2torch.ops.control import LoopEnd, Select


def share_repeats(graph: Graph) -> None:
    nodes = graph.nodes()
    unconditional = _outside_branches(nodes)
    first: dict[Hashable, Node] = {}
    for node in nodes:
        if node in unconditional and node in graph.members and _is_pure(node):
            earlier = first.setdefault(
                (node.op, *node.inputs, None, *node.anchors), node
            )
            if earlier in graph.members:
                graph.replace(node.output, earlier.output)


def _outside_branches(nodes: list[Node]) -> set[Node]:
    """Sharing across branches could run an op on data that its branch guards it from."""
    found = {node for node in nodes if node.op.is_root}
    for node in reversed(nodes):
        if node in found and not isinstance(node.op, Select | LoopEnd):
            found.update(value.node for value in node.inputs)
    return found


def _is_pure(node: Node) -> bool:
    op = node.op
    if op.random or op.is_root or op.mutates or op.data_dependent or not node.inputs:
        return False
    gives_tensor = [value.kind for value in node.outputs] == ["tensor"]
    return gives_tensor and op.layer(node) is None
