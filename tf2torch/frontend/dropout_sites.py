"""Find dropout among TensorFlow's nodes, and work out its rate for a switch's value."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.frontend.constants import evaluate, small_array
from tf2torch.ir.dtypes import SUPPORTED
from tf2torch.tfgraph.conds import Conds
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, consumers
from tf2torch.tfgraph.traits import (
    FEEDABLE,
    MERGES,
    SELECTS,
    UNIFORM_DRAWS,
    VARIABLES,
)
from tf2torch.tfgraph.walks import original

_LONGEST_RATE = 48  # nodes that compute one rate
_COMPARISONS = ("Greater", "GreaterEqual", "Less", "LessEqual")
_ARITHMETIC = SELECTS | {
    *("Add", "AddV2", "Sub", "Mul", "RealDiv", "Div", "Neg", "Maximum", "Minimum"),
    *("Cast", "LogicalNot", "LogicalAnd", "LogicalOr", "Equal", "NotEqual"),
    *_COMPARISONS,
}


@dataclass(frozen=True)
class DropoutSite:
    noise: str  # the random node
    threshold: Tensor  # what the noise is compared with
    keeps: bool  # whether that is a keep probability, and not a rate
    feeds: list[str]  # the placeholders and variables that it is computed from


def dropout_sites(nodes: Nodes) -> list[DropoutSite]:
    """Each place where uniform noise becomes a mask that multiplies or zeroes a tensor."""
    users, sites = consumers(nodes), []
    for node in nodes.values():
        is_sum = node.op in ("Add", "AddV2")
        if len(node.inputs) != 2 or not (is_sum or node.op in _COMPARISONS):
            continue
        masks = [u for u in users[node.name] if u.op == "Floor"] if is_sum else [node]
        for position in (0, 1) if masks else ():
            noise = noise_behind(nodes, node.inputs[position])
            if noise and _is_applied(nodes, users, masks[0]):
                keeps = is_sum or node.op.startswith("Less") == (position == 0)
                threshold = node.inputs[1 - position]
                feeds = _feeds(nodes, threshold)
                sites.append(DropoutSite(noise, threshold, keeps, feeds))
    return sites


def noise_behind(nodes: Nodes, tensor: Tensor) -> str | None:
    # tf.random.uniform scales and shifts the op's result.
    node = nodes[original(nodes, tensor).node]
    for ops in (("Add", "AddV2"), ("Mul",)):
        if node.op in ops and node.inputs:
            node = nodes[original(nodes, node.inputs[0]).node]
    return node.name if node.op in UNIFORM_DRAWS else None


def _is_applied(nodes: Nodes, users: dict[str, list[TfNode]], mask: TfNode) -> bool:
    """Exploration and scheduled sampling choose between two tensors, and zero neither."""
    while [u.op for u in users[mask.name]] in (["Cast"], ["BroadcastTo"]):
        mask = users[mask.name][0]
    for user in users[mask.name]:
        if user.op in SELECTS and len(user.inputs) == 3:
            other = small_array(nodes, user.inputs[2])
            is_zero = nodes[user.inputs[2].node].op == "ZerosLike"
            return is_zero or (other is not None and not other.any())
    return any(user.op == "Mul" for user in users[mask.name])


def _feeds(nodes: Nodes, threshold: Tensor) -> list[str]:
    found, feeds = [threshold.node], []
    for name in found:
        if len(found) > _LONGEST_RATE:
            return []
        if nodes[name].op in FEEDABLE | VARIABLES:
            feeds.append(name)
        else:
            found += [n for n in nodes[name].dependencies() if n not in found]
    return feeds


def dropped_share(
    conds: Conds, site: DropoutSite, switch: str, value: int
) -> float | None:
    """The rate when `switch` is fed `value`, and every other feed a half, or true."""
    nodes = conds.nodes
    known: dict[str, NDArray[Any] | None] = {}

    def of(tensor: Tensor) -> NDArray[Any] | None:
        tensor = original(nodes, tensor, ("ReadVariableOp", "Squeeze"))
        if tensor.node not in known:
            known[tensor.node] = None  # ends a loop's cycle
            known[tensor.node] = computed(nodes[tensor.node])
        return known[tensor.node]

    def is_taken(tensor: Tensor) -> bool:
        tests = ((of(test), holds) for test, holds in conds.guard_of(tensor))
        return all(t is not None and bool(t.all()) == holds for t, holds in tests)

    def computed(node: TfNode) -> NDArray[Any] | None:
        if node.name in site.feeds and (dtype := node.attrs.get("dtype")) in SUPPORTED:
            return np.array(value if node.name == switch else 0.5).astype(dtype)
        if node.op == "Const":
            return small_array(nodes, Tensor(node.name))
        if node.op in MERGES:
            return next((of(t) for t in node.inputs if is_taken(t)), None)
        operands = [array for t in node.inputs if (array := of(t)) is not None]
        if node.op not in _ARITHMETIC or len(operands) != len(node.inputs):
            return None
        return next(iter(evaluate(node, operands) or ()), None)

    if (share := of(site.threshold)) is None or share.size != 1:
        return None
    return 1 - float(share.item()) if site.keeps else float(share.item())
