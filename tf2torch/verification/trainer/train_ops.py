"""Find a graph's train ops, and all that each of them writes.

The record only says which train op a method stands for. What that op updates, and
whether there are others, is read from the graph.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Iterable

from tf2torch.contracts.record import Record, TrainingStep
from tf2torch.contracts.verification import Unverifiable
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.gradients import differentiated, gradient_nodes
from tf2torch.tfgraph.inline import flatten
from tf2torch.tfgraph.nodes import Nodes, Tensor, ancestors
from tf2torch.tfgraph.traits import is_optimiser_step
from tf2torch.tfgraph.walks import forward_order
from tf2torch.verification.restoring import restoring_graph
from tf2torch.verification.trainer.steps import (
    Arrays,
    Step,
    TrainingGraph,
    variable_writes,
)


def graph_steps(
    model: TfModel, record: Record, recorded: list[TrainingStep], start: Arrays
) -> TrainingGraph:
    nodes = flatten(model.graph, [], keep_rest=True)
    named = [name for step in recorded for name in _node_names(step)]
    if absent := [name for name in named if name not in nodes]:
        raise Unverifiable(f"the graph has no node {absent[0]!r}")
    finder = _TrainOps(nodes, model)
    if not finder.training_writes:
        raise Unverifiable("no train op was found in the graph")
    was_chosen = bool(record.options.get("loss"))
    reached = [finder.run_by(step, was_chosen) for step in recorded]
    # Users run the moving averages beside the train op, where it does not hold them.
    loose = [
        name
        for name in (*record.updates, *record.state)
        if name in nodes and name not in finder.in_any_train_op
    ]
    steps = []
    for step, run in zip(recorded, reached):
        run |= ancestors(nodes, finder.fed_by(run, loose))
        later = [ancestors(nodes, each) for each in step.train_op_runs[1:]]
        first = run.difference(*later)
        steps.append(
            Step(
                step.method,
                step.inputs,
                [Tensor.parse(port.graph_tensor) for port in step.inputs],
                Tensor.parse(step.loss) if step.loss else None,
                [name for name in finder.writes if name in first],
                run.intersection(finder.training_writes),
                [[name for name in finder.writes if name in own] for own in later],
            )
        )
    covered = set[str]().union(*reached)
    switches = {**record.fixed, **record.dropout_feeds, **record.training_flags}
    return TrainingGraph(
        nodes,
        model.graph,
        steps,
        model.variables,
        start,
        restoring_graph(
            nodes, model, [name for name in model.variables if name in covered]
        ),
        {Tensor.parse(name): value for name, value in switches.items()},
        missed=[n for n in finder.training_writes if not (was_chosen or n in covered)],
    )


def _node_names(step: TrainingStep) -> list[str]:
    names = [step.loss, *step.train_ops, *(port.graph_tensor for port in step.inputs)]
    return [Tensor.parse(name).node for name in names if name]


class _TrainOps:
    def __init__(self, nodes: Nodes, model: TfModel) -> None:
        self._nodes, self._order = nodes, forward_order(nodes)
        self._gradients = gradient_nodes(nodes.values())
        self.writes = variable_writes(nodes)
        from_gradients = self._computed_from(self._gradients)
        trainable = {name for name, each in model.variables.items() if each.trainable}
        self.training_writes = [
            name
            for name, variable in self.writes.items()
            if is_optimiser_step(nodes[name].op)
            or (variable in trainable and name in from_gradients)
        ]
        # For each node, one bit for each training write that runs when it does.
        self._reach = {name: 1 << i for i, name in enumerate(self.training_writes)}
        for node in self._order:
            needs = (node.name, *node.dependencies())
            self._reach[node.name] = self._reach_of(needs)
        self._trains = [name for name, reach in self._reach.items() if reach]
        self.in_any_train_op = ancestors(nodes, self._trains)

    def run_by(self, step: TrainingStep, was_chosen: bool) -> set[str]:
        """The nodes of the widest train op that trains just what this step does."""
        loss = Tensor.parse(step.loss).node
        roots = [Tensor.parse(name).node for name in step.train_ops] or (
            self._minimising(loss) if was_chosen else self.training_writes
        )
        reach = self._reach_of(roots)
        wider = [name for name in self._trains if self._reach[name] == reach]
        wider = [] if step.train_op_runs else wider
        if not step.train_ops:  # each optimiser also has its counters and its powers
            wider = [name for name in self._trains if not self._reach[name] & ~reach]
        return ancestors(self._nodes, filter(None, [loss, *roots, *wider]))

    def fed_by(self, run: Collection[str], updates: Iterable[str]) -> list[str]:
        """The updates that take a value which the nodes of `run` compute."""
        computed = {name for name in run if len(self._nodes[name].inputs) > 1}
        following = self._computed_from(computed) if updates else set()
        return [name for name in updates if name in following]

    def _minimising(self, loss: str) -> list[str]:
        """The training writes whose gradients pass through the most of this loss alone."""
        behind = ancestors(self._nodes, [loss], controls=False)
        scopes: dict[str, dict[str, str]] = {}
        for name, scope in self._gradients.items():
            scopes.setdefault(scope, {})[name] = scope

        def fit(gradients: dict[str, str]) -> tuple[int, int]:
            passed = differentiated(self._nodes, gradients)
            return -len(passed - behind), len(passed)

        following = self._computed_from(max(scopes.values(), key=fit, default=()))
        found = [name for name in self.training_writes if name in following]
        return found or self.training_writes

    def _reach_of(self, names: Iterable[str]) -> int:
        return functools.reduce(operator.or_, (self._reach.get(n, 0) for n in names), 0)

    def _computed_from(self, names: Iterable[str]) -> set[str]:
        found = set(names)
        for node in self._order:
            if any(tensor.node in found for tensor in node.inputs):
                found.add(node.name)
        return found
