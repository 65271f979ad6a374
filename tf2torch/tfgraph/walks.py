"""Walks over the flat TensorFlow graph."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Hashable, Iterable

from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode
from tf2torch.tfgraph.traits import (
    ASSIGNMENTS,
    BACK_EDGES,
    FEEDERS,
    MERGES,
    PASS_ON,
    PLACEHOLDERS,
)

_DEEPEST_AVERAGE = 5
_AVERAGING = ("Add", "Sub", "Mul", "Merge", "Select", "FusedBatchNorm")


def postorder(roots: Iterable[str], needs: Callable[[str], Iterable[str]]) -> list[str]:
    """Each name after all that it needs."""
    ordered: list[str] = []
    seen: set[str] = set()
    stack = [("", iter(roots))]
    while stack:
        name, pending = stack[-1]
        following = next((other for other in pending if other not in seen), None)
        if following is None:
            ordered.append(name)
            stack.pop()
        else:
            seen.add(following)
            stack.append((following, iter(needs(following))))
    return ordered[:-1]


def forward_order(nodes: Nodes) -> list[TfNode]:
    """All nodes, each after its inputs and controls, leaving out loops' back edges."""

    def needs(name: str) -> list[str]:
        return [n for n in nodes[name].dependencies() if nodes[n].op not in BACK_EDGES]

    return [nodes[name] for name in postorder(nodes, needs)]


def needed_nodes(
    nodes: Nodes, roots: Iterable[str], cut: Collection[Tensor], controls: bool
) -> list[str]:
    """What the roots need, short of the tensors in `cut` and of what feeds a queue."""

    def needs(name: str) -> list[str]:
        node = nodes[name]
        if node.op in FEEDERS:
            return []
        data = [tensor.node for tensor in node.inputs if tensor not in cut]
        return data + node.controls if controls else data

    return postorder(roots, needs)


def original(nodes: Nodes, tensor: Tensor, through: Collection[str] = ()) -> Tensor:
    """The tensor behind any identities and switches, and behind the ops `through`."""
    while (node := nodes[tensor.node]).inputs:
        if node.op == "IdentityN" and tensor.port < len(node.inputs):
            tensor = node.inputs[tensor.port]
        elif node.op in PASS_ON or node.op in through:
            tensor = node.inputs[0]
        else:
            break
    return tensor


def is_moving_average(nodes: Nodes, write: TfNode) -> bool:
    """Whether a write makes the variable's new value from its old, in a few steps."""
    if not write.inputs or ASSIGNMENTS.get(write.op) == "sub":
        return bool(write.inputs)
    variable, found = original(nodes, write.inputs[0]).node, write.inputs[-1:]
    for _ in range(_DEEPEST_AVERAGE):
        names = {original(nodes, t, ("ReadVariableOp",)).node for t in found}
        if variable in names:
            return True
        steps = (nodes[name] for name in names if nodes[name].op.startswith(_AVERAGING))
        found = [tensor for node in steps for tensor in node.inputs]
    return False


def behind_calls(nodes: Nodes, tensor: Tensor, cut: Collection[Tensor]) -> Tensor:
    """The tensor that an inlined call returns at one port."""
    while (node := nodes[tensor.node]).op == "IdentityN" and tensor not in cut:
        if tensor.port >= len(node.inputs):
            break
        tensor = node.inputs[tensor.port]
    return tensor


def bypass_calls(nodes: Nodes, cut: Collection[Tensor]) -> None:
    """Read each result of a call directly, so that its other results need not convert."""
    for node in nodes.values():
        direct = [behind_calls(nodes, tensor, cut) for tensor in node.inputs]
        if direct != node.inputs:
            calls = [old.node for old, new in zip(node.inputs, direct) if old != new]
            # A Merge waits for one input only, so its calls cannot be its controls.
            if node.op not in MERGES:
                node.inputs, node.controls = direct, node.controls + calls


def feed_signature(node: TfNode) -> Hashable:
    """Equal for the nodes that give each tower its batch."""
    if node.op in PLACEHOLDERS:
        stem = re.sub(r"[_\d]+$", "", node.name.rpartition("/")[2])
        return stem, node.attrs.get("dtype"), node.attrs.get("shape")
    return node.op, tuple(node.inputs[:1])
