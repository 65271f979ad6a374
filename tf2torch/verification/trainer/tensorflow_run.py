"""TensorFlow's side: take the steps, and keep what each of them left."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.contracts.verification import Unverifiable
from tf2torch.sources.model import Variable
from tf2torch.verification.measure import SCATTER
from tf2torch.verification.process import ReferenceProcess, TensorFlowError
from tf2torch.verification.trainer.runnable import RunnableGraph
from tf2torch.verification.trainer.steps import (
    Step,
    TrainingGraph,
    optimiser_operands,
    variable_writes,
)

SAMPLE_SIZE = 4096  # elements that are followed of each variable that is no weight
BYTES_PER_REQUEST = 1 << 26
Batch = dict[str, NDArray[Any]]  # by argument, in TensorFlow's layout
Call = tuple[Step, Batch]


def sampled_places(size: int) -> NDArray[Any]:
    count = min(size, SAMPLE_SIZE)
    return np.arange(count) * (SCATTER if count < size else 1) % max(size, 1)


@dataclass
class Course:
    """Each list of values starts with those from before the first call."""

    calls: list[Call]
    losses: list[float | None]
    weights: list[dict[str, NDArray[Any]]]  # the module's, whole, by key
    others: dict[str, NDArray[Any]]  # by key: [moment, sampled element]
    shapes: dict[str, tuple[int, ...]]  # of the others

    @property
    def is_finite(self) -> bool:
        losses = [loss for loss in self.losses if loss is not None]
        arrays = [np.array(losses), *self.weights[-1].values()]
        return all(np.isfinite(array).all() for array in arrays)


class TensorFlowRun:
    def __init__(
        self, process: ReferenceProcess, graph: TrainingGraph, held: Collection[str]
    ) -> None:
        """`held` has the keys of the variables that the module holds."""
        self._process, self._graph, self._held = process, graph, held
        self.runnable = runnable = RunnableGraph(graph)
        self._variables = {
            name: graph.variables[name]
            for name in runnable.variables
            if name in graph.variables
        }
        roots = {name for step in runnable.steps for name in step.roots}
        written = {v for n, v in variable_writes(runnable.nodes).items() if n in roots}
        written |= optimiser_operands(runnable.nodes)
        self._moved = {v.key for n, v in self._variables.items() if n in written}
        self._moved -= {graph.variables[name].key for name in graph.tallies}
        try:
            process.call("open", runnable.graph_def())
            tables = graph.tables.items()
            process.call(
                "fill", {n: t.read() for n, t in tables if n in runnable.nodes}
            )
        except TensorFlowError as error:
            raise Unverifiable(
                f"TensorFlow cannot load the train op: {error}"
            ) from None

    def take(self, calls: list[Call]) -> Course:
        """From the saved state. Raises TensorFlowError for batches that do not fit."""
        self._restore()
        course = Course(calls, [], [], {}, {})
        samples: dict[str, list[NDArray[Any]]] = {}
        for call in (None, *calls):
            if call:
                course.losses.append(self._step(*call))
            weights = dict(course.weights[-1]) if call else {}
            for key, value in self._read(self._moved.union(() if call else self._held)):
                if key in self._held:
                    if not (call and np.array_equal(value, weights[key])):
                        weights[key] = value  # or one copy serves for both moments
                else:
                    course.shapes[key] = value.shape
                    sample = value.ravel()[sampled_places(value.size)]
                    samples.setdefault(key, []).append(sample)
            course.weights.append(weights)
        course.others = {key: np.stack(rows) for key, rows in samples.items()}
        return course

    def only_gathered(self, course: Course) -> bool:
        """Whether no trained weight moved at all, and something else that is no count did."""
        first, last = course.weights[0], course.weights[-1]
        trained = {
            v.key for v in self._variables.values() if v.trainable
        } & first.keys()
        others = (rows for rows in course.others.values() if rows.shape[1] > 1)
        return all(np.array_equal(first[key], last[key]) for key in trained) and any(
            (rows != rows[0]).any() for rows in others
        )

    def loss_depends_on(self, variable: str, course: Course) -> bool:
        """Whether the course's losses change where a variable starts at another value."""
        self._restore()
        (value,) = self._process.call("read", [variable])
        self._assign([(variable, (value * 1.5 + 0.5).astype(value.dtype))])
        got, want = (
            np.array(losses, float)
            for losses in ([self._step(*call) for call in course.calls], course.losses)
        )
        return not np.allclose(got, want, rtol=1e-4, atol=0, equal_nan=True)

    def _step(self, step: Step, batch: Batch) -> float | None:
        given = {tensor: batch[p.name] for p, tensor in zip(step.ports, step.fed)}
        given = self._graph.switches | given
        names = self.runnable.placeholders
        feeds = {f"{names[t]}:0": value for t, value in given.items() if t in names}
        assigned = {t.node: value for t, value in given.items() if t not in names}
        assigned |= {
            name: self._saved(name, zeros=True) for name in self._graph.tallies
        }
        self._assign((n, v) for n, v in assigned.items() if n in self._variables)
        fetched = [str(step.loss)] if step.loss else []
        losses, _ = self._process.call("run", feeds, fetched, [], step.writes)
        for writes in step.later:
            self._process.call("run", feeds, [], [], writes)
        return float(losses[0].values.sum(dtype=float)) if losses else None

    def _restore(self) -> None:
        restored = set()
        if saver := self._graph.saver:
            tensors, unsaved = (
                {name: each for name, each in part.items() if name in self._variables}
                for part in (saver.tensors, saver.unsaved)
            )
            needed = saver._replace(tensors=tensors, unsaved=unsaved)  # type: ignore[arg-type]
            restored = set(self._process.call("restore", needed))
        self._assign((n, self._saved(n)) for n in self._variables if n not in restored)
        fresh = [a for n, a in self.runnable.initialisers.items() if n not in restored]
        # Twice, since an average starts as the variable that it follows.
        for _ in range(2 if fresh else 0):
            self._process.call("run", {}, [], [], fresh)

    def _saved(self, name: str, zeros: bool = False) -> NDArray[Any]:
        variable = self._graph.variables[name]
        if zeros or variable.key not in self._graph.start:
            return np.zeros(variable.shape, variable.dtype)
        return np.asarray(np.asarray(self._graph.start[variable.key])[_part(variable)])

    def _assign(self, values: Iterable[tuple[str, Any]]) -> None:
        """A few at a time, to keep the copies small."""
        batch, size = {}, 0
        for name, value in values:
            batch[name], size = value, size + np.asarray(value).nbytes
            if size > BYTES_PER_REQUEST:
                self._process.call("assign", batch)
                batch, size = {}, 0
        if batch:
            self._process.call("assign", batch)

    def _read(self, keys: Collection[str]) -> Iterable[tuple[str, NDArray[Any]]]:
        """Whole values, with the parts of a partitioned variable joined."""
        parts = {n: v for n, v in self._variables.items() if v.key in keys}
        found: dict[str, NDArray[Any]] = {}
        values = self._process.call("read", list(parts))
        for variable, value in zip(parts.values(), values):
            if variable.whole_shape is None:
                found[variable.key] = value
            else:
                empty = np.zeros(variable.whole_shape, value.dtype)
                found.setdefault(variable.key, empty)[_part(variable)] = value
        return found.items()


def _part(variable: Variable) -> Any:
    if variable.offset is None:
        return ...
    spans = zip(variable.offset, variable.shape)
    return tuple(slice(start, start + size) for start, size in spans)
