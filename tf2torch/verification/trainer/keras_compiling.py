"""Compile the twin of a Keras model as its source was, and give it the source's state."""

from __future__ import annotations

import contextlib
import copy
import re
from typing import Any
from unittest import mock

from tf2torch.contracts.options import Options
from tf2torch.sources.keras.config import entries
from tf2torch.sources.keras.needed_code import refuse_code
from tf2torch.sources.model import TfModel
from tf2torch.verification.trainer import older_keras

# What an optimiser in memory holds, and its config does not.
UNSAVED_SETTINGS = (
    "_exclude_from_weight_decay",
    "gradient_transformers",
    "adaptive_epsilon",
)
METRICS = ("metrics", "weighted_metrics")


def package_of(network: Any) -> Any:
    if any(kind.__module__.startswith("tf_keras") for kind in type(network).__mro__):
        import tf_keras

        return tf_keras
    import keras

    return keras


def inner_optimizer(optimizer: Any) -> Any:
    """The optimiser itself, from under any loss scale."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def compile_like(compiled: Any, network: Any) -> None:
    """For a model in memory."""
    package, source = package_of(network), network.optimizer
    optimizer = _copy_of(inner_optimizer(source))
    if source is not inner_optimizer(source):
        names = "dynamic", "initial_scale", "dynamic_growth_steps"
        settings = {
            name: getattr(source, name) for name in names if hasattr(source, name)
        }
        if getattr(source, "dynamic", False):  # Keras 2 lists no variable for it
            settings["initial_scale"] = float(source.loss_scale)
        optimizer = package.mixed_precision.LossScaleOptimizer(optimizer, **settings)
        if getattr(source, "dynamic", False):
            optimizer.dynamic_counter.assign(source.dynamic_counter)
    if package.__name__ == "keras":
        own = network._compile_loss
        loss, shares = (own._user_loss, own._user_loss_weights) if own else (None, None)
    else:
        own = network.compiled_loss
        loss, shares = own._user_losses, own._user_loss_weights
    compiled.compile(optimizer, loss, loss_weights=shares, jit_compile=False)


def _copy_of(source: Any) -> Any:
    rate = getattr(source, "_hyper", {}).get("learning_rate")
    rate = getattr(source, "_learning_rate", None) if rate is None else rate
    with contextlib.ExitStack() as stack:
        if callable(rate):  # the user's schedule need not have a config
            stack.enter_context(
                mock.patch.object(rate, "get_config", dict, create=True)
            )
        config = source.get_config()
    if callable(rate):
        config["learning_rate"] = rate
    optimizer = type(source).from_config(config)
    for name, setting in vars(source).items():
        if name.startswith(UNSAVED_SETTINGS):
            vars(optimizer)[name] = copy.copy(setting)
    return optimizer


def compile_as_saved(compiled: Any, model: TfModel, options: Options) -> None:
    """Metrics are left out: they train nothing, and often need code that no file holds."""
    import tensorflow as tf

    package = package_of(compiled)
    config: dict[str, Any] = copy.deepcopy(model.keras_training_config or {})
    config |= dict.fromkeys(METRICS)
    for entry in entries(config):
        # Keras takes what the user has registered by its name, and imports nothing.
        name = str(entry.get("registered_name"))
        if package.saving.get_registered_object(name):
            entry["module"] = None
    if not options.allow_code:
        refuse_code(config, package)
    if is_standalone := older_keras.is_standalone(model):
        older_keras.standalone_settings(config["optimizer_config"]["config"])
        config["loss"] = _renamed(config["loss"])
    arguments = _arguments(package, config)
    optimizer, loss = arguments["optimizer"], arguments["loss"]
    # Keras 3 leaves the name of the user's own loss in an HDF5 file as it is.
    given = package.saving.get_registered_object
    loss = tf.nest.map_structure(lambda x: (type(x) is str and given(x)) or x, loss)
    # The legacy Adagrad leaves a saved schedule as its config.
    if isinstance(rate := getattr(optimizer, "_hyper", {}).get("learning_rate"), dict):
        optimizer.learning_rate = package.optimizers.schedules.deserialize(rate)
    if is_standalone:
        optimizer.gradient_aggregator = older_keras.dense_gradients
    # An archive records the optimiser from before `compile` wrapped it.
    is_scaled = model.compiled and model.compiled.optimizer.scaling
    if is_scaled and optimizer is inner_optimizer(optimizer):
        own = package.optimizers.get(optimizer)
        optimizer = package.mixed_precision.LossScaleOptimizer(own)
    compiled.compile(
        optimizer,
        older_keras.early_losses(loss) if older_keras.is_early(model) else loss,
        loss_weights=arguments.get("loss_weights"),
        jit_compile=False,
    )


def _renamed(losses: Any) -> Any:
    import tensorflow as tf

    def renamed(name: Any) -> Any:
        return "cosine_similarity" if name in ("cosine", "cosine_proximity") else name

    return tf.nest.map_structure(renamed, losses)


def _arguments(package: Any, config: dict[str, Any]) -> Any:
    """Those of `compile`."""
    if "optimizer_config" not in config:
        return package.utils.deserialize_keras_object(config)
    if package.__name__ == "keras":
        from keras.src.legacy.saving import saving_utils as keras_utils

        return keras_utils.compile_args_from_training_config(config)
    from tf_keras.src.saving.legacy import saving_utils

    saved = config["optimizer_config"]
    name, settings = saved["class_name"].removeprefix("Addons>"), saved["config"]
    if name not in ("AdamW", "SGDW") or "decay" not in settings:
        return saving_utils.compile_args_from_training_config(config)
    plain = {**config, "optimizer_config": {"class_name": "SGD", "config": {}}}
    arguments = saving_utils.compile_args_from_training_config(plain)
    return arguments | {"optimizer": _addons_optimizer(name, settings)}


def _addons_optimizer(name: str, settings: dict[str, Any]) -> Any:
    """TensorFlow Addons runs on no supported Python. It took `wd * w` off before each step."""
    import tensorflow as tf
    import tf_keras

    share = settings.pop("weight_decay")
    spared = settings.pop("exclude_from_weight_decay", None) or ()
    base = getattr(tf_keras.optimizers.legacy, name.removesuffix("W"))

    class Decaying(base):  # type: ignore[misc,valid-type]
        def _resource_apply_dense(
            self, grad: Any, var: Any, apply_state: Any = None
        ) -> Any:
            is_spared = any(re.search(pattern, var.name) for pattern in spared)
            with tf.control_dependencies(
                [] if is_spared else [var.assign_sub(share * var)]
            ):
                return super()._resource_apply_dense(grad, var, apply_state)

    return Decaying.from_config(settings)


def build_optimizer(optimizer: Any, trained: list[Any]) -> None:
    optimizer = getattr(optimizer, "_optimizer", optimizer)  # under a loss scale
    (getattr(optimizer, "_create_all_weights", None) or optimizer.build)(trained)


def variables_of(optimizer: Any) -> list[Any]:
    variables = optimizer.variables
    return list(variables() if callable(variables) else variables)


def restore(optimizer: Any, saved: list[Any]) -> None:
    own = variables_of(optimizer)
    has_slots = any(value.shape for value in saved)
    if has_slots and len(own) != len(saved):
        # A legacy optimiser knows the other layouts that it has had.
        getattr(optimizer, "_optimizer", optimizer).set_weights(saved)
        return
    for variable, value in zip(own, saved):
        if tuple(variable.shape) == value.shape or has_slots:
            variable.assign(value)


def mend_nadam(optimizer: Any) -> None:
    """Have the Nadam of Keras 2.11 and later take the steps that it takes eagerly.

    It saves no product of its momenta, and in a graph it would shrink that product once
    for each weight.
    """
    optimizer = inner_optimizer(optimizer)
    if not hasattr(optimizer, "_u_product_counter"):
        return
    import tensorflow as tf

    steps = tf.range(1.0, min(float(optimizer.iterations), 200) + 1)
    momenta = optimizer.beta_1 * (1 - 0.5 * 0.96**steps)
    optimizer._u_product.assign(tf.reduce_prod(momenta))
    update_step, first = optimizer.update_step, dict[Any, Any]()

    def once(gradient: Any, variable: Any) -> Any:
        is_first = (
            first.setdefault(tf.compat.v1.get_default_graph(), variable) is variable
        )
        optimizer._u_product_counter = optimizer.iterations + (1 if is_first else 2)
        return update_step(gradient, variable)

    optimizer.update_step, optimizer.jit_compile = once, False
