"""The trials that follow once a module agrees on ordinary input."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from tf2torch.contracts.verification import OutOfTime
from tf2torch.verification import samples
from tf2torch.verification.inputs.further import further_inputs
from tf2torch.verification.judge import Judgement
from tf2torch.verification.measure import Observed, varies
from tf2torch.verification.observations import Trial
from tf2torch.verification.trials import Trials


def seek_variety(trials: Trials, training: bool) -> bool:
    """Outputs that have been constant so far get each other kind of input."""
    sizes = trials.sizes[training]
    for spread in [trials.spread, *samples.SPREADS] * 2:
        if trials.vary() or not trials.agree:
            break
        trial = trials.draw(sizes, spread, training)
        want = trials.attempt(trial) or {}
        # The module need not run where TensorFlow gives what it has given before.
        if any(
            varies([*trials.outputs[training, key.name], value])
            for key, value in want.items()
            if key.subject == "output"
        ):
            judgement = trials.settled(sizes, spread, trial, want)
            trials.keep(trial, judgement, f"made-up {spread.label} values")
    return True


def compare_further(
    trials: Trials, training: bool, has_time: Callable[[], bool]
) -> bool:
    """Padding, the other sides of conds, and awkward sizes. Says if there were sizes."""
    graph, record, sizes = trials.reference.graph, trials.record, 0
    cases = further_inputs(
        record,
        graph.nodes,
        graph.inputs,
        trials.spread,
        trials.rng,
        trials.sizes[training],
    )
    try:
        for case in cases:
            if not trials.agree:
                break
            if not has_time():
                raise OutOfTime("the time limit left no room")
            trial = Trial([case.inputs] * trials.calls, training)
            if not (want := trials.attempt(trial)):
                continue
            if case.purpose == "sizes":
                judgement = trials.settled(case.sizes, trials.spread, trial, want)
            else:
                judgement = trials.judged(trial, want)
            is_listed = case.purpose != "sizes" or not judgement.agrees
            kept = trials.keep_if_steady(
                trial, judgement, case.label if is_listed else None
            )
            sizes += kept and case.purpose == "sizes"
    finally:
        if sizes:
            note = f"Also ran at {sizes} more size{'s' * (sizes > 1)}."
            trials.judgements.append(Judgement([], [note]))
    return sizes > 0


def compare_other_batch(trials: Trials) -> bool:
    """TensorFlow runs only the fixed batch, so check that others give the same rows."""
    record, judge = trials.record, trials.judge
    name, fixed = samples.batch_name(record), record.freed_batch
    assert name is not None and fixed is not None
    whole, part = (3, 1) if fixed == 1 else (fixed, min(fixed - 1, 2))
    sizes = samples.size_choices(record)[0] | {name: whole}
    inputs = trials.draw(sizes, trials.spread, False).calls[0]
    last_rows = [
        value[-part:] if port.shape and port.shape[0] == name else value
        for port, value in zip(record.inputs, inputs)
    ]
    many, few = (judge.candidate.run(Trial([x], False)) for x in (inputs, last_rows))
    if many.unshared or any(each.kind != "dropout" for each in many.drawn):
        return False
    want = {
        key: rows
        for key, value in many.values.items()
        if key.subject == "output"
        and (rows := _last_rows(value, few.values[key], whole, part))
    }
    other = whole if fixed == 1 else part
    judgement = judge.judge(Trial([last_rows], False), want, seen=few)
    wrong = [
        dataclasses.replace(each, name=f"{each.name} at batch size {other}")
        for each in judgement.comparisons
        if not each.agrees
    ]
    same = bool(want) and not wrong and not judgement.unsettled
    note = f"The file fixes the batch size at {fixed}; a batch of {other} gave the same results row for row."
    trials.judgements.append(Judgement(wrong, [note] * same))
    return same


def _last_rows(many: Observed, few: Observed, whole: int, part: int) -> Observed | None:
    """The share of a whole batch's output that its last `part` samples gave."""
    if len(many.shape) != len(few.shape):
        return None
    axes = [axis for axis, size in enumerate(few.shape) if size != many.shape[axis]]
    if len(axes) != 1 or few.shape[axes[0]] != part or many.shape[axes[0]] != whole:
        return None
    return Observed(few.shape, many.values.take(range(-part, 0), axes[0]))
