"""Plan the training of a compiled Keras model."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.options import Options
from tf2torch.frontend.build import choose_subject
from tf2torch.sources.keras.compiled import unported
from tf2torch.sources.model import TfModel
from tf2torch.training.read.keras_losses import keras_loss_code
from tf2torch.training.read.keras_optimizers import keras_optimizer
from tf2torch.training.read.keras_updates import KerasStep
from tf2torch.training.read.steps import Plan, TrainStep


def keras_plan(model: TfModel, options: Options) -> Plan:
    assert model.compiled is not None
    if options.loss:
        raise Refusal(
            "--loss names a tensor, and a Keras model has its compiled loss. Leave it out."
        )
    try:
        optimizer, decays = keras_optimizer(model)
    except (TypeError, ValueError, LookupError) as error:
        raise unported(
            f"settings that Keras' own classes do not have ({error})"
        ) from None
    if options.outputs:
        outputs = dict.fromkeys([*options.outputs, *model.compiled.outputs])
        options = replace(options, outputs=tuple(outputs))
    step = TrainStep(
        loss=partial(keras_loss_code, model),
        optimizers=[optimizer],
        wrap=KerasStep(model, decays),
    )
    return Plan(choose_subject(model, options), [step])
