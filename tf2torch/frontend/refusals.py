"""Say which nodes cannot be converted, and why."""

from __future__ import annotations

from collections.abc import Mapping

from tf2torch.contracts.inspection import Problem
from tf2torch.ir.graph import Graph, Node
from tf2torch.ops.control import Stub
from tf2torch.ops.out_of_scope import why_unsupported


def problems_of(graph: Graph, reasons: Mapping[Node, str]) -> list[Problem]:
    """The stubs that are in use, less those that only an earlier one has caused."""
    found: dict[tuple[str, str], list[str]] = {}
    behind: set[Node] = set()
    for node in graph.nodes():
        follows = any(value.node in behind for value in node.inputs)
        if follows or isinstance(node.op, Stub):
            behind.add(node)
        if isinstance(node.op, Stub) and not (follows and reasons[node]):
            found.setdefault((node.op.op, reasons[node]), []).append(node.name)
    return [
        Problem(op, reason or why_unsupported(op), names)
        for (op, reason), names in sorted(found.items())
    ]
