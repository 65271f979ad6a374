"""Choosing what to run, and running it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from tf2torch.contracts.verification import Comparison, Unverifiable
from tf2torch.verification import samples
from tf2torch.verification.judge import Judge, Judgement
from tf2torch.verification.measure import Observed, has_nan, is_informative
from tf2torch.verification.observations import Inputs, Key, Trial
from tf2torch.verification.process import TensorFlowError

if TYPE_CHECKING:
    from tf2torch.verification.samples import Sizes, Spread

SIZES_COMPARED = 2
CALLS_WITH_STATE = 3
REDRAWS = 2
RATE_TOLERANCE = 1e-3

Values = dict[Key, Observed]


class Trials:
    """Runs trials, and keeps what they found."""

    def __init__(self, judge: Judge, data: Inputs | None) -> None:
        self._judge, self._data = judge, data
        self._reference, self._candidate = judge.reference, judge.candidate
        self._record = judge.script.record
        self._rng = np.random.default_rng(0)
        self._spread: Spread | None = None
        self.judgements: list[Judgement] = []
        self.shapes: list[str] = []

    def compare(self, training: bool, thorough: bool = False) -> None:
        """Compare one mode: at two sizes, or with gradients and statistics at one."""
        if self._data is not None:
            trial = Trial([self._data] * self._calls(), training)
            try:
                want = self._reference.run(trial)
            except TensorFlowError as error:
                raise Unverifiable(
                    f"TensorFlow cannot run the graph on this data: {error}"
                ) from None
            self._keep(trial, self._judge.judge(trial, want, thorough), "your data")
            return
        for count, (sizes, trial, want) in enumerate(self._runnable(training), 1):
            judgement = self._judge.judge(trial, want, thorough)
            if not judgement.agrees:
                judgement = self._redrawn(sizes, training, thorough) or judgement
            assert self._spread is not None
            self._keep(trial, judgement, f"made-up {self._spread.label} values")
            if thorough or count == SIZES_COMPARED or not judgement.agrees:
                return

    def compare_other_batch(self) -> None:
        """TensorFlow runs only the fixed batch, so check that others give the same rows."""
        name, fixed = samples.batch_name(self._record), self._record.freed_batch
        if name is None or fixed is None or self._record.state:
            return
        whole, part = (3, 1) if fixed == 1 else (fixed, min(fixed - 1, 2))
        sizes = samples.size_choices(self._record)[0] | {name: whole}
        inputs = self._draw(sizes, self._spread or samples.SPREADS[0], False).calls[0]
        last_rows = [
            value[-part:] if port.shape and port.shape[0] == name else value
            for port, value in zip(self._record.inputs, inputs)
        ]
        many, few = (
            self._candidate.run(Trial([x], False)).values for x in (inputs, last_rows)
        )
        if self._candidate.draws_noise[False]:
            return
        want = {
            key: rows
            for key, value in many.items()
            if key.subject == "output"
            and (rows := _last_rows(value, few[key], whole, part))
        }
        other = whole if fixed == 1 else part
        judgement = self._judge.judge(Trial([last_rows], False), want, thorough=False)
        if not judgement.agrees:
            judgement.comparisons = [
                dataclasses.replace(each, name=f"{each.name} at batch size {other}")
                for each in judgement.comparisons
                if not each.agrees
            ]
        else:
            judgement.comparisons = []
            judgement.notes.append(
                f"The file fixes the batch size at {fixed}; a batch of {other} gave the same results row for row."
            )
        self.judgements.append(judgement)

    def compare_dropout(self, training: bool) -> None:
        """Each rate on either side must be one of the other side's."""
        masks = self._reference.masks(training)
        if masks:
            self.judgements.append(
                Judgement(
                    [],
                    [
                        "Dropout was switched off on both sides, and its rates compared apart."
                    ],
                )
            )
        if (
            self._candidate.draws_noise[training]
            or self._judge.script.options.for_inference
        ):
            return
        ours = self._candidate.dropout_rates
        theirs = {mask.node: mask.rate for mask in masks if mask.rate is not None}
        pairs = [(_nearest(ours, rate), node) for node, rate in theirs.items() if rate]
        if training and len(theirs) == len(masks) and not self._record.dropout_feeds:
            pairs += [
                (name, _nearest(theirs, rate)) for name, rate in ours.items() if rate
            ]
        found = []
        for name, node in dict.fromkeys(pairs):
            got, want = ours.get(name, 0.0), theirs.get(node, 0.0)
            error, detail = (
                abs(got - want),
                f"rate {got:.4g}, where TensorFlow has {want:.4g}",
            )
            agrees = error <= max(RATE_TOLERANCE, self._reference.precision.epsilon)
            found.append(
                Comparison(
                    "dropout",
                    name or "(none)",
                    node,
                    error,
                    RATE_TOLERANCE,
                    agrees,
                    training,
                    detail=detail,
                )
            )
        self.judgements.append(Judgement(found))

    def _runnable(self, training: bool) -> Iterator[tuple[Sizes, Trial, Values]]:
        """Each size that TensorFlow accepts, with inputs and its results."""
        refusals: list[TensorFlowError] = []
        choices = samples.size_choices(self._record, training)
        for sizes in choices:
            try:
                yield sizes, *self._most_telling(sizes, training)
            except TensorFlowError as error:
                refusals.append(error)
        if len(refusals) == len(choices):
            raise Unverifiable(
                f"TensorFlow cannot run the graph on made-up input: {refusals[0]}"
            )

    def _most_telling(self, sizes: Sizes, training: bool) -> tuple[Trial, Values]:
        """Try spreads of values until TensorFlow's results are worth comparing."""
        tried, errors = [], []
        for spread in [self._spread] if self._spread else samples.SPREADS:
            trial = self._draw(sizes, spread, training)
            try:
                want = self._reference.run(trial)
            except TensorFlowError as error:
                errors.append(error)
                continue
            tried.append((_worth(want), spread, trial))
            if tried[-1][0][:2] == (True, 1):
                self._spread = spread
                return trial, want
        if not tried:
            raise errors[0]
        _, self._spread, trial = max(tried, key=lambda each: each[0])
        return trial, self._reference.run(trial)

    def _redrawn(
        self, sizes: Sizes, training: bool, thorough: bool
    ) -> Judgement | None:
        """A fault shows on other inputs too. A near tie that round-off flipped does not."""
        assert self._spread is not None
        for _ in range(REDRAWS):
            trial = self._draw(sizes, self._spread, training)
            try:
                judgement = self._judge.judge(
                    trial, self._reference.run(trial), thorough
                )
            except TensorFlowError:
                return None
            if not judgement.agrees:
                return None
        judgement.notes.append(
            f"One input gave a mismatch, as a near tie can; {REDRAWS} more of the same size gave none."
        )
        return judgement

    def _calls(self) -> int:
        return CALLS_WITH_STATE if self._record.state else 1

    def _draw(self, sizes: Sizes, spread: Spread, training: bool) -> Trial:
        calls = [
            samples.made_up_inputs(self._record, sizes, spread, self._rng)
            for _ in range(self._calls())
        ]
        return Trial(calls, training)

    def _keep(self, trial: Trial, judgement: Judgement, origin: str) -> None:
        self.judgements.append(judgement)
        shapes = [
            f"{port.name} {[value.shape[axis] for axis in port.permutation or range(value.ndim)]}"
            for port, value in zip(self._record.inputs, trial.calls[0])
        ]
        mode = ", train mode" if trial.training else ""
        calls = f", {len(trial.calls)} calls in turn" if len(trial.calls) > 1 else ""
        self.shapes.append(f"{', '.join(shapes) or 'no input'} ({origin}{mode}{calls})")


def _worth(values: Values) -> tuple[bool, float, int]:
    """No NaN, then the share of telling outputs, then the number of telling values."""
    outputs = [value for key, value in values.items() if key.subject == "output"]
    outputs = [value for value in outputs if not value.discrete] or outputs
    share = sum(map(is_informative, outputs)) / len(outputs)
    clean = not any(map(has_nan, values.values()))
    return clean, share, sum(map(is_informative, values.values()))


def _last_rows(many: Observed, few: Observed, whole: int, part: int) -> Observed | None:
    """The share of a whole batch's output that its last `part` samples gave."""
    if len(many.shape) != len(few.shape):
        return None
    axes = [axis for axis, size in enumerate(few.shape) if size != many.shape[axis]]
    if len(axes) != 1 or few.shape[axes[0]] != part or many.shape[axes[0]] != whole:
        return None
    return Observed(few.shape, many.values.take(range(-part, 0), axes[0]))


def _nearest(rates: dict[str, float], rate: float) -> str:
    return min(rates, key=lambda name: abs(rates[name] - rate), default="")
