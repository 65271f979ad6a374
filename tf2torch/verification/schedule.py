"""Which checks a module gets, in the order of their worth, until time runs out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from tf2torch.contracts.record import Record
from tf2torch.contracts.verification import Check, Unverifiable
from tf2torch.verification import samples
from tf2torch.verification.more_trials import (
    compare_further,
    compare_other_batch,
    seek_variety,
)
from tf2torch.verification.process import Killed, ReferenceProcess, TensorFlowError
from tf2torch.verification.trials import Trials

LARGER = 4  # how many times as long as the last trial a larger one may take
RESERVED = 2 / 3  # of the time limit, which further inputs leave for the other checks


@dataclass
class Schedule:
    trials: Trials
    process: ReferenceProcess
    checks: list[Check] = field(default_factory=list)  # that ran and agreed
    missed: dict[str, str] = field(default_factory=dict)  # what did not run, and why

    def run(self, record: Record, modes: list[bool], gradients: bool) -> None:
        """`modes` holds True for train mode. The first has to run."""
        trials, first, last = self.trials, modes[0], modes[-1]
        trials.compare(first)
        self._passed("train" if first else "eval")
        if trials.other_sizes(first):
            self._extra("a second size", lambda: trials.compare_other_size(first))
        if samples.batch_name(record) and not record.state:
            self._extra("another batch size", lambda: compare_other_batch(trials))
        is_made_up = trials.is_made_up and record.inputs
        if is_made_up and not trials.vary():
            self._try(None, "other kinds of input", lambda: seek_variety(trials, first))
        if first != last or gradients:
            title = "train mode" if first != last else "gradients"
            check: Check | None = "train" if last else None
            if self._try(check, title, lambda: trials.compare(last, gradients)):
                trials.compare_modes()
                self._passed("gradients" if gradients else None)
        if is_made_up:
            title = "padded input, other branches and awkward sizes"
            self._try(
                "sizes", title, lambda: compare_further(trials, first, self._has_time)
            )

    def _has_time(self) -> bool:
        spare = self.process.seconds_left - RESERVED * self.process.limit
        return spare > LARGER * self.trials.seconds

    def _extra(self, title: str, step: Callable[[], bool]) -> None:
        if self._has_time():
            self._try("sizes", title, step)
        else:
            self.missed[title] = "the time limit left no room"

    def _try(self, check: Check | None, title: str, step: Callable[[], bool]) -> bool:
        if not self.trials.agree:
            return False
        try:
            ran = step()
        except Killed:
            raise
        except (Unverifiable, TensorFlowError) as obstacle:
            self.missed[title] = str(obstacle)
            self.trials.reference.reopen()
            return False
        self._passed(check if ran else None)
        return ran

    def _passed(self, check: Check | None) -> None:
        if check and check not in self.checks and self.trials.agree:
            self.checks.append(check)
