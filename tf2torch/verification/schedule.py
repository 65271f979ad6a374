"""Which checks a module gets, in the order of their worth, until time runs out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from tf2torch.contracts.record import Record
from tf2torch.contracts.verification import Check, OutOfTime, Unverifiable
from tf2torch.verification import samples
from tf2torch.verification.process import Killed, ReferenceProcess, TensorFlowError
from tf2torch.verification.trials import Trials

LARGER = 4  # how many times as long as the last trial a larger one may take
SPARE = 0.5  # of the time limit, which further sizes leave for the checks that follow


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
            self._try(
                "sizes",
                "a second size",
                lambda: trials.compare_other_size(first),
                LARGER,
            )
        if samples.batch_name(record) and not record.state:
            self._try("sizes", "another batch size", trials.compare_other_batch, LARGER)
        if trials.is_made_up and record.inputs and not trials.vary():
            self._try(None, "other kinds of input", lambda: trials.seek_variety(first))
        if first != last or gradients:
            title = "train mode" if first != last else "gradients"
            check: Check | None = "train" if last else None
            if self._try(check, title, lambda: trials.compare(last, gradients)):
                trials.compare_modes()
                self._passed("gradients" if gradients else None)

    def _try(
        self, check: Check | None, title: str, step: Callable[[], bool], cost: float = 0
    ) -> bool:
        """A step with a `cost`, in trials, is left out unless there is time to spare."""
        process = self.process
        if not self.trials.agree:
            return False
        try:
            if (
                cost
                and cost * self.trials.seconds
                > process.seconds_left - SPARE * process.limit
            ):
                raise OutOfTime(f"the time limit is {process.limit:g} seconds")
            ran = step()
        except Killed:
            raise
        except (Unverifiable, TensorFlowError) as obstacle:
            self.missed[title] = str(obstacle)
            self.trials.recover()
            return False
        self._passed(check if ran else None)
        return ran

    def _passed(self, check: Check | None) -> None:
        if check and check not in self.checks and self.trials.agree:
            self.checks.append(check)
