"""From the judgements of all trials to one result."""

from __future__ import annotations

import dataclasses

from tf2torch.contracts.verification import Comparison, Status, Verification
from tf2torch.verification.judge import NOTHING_TO_COMPARE, Judgement, some
from tf2torch.verification.schedule import Schedule

TRY_DATA = "Try real input with --data"
_STATUSES: list[Status] = ["verified", "not verified", "differs"]


def conclude(schedule: Schedule, notes: list[str], reference: str) -> Verification:
    judgements = schedule.trials.judgements
    notes = [*notes, *(note for judgement in judgements for note in judgement.notes)]
    notes += [
        f"Did not compare {what}: {why}." for what, why in schedule.missed.items()
    ]
    if conds := schedule.trials.reference.one_sided():
        notes.append(f"No input reached the other side of the cond on {some(conds)}.")
    result = Verification(
        "verified",
        "",
        _worst([each for j in judgements for each in j.comparisons]),
        list(dict.fromkeys(schedule.trials.shapes)),
        list(dict.fromkeys(notes)),
        schedule.checks,
        reference,
    )
    if wrong := [each for each in result.comparisons if not each.agrees]:
        reason = _difference(result, wrong)
        return dataclasses.replace(result, status="differs", reason=reason)
    if doubt := _doubt(result, judgements, schedule.trials.vary()):
        return dataclasses.replace(
            result, status="not verified", reason=doubt, checks=[]
        )
    if not any(output.informative for output in result.outputs):
        telling = sum(layer.informative for layer in result.layers)
        result.notes.extend(
            [
                f"The outputs are saturated, so the result rests on {telling} of the inner layers."
            ]
            * bool(telling)
        )
    return result


def joined(result: Verification, trainer: Verification) -> Verification:
    """With what the Trainer's steps showed. The worse status wins."""
    worse = max(result, trainer, key=lambda each: _STATUSES.index(each.status))
    return Verification(
        worse.status,
        worse.reason,
        result.comparisons + trainer.comparisons,
        result.trials + trainer.trials,
        list(dict.fromkeys(result.notes + trainer.notes)),
        [*result.checks, "trainer"] if trainer.status == "verified" else result.checks,
        result.reference,
    )


def _doubt(result: Verification, judgements: list[Judgement], varies: bool) -> str:
    """Why agreeing in everything proves nothing, if that is so."""
    if random := dict.fromkeys(name for j in judgements for name in j.random_outputs):
        return f"random numbers go into {', '.join(random)}, and the two libraries cannot be given the same ones"
    if far := [each for judgement in judgements for each in judgement.unsettled]:
        mode = " in train mode" if far[0].training else ""
        return f"output {far[0].name}{mode} is far from TensorFlow's, but round-off alone moves it as far. {TRY_DATA}"
    if all(output.detail == NOTHING_TO_COMPARE for output in result.outputs):
        return (
            f"the outputs were empty or NaN on every input that was tried. {TRY_DATA}"
        )
    if not varies:
        return f"the outputs were constant on every input that was tried. {TRY_DATA}"
    telling = any(each.informative for each in result.outputs + result.layers)
    if not telling and (result.layers or any(each.error for each in result.outputs)):
        return f"the outputs were saturated or swamped by round-off on every input that was tried. {TRY_DATA}"
    return ""


def _worst(comparisons: list[Comparison]) -> list[Comparison]:
    """One comparison for each value, in the order in which the values first came."""
    groups: dict[object, list[Comparison]] = {}
    for each in comparisons:
        groups.setdefault(
            (each.subject, each.name, each.tensor, each.training), []
        ).append(each)
    return [
        dataclasses.replace(
            max(group, key=_severity),
            informative=any(each.informative for each in group),
        )
        for group in groups.values()
    ]


def _severity(comparison: Comparison) -> tuple[bool, bool, float]:
    return (
        not comparison.agrees,
        comparison.detail != NOTHING_TO_COMPARE,
        comparison.error or 0,
    )


def _difference(result: Verification, wrong: list[Comparison]) -> str:
    # A wrong rate also moves the layers after it, and says more than they do.
    rates = [each for each in wrong if each.subject == "dropout"]
    first = next(iter(rates), None) or result.first_divergence or wrong[0]
    if first.subject == "gradient":  # a fault spreads backward from the last wrong one
        first = [each for each in wrong if each.subject == "gradient"][-1]
    what = {
        "layer": f"the first layer to diverge is {first.name}",
        "statistic": f"the update of {first.name}",
        "gradient": f"the gradient of {first.name}",
        "draws": f"the {first.name} noise",
    }.get(first.subject, f"{first.subject} {first.name}")
    if first.error is None or first.subject == "dropout":
        how = first.detail
    elif first.discrete:
        how = f"{first.error:.2%} of its values differ"
    else:
        how = f"error {first.error:.1e}, where {first.tolerance:.0e} is allowed"
    node = f" (TensorFlow's {first.tensor})" if first.tensor else ""
    return f"{what}{node}{' in train mode' if first.training else ''}: {how}"
