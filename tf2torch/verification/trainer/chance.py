"""The shared random numbers, for a graph that also holds a backward pass."""

from __future__ import annotations

import dataclasses
from typing import Any

from tf2torch.tfgraph.nodes import Nodes, consumers
from tf2torch.tfgraph.traits import UNIFORM_DRAWS
from tf2torch.verification.draws import Draws, kind_of
from tf2torch.verification.dropout import Mask, find_masks

RATE_TOLERANCE = 1e-3
# The ops that dropout is spelled with, from its noise to its mask.
SPELLING = (
    *("Mul", "Add", "AddV2", "Floor", "Cast", "BroadcastTo"),
    *("Greater", "GreaterEqual", "Less", "LessEqual"),
)
APPLYING = ("Mul", "Select", "SelectV2")


@dataclasses.dataclass(frozen=True)
class Chance:
    draws: Draws
    masks: list[Mask]
    unshared: list[str]  # the nodes whose numbers PyTorch cannot be given

    @classmethod
    def of(cls, nodes: Nodes) -> Chance:
        forward = _without_bystanders(nodes)
        draws = Draws.of(forward)
        drawing = (n for n in nodes.values() if n.op in draws.ops)
        unshared = [node.name for node in drawing if not kind_of(node.op)]
        return cls(draws, find_masks(forward), unshared)

    def switch_off_fed_dropout(self, module: Any) -> None:
        """Where TensorFlow is fed its rate, it is fed one that drops nothing."""
        import torch

        rates = [mask.rate for mask in self.masks if mask.rate is not None]
        for layer in module.modules():
            if isinstance(layer, torch.nn.modules.dropout._DropoutNd) and not any(
                abs(layer.p - rate) <= RATE_TOLERANCE for rate in rates
            ):
                layer.p = 0.0


def _without_bystanders(nodes: Nodes) -> Nodes:
    """The graph as if nothing measured a mask, or kept it for the backward pass."""
    users, view = consumers(nodes), dict(nodes)
    pending = [name for name, node in nodes.items() if node.op in UNIFORM_DRAWS]
    for name in pending:
        own = [user for user in users[name] if user.op in SPELLING + APPLYING]
        for user in users[name] if own else ():
            if user not in own:
                kept = [each for each in view[user.name].inputs if each.node != name]
                view[user.name] = dataclasses.replace(user, inputs=kept)
        is_applied = nodes[name].op not in (*UNIFORM_DRAWS, "Add", "AddV2")
        if len(own) == 1 and not (is_applied and own[0].op in APPLYING):
            pending.append(own[0].name)
    return view
