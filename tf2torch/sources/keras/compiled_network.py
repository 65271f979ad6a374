"""Read how a Keras model that is held in memory, or was rebuilt from a file, is trained."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

from tf2torch.sources.keras.compiled import Compiled, LossScaling
from tf2torch.sources.keras.compiled_losses import (
    LAYER_LOSS,
    MASK,
    ambiguous_losses,
    keras_package,
    name_loss_outputs,
    output_losses,
    with_schedule,
)
from tf2torch.sources.keras.optimizer import arrange_slots, read_optimizer
from tf2torch.sources.model import TfModel

_OWN_TRAINING = ("train_step", "compute_loss")


@dataclass
class LossTracer:
    """Runs a model in a trace, and adds the masks and the losses that its layers leave."""

    network: Any
    # Whether the Keras that trained it divided activity penalties by the batch size.
    divides_activity: bool = True
    output_names: list[str] | None = None  # where the model returns a dict

    def __call__(self, run: Callable[[], Any]) -> tuple[Any, dict[str, Any]]:
        import tensorflow as tf

        layers = list(self.network._flatten_layers())
        with _undivided([] if self.divides_activity else layers):
            outputs = run()
        if isinstance(outputs, dict):
            self.output_names = sorted(k for k, v in outputs.items() if v is not None)
        results = (y for y in tf.nest.flatten(outputs) if y is not None)
        extras = {
            MASK.format(index): y._keras_mask
            for index, y in enumerate(results)
            if getattr(y, "_keras_mask", None) is not None
        }
        added = [
            tf.cast(tf.reduce_sum(loss) if loss.shape.rank else loss, tf.float32)
            for layer in layers
            for loss in getattr(layer, "_eager_losses", layer._losses)
            if tf.is_tensor(loss)
        ]
        total = sum(added[1:], added[0]) if added else tf.constant(0.0)
        return outputs, {**extras, LAYER_LOSS: total}


def tracer_for_file(network: Any, version: tuple[int, ...], config: Any) -> LossTracer:
    is_standalone = read_optimizer(config).generation == "standalone"
    return LossTracer(network, not (is_standalone or (3,) <= version < (3, 14)))


@contextlib.contextmanager
def _undivided(layers: list[Any]) -> Iterator[None]:
    """Multiply activity penalties by the batch size, which Keras now divides them by."""
    import tensorflow as tf

    def times_batch(penalty: Any) -> Any:
        return lambda x: penalty(x) * tf.cast(tf.shape(x)[0], x.dtype)

    own = {x: x.activity_regularizer for x in layers if x.activity_regularizer}
    try:
        for layer, penalty in own.items():
            layer.activity_regularizer = times_batch(penalty)
        yield
    finally:
        for layer, penalty in own.items():
            layer.activity_regularizer = penalty


def read_built_training(
    model: TfModel, tracer: LossTracer, trainable: list[str]
) -> None:
    """For a model that the caller compiled, whose optimiser may have changed since."""
    network, package = tracer.network, keras_package(model)
    optimizer = network.optimizer
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    rate = getattr(inner, "_hyper", {}).get("learning_rate")  # of a legacy optimiser
    rate = getattr(inner, "_learning_rate", None) if rate is None else rate
    losses = (
        network._compile_loss if model.keras_version >= (3,) else network.compiled_loss
    )
    schedule = rate if callable(rate) else None
    with contextlib.ExitStack() as stack:
        if schedule:  # which need not have a config
            stack.enter_context(
                mock.patch.object(schedule, "get_config", dict, create=True)
            )
        model.keras_training_config = {
            "loss_weights": getattr(losses, "_user_loss_weights", None),
            "optimizer": package.saving.serialize_keras_object(optimizer),
        }
    state = (
        optimizer.variables() if callable(optimizer.variables) else optimizer.variables
    )
    saved = arrange_slots(model, [trainable], [v.numpy() for v in state])
    if saved and getattr(optimizer, "dynamic", False):
        scale = float(optimizer.loss_scale), int(optimizer.dynamic_counter)
        saved = replace(saved, loss_scale=scale)
    model.keras_optimizer = saved
    compiled = _compiled(model, tracer, network.loss)
    undecayed = (key for key, v in _variables(model).items() if _is_undecayed(inner, v))
    spec = compiled.optimizer.spec
    if getattr(inner, "adaptive_epsilon", False):  # which its config leaves out
        spec = replace(spec, settings={**spec.settings, "adaptive_epsilon": True})
    model.compiled = replace(
        compiled,
        optimizer=replace(compiled.optimizer, spec=spec, schedule=schedule),
        undecayed=frozenset(undecayed),
    )


def read_file_training(model: TfModel, tracer: LossTracer) -> None:
    config = model.keras_training_config or {}
    compiled = _compiled(model, tracer, config.get("loss"))
    optimizer = with_schedule(model, compiled.optimizer)
    doubts = ambiguous_losses(model, config.get("loss"))
    # An archive records the optimiser from before `compile` wrapped it.
    policies = {layer.dtype_policy.name for layer in tracer.network._flatten_layers()}
    is_wrapped = bool(model.keras_optimizer and model.keras_optimizer.loss_scale)
    if model.keras_version < (3,) or not model.keras_optimizer:
        is_wrapped = "optimizer" in config and "mixed_float16" in policies
    if is_wrapped and not optimizer.scaling:
        optimizer = replace(optimizer, scaling=LossScaling(2.0**15, 2000))
    model.compiled = replace(
        compiled, optimizer=optimizer, differences=[*compiled.differences, *doubts]
    )


def _compiled(model: TfModel, tracer: LossTracer, loss: Any) -> Compiled:
    assert model.signature is not None
    network, keys = tracer.network, list(model.signature.outputs)
    losses = output_losses(model, loss, _named_outputs(tracer, keys, loss))
    losses, layer_loss = name_loss_outputs(model, losses)

    def penalties() -> list[Any]:
        if model.keras_version >= (3,):
            return list(network._get_regularization_losses())
        layers = network._flatten_layers()
        found = (penalty() for layer in layers for penalty in layer._callable_losses)
        return [each for each in found if each is not None]

    stock = keras_package(model).Model
    differences = [
        f"The model's own `{name}` is not ported: Trainer takes the step of Keras' `Model`."
        for name in _OWN_TRAINING
        if getattr(type(network), name) is not getattr(stock, name)
    ]
    variables = {
        key: v.value if model.keras_version >= (3,) else v
        for key, v in _variables(model).items()
    }
    optimizer = read_optimizer(model.keras_training_config)
    return Compiled(
        losses, optimizer, penalties, variables, layer_loss, differences=differences
    )


def _named_outputs(
    tracer: LossTracer, keys: list[str], loss: Any
) -> list[tuple[str, str]]:
    """A dict of losses goes by the keys of the model's dict, or else by its layers' names."""
    own = keys[: keys.index(LAYER_LOSS)]  # the masks follow
    names = tracer.output_names
    by_layer = isinstance(loss, dict) and "class_name" not in loss
    if (
        not names
        or len(names) != len(own)
        or (by_layer and not set(loss) <= set(names))
    ):
        names = own
    return list(zip(names, own))


def _variables(model: TfModel) -> dict[str, Any]:
    return {key: origin.variable for key, origin in model.keras_origins.items()}


def _is_undecayed(optimizer: Any, variable: Any) -> bool:
    if hasattr(optimizer, "_is_excluded_from_weight_decay"):  # Keras 3
        return bool(optimizer._is_excluded_from_weight_decay(variable))
    decays = getattr(optimizer, "_use_weight_decay", None)
    return decays is not None and not decays(variable)
