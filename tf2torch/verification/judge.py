"""Deciding which values of one trial agree."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tf2torch.contracts.verification import Comparison
from tf2torch.tfgraph.nodes import Tensor, ancestors
from tf2torch.verification.differentiation import Differentiation
from tf2torch.verification.generated import Script
from tf2torch.verification.gradients import Gradients, reference_gradients
from tf2torch.verification.measure import (
    Observed,
    distance,
    distance_in_any_order,
    has_nan,
    is_informative,
    mismatch,
    tails,
    varies,
)
from tf2torch.verification.observations import Key, Observations, Trial
from tf2torch.verification.reference import Reference

if TYPE_CHECKING:
    from tf2torch.verification.candidate import Candidate

NEAR_TIES = 1e-3  # the share of an argmax or a threshold that round-off may flip
STATISTIC_TOLERANCE = 5e-3
JITTER_ULPS = 4
JITTER_RUNS = 3
# TensorFlow adds up a channel's values one by one, and loses an ulp for about this many.
VALUES_PER_ULP = 1000
JITTER_MARGIN = 8
LOOSEST_PROOF = 0.2  # agreement within a wider tolerance than this proves nothing
# A gradient this much smaller than the largest is round-off, as a bias before a norm has.
NEGLIGIBLE_GRADIENT = 1e-3
LARGEST_EXCUSE = 0.05  # the error of an output that round-off is allowed to explain
WIDENED = "tolerance widened to what round-off does to this value"
NOTHING_TO_COMPARE = "empty or NaN"


@dataclasses.dataclass
class Judgement:
    comparisons: list[Comparison]
    notes: list[str] = dataclasses.field(default_factory=list)
    random_outputs: list[str] = dataclasses.field(default_factory=list)
    seen: Observations = dataclasses.field(default_factory=Observations)
    outputs: dict[Key, Observed] = dataclasses.field(default_factory=dict)  # wanted

    @property
    def unsettled(self) -> list[Comparison]:
        """The outputs that are far from TensorFlow's, and have only round-off to blame."""
        return [
            each
            for each in self.comparisons
            if each.subject == "output"
            and each.agrees
            and (each.error is None or each.error > LARGEST_EXCUSE)
        ]

    @property
    def is_swamped(self) -> bool:
        return self.agrees and bool(self.unsettled)

    @property
    def agrees(self) -> bool:
        return all(each.agrees for each in self.comparisons)


@dataclasses.dataclass
class Judge:
    reference: Reference
    candidate: Candidate
    script: Script

    def judge(
        self,
        trial: Trial,
        want: dict[Key, Observed],
        differentiate: bool = False,
        seen: Observations | None = None,
        shakes: Sequence[int] = (JITTER_ULPS,) * JITTER_RUNS,
    ) -> Judgement:
        """`want` is what the reference gave in this trial, and `seen` what the module did.

        On a mismatch the module runs again, moved by each of `shakes` units in the last place.
        """
        judgement = Judgement([])
        judgement.outputs = {k: v for k, v in want.items() if k.subject == "output"}
        gradients = None
        if differentiate:
            outputs = [
                v for k, v in want.items() if k.subject == "output" and k.call == 0
            ]
            gradients = reference_gradients(
                Differentiation(self.reference, self.script),
                self.script,
                trial,
                outputs,
            )
            want = want | gradients.values
        if gradients and gradients.obstacle:
            judgement.notes.append(
                f"Gradients were compared with finite differences, as there are no exact ones: {gradients.obstacle}."
            )

        def run(jitter: float = 0) -> Observations:
            seen = self.candidate.run(
                trial, gradients.cotangents if gradients else None, jitter
            )
            return gradients.in_like_form(seen) if gradients else seen

        got = judgement.seen = seen or run()
        want = {key: value for key, value in want.items() if self._applies(key, got)}
        trained = [
            k
            for k in got.values
            if k.subject == "gradient" and k.name not in got.frozen
        ]
        if missed := [key.name for key in trained if key not in want]:
            judgement.notes.append(
                f"TensorFlow gave no gradient to compare for {some(missed)}."
            )
        measure = _Measure(want, self.reference.precision.tolerance, gradients)
        found = {
            key: self._compare(key, trial, measure, got, judgement) for key in want
        }
        _credit_tails(found, got, judgement)
        self._set_aside_random(found, trial, judgement)
        if not all(each.agrees for each in found.values()):
            epsilon = self.reference.precision.epsilon
            for ulps in shakes if epsilon else ():
                ulps = max(ulps, _longest_sum(got) // VALUES_PER_ULP * trial.training)
                _widen(found, measure, got, run(ulps * epsilon))
                if all(each.agrees for each in found.values()):
                    break
        judgement.comparisons = list(found.values())
        _reorder_ties(judgement, measure, found)
        self._set_aside_harmless_layers(trial, judgement)
        return judgement

    def _applies(self, key: Key, got: Observations) -> bool:
        if key.subject == "gradient" and key.name in got.frozen:
            # A constant of a frozen graph need not train, but a trainable variable must.
            variables = self.reference.graph.model.variables.values()
            sources = self.script.recipes()[key.name].names
            return set(sources) <= {variable.key for variable in variables}
        return key in got.values

    def _compare(
        self,
        key: Key,
        trial: Trial,
        measure: _Measure,
        got: Observations,
        judgement: Judgement,
    ) -> Comparison:
        want = measure.want[key]
        error = measure.distance(key, got.values[key], want)
        tolerance = measure.tolerance(key)
        if key.subject == "statistic" and len(race := got.races.get(key.name, ())) > 1:
            # Each of TensorFlow's updates may or may not see each other one.
            size = float(np.abs(want.values).max()) or 1.0
            tolerance += (len(race) - 1) * sum(race) / size
            judgement.notes.append(
                "Where a batch norm runs more than once, TensorFlow's updates of its "
                "statistics race, and agree only as far as their order does not matter."
            )
        if key in got.alternatives and error is not None and error > tolerance:
            second = measure.distance(key, got.alternatives[key], want)
            if second is not None and second <= tolerance:
                error = second
                judgement.notes.append(
                    "Moving variances agree once PyTorch's factor n/(n-1) is taken out."
                )
        void = want.values.size == 0 or (
            not want.discrete and bool(np.isnan(want.values).all())
        )
        detail = NOTHING_TO_COMPARE if void else ""
        return Comparison(
            key.subject,
            key.name,
            key.tensor or ", ".join(self.script.recipes()[key.name].names),
            error,
            tolerance,
            agrees=error is not None and error <= tolerance,
            training=trial.training,
            discrete=want.discrete,
            informative=is_informative(want) and not has_nan(got.values[key]),
            detail=mismatch(got.values[key], want) if error is None else detail,
        )

    def _set_aside_random(
        self, found: dict[Key, Comparison], trial: Trial, judgement: Judgement
    ) -> None:
        """Leave out what depends on random numbers that the two sides do not share."""
        graph, training = self.reference.graph, trial.training
        random = graph.downstream(self.reference.unshared(training, judgement.seen))
        names = [port.name for port in self.script.record.outputs]
        outputs = dict(zip(names, graph.outputs[training]))
        for key in [key for key, each in found.items() if random and not each.agrees]:
            if key.subject == "output":
                if outputs[key.name].node not in random:
                    continue
                judgement.random_outputs.append(key.name)
            elif key.subject == "layer" and Tensor.parse(key.tensor).node not in random:
                continue
            del found[key]

    def _set_aside_harmless_layers(self, trial: Trial, judgement: Judgement) -> None:
        """A layer may hold other values than TensorFlow's if all after it is right.

        An edit can move work from one layer to the next, for instance.
        """
        found = judgement.comparisons
        if judgement.agrees or any(
            c.subject == "output" and not c.agrees for c in found
        ):
            return
        graph = self.reference.graph
        names = [port.name for port in self.script.record.outputs]
        outputs = dict(zip(names, graph.outputs[trial.training]))
        witnesses = [
            (
                outputs[each.name]
                if each.subject == "output"
                else Tensor.parse(each.tensor)
            )
            for each in found
            if each.subject in ("output", "layer")
            and each.agrees
            and each.informative
            and not each.discrete
        ]
        starts = [graph.name(tensor).node for tensor in witnesses]
        cleared = ancestors(graph.nodes, starts, controls=False)
        aside = {
            each.name
            for each in found
            if each.subject == "layer"
            and not each.agrees
            and Tensor.parse(each.tensor).node in cleared
        }
        if aside:
            judgement.comparisons = [
                c for c in found if c.subject != "layer" or c.name not in aside
            ]
            names = [each.name for each in found if each.name in aside]
            judgement.notes.append(
                f"TensorFlow has other values than layer {some(names)}, but what follows agrees."
            )


class _Measure:
    """`distance`, with the settings that one trial calls for."""

    def __init__(
        self, want: dict[Key, Observed], tolerance: float, gradients: Gradients | None
    ) -> None:
        self.want, self._tolerance = want, tolerance
        self._least = {
            "statistic": STATISTIC_TOLERANCE,
            "gradient": gradients.tolerance if gradients else 0,
        }
        # The libraries pass NaN through max and relu differently.
        self._skip_nan = any(map(has_nan, want.values()))
        sizes = [
            float(np.abs(np.nan_to_num(value.values)).max(initial=0))
            for key, value in want.items()
            if key.subject == "gradient"
        ]
        self._least_gradient = NEGLIGIBLE_GRADIENT * max(sizes, default=0)

    def tolerance(self, key: Key) -> float:
        if self.want[key].discrete:
            return NEAR_TIES if self._tolerance else 0
        return max(self._tolerance, self._least.get(key.subject, 0))

    def distance(self, key: Key, got: Observed, want: Observed) -> float | None:
        least = self._least_gradient if key.subject == "gradient" else 0
        return distance(got, want, least_scale=least, skip_nan=self._skip_nan)


def _longest_sum(got: Observations) -> int:
    """The most values that a batch norm took the statistics of, in one channel."""
    means = (
        (value, got.values.get(Key("statistic", f"{key.name}.running_mean")))
        for key, value in got.values.items()
        if key.subject == "layer"
    )
    counts = (
        math.prod(x.shape) // (mean.values.size or 1) for x, mean in means if mean
    )
    return max(counts, default=0)


def _credit_tails(
    found: dict[Key, Comparison], got: Observations, judgement: Judgement
) -> None:
    """A saturated output proves something if even its tiny values are TensorFlow's."""
    for key, want in judgement.outputs.items():
        if key in found and found[key].agrees and not found[key].informative:
            ours, theirs = tails(got.values[key]), tails(want)
            error = distance(ours, theirs) if ours and theirs else None
            agrees = error is not None and error <= found[key].tolerance
            if theirs and agrees and varies([theirs]):
                judgement.outputs[key] = theirs
                found[key] = dataclasses.replace(found[key], informative=True)


def _reorder_ties(
    judgement: Judgement, measure: _Measure, found: dict[Key, Comparison]
) -> None:
    """Round-off can reorder a ranked list. It must then still hold the same items."""
    for key, want in judgement.outputs.items():
        if (old := found.get(key)) is None or old not in judgement.unsettled:
            continue
        error = distance_in_any_order(judgement.seen.values[key], want)
        if error is not None and error <= (tolerance := measure.tolerance(key)):
            found[key] = dataclasses.replace(old, error=error, tolerance=tolerance)
            note = f"Output {key.name} has TensorFlow's items, with near ties in another order."
            judgement.notes.append(note)
    judgement.comparisons = list(found.values())


def _widen(
    found: dict[Key, Comparison],
    measure: _Measure,
    got: Observations,
    jittered: Observations,
) -> None:
    """Allow each value as much as round-off alone is seen to move it."""
    for key, comparison in found.items():
        if comparison.agrees or key not in jittered.values:
            continue
        moved, steady = jittered.values[key], got.values[key]
        tolerance = JITTER_MARGIN * (measure.distance(key, moved, steady) or 0)
        if moved.shape != steady.shape:  # round-off can add a box to a detector's list
            found[key] = dataclasses.replace(comparison, agrees=True, informative=False)
        elif comparison.error is not None and tolerance > comparison.tolerance:
            found[key] = dataclasses.replace(
                comparison,
                tolerance=tolerance,
                agrees=comparison.error <= tolerance,
                informative=comparison.informative and tolerance <= LOOSEST_PROOF,
                detail=WIDENED,
            )


def some(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")
