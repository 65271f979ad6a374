"""From the comparisons of a Trainer's steps to one result."""

from __future__ import annotations

import dataclasses

from tf2torch.contracts.verification import Comparison, Verification
from tf2torch.verification.trainer.judging import WIDENED, Judgement
from tf2torch.verification.trainer.left_behind import left_behind
from tf2torch.verification.trainer.runnable import RunnableGraph
from tf2torch.verification.trainer.steps import TrainingGraph
from tf2torch.verification.trainer.tensorflow_run import Course, TensorFlowRun

ORDER = ("loss", "change", "slot")  # from a fault's first sign to its last


def conclude(
    judgement: Judgement,
    course: Course,
    graph: TrainingGraph,
    reference: TensorFlowRun,
    trial: str,
) -> Verification:
    comparisons = _worst(list(judgement.comparisons.values()))
    left, runnable = (
        left_behind(judgement, course, graph, reference),
        reference.runnable,
    )
    notes = [
        *graph.notes,
        *judgement.notes,
        *_notes(comparisons, left.harmless, runnable),
    ]
    result = Verification("verified", "", comparisons, [trial], notes)
    wrong = [
        (key, each) for key, each in judgement.comparisons.items() if not each.agrees
    ]
    if graph.missed:
        reason = f"the graph also trains with {graph.missed[0]!r}, for which the Trainer has no step"
    elif left.unheld:
        reason = f"the train op also trains {_some(left.unheld)}, which the module does not hold"
    elif wrong and runnable.chance.unshared:
        reason = f"the training step draws random numbers at {runnable.chance.unshared[0]!r}, and the two libraries draw different ones"
        agreeing = [each for each in comparisons if each.agrees]
        return Verification("not verified", reason, agreeing, [trial], notes)
    elif wrong:
        # A slot's subjects have no step of their own.
        _, first = min(wrong, key=lambda p: (p[0].quantity == "slot", p[0].moment))
        reason = _difference(first)
    elif left.faults:
        reason = left.faults[0]
    elif _proves_nothing(judgement, course):
        reason = "the training steps moved no weight by more than round-off. Give a real batch, with its labels, to --data"
        return dataclasses.replace(result, status="not verified", reason=reason)
    else:
        return result
    return dataclasses.replace(result, status="differs", reason=reason)


def _worst(comparisons: list[Comparison]) -> list[Comparison]:
    """One comparison for each value, over all steps."""
    groups: dict[tuple[str, str], list[Comparison]] = {}
    for each in sorted(comparisons, key=lambda each: ORDER.index(each.subject)):
        groups.setdefault((each.subject, each.name), []).append(each)
    return [
        dataclasses.replace(
            max(group, key=lambda c: (not c.agrees, c.informative, c.error or 0)),
            informative=any(each.informative for each in group),
        )
        for group in groups.values()
    ]


def _difference(first: Comparison) -> str:
    what = {
        "loss": "the Trainer's loss",
        "change": f"the Trainer's update of {first.name}",
        "slot": f"the Trainer's state {first.name}",
    }[first.subject]
    size = f" (error {first.error:.1e}, tolerance {first.tolerance:.0e})"
    return f"{what} {first.detail}" + size * (not first.discrete)


def _proves_nothing(judgement: Judgement, course: Course) -> bool:
    """Whether some method moved no trained weight far enough to tell right from wrong."""
    telling = {
        course.calls[key.moment][0].method
        for key, each in judgement.comparisons.items()
        if key.quantity == "change"
        and each.informative
        and key.name in judgement.parameters
    }
    return any(s.training_writes and s.method not in telling for s, _ in course.calls)


def _notes(
    comparisons: list[Comparison], unkept: list[str], runnable: RunnableGraph
) -> list[str]:
    notes = []
    if unkept:
        notes.append(
            f"The train op also moves {_some(unkept)}, which the Trainer does not keep."
        )
    blurred = [
        each.name
        for each in comparisons
        if each.subject == "change" and each.detail == WIDENED and not each.informative
    ]
    if blurred:
        notes.append(f"The updates of {_some(blurred)} are mostly round-off.")
    if runnable.chance.draws.ops:
        notes.append(
            "In the training steps, both sides took the same random numbers, and dropout scaled but dropped nothing."
        )
    return notes


def _some(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")
