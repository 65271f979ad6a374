"""From the judgements of all trials to one result."""

from __future__ import annotations

import dataclasses

from tf2torch.contracts.verification import Comparison, Status, Verification
from tf2torch.verification.judge import NOTHING_TO_COMPARE, Judgement

TRY_DATA = "Try real input with `tf2torch verify --data`"


def conclude(
    judgements: list[Judgement], trials: list[str], notes: list[str], has_weights: bool
) -> Verification:
    comparisons = _worst([each for j in judgements for each in j.comparisons])
    notes = [*notes, *(note for judgement in judgements for note in judgement.notes)]
    random = list(dict.fromkeys(name for j in judgements for name in j.random_outputs))
    result = Verification(
        "verified", "", comparisons, trials, list(dict.fromkeys(notes))
    )
    status: Status = "not verified"
    if wrong := [each for each in comparisons if not each.agrees]:
        status, reason = "differs", _difference(result, wrong)
    elif random:
        reason = f"random numbers go into {', '.join(random)}, and the two libraries draw different ones"
    elif any(output.informative for output in result.outputs):
        return result
    elif all(output.detail == NOTHING_TO_COMPARE for output in result.outputs):
        reason = (
            f"the outputs were empty or NaN on every input that was tried. {TRY_DATA}"
        )
    elif telling := sum(layer.informative for layer in result.layers):
        note = f"The outputs prove nothing on this input, so the result rests on {telling} of the inner layers."
        return dataclasses.replace(result, notes=[*result.notes, note])
    elif not has_weights and all(output.error == 0 for output in result.outputs):
        return result
    else:
        reason = f"the outputs were constant, saturated or swamped by round-off on every input that was tried. {TRY_DATA}"
    return dataclasses.replace(result, status=status, reason=reason)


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
    first = result.first_divergence or wrong[0]
    if first.subject == "gradient":  # a fault spreads backward from the last wrong one
        first = [each for each in wrong if each.subject == "gradient"][-1]
    what = {
        "layer": f"the first layer to diverge is {first.name}",
        "output": f"output {first.name}",
        "statistic": f"the update of {first.name}",
        "gradient": f"the gradient of {first.name}",
        "dropout": f"dropout {first.name}",
    }[first.subject]
    if first.error is None or first.subject == "dropout":
        how = first.detail
    elif first.discrete:
        how = f"{first.error:.2%} of its values differ"
    else:
        how = f"error {first.error:.1e}, where {first.tolerance:.0e} is allowed"
    node = f" (TensorFlow's {first.tensor})" if first.tensor else ""
    return f"{what}{node}{' in train mode' if first.training else ''}: {how}"
