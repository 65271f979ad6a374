"""A Keras model around the source's layers, compiled by Keras as the source was."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tf2torch.contracts.options import Options
from tf2torch.contracts.verification import Unverifiable
from tf2torch.sources.calls import unique
from tf2torch.sources.keras.config import refuse_code
from tf2torch.sources.keras.contents import read_contents
from tf2torch.sources.keras.layers import (
    adapted_normalizers,
    keras_weights,
    legal_names,
)
from tf2torch.sources.model import TfModel
from tf2torch.verification.trainer import older_keras
from tf2torch.verification.trainer.keras_saved_model import (
    checkpoint_variables,
    load_network,
)

TRAINING_METHODS = ("train_step", "compute_loss")
# What an optimiser in memory holds, and its config does not.
UNSAVED_SETTINGS = ("_exclude_from_weight_decay", "gradient_transformers")
METRICS = ("metrics", "weighted_metrics")


@dataclass
class Twin:
    model: TfModel
    network: Any  # the source's own, which is only ever traced
    compiled: Any  # calls it, and has an optimiser of its own
    weights: dict[str, Any]  # the network's variables, by the weight script's keys
    has_code: bool  # of the user's, which may need AutoGraph
    notes: list[str] = field(default_factory=list)

    @contextlib.contextmanager
    def traceable(self) -> Iterator[None]:
        with (
            legal_names(self.network),
            adapted_normalizers(self.network) as layers,
            older_keras.older_reductions(self.model, self.network),
        ):
            self._normalizers = layers
            yield

    def train_step(
        self, inputs: dict[str, Any], labels: dict[str, Any], shares: dict[str, Any]
    ) -> Any:
        """The loss of one update. The arguments go by the names of layers."""
        for layer in self._normalizers:
            layer.finalize_state()
        x = _arranged(self.network, "input", inputs)
        y = _arranged(self.network, "output", labels) if labels else None
        data = (x, y, _arranged(self.network, "output", shares)) if shares else (x, y)
        return self.compiled.train_step(data)["loss"]

    def optimizer_variables(self) -> list[Any]:
        return _variables_of(self.compiled.optimizer)

    def tallies(self) -> list[Any]:
        return [each for metric in self.compiled.metrics for each in metric.variables]


def compiled_twin(model: TfModel, options: Options) -> Twin:
    is_saved_model = model.keras_network is None
    network = load_network(model, options) if is_saved_model else model.keras_network
    compiled = _around(network)
    if model.path is None:
        _compile_like(compiled, network)
    else:
        _compile_as_saved(compiled, model, options)
    optimizer = compiled.optimizer
    _build(optimizer, network.trainable_weights)
    if is_saved_model:
        weights = checkpoint_variables(model, network, optimizer)
    else:
        weights = {w.label: w.variable for w in keras_weights(network).values()}
        if not (options.checkpoint or options.no_weights):
            saved = _saved_state(model, network)
            if older_keras.is_standalone(model):
                saved = older_keras.standalone_state(optimizer, saved)
            _restore(optimizer, saved)
    has_code = model.path is None or options.allow_code
    twin = Twin(model, network, compiled, weights, has_code)
    if older_keras.is_standalone(model):
        twin.notes.append(
            f"{model.written_by} does not run here, so tf-keras took the steps, adjusted for what has changed since."
        )
    return twin


def _package(network: Any) -> Any:
    if any(kind.__module__.startswith("tf_keras") for kind in type(network).__mro__):
        import tf_keras

        return tf_keras
    import keras

    return keras


def _around(network: Any) -> Any:
    package = _package(network)
    for name in TRAINING_METHODS:
        if getattr(type(network), name) is not getattr(package.Model, name):
            raise Unverifiable(f"the Keras model has a {name} of its own")

    class Around(package.Model):  # type: ignore[misc,name-defined]
        def __init__(self) -> None:
            # The policy decides whether `compile` scales the loss.
            super().__init__(autocast=False, dtype=network.dtype_policy)
            self.network = network
            self.built = True

        def call(self, x: Any, training: bool = False) -> Any:
            return self.network(x, training=training)

    around: Any = Around()
    vars(around)["output_names"] = getattr(network, "output_names", None)
    return around


def _compile_like(compiled: Any, network: Any) -> None:
    config = network.optimizer.get_config()
    if isinstance(config.get("learning_rate"), dict):  # which may be the user's class
        schedule = getattr(network.optimizer, "_learning_rate", None)
        config["learning_rate"] = schedule or network.optimizer.learning_rate
    optimizer = type(network.optimizer).from_config(config)
    for name, setting in vars(network.optimizer).items():
        if name.startswith(UNSAVED_SETTINGS):
            vars(optimizer)[name] = copy.copy(setting)
    if _package(network).__name__ == "keras":
        own = network._compile_loss
        loss, shares = (own._user_loss, own._user_loss_weights) if own else (None, None)
    else:
        own = network.compiled_loss
        loss, shares = own._user_losses, own._user_loss_weights
    compiled.compile(optimizer, loss, loss_weights=shares, jit_compile=False)


def _compile_as_saved(compiled: Any, model: TfModel, options: Options) -> None:
    """Metrics are left out: they train nothing, and often need code that no file holds."""
    config = copy.deepcopy(model.keras_training_config or {})
    config |= dict.fromkeys(METRICS)
    if not options.allow_code:
        refuse_code(config)
    package, is_standalone = _package(compiled), older_keras.is_standalone(model)
    if is_standalone:
        older_keras.standalone_settings(config["optimizer_config"]["config"])
    if "optimizer_config" not in config:
        arguments = package.utils.deserialize_keras_object(config)
    elif package.__name__ == "keras":
        from keras.src.legacy.saving import saving_utils

        arguments = saving_utils.compile_args_from_training_config(config)
    else:
        from tf_keras.src.saving.legacy import saving_utils

        arguments = saving_utils.compile_args_from_training_config(config)
    # The legacy Adagrad leaves a saved schedule as its config.
    rate = getattr(arguments["optimizer"], "_hyper", {}).get("learning_rate")
    if isinstance(rate, dict):
        schedule = package.optimizers.schedules.deserialize(rate)
        arguments["optimizer"].learning_rate = schedule
    if is_standalone:
        arguments["optimizer"].gradient_aggregator = older_keras.dense_gradients
    loss = arguments["loss"]
    compiled.compile(
        arguments["optimizer"],
        older_keras.early_losses(loss) if older_keras.is_early(model) else loss,
        loss_weights=arguments.get("loss_weights"),
        jit_compile=False,
    )


def _build(optimizer: Any, trained: list[Any]) -> None:
    optimizer = getattr(optimizer, "_optimizer", optimizer)  # under a loss scale
    (getattr(optimizer, "_create_all_weights", None) or optimizer.build)(trained)


def _variables_of(optimizer: Any) -> list[Any]:
    variables = optimizer.variables
    return list(variables() if callable(variables) else variables)


def _saved_state(model: TfModel, network: Any) -> list[Any]:
    if model.path is None:
        return [variable.numpy() for variable in _variables_of(network.optimizer)]
    return list(read_contents(model.path, with_optimizer=True).optimizer_state)


def _restore(optimizer: Any, saved: list[Any]) -> None:
    if any(value.shape for value in saved):
        optimizer.set_weights(saved)
        return
    for variable, value in zip(_variables_of(optimizer), saved):  # it has no slots yet
        variable.assign(value)


def _arranged(network: Any, side: str, given: dict[str, Any]) -> Any:
    """Values by name, in the structure of the network's "input" or "output"."""
    import tensorflow as tf

    tensors, values = getattr(network, f"{side}s", None), list(given.values())
    if not tensors:  # a subclassed model
        saved = side == "input" and getattr(network, "save_spec", lambda: None)()
        if saved:
            return tf.nest.pack_sequence_as(saved[0][0], values)
        return values[0] if len(values) == 1 else values
    structure = getattr(network, side, tensors[0])
    if isinstance(structure, dict) and given.keys() <= structure.keys():
        return given
    name = functools.partial(unique, taken=set())
    names = [name(tensor._keras_history[0].name) for tensor in tensors]
    if given.keys() <= set(names):
        # An output with no loss still needs something in its place.
        values = [given.get(each, values[0]) for each in names]
    return tf.nest.pack_sequence_as(structure, values)
