"""Find which nodes apply gradients, and which tensor those are the gradients of."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, ancestors, consumers
from tf2torch.tfgraph.walks import forward_order, original
from tf2torch.training.read.formulas import match

_SCOPE = re.compile(r"(?:.*?/)??(?:gradients(?:_\d+)?/|gradient_tape/)+")
_WRITES = re.compile(r"Apply|^Assign|Scatter(?:Nd)?(?:Add|Sub|Update)$")
_SUMS = ("Add", "AddV2", "AddN", "Identity")
# tf.nn.silu declares a gradient only to save memory.
_SILU = ("Mul", "x", ("Sigmoid", ["x", ("Mul", "x", "_")]))


def written_variable(nodes: Nodes, node: TfNode) -> str | None:
    if not node.inputs or not _WRITES.search(node.op):
        return None
    return original(nodes, node.inputs[0]).node


def updates_by_scope(nodes: Nodes, model: TfModel) -> dict[str, list[TfNode]]:
    """The nodes that train a variable, under the name scope of the gradients that they use."""
    scopes: dict[str, str] = {}
    found: dict[str, list[TfNode]] = {}
    for node in forward_order(nodes):
        if own := _SCOPE.match(node.name):
            scopes[node.name] = own[0]
            continue
        if scope := next((scopes[n] for n in node.dependencies() if n in scopes), None):
            scopes[node.name] = scope
            variable = model.variables.get(written_variable(nodes, node) or "")
            counts = variable and not variable.shape and node.op.startswith("AssignAdd")
            if variable and not counts and (variable.trainable or "Apply" in node.op):
                found.setdefault(scope, []).append(node)
    return found


def descendants(nodes: Nodes, roots: Iterable[str]) -> set[str]:
    """The roots and all that waits for them, by data or by control."""
    found = set(roots)
    for node in forward_order(nodes):
        if not found.isdisjoint(node.dependencies()):
            found.add(node.name)
    return found


def minimised(nodes: Nodes, scope: str, variables: Collection[str]) -> Tensor | None:
    """The tensor that the gradients under `scope` are of, if their names tell.

    `tf.gradients` names its nodes after those that it differentiates. A sum can pass its
    gradient on without adding a node, so the loss may be a sum of the last named ones.
    """
    inside = [name for name in nodes if name.startswith(scope)]
    named = (re.match(r"(.+)_grad(?:_\d+)?/", name[len(scope) :]) for name in inside)
    differentiated = {found[1] for found in named if found and found[1] in nodes}
    earlier = (need for name in differentiated for need in nodes[name].dependencies())
    ends = differentiated - ancestors(nodes, earlier)
    if not ends:
        return None

    users, trained = consumers(nodes), set(variables)
    pending = list(trained)
    while pending:
        for user in users[pending.pop()]:
            if user.name not in trained and user.op not in ("StopGradient", "Shape"):
                trained.add(user.name)
                pending.append(user.name)
    # Each sum that was there to be differentiated, with the ends that are its terms.
    position = {name: index for index, name in enumerate(nodes)}
    terms = {name: frozenset(ends & {name}) for name in differentiated}
    for node in forward_order(nodes):
        parts = [tensor.node for tensor in node.inputs if tensor.node in trained]
        is_open = node.op in _SUMS and position[node.name] < position[inside[0]]
        if (
            is_open
            and node.name not in terms
            and parts
            and all(p in terms for p in parts)
        ):
            terms[node.name] = frozenset().union(*(terms[part] for part in parts))
    whole = [name for name, own in terms.items() if own == ends]
    return Tensor(min(whole, key=position.__getitem__)) if whole else None


def custom_gradient(nodes: Nodes, loss: Tensor) -> str | None:
    """A node behind the loss whose gradient is not that of its op."""
    behind = ancestors(nodes, [loss.node])
    for node in nodes.values():
        if (
            node.name in behind
            and node.proto
            and "_gradient_op_type" in node.proto.attr
        ):
            is_call = node.proto.attr["_gradient_op_type"].s.startswith(
                b"PartitionedCall"
            )
            is_silu = node.op == "IdentityN" and match(nodes, node.inputs[0], _SILU)
            if not (is_call or is_silu):
                return node.name
    return None


def starts_from_one(nodes: Nodes, scope: str) -> bool:
    """Whether the gradients are plain, and not weighted by `grad_ys` or `grad_loss`."""
    seeds = (nodes.get(scope + name) for name in ("Fill", "grad_ys_0"))
    return scope.endswith("tape/") or any(
        seed and seed.op in ("Fill", "Const") for seed in seeds
    )
