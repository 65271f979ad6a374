"""Choosing what to run, and running it."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterator

import numpy as np

from tf2torch.contracts.verification import Comparison, Unverifiable
from tf2torch.verification import conduct, samples
from tf2torch.verification.judge import Judge, Judgement
from tf2torch.verification.measure import Observed, has_nan, is_informative, varies
from tf2torch.verification.observations import Inputs, Key, Trial
from tf2torch.verification.process import TensorFlowError
from tf2torch.verification.randomness import compare_draws
from tf2torch.verification.samples import Sizes, Spread

CALLS_WITH_STATE = 3
REDRAWS = 2
DRAWN = {
    True: "Dropout was switched off on both sides, and its rates compared apart.",
    False: "Both sides were given the same random numbers.",
}

Values = dict[Key, Observed]


class Trials:
    """Runs trials, and keeps what they found."""

    def __init__(self, judge: Judge, data: Inputs | None) -> None:
        self._judge, self._data = judge, data
        self._reference, self._candidate = judge.reference, judge.candidate
        self._record = judge.script.record
        self._rng = np.random.default_rng(0)
        self._spread: Spread | None = None
        self._sizes: dict[bool, list[Sizes]] = {}  # by mode, those that have run
        self._first: dict[bool, tuple[Trial, Judgement]] = {}  # by mode
        self._outputs: dict[tuple[bool, str], list[Observed]] = {}  # TensorFlow's
        self.judgements: list[Judgement] = []
        self.shapes: list[str] = []
        self.is_made_up = data is None
        self.seconds = 0.0  # that one more trial is likely to take

    @property
    def agree(self) -> bool:
        return all(judgement.agrees for judgement in self.judgements)

    def recover(self) -> None:
        self._reference.reopen()

    def vary(self, training: bool | None = None) -> bool:
        """Whether any output, in one mode or in either, was seen to depend on the input."""
        is_given = self._data is not None or not self._record.inputs
        return any(
            varies(values, alone=is_given)
            for (mode, _), values in self._outputs.items()
            if training in (None, mode)
        )

    def compare(self, training: bool, gradients: bool = False) -> bool:
        """Compare one mode, at the smallest size that TensorFlow accepts."""
        if self._data is not None:
            trial = Trial([self._data] * self._calls(), training)
            try:
                want = self._reference.run(trial)
            except TensorFlowError as error:
                raise Unverifiable(
                    f"TensorFlow cannot run the graph on this data: {error}"
                ) from None
            self._keep(trial, self._judged(trial, want, gradients), "your data")
            return True
        refusals = []
        for sizes in samples.size_choices(self._record, training):
            try:
                self._compare_at(sizes, training, gradients)
                self._sizes[training] = [*self._sizes.get(training, ()), sizes]
                return True
            except TensorFlowError as error:
                refusals.append(error)
        raise Unverifiable(
            f"TensorFlow cannot run the graph on made-up input: {refusals[0]}"
        )

    def other_sizes(self, training: bool) -> list[Sizes]:
        choices = samples.size_choices(self._record, training)
        done = self._sizes.get(training)
        return choices[choices.index(done[-1]) + 1 :] if done else []

    def compare_other_size(self, training: bool) -> bool:
        for sizes in self.other_sizes(training):
            try:
                self._compare_at(sizes, training, gradients=False)
                return True
            except TensorFlowError:
                continue
        return False

    def seek_variety(self, training: bool) -> bool:
        """Outputs that have been constant so far get each other kind of input."""
        assert self._spread is not None
        sizes = self._sizes[training][0]
        for spread in dict.fromkeys([self._spread, *samples.SPREADS]):
            if self.vary(training) or not self.agree:
                break
            for trial in (self._draw(sizes, spread, training) for _ in range(2)):
                if not self.vary(training) and (want := self._try(trial)):
                    self._keep_if_new(sizes, spread, trial, want)
        return True

    def compare_other_batch(self) -> bool:
        """TensorFlow runs only the fixed batch, so check that others give the same rows."""
        name, fixed = samples.batch_name(self._record), self._record.freed_batch
        assert name is not None and fixed is not None
        whole, part = (3, 1) if fixed == 1 else (fixed, min(fixed - 1, 2))
        sizes = samples.size_choices(self._record)[0] | {name: whole}
        inputs = self._draw(sizes, self._spread or samples.SPREADS[0], False).calls[0]
        last_rows = [
            value[-part:] if port.shape and port.shape[0] == name else value
            for port, value in zip(self._record.inputs, inputs)
        ]
        many, few = (
            self._candidate.run(Trial([x], False)) for x in (inputs, last_rows)
        )
        if many.unshared or any(each.kind != "dropout" for each in many.drawn):
            return False
        want = {
            key: rows
            for key, value in many.values.items()
            if key.subject == "output"
            and (rows := _last_rows(value, few.values[key], whole, part))
        }
        other = whole if fixed == 1 else part
        judgement = self._judge.judge(Trial([last_rows], False), want)
        wrong = [
            dataclasses.replace(each, name=f"{each.name} at batch size {other}")
            for each in judgement.comparisons
            if not each.agrees
        ]
        same = bool(want) and not wrong and not judgement.unsettled
        note = f"The file fixes the batch size at {fixed}; a batch of {other} gave the same results row for row."
        self.judgements.append(Judgement(wrong, [note] * same))
        return same

    def compare_modes(self) -> None:
        """Look for signs that eval mode and train mode have changed places."""
        if len(self._first) == 2 and self._record.training_flags:
            (trial, evaluated), (_, trained) = self._first[False], self._first[True]
            faults = conduct.reversed_modes(evaluated, trained)
            faults = faults or conduct.reversed_norms(self._candidate, trial)
            self.judgements.append(Judgement(faults))

    def _compare_at(self, sizes: Sizes, training: bool, gradients: bool) -> None:
        trial, want = self._most_telling(sizes, training)
        assert self._spread is not None
        self._settle(sizes, self._spread, trial, want, gradients)

    def _keep_if_new(
        self, sizes: Sizes, spread: Spread, trial: Trial, want: Values
    ) -> None:
        """The module need not run where TensorFlow gives what it has given before."""
        for key, value in want.items():
            earlier = self._outputs.get((trial.training, key.name), [])
            if key.subject == "output" and varies([*earlier, value]):
                return self._settle(sizes, spread, trial, want, gradients=False)

    def _settle(
        self, sizes: Sizes, spread: Spread, trial: Trial, want: Values, gradients: bool
    ) -> None:
        judgement = self._judged(trial, want, gradients)
        if judgement.agrees and judgement.unsettled:
            spread, judgement = next(
                self._steadier(sizes, spread, trial.training, gradients),
                (spread, judgement),
            )
        if not judgement.agrees:
            judgement = (
                self._redrawn(sizes, spread, trial.training, gradients) or judgement
            )
        self._keep(trial, judgement, f"made-up {spread.label} values")

    def _judged(self, trial: Trial, want: Values, gradients: bool) -> Judgement:
        start = time.monotonic()
        want = self._reference.confirm(trial, want)
        judgement = self._judge.judge(trial, want, gradients)
        seen, has_state = judgement.seen, bool(self._record.state)
        judgement.comparisons += conduct.side_effects(seen, trial.training, has_state)
        judgement.comparisons += self._draws(trial.training, want, judgement)
        self.seconds = time.monotonic() - start
        return judgement

    def _draws(
        self, training: bool, want: Values, judgement: Judgement
    ) -> list[Comparison]:
        # In eval mode TensorFlow may draw numbers that its flag then throws away.
        is_switched = self._record.modes != "inference" and not training
        if is_switched or self._judge.script.options.for_inference:
            return []
        return compare_draws(
            judgement.seen.drawn,
            self._reference.drawn(training, want),
            self._reference.graph.before_mask,
            training,
        )

    def _try(self, trial: Trial) -> Values | None:
        try:
            return self._reference.run(trial)
        except TensorFlowError:
            return None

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
            tried.append((_worth(want), spread, trial, want))
            if tried[-1][0][:2] == (True, 1):
                break
        if not tried:
            raise errors[0]
        _, self._spread, trial, want = max(tried, key=lambda each: each[0])
        return trial, want

    def _steadier(
        self, sizes: Sizes, first: Spread, training: bool, gradients: bool
    ) -> Iterator[tuple[Spread, Judgement]]:
        """Other inputs, on which round-off does not swamp an output."""
        for spread in dict.fromkeys([first, *samples.SPREADS]):
            trial = self._draw(sizes, spread, training)
            want = self._try(trial)
            if want and _worth(want)[0] and _worth(want)[1]:
                judgement = self._judged(trial, want, gradients)
                if not judgement.unsettled:
                    yield spread, judgement

    def _redrawn(
        self, sizes: Sizes, spread: Spread, training: bool, gradients: bool
    ) -> Judgement | None:
        """A fault shows on other inputs too. A near tie that round-off flipped does not."""
        for _ in range(REDRAWS):
            trial = self._draw(sizes, spread, training)
            if not (want := self._try(trial)):
                return None
            judgement = self._judged(trial, want, gradients)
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
        judgement.notes += [
            DRAWN[each.kind == "dropout"] for each in judgement.seen.drawn
        ]
        self._first.setdefault(trial.training, (trial, judgement))
        for key, value in judgement.outputs.items():
            self._outputs.setdefault((trial.training, key.name), []).append(value)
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
