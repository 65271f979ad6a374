"""Faults in how the module behaves, which agreeing with TensorFlow does not excuse.

TensorFlow is fed the training flag as the converter read it. If that reading is the wrong
way round, both sides train in eval mode, and agree.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tf2torch.contracts.verification import Comparison, Quantity
from tf2torch.sources.model import TfModel
from tf2torch.verification.generated import Script
from tf2torch.verification.judge import Judgement
from tf2torch.verification.measure import distance
from tf2torch.verification.observations import Observations, Trial

if TYPE_CHECKING:
    from torch import nn

    from tf2torch.verification.candidate import Candidate

REVERSED = "Is the training flag the wrong way round? See --training-flag"
COUPLING = 1e-3  # a sample that moves this much with its neighbours depends on them


def side_effects(
    seen: Observations, training: bool, has_state: bool
) -> list[Comparison]:
    found = [
        _fault("argument", name, "the module writes into it", training)
        for name in seen.overwritten
    ]
    if not training and not has_state:
        found += [_fault("statistic", n, "eval mode changes it") for n in seen.moved]
    return found


def thawed_weights(
    module: nn.Module, script: Script, model: TfModel
) -> list[Comparison]:
    """Parameters that would train, though TensorFlow keeps all their sources fixed."""
    variables = model.variables.values()
    fixed = {v.key for v in variables} - {v.key for v in variables if v.trainable}
    recipes = script.recipes() if fixed else {}
    return [
        _fault("gradient", name, "it trains, and TensorFlow's variable does not")
        for name, parameter in module.named_parameters()
        if parameter.requires_grad and name in recipes and recipes[name].names
        if fixed.issuperset(recipes[name].names)
    ]


def reversed_modes(evaluated: Judgement, trained: Judgement) -> list[Comparison]:
    """What eval mode does and train mode does not."""
    ours, theirs = evaluated.seen, trained.seen
    found = []
    if ours.moved and not theirs.moved:
        detail = f"eval mode changes it, and train mode does not. {REVERSED}"
        found.append(_fault("statistic", ours.moved[0], detail))
    dropping = [each for each in ours.drawn if each.kind == "dropout"]
    if dropping and not any(
        each.kind in ("dropout", "uniform") for each in theirs.drawn
    ):
        detail = f"it drops in eval mode, and nothing does in train mode. {REVERSED}"
        found.append(_fault("dropout", dropping[0].name, detail))
    return found


def reversed_norms(
    candidate: Candidate, trial: Trial, evaluated: Observations
) -> list[Comparison]:
    """Eval mode may mix the samples of a batch only if train mode does too."""
    name = _mixed_output(candidate, trial, evaluated)
    trained = Trial(trial.calls, training=True)
    if name is None or _mixed_output(candidate, trained, candidate.run(trained)):
        return []
    detail = f"it depends on the rest of the batch in eval mode only. {REVERSED}"
    return [_fault("output", name, detail)]


def _mixed_output(
    candidate: Candidate, trial: Trial, before: Observations
) -> str | None:
    """An output whose first sample changes when the last is replaced by a copy of it."""
    inputs = trial.calls[0]
    batch = len(inputs[0]) if inputs and inputs[0].ndim else 0
    if batch < 2:
        return None
    rows = [*range(batch - 1), 0]
    other = [x[rows] if x.shape[:1] == (batch,) else x for x in inputs]
    after = candidate.run(Trial([other], trial.training))
    for key, value in before.values.items():
        if key.subject == "output" and key.call == 0 and value.shape[:1] == (batch,):
            a, b = (
                each._replace(values=np.asarray(each.values[:1]))
                for each in (value, after.values[key])
            )
            if not before.unshared and (distance(a, b) or 0) > COUPLING:
                return key.name
    return None


def _fault(
    subject: Quantity, name: str, detail: str, training: bool = False
) -> Comparison:
    return Comparison(subject, name, "", None, 0, False, training, detail=detail)
