"""Decide whether the Trainer's steps are TensorFlow's."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tf2torch.contracts.verification import Comparison, Quantity
from tf2torch.verification.measure import Precision
from tf2torch.verification.trainer.slots import SlotKey, best_fit
from tf2torch.verification.trainer.tensorflow_run import Course
from tf2torch.verification.trainer.torch_run import Ledger, Outcome, TorchRun

CHANGE_TOLERANCE = 3  # times that of an output
STATISTIC_TOLERANCE = 5e-3
ROUNDINGS = 2  # of a stored value in one update
SHAKE_ULPS = 16
WIDEST_SHAKE = 1e-3  # so that half precision is not shaken out of all meaning
SHAKE_MARGIN = 4
LOOSEST_PROOF = 0.2  # agreement within a wider tolerance than this proves nothing
WIDENED = "tolerance widened to what round-off does to this value"


class Subject(NamedTuple):
    quantity: Quantity
    name: str
    moment: int = 0


@dataclasses.dataclass
class _Pair:
    """The same value from both libraries."""

    got: NDArray[Any]
    want: NDArray[Any]
    slack: NDArray[Any] | float  # for each element: what its storage cannot resolve
    tensor: str
    tolerance: float

    def __post_init__(self) -> None:
        self.scale = max(_length(self.got), _length(self.want))

    def distance(self, other: NDArray[Any]) -> float:
        excess = _length(np.maximum(np.abs(self.got - other) - self.slack, 0))
        error = excess / self.scale if self.scale else math.inf if excess else 0
        return min(1e30, error)  # also for NaN

    def comparison(self, subject: Subject, step: str) -> Comparison:
        error = self.distance(self.want)
        blur = _length(np.where(self.want != 0, self.slack, 0))
        return Comparison(
            subject.quantity,
            subject.name,
            self.tensor,
            error,
            self.tolerance,
            agrees=error <= self.tolerance,
            training=True,
            informative=blur < LOOSEST_PROOF * _length(self.want),
            detail=step + self._remark(subject) * (error > self.tolerance),
        )

    def _remark(self, subject: Subject) -> str:
        if subject.quantity == "loss":
            return f": {self.got:.6g}, where TensorFlow has {self.want:.6g}"
        if subject.quantity == "slot":
            return ""
        ours, theirs = _length(self.got), _length(self.want)
        return f": it moved by {ours:.3g}, and in TensorFlow by {theirs:.3g}"


@dataclasses.dataclass
class Judgement:
    comparisons: dict[Subject, Comparison]
    # TensorFlow's variables, other than the module's, that the Trainer keeps in step.
    followed: set[str]
    parameters: set[str]  # the module's
    traceable: set[str]  # its variables, where a slot of theirs could be matched
    numbers: list[list[float]]  # each scalar of the Trainer's state, over the moments
    notes: list[str] = dataclasses.field(default_factory=list)

    def retried(self, others: list[Judgement]) -> Judgement:
        """With each mismatch replaced by the agreement that other batches gave."""
        if not others:
            return self
        last = others[-1].comparisons
        comparisons = {
            key: each if each.agrees else last.get(key, each)
            for key, each in self.comparisons.items()
        }
        note = f"One run of training steps gave a mismatch, as a near tie can; {len(others)} more did not repeat it."
        return dataclasses.replace(self, comparisons=comparisons, notes=[note])

    def wrong(self) -> set[tuple[Quantity, str]]:
        return {key[:2] for key, each in self.comparisons.items() if not each.agrees}


class Judge:
    def __init__(self, run: TorchRun, course: Course, precision: Precision) -> None:
        self._run, self._course, self._precision = run, course, precision
        self._parameters = {key for key, _ in run.module.named_parameters()}
        self._tolerance = CHANGE_TOLERANCE * precision.tolerance
        self._followed: set[str] = set()
        self._moments: dict[SlotKey, list[int]] = {}  # at which each is compared

    def judge(self) -> Judgement:
        ledger, found = Ledger(), dict[Subject, Comparison]()
        doubtful: dict[Subject, _Pair] = {}
        for subject, pair in self._pairs(ledger):
            found[subject] = pair.comparison(subject, self._title(subject))
            if not found[subject].agrees:
                doubtful[subject] = pair
        epsilon = self._precision.epsilon
        shake = min(SHAKE_ULPS * epsilon, max(epsilon, WIDEST_SHAKE))
        # What round-off could tip over, one of two opposite shakes does tip over.
        for sign in (1, -1):
            if all(found[subject].agrees for subject in doubtful):
                break
            for subject, value in self._values(Ledger(), sign * shake):
                if subject in doubtful:
                    noise = doubtful[subject].distance(value)
                    found[subject] = _widened(found[subject], SHAKE_MARGIN * noise)
        found |= self._step_count(ledger)
        held = self._parameters.intersection(self._run.script.recipes())
        traceable = {source for key in held for source in self._run.places.of(key)}
        numbers = list(ledger.numbers.values())
        return Judgement(found, self._followed, self._parameters, traceable, numbers)

    def _title(self, subject: Subject) -> str:
        if subject.quantity == "slot":
            return "over all steps"
        step, _ = self._course.calls[subject.moment]
        methods = {each.method for each, _ in self._course.calls}
        return f"in step {subject.moment + 1}" + f" ({step.method})" * (
            len(methods) > 1
        )

    def _values(self, ledger: Ledger, shake: float) -> Iterator[tuple[Subject, Any]]:
        for moment, outcome in enumerate(self._run.take(self._course, ledger, shake)):
            method = self._course.calls[moment][0].method
            yield Subject("loss", method, moment), np.array(outcome.loss)
            for key, change in outcome.changes.items():
                yield Subject("change", key, moment), change
        for slot, rows in ledger.slots.items():
            kept = [rows.get(moment) for moment in self._moments.get(slot, ())]
            if found := [row for row in kept if row is not None]:
                yield from _slot_views(slot, np.stack(found))

    def _pairs(self, ledger: Ledger) -> Iterator[tuple[Subject, _Pair]]:
        course = self._course
        for moment, outcome in enumerate(self._run.take(course, ledger)):
            step, _ = course.calls[moment]
            if (loss := course.losses[moment]) is not None:
                got, tolerance = np.array(outcome.loss), self._precision.tolerance
                pair = _Pair(got, np.array(loss), 0, str(step.loss), tolerance)
                yield Subject("loss", step.method, moment), pair
            yield from self._change_pairs(moment, outcome)
        for slot, rows in ledger.slots.items():
            yield from self._slot_pairs(slot, rows)

    def _change_pairs(
        self, moment: int, outcome: Outcome
    ) -> Iterator[tuple[Subject, _Pair]]:
        recipes = self._run.script.recipes()
        before, after = (
            self._run.tensorflows(self._course, each) for each in (moment, moment + 1)
        )
        for key, got in outcome.changes.items():
            names = recipes[key].names if key in recipes else []
            if key in after:
                want = (after[key] - before[key]).astype(got.dtype)
                slack = _resolution(np.maximum(abs(before[key]), abs(after[key])))
            elif key in self._parameters:  # which no train op reaches
                want, slack = np.zeros_like(got), np.zeros(())
            else:
                continue
            tolerance = self._tolerance
            if key not in self._parameters:
                tolerance = max(tolerance, STATISTIC_TOLERANCE)
            slack = slack + outcome.leeway.get(key, 0)
            pair = _Pair(got, want, slack, ", ".join(names), tolerance)
            yield Subject("change", key, moment), pair

    def _slot_pairs(
        self, slot: SlotKey, rows: dict[int, NDArray[Any]]
    ) -> Iterator[tuple[Subject, _Pair]]:
        course = self._course
        places = self._run.places.of(slot.weight)[slot.source]
        # How a slot starts matters only as far as it shows in what it becomes.
        if 0 in rows and any((row != rows[0]).any() for row in rows.values()):
            rows = {moment: row for moment, row in rows.items() if moment}
        self._moments[slot] = list(rows)
        stored = np.stack(list(rows.values()))
        got = stored.astype(float)
        keys = [key for key, shape in course.shapes.items() if shape == places.shape]
        chosen = np.ix_(np.array([*rows]), places.in_sample)
        candidates = [course.others[key][chosen].astype(float) for key in keys]
        if (got == got[0]).all():  # at rest, which is wrong only if its original moves
            starts_alike = [np.array_equal(each[0], got[0]) for each in candidates]
            if not (np.ptp(got) and any(starts_alike)):
                return
            best = starts_alike.index(True)
            name, want = keys[best], candidates[best]
        elif candidates:
            best, want = best_fit(got, np.stack(candidates))
            name = keys[best]
            twins = (np.array_equal(each, candidates[best]) for each in candidates)
            self._followed.update(key for key, same in zip(keys, twins) if same)
        else:
            name, want = "no variable of its shape", np.zeros_like(got)
        slack = 2 * _resolution(np.abs(stored).max(axis=0))
        views = zip(_slot_views(slot, got), _slot_views(slot, want))
        for (subject, ours), (_, theirs) in views:
            yield subject, _Pair(ours, theirs, slack, name, 2 * self._tolerance)

    def _step_count(self, ledger: Ledger) -> dict[Subject, Comparison]:
        """A wrong count may change the rate only thousands of steps later."""
        course = self._course
        # Of several train ops, only some may count.
        is_several = len({step.method for step, _ in course.calls}) > 1
        counts = {
            key: int(rows[-1, 0])
            for key, rows in course.others.items()
            if rows.dtype.kind == "i"
            and rows.shape[1] == 1
            and {1} <= set(np.diff(rows[:, 0])) <= {1, int(not is_several)}
        }
        if not counts or not isinstance(ours := ledger.global_step, int):
            return {}
        key = min(counts, key=lambda each: abs(counts[each] - ours))
        agrees = counts[key] == ours
        detail = f"after the last step: {ours}, where TensorFlow has {counts[key]}"
        error = float(not agrees)
        found = Comparison(
            "slot", "global_step", key, error, 0, agrees, True, True, detail=detail
        )
        return {Subject("slot", "global_step"): found}


def _slot_views(slot: SlotKey, rows: NDArray[Any]) -> Iterator[tuple[Subject, Any]]:
    """A slot's values and its changes: either may be too small to show beside the other."""
    name = f"{slot.path} ({slot.source})" if slot.is_part else slot.path
    rows = rows.astype(float)
    yield Subject("slot", name, 0), rows - rows.mean()
    yield Subject("slot", name, 1), np.diff(rows, axis=0)


def _widened(comparison: Comparison, tolerance: float) -> Comparison:
    if tolerance <= comparison.tolerance or comparison.error is None:
        return comparison
    agrees = comparison.error <= tolerance and comparison.error < 1e30
    return dataclasses.replace(
        comparison,
        tolerance=tolerance,
        agrees=agrees,
        informative=comparison.informative and tolerance <= LOOSEST_PROOF,
        detail=WIDENED if agrees else comparison.detail,
    )


def _resolution(magnitudes: NDArray[Any]) -> NDArray[Any]:
    """Values near the least that a float can hold may have been flushed to zero."""
    return np.asarray(ROUNDINGS * np.spacing(magnitudes) + 1e-37)


def _length(values: NDArray[Any]) -> float:
    flat = np.ravel(values)
    return math.sqrt(np.einsum("i,i", flat, flat, dtype=float, casting="unsafe"))
