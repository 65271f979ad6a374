"""Which nodes run in each mode, and which on every call."""

from __future__ import annotations

from collections.abc import Iterable

from tf2torch.ir.graph import Graph, Node
from tf2torch.ir.symbols import TRAINING
from tf2torch.ops.control import LoopEnd, Select, Store


def selects_mode(node: Node) -> bool:
    return isinstance(node.op, Select) and node.op.condition == TRAINING


def reached_in(graph: Graph, training: bool) -> set[Node]:
    optional = {n for n in graph.roots if isinstance(n.op, Store) and n.op.optional}
    return reached_from(graph.roots.keys() - (() if training else optional), training)


def reached_from(roots: Iterable[Node], training: bool) -> set[Node]:
    pending = list(roots)
    reached = set(pending)
    while pending:
        node = pending.pop()
        operands = [node.inputs[not training]] if selects_mode(node) else node.operands
        new = {value.node for value in operands} - reached
        reached |= new
        pending += new
    return reached


def unconditional(nodes: list[Node], with_conditions: bool = False) -> set[Node]:
    """The nodes that every call runs exactly once, or also those that only a test needs."""
    found = {node for node in nodes if node.op.is_root}
    for node in reversed(nodes):
        if node in found and isinstance(node.op, LoopEnd):
            found.update(x.node for x in node.inputs[0].node.inputs)
        elif node in found and not isinstance(node.op, Select):
            found.update(x.node for x in node.inputs)
        elif node in found and with_conditions:
            found.update(x.node for x in node.anchors)
    return found
