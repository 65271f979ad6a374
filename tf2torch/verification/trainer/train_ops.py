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
from tf2torch.verification.trainer.towers import feed_towers_alike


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
    notes = [note for step in recorded for note in finder.feed_towers(step, record)]
    finder = _TrainOps(nodes, model) if notes else finder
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
        tables=model.tables,
        missed=[] if was_chosen else finder.missed(covered, record),
        notes=notes[:1],
        claimed=_claimed(recorded, record, finder.writes),
    )


def _claimed(
    recorded: list[TrainingStep], record: Record, writes: dict[str, str]
) -> set[str]:
    """The variables that the Trainer says it keeps. It lists the others as a difference."""
    ops = {name for step in recorded for name in step.train_ops}
    # Accumulated gradients are the parameters' own `.grad`.
    adding = (n for step in recorded for run in step.train_op_runs[:-1] for n in run)
    passing = {writes.get(name) for name in (*record.updates, *record.state, *adding)}
    return {writes[name] for name in ops if writes.get(name) not in {None, *passing}}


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
        # An update may read its gradient from the slots that it has just written.
        slots = {v for name, v in self.writes.items() if name in from_gradients}
        from_gradients |= self._computed_from(slots - trainable)
        self._from_gradients = from_gradients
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

    def feed_towers(self, step: TrainingStep, record: Record) -> list[str]:
        roots = [
            Tensor.parse(name).node for name in (step.loss, *step.train_ops) if name
        ]
        run = ancestors(self._nodes, roots, controls=False)
        if len({self._gradients.get(name) for name in run} - {None}) < 2:
            return []
        fed = [Tensor.parse(port.graph_tensor) for port in step.inputs]
        return feed_towers_alike(self._nodes, roots, fed, self.writes, record.updates)

    def missed(self, covered: set[str], record: Record) -> list[str]:
        """The training writes that no step runs, where they change this network."""
        outputs = (Tensor.parse(port.graph_tensor).node for port in record.outputs)
        own = covered | ancestors(
            self._nodes, filter(self._nodes.__contains__, outputs)
        )
        left = (n for n in self.training_writes if n not in covered)
        # An update whose gradients are fed belongs to no loss.
        return [n for n in left if self.writes[n] in own and n in self._from_gradients]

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
