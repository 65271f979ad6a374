"""Cutting a flat graph down to what may run, and walks over the result."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from tf2torch.contracts.errors import Unsupported
from tf2torch.contracts.verification import Unverifiable
from tf2torch.tfgraph.nodes import (
    Nodes,
    Tensor,
    TfNode,
    ancestors,
    consumers,
)
from tf2torch.tfgraph.signatures import check_signature
from tf2torch.tfgraph.traits import (
    ENTERS,
    EXITS,
    PLACEHOLDERS,
    writes_variable,
)
from tf2torch.tfgraph.walks import original
from tf2torch.verification import safety


def pruned(
    nodes: Nodes,
    roots: Iterable[Tensor],
    placeholders: Mapping[Tensor, TfNode],
    library: Mapping[str, Any],
) -> Nodes:
    """Copies of what `roots` need, cut at the fed tensors and with no side effects."""
    fed = {tensor: Tensor(node.name) for tensor, node in placeholders.items()}
    cut = {node.name: node for node in placeholders.values()}
    required = [fed.get(tensor, tensor).node for tensor in roots]
    pending = list(required)
    while pending:
        if (name := pending.pop()) not in cut:
            node = nodes[name]
            inputs = [fed.get(tensor, tensor) for tensor in node.inputs]
            controls = [each for each in node.controls if each in nodes]
            is_on_value = node.op == "RefSwitch" and (
                node.inputs[0] in fed or _is_constant(nodes, node.inputs[0])
            )
            op = "Switch" if is_on_value else node.op
            cut[name] = dataclasses.replace(
                node, op=op, inputs=inputs, controls=controls
            )
            pending += cut[name].dependencies()
    barred = {
        name: why
        for name, node in cut.items()
        if (why := _objection(node, cut, library))
    }
    unrunnable = descendants(cut, barred)
    if not unrunnable.isdisjoint(required):
        needed = ancestors(cut, required, controls=False)
        raise Unverifiable(next(why for name, why in barred.items() if name in needed))
    for node in cut.values():
        node.controls = _runnable_controls(cut, node, unrunnable)
    kept = ancestors(cut, [*required, *(each.node for each in fed.values())])
    return {name: node for name, node in cut.items() if name in kept}


def _is_constant(nodes: Nodes, tensor: Tensor) -> bool:
    """As a variable is after freezing, which leaves the ops that updated it in place."""
    return nodes[original(nodes, tensor).node].op == "Const"


def _runnable_controls(nodes: Nodes, node: TfNode, unrunnable: set[str]) -> list[str]:
    """An edge to a node that will not run gives way to that node's own edges."""
    if node.name in unrunnable:
        return node.controls
    kept = [name for name in node.controls if name not in unrunnable]
    if kept or node.inputs:
        return kept
    # With no edge left, the node would fall out of its loop or branch.
    dropped = [nodes[name] for name in node.controls]
    return [n for each in dropped for n in each.dependencies() if n not in unrunnable]


def _objection(node: TfNode, nodes: Nodes, library: Mapping[str, Any]) -> str | None:
    """Why a node must not, or cannot, run."""
    if node.op in PLACEHOLDERS and node.proto is not None:
        return f"the graph needs {node.name!r}, which is not an input of the module"
    if writes_variable(node.op) and any(
        _is_constant(nodes, x) for x in node.inputs[:1]
    ):
        return f"node {node.name!r} assigns to a constant"
    protos = [node.proto] if node.proto is not None else []
    if not safety.are_harmless(safety.needed_functions(protos, library)):
        return f"node {node.name!r} calls a function that could reach outside the graph"
    if node.op not in library and not safety.is_harmless(node.op):
        return f"TensorFlow may not or cannot run {node.op} (node {node.name!r})"
    try:
        check_signature(node, nodes)
    except Unsupported as fault:
        return f"TensorFlow cannot run node {node.name!r}, as {fault}"
    return None


def inside_loops(nodes: Nodes) -> set[str]:
    """The nodes that run once for each step, whose values cannot be fetched."""
    readers: dict[str, list[str]] = {name: [] for name in nodes}
    for node in nodes.values():
        for name in node.dependencies():
            readers[name].append(node.name)
    depths = {name: 0 for name, node in nodes.items() if not any(node.dependencies())}
    pending = list(depths)
    while pending:
        name = pending.pop()
        for reader in readers[name]:
            if reader not in depths:
                op = nodes[reader].op
                depths[reader] = depths[name] + (op in ENTERS) - (op in EXITS)
                pending.append(reader)
    return {name for name, depth in depths.items() if depth}


def descendants(nodes: Nodes, names: Iterable[str]) -> set[str]:
    seen = set(names)
    users = consumers(nodes) if seen else {}
    pending = list(seen)
    while pending:
        for user in users[pending.pop()]:
            if user.name not in seen:
                seen.add(user.name)
                pending.append(user.name)
    return seen
