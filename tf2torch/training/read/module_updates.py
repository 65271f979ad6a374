"""Settle which part of the module each step runs, and which of its statistics may move."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from tf2torch.frontend.lifter import Subject
from tf2torch.tfgraph.nodes import ancestors
from tf2torch.tfgraph.traits import FEEDERS
from tf2torch.tfgraph.walks import original
from tf2torch.training.read.loss_cut import GraphLoss, is_product
from tf2torch.training.read.steps import TrainStep
from tf2torch.training.read.train_ops import TrainOp, TrainOps


def with_weight_updates(
    subject: Subject, finder: TrainOps, ops: Sequence[TrainOp]
) -> Subject:
    """The module makes those that it computes anyway, as spectral norm's vector.

    An average of a moving statistic is the Trainer's, as the averages of weights are.
    """
    nodes, endpoints = subject.nodes, subject.endpoints
    inside = ancestors(nodes, (t.node for t in endpoints.results), controls=False)
    inputs, found = {endpoint.tensor.node for endpoint in endpoints.inputs}, []
    for name, variable in finder.writes.items():
        is_run = any(name in op.run for op in ops)
        if name in subject.updates:
            is_average = (
                is_run
                and variable not in inside
                and inputs.isdisjoint(ancestors(nodes, [name], controls=False))
            )
            found += [] if is_average else [name]
        elif is_run and variable in inside and variable not in finder.parameters:
            value = original(nodes, nodes[name].inputs[-1], ("StopGradient",)).node
            found += [name] * (value in inside and len(nodes[value].inputs) > 1)
    kept = [
        name for name in subject.updates if name in found or name not in finder.writes
    ]
    return replace(subject, updates=list(dict.fromkeys([*kept, *found])))


class ModuleUpdates:
    def __init__(
        self, subject: Subject, finder: TrainOps, ops: Sequence[TrainOp]
    ) -> None:
        self.subject, self.finder, self.ops = subject, finder, ops
        self.nodes, self.differences = subject.nodes, list[str]()
        self.outputs = [
            ancestors(self.nodes, [endpoint.tensor.node], controls=False)
            for endpoint in subject.endpoints.outputs
        ]
        # For each update, the layers and inputs that it is computed from.
        self.sources = {
            name: {
                n
                for n in ancestors(self.nodes, [name], controls=False)
                if self.nodes[n].op in FEEDERS or is_product(self.nodes[n])
            }
            for name in subject.updates
        }

    def arranged(self, step: TrainStep, op: TrainOp, loss: GraphLoss) -> TrainStep:
        if len(self.ops) == 1:
            return _running(step, list(self.sources))
        own = [name for name in self.sources if op.runs(name)]
        results = self._results(loss, own)
        computed = set[str]().union(*(self.outputs[position] for position in results))
        made = [name for name, needs in self.sources.items() if needs <= computed]
        attached = set[str]().union(*(other.run for other in self.ops))
        own += [name for name in made if name not in attached]
        moved = {self.finder.writes[name] for name in own}
        idle = {self.finder.writes[name] for name in made if name not in own}
        if both := moved & idle:
            self.differences.append(
                f"`{step.method}` updates {min(both)} on each pass through its layer, and "
                "TensorFlow on only some."
            )
        still = [
            self.subject.model.variables[name].key for name in sorted(idle - moved)
        ]
        taken = enumerate(self.subject.endpoints.inputs)
        inputs = [index for index, each in taken if each.tensor in loss.inputs]
        step = replace(
            step, results=results, inputs=inputs, still=still, waits=self._waits(op)
        )
        return _running(step, own)

    def _results(self, loss: GraphLoss, updates: Sequence[str]) -> list[int]:
        """The module's results that the loss takes, and any that its updates need."""
        returned = [
            original(self.nodes, e.tensor) for e in self.subject.endpoints.outputs
        ]
        results = {returned.index(original(self.nodes, t)) for t in loss.results}
        for needs in (self.sources[name] for name in updates):
            if not needs <= set[str]().union(*(self.outputs[i] for i in results)):
                giving = (i for i, behind in enumerate(self.outputs) if needs <= behind)
                results.update([*giving][:1])
        return sorted(results)

    def _waits(
        self, op: TrainOp
    ) -> Literal["at once", "after the loss", "after the gradients"]:
        earlier = {name for other in op.earlier for name in other.updates}
        if earlier <= ancestors(self.nodes, (term.tensor.node for term in op.terms)):
            return "at once"
        # The backward pass sees the new value of a variable whose reads share its memory.
        shares = any(
            self.nodes[v].op != "VarHandleOp" for o in op.earlier for v in o.gradients
        )
        is_late = earlier <= ancestors(
            self.nodes, (t.node for t in op.gradients.values())
        )
        return "after the loss" if shares and is_late else "after the gradients"


def _running(step: TrainStep, updates: Sequence[str]) -> TrainStep:
    """The module's updates run with the batch."""
    runs = [list(run) for run in step.runs]
    if runs:
        runs[-2] += updates
    train_ops = list(dict.fromkeys([*step.train_ops, *updates]))
    return replace(step, train_ops=train_ops, runs=runs)
