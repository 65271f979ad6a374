"""Find which nodes apply gradients, and which tensor those are the gradients of."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping

from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, ancestors, consumers
from tf2torch.tfgraph.traits import VARIABLES, is_optimiser_step, writes_variable
from tf2torch.tfgraph.walks import forward_order, original
from tf2torch.training.read.program import variable_behind, without_indices

_SUMS = ("Add", "AddV2", "AddN", "Identity")
_TOTALS = ("L2Loss", "Sum", "Max", "All", "Any")


def written_variable(nodes: Nodes, node: TfNode) -> str | None:
    writes = node.inputs and writes_variable(node.op)
    return variable_behind(nodes, node.inputs[0]) if writes else None


def gradients_behind(
    nodes: Nodes, variable: str, writes: Mapping[str, str], backward: Collection[str]
) -> list[Tensor]:
    """The gradients that move a variable, less those that only add to a shared norm."""
    level, seen = [variable], {variable}
    while level:
        found, beyond = [], []
        for name in level:
            node = without_indices(nodes[name])
            written = (n for n in writes if node.op in VARIABLES and writes[n] == name)
            for tensor in (*node.inputs, *map(Tensor, written)):
                if tensor.node in backward:
                    found.append(tensor)
                elif tensor.node not in seen:
                    seen.add(tensor.node)
                    is_total = nodes[tensor.node].op in _TOTALS
                    (beyond if is_total else level).append(tensor.node)
        if found:
            return list(dict.fromkeys(found))
        level = beyond
    return []


def updates_by_scope(
    nodes: Nodes, model: TfModel, backward: Mapping[str, str]
) -> dict[str, list[TfNode]]:
    """The nodes that train a variable, under the name scope of the gradients that they use."""
    scopes: dict[str, str] = {}
    found: dict[str, list[TfNode]] = {}
    for node in forward_order(nodes):
        if node.name in backward:
            scope = backward[node.name]
            scopes[node.name] = scope + "gradients/" * node.name.startswith(
                f"{scope}gradients/"
            )
            continue
        if scope := next((scopes[n] for n in node.dependencies() if n in scopes), ""):
            scopes[node.name] = scope
            variable = model.variables.get(written_variable(nodes, node) or "")
            counts = variable and not variable.shape and node.op.startswith("AssignAdd")
            if (
                variable
                and not counts
                and (variable.trainable or is_optimiser_step(node.op))
            ):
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
    for node in (node for node in nodes.values() if node.name in behind):
        kind = node.private_attr("_gradient_op_type")
        if kind and not (kind.startswith("PartitionedCall") or _is_silu(nodes, node)):
            return node.name
    return None


def _is_silu(nodes: Nodes, node: TfNode) -> bool:
    """tf.nn.silu declares a gradient only to save memory."""
    product = nodes[original(nodes, Tensor(node.name)).node]
    factors = [nodes[original(nodes, tensor).node].op for tensor in product.inputs]
    return node.op == "IdentityN" and product.op == "Mul" and factors[1] == "Sigmoid"


def starts_from_one(nodes: Nodes, scope: str) -> bool:
    """Whether the gradients are plain, and not weighted by `grad_ys` or `grad_loss`."""
    seeds = (nodes.get(scope + name) for name in ("Fill", "grad_ys_0"))
    return scope.endswith("tape/") or any(
        seed and seed.op in ("Fill", "Const") for seed in seeds
    )
