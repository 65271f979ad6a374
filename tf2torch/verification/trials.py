"""Choosing what to run, and running it."""

from __future__ import annotations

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
TIE_SHAKES = (64,) * 8  # in units in the last place
STEADYING = 10  # trials that there must be time for, to try other values at one size
SLOW = 0.01  # of the time limit. After such a run, one telling output is enough.
SWAMPED = "Some inputs were passed over, as round-off alone changes their outputs."
DRAWN = {
    True: "Dropout was switched off on both sides, and its rates compared apart.",
    False: "Both sides were given the same random numbers.",
}

Values = dict[Key, Observed]


class Trials:
    """Runs trials, and keeps what they found."""

    def __init__(self, judge: Judge, data: Inputs | None) -> None:
        self.judge, self._data = judge, data
        self.reference, self._candidate = judge.reference, judge.candidate
        self.record = judge.script.record
        self.rng = np.random.default_rng(0)
        self.spread = samples.SPREADS[0]  # the most telling, once a trial has run
        self.calls = CALLS_WITH_STATE if self.record.state else 1
        self.sizes: dict[bool, Sizes] = {}  # by mode, the first that ran
        self._first: dict[bool, tuple[Trial, Judgement]] = {}  # by mode
        self.outputs: dict[tuple[bool, str], list[Observed]] = {}  # TensorFlow's
        self.judgements: list[Judgement] = []
        self.shapes: list[str] = []
        self.is_made_up = data is None
        self.seconds = 0.0  # that one more trial is likely to take

    @property
    def agree(self) -> bool:
        return all(judgement.agrees for judgement in self.judgements)

    def vary(self) -> bool:
        """Whether any output was seen to depend on the input."""
        is_given = self._data is not None or not self.record.inputs
        return any(varies(each, alone=is_given) for each in self.outputs.values())

    def compare(self, training: bool, gradients: bool = False) -> bool:
        """Compare one mode, at the smallest size that TensorFlow accepts."""
        if self._data is not None:
            trial = Trial([self._data] * self.calls, training)
            try:
                want = self.reference.run(trial)
            except TensorFlowError as error:
                raise Unverifiable(
                    f"TensorFlow cannot run the graph on this data: {error}"
                ) from None
            self.keep(trial, self.judged(trial, want, gradients), "your data")
            return True
        choices = samples.size_choices(self.record, training)
        refusals, tried = [], []
        for sizes in choices:
            try:
                trial, judgement = self._judged_at(sizes, training, gradients)
            except TensorFlowError as error:
                refusals.append(error)
                continue
            tried.append((sizes, trial, judgement))
            if not judgement.is_swamped:
                break
        if not tried:
            raise Unverifiable(
                f"TensorFlow cannot run the graph on made-up input: {refusals[0]}"
            )
        self.sizes[training], trial, judgement = tried[-1]
        judgement.notes += [SWAMPED] * (len(tried) > 1)
        self.keep(trial, judgement, f"made-up {self.spread.label} values")
        return True

    def other_sizes(self, training: bool) -> list[Sizes]:
        choices = samples.size_choices(self.record, training)
        done = self.sizes.get(training)
        return choices[choices.index(done) + 1 :] if done is not None else []

    def compare_other_size(self, training: bool) -> bool:
        for sizes in self.other_sizes(training):
            try:
                trial, judgement = self._judged_at(sizes, training, gradients=False)
            except TensorFlowError:
                continue
            return self.keep_if_steady(
                trial, judgement, f"made-up {self.spread.label} values"
            )
        return False

    def compare_modes(self) -> None:
        """Look for signs that eval mode and train mode have changed places."""
        if len(self._first) == 2 and self.record.training_flags:
            (trial, evaluated), (_, trained) = self._first[False], self._first[True]
            faults = conduct.reversed_modes(evaluated, trained)
            faults = faults or conduct.reversed_norms(
                self._candidate, trial, evaluated.seen
            )
            self.judgements.append(Judgement(faults))

    def _judged_at(
        self, sizes: Sizes, training: bool, gradients: bool
    ) -> tuple[Trial, Judgement]:
        trial, want = self._most_telling(sizes, training)
        return trial, self.settled(sizes, self.spread, trial, want, gradients)

    def settled(
        self,
        sizes: Sizes,
        spread: Spread,
        trial: Trial,
        want: Values,
        gradients: bool = False,
    ) -> Judgement:
        """Judge a trial, and others like it where round-off may be to blame."""
        judgement = self.judged(trial, want, gradients)
        if judgement.is_swamped:
            steadier = self._steadier(sizes, spread, trial.training, gradients)
            spread, judgement = next(steadier, (spread, judgement))
        if judgement.agrees:
            return judgement
        redrawn = self._redrawn(sizes, spread, trial.training, gradients)
        return (
            redrawn
            if redrawn and self._is_near_tie(trial, want, gradients)
            else judgement
        )

    def _is_near_tie(self, trial: Trial, want: Values, gradients: bool) -> bool:
        """A fault that few inputs show stays put under a slight shake. A tie flips."""
        want = self.reference.confirm(trial, want)
        return self.judge.judge(trial, want, gradients, shakes=TIE_SHAKES).agrees

    def judged(self, trial: Trial, want: Values, gradients: bool = False) -> Judgement:
        start = time.monotonic()
        want = self.reference.confirm(trial, want)
        judgement = self.judge.judge(trial, want, gradients)
        seen, has_state = judgement.seen, bool(self.record.state)
        judgement.comparisons += conduct.side_effects(seen, trial.training, has_state)
        judgement.comparisons += self._draws(trial.training, want, judgement)
        self.seconds = time.monotonic() - start
        return judgement

    def _draws(
        self, training: bool, want: Values, judgement: Judgement
    ) -> list[Comparison]:
        # In eval mode TensorFlow may draw numbers that its flag then throws away.
        is_switched = self.record.modes != "inference" and not training
        if is_switched or self.judge.script.options.for_inference:
            return []
        return compare_draws(
            judgement.seen.drawn,
            self.reference.drawn(training, want),
            self.reference.graph.before_mask,
            training,
        )

    def attempt(self, trial: Trial) -> Values | None:
        try:
            return self.reference.run(trial)
        except TensorFlowError:
            return None

    def _most_telling(self, sizes: Sizes, training: bool) -> tuple[Trial, Values]:
        """Try spreads of values until TensorFlow's results are worth comparing."""
        tried, errors = [], []
        for spread in [self.spread] if self.judgements else samples.SPREADS:
            trial, start = self.draw(sizes, spread, training), time.monotonic()
            try:
                want = self.reference.run(trial)
            except TensorFlowError as error:
                errors.append(error)
                continue
            tried.append((_worth(want), spread, trial, want))
            clean, share, _ = tried[-1][0]
            is_slow = time.monotonic() - start > SLOW * self.reference.process.limit
            if clean and (share == 1 or (share and is_slow)):
                break
        if not tried:
            raise errors[0]
        _, self.spread, trial, want = max(tried, key=lambda each: each[0])
        return trial, want

    def _steadier(
        self, sizes: Sizes, first: Spread, training: bool, gradients: bool
    ) -> Iterator[tuple[Spread, Judgement]]:
        """Other inputs, on which round-off does not swamp an output."""
        for spread in dict.fromkeys([first, *samples.SPREADS]):
            if self.reference.process.seconds_left < STEADYING * self.seconds:
                return  # and leave the time to a larger size
            trial = self.draw(sizes, spread, training)
            want = self.attempt(trial)
            if want and _worth(want)[0] and _worth(want)[1]:
                judgement = self.judged(trial, want, gradients)
                if not judgement.unsettled:
                    yield spread, judgement

    def _redrawn(
        self, sizes: Sizes, spread: Spread, training: bool, gradients: bool
    ) -> Judgement | None:
        """A fault shows on other inputs too. A near tie that round-off flipped does not."""
        for _ in range(REDRAWS):
            trial = self.draw(sizes, spread, training)
            if not (want := self.attempt(trial)):
                return None
            judgement = self.judged(trial, want, gradients)
            if not judgement.agrees:
                return None
        judgement.notes.append(
            f"One input gave a mismatch, as a near tie can; {REDRAWS} more of the same size gave none."
        )
        return judgement

    def draw(self, sizes: Sizes, spread: Spread, training: bool) -> Trial:
        calls = [
            samples.made_up_inputs(self.record, sizes, spread, self.rng)
            for _ in range(self.calls)
        ]
        return Trial(calls, training)

    def keep_if_steady(
        self, trial: Trial, judgement: Judgement, origin: str | None
    ) -> bool:
        """For a further trial, which shows nothing either way if round-off swamps it."""
        if judgement.is_swamped:
            self.judgements.append(Judgement([], [SWAMPED]))
        else:
            self.keep(trial, judgement, origin)
        return not judgement.is_swamped

    def keep(self, trial: Trial, judgement: Judgement, origin: str | None) -> None:
        self.judgements.append(judgement)
        judgement.notes += [
            DRAWN[each.kind == "dropout"] for each in judgement.seen.drawn
        ]
        self._first.setdefault(trial.training, (trial, judgement))
        for key, value in judgement.outputs.items():
            self.outputs.setdefault((trial.training, key.name), []).append(value)
        if origin is None:
            return
        shapes = [
            f"{port.name} {[value.shape[axis] for axis in port.permutation or range(value.ndim)]}"
            for port, value in zip(self.record.inputs, trial.calls[0])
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
