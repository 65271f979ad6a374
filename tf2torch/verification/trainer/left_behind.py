"""Find the variables that TensorFlow's train op moves, and that PyTorch's side lacks.

Three steps need not show their loss: a teacher moves slowly, and a loss scale matters
only once a gradient overflows.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from tf2torch.tfgraph.nodes import ancestors
from tf2torch.tfgraph.traits import FEEDERS
from tf2torch.verification.trainer.judging import WIDENED, Judgement
from tf2torch.verification.trainer.keras_steps import OPTIMIZER
from tf2torch.verification.trainer.steps import (
    TrainingGraph,
    optimiser_operands,
    variable_writes,
)
from tf2torch.verification.trainer.tensorflow_run import Course, TensorFlowRun

NUMBER_TOLERANCE = 1e-3  # of a scalar's change in each step


@dataclass
class LeftBehind:
    unheld: list[str] = field(default_factory=list)  # trained variables
    faults: list[str] = field(default_factory=list)  # of the others, each as a clause
    harmless: list[str] = field(default_factory=list)  # tensors that nothing reads


def left_behind(
    judgement: Judgement, course: Course, graph: TrainingGraph, run: TensorFlowRun
) -> LeftBehind:
    flow, found = _Flow(graph, run), LeftBehind()
    scaling = set(flow.loss_scale())
    # An optimiser's slot that matters shows in the weights. Some are only ever written,
    # and those of a weight that moves by round-off alone match nothing.
    blurred = (c for c in judgement.comparisons.values() if c.detail == WIDENED)
    slots = flow.slots | flow.behind_updates({each.tensor for each in blurred})
    for name, variable in graph.variables.items():
        rows = course.others.get(variable.key)
        if rows is None or _is_followed(variable.key, course, judgement):
            continue
        label = variable.label.removeprefix(OPTIMIZER)
        if name in scaling:
            found.faults.append(
                f"the train op scales its loss by {label}, which the Trainer does not follow"
            )
        if name in scaling or rows.dtype.kind != "f" or (rows == rows[0]).all():
            continue
        is_keras = variable.key.startswith(OPTIMIZER)
        is_tensor = rows.shape[1] > 1 and not (is_keras or name in slots)
        if name in flow.trained or (is_tensor and name in graph.claimed):
            found.unheld.append(label)
        elif name in flow.behind_loss and run.loss_depends_on(name, course):
            found.faults.append(
                f"the train op also moves {label}, which its loss reads and the Trainer does not keep"
            )
        elif is_keras and flow.averaged_by(name) & judgement.traceable:
            found.faults.append(
                f"the optimiser averages a weight in {label}, which the Trainer does not keep"
            )
        elif is_tensor:
            found.harmless.append(label)
    return found


def _is_followed(key: str, course: Course, judgement: Judgement) -> bool:
    """By a slot or, for a scalar, by some number of the Trainer's saved state."""
    rows = course.others[key]
    if rows.shape[1] != 1 or key in judgement.followed:
        return key in judgement.followed
    want = rows[:, 0].astype(float)
    slack = NUMBER_TOLERANCE * np.abs(np.diff(want)).max() + 1e-6 * np.abs(want).max()
    return any(
        len(got) == len(want) and np.abs(want - got).max() <= slack
        for got in judgement.numbers
    )


class _Flow:
    """What the train op's values are computed from."""

    def __init__(self, graph: TrainingGraph, run: TensorFlowRun) -> None:
        self._graph, self._nodes = graph, run.runnable.nodes
        steps, writes = run.runnable.steps, variable_writes(self._nodes)
        self._writes: dict[str, list[str]] = {}
        for name in dict.fromkeys(name for step in steps for name in step.writes):
            self._writes.setdefault(writes[name], []).append(name)
        self.trained = {writes[n] for step in steps for n in step.training_writes}
        self.slots = optimiser_operands(self._nodes)
        self.behind_loss = self._behind(s.loss.node for s in steps if s.loss)

    def loss_scale(self) -> Iterator[str]:
        """The scalars that both feed a test for overflow and follow it, with their counters."""
        tests = {name for name, node in self._nodes.items() if node.op == "IsFinite"}
        tested = self._behind(tests)
        for name in tested.intersection(self._writes) - self.trained:
            if self._is_scalar(name, "float"):
                behind = self._behind(self._writes[name])
                if not tests.isdisjoint(behind):
                    counters = behind.intersection(self._writes) - tested
                    yield name
                    yield from (n for n in counters if self._is_scalar(n, "int"))

    def behind_updates(self, keys: set[str]) -> set[str]:
        trained = (n for n in self.trained if self._graph.variables[n].key in keys)
        return self._behind(write for name in trained for write in self._writes[name])

    def averaged_by(self, name: str) -> set[str]:
        """The keys of the trained weights that a variable follows, if it sees no gradient."""
        seen, pending = set[str](), list(self._writes.get(name, ()))
        while pending:
            if (node := self._nodes[pending.pop()]).op in FEEDERS:
                return set()
            # Whether an update happens may depend on the batch.
            inputs = node.inputs[:1] if node.op.endswith("Switch") else node.inputs
            pending += (new := {tensor.node for tensor in inputs} - seen)
            seen |= new
        return {self._graph.variables[each].key for each in seen & self.trained}

    def _behind(self, names: Iterable[str]) -> set[str]:
        return ancestors(self._nodes, names, controls=False)

    def _is_scalar(self, name: str, kind: str) -> bool:
        variable = self._graph.variables.get(name)
        return variable is not None and not variable.shape and kind in variable.dtype
