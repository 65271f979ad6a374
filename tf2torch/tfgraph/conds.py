"""Recover which conditions each node runs under, from Switch ports and control edges."""

from __future__ import annotations

from typing import TypeAlias

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.limits import MOST_NESTING
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode
from tf2torch.tfgraph.traits import BACK_EDGES, MERGES, SWITCHES
from tf2torch.tfgraph.walks import forward_order, original

# Predicates with the value that each must have.
Guard: TypeAlias = frozenset[tuple[Tensor, bool]]
ALWAYS: Guard = frozenset()


class Conds:
    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self.guards: dict[str, Guard] = {}
        self._predicates: dict[str, Tensor] = {}
        for node in forward_order(nodes):
            self.guards[node.name] = guard = self._derive(node)
            if len(guard) > MOST_NESTING:
                raise Refusal(
                    f"Conds nest more than {MOST_NESTING} deep at {node.name!r}."
                )
            if node.op in SWITCHES and len(node.inputs) == 2:
                predicate = original(nodes, node.inputs[1])
                if nodes[predicate.node].op != "LoopCond":
                    self._predicates[node.name] = predicate

    def guard_of(self, tensor: Tensor) -> Guard:
        guard = self.guards.get(tensor.node, ALWAYS)
        predicate = self._predicates.get(tensor.node)
        return guard if predicate is None else guard | {(predicate, tensor.port == 1)}

    def live_inputs(self, merge: TfNode) -> list[Tensor]:
        """The inputs of a Merge that some run can take."""
        inputs = [t for t in merge.inputs if self.nodes[t.node].op not in BACK_EDGES]
        return [t for t in inputs if _can_hold(self.guard_of(t))] or inputs

    def _derive(self, node: TfNode) -> Guard:
        if node.op in MERGES and (inputs := self.live_inputs(node)):
            return frozenset.intersection(*map(self.guard_of, inputs))
        guard = ALWAYS
        controls = (self.guards.get(name, ALWAYS) for name in node.controls)
        for other in (*map(self.guard_of, node.inputs), *controls):
            guard = other if guard <= other else guard | other
        return guard


def _can_hold(guard: Guard) -> bool:
    return not any((predicate, not holds) in guard for predicate, holds in guard)
