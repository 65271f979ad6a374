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
from tf2torch.training.read.steps import Plan, TrainStep


def keras_plan(model: TfModel, options: Options) -> Plan:
    if model.compiled is None:
        raise unported(f"settings that a {model.format} does not hold in full")
    if options.loss:
        raise Refusal(
            "--loss names a tensor, and a Keras model has its compiled loss. Leave it out."
        )
    own = model.compiled
    if not (own.losses or own.layer_loss) and any(
        "train_step" in d for d in own.differences
    ):
        raise Refusal(
            "The model has no compiled loss, only a `train_step` of its own. Convert that step:\n"
            "  step = tf.function(model.train_step).get_concrete_function(data_spec)\n"
            '  tf2torch.convert((step, tf.train.Checkpoint(model=model)), "net.py", training=True)'
        )
    if options.outputs:
        outputs = dict.fromkeys([*options.outputs, *model.compiled.outputs])
        options = replace(options, outputs=tuple(outputs))
    subject = choose_subject(model, options)
    try:
        optimizer, wrap = keras_optimizer(subject)
    except (TypeError, ValueError, LookupError) as error:
        raise unported(
            f"settings that Keras' own classes do not have ({error})"
        ) from None
    loss = partial(keras_loss_code, model)
    return Plan(
        subject,
        [
            TrainStep(
                loss=loss,
                optimizers=[optimizer],
                wrap=wrap,
            )
        ],
    )
