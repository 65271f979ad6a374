"""Port the optimiser of a compiled Keras model."""

from __future__ import annotations

from typing import Any

from tf2torch.emit.printer import literal
from tf2torch.ir.dtypes import short_float
from tf2torch.sources.model import TfModel
from tf2torch.training.read import optimizers
from tf2torch.training.read.keras_layers import Config, class_and_config
from tf2torch.training.read.keras_losses import is_keras3, unported
from tf2torch.training.read.optimizers import Algorithm, Clip, Optimizer, Rate
from tf2torch.training.read.schedules import traced_rate

LONGEST_FORMULA = 4000  # characters of a config

_SCHEDULES = (
    *(
        "ExponentialDecay",
        "InverseTimeDecay",
        "PiecewiseConstantDecay",
        "PolynomialDecay",
    ),
    *("CosineDecay", "CosineDecayRestarts"),
)
_UNPORTED_OPTIONS = ("amsgrad", "use_ema", "gradient_accumulation_steps")
_CLIPS = {"clipnorm": "norm", "global_clipnorm": "global norm", "clipvalue": "value"}


def keras_optimizer(model: TfModel) -> Optimizer:
    compiled = model.keras_training_config or {}
    name, config = class_and_config(
        compiled.get("optimizer") or compiled.get("optimizer_config")
    )
    if options := [option for option in _UNPORTED_OPTIONS if config.get(option)]:
        raise unported(f"{options[0]} in its optimiser")
    algorithm, clips = _algorithm(name, config), _clips(config)
    trained = {node: v.key for node, v in model.variables.items() if v.trainable}
    differences = (
        _check_sparse(model, name, config, bool(clips))
        if _trains_embedding(model)
        else []
    )
    saved, count = model.keras_optimizer, len(algorithm.slots)
    slots = (
        {trained[node]: own for node, own in saved.slots.items()}
        if saved and count
        else {}
    )
    if any(len(own) < count for own in slots.values()):
        slots = {}  # it was saved before its first step
    step = saved.iterations if saved else 0
    return Optimizer(
        algorithm, clips, list(trained.values()), slots, step, step, differences
    )


def _is_legacy(config: Config) -> bool:
    """Whether it is of the optimisers from before Keras 2.11."""
    return "decay" in config


def _algorithm(name: str, config: Config) -> Algorithm:
    def number(key: str, default: float) -> float:
        return short_float(default if config.get(key) is None else config[key])

    rate = _rate(config, 0.01 if name == "sgd" else 0.001)
    epsilon, momentum = number("epsilon", 1e-7), number("momentum", 0)
    decay = number("weight_decay", 0.004 if name == "adamw" else 0)
    if name in ("adam", "adamw"):
        return optimizers.adam(
            rate, number("beta_1", 0.9), number("beta_2", 0.999), epsilon, decay
        )
    if decay:
        raise unported(f"weight_decay in {name}")
    if name == "sgd":
        return optimizers.keras_sgd(rate, momentum, bool(config.get("nesterov")))
    if name == "rmsprop":
        rho, centered = number("rho", 0.9), bool(config.get("centered"))
        if _is_legacy(config) and not momentum:
            return optimizers.legacy_rmsprop(rate, rho, epsilon, centered)
        return optimizers.rmsprop(rate, rho, momentum, epsilon, centered, initial=0)
    if name == "adagrad":
        initial = number("initial_accumulator_value", 0 if "lr" in config else 0.1)
        place = "outside" if _is_legacy(config) else "inside"
        return optimizers.adagrad(rate, initial, **{place: epsilon})
    if name == "adadelta":
        return optimizers.adadelta(rate, number("rho", 0.95), epsilon)
    raise unported(f"the optimiser {name!r}")


def _rate(config: Config, default: float) -> Rate:
    given = config.get("learning_rate", config.get("lr", default))
    decay = short_float(config.get("decay") or 0)
    if isinstance(given, dict) and decay:
        raise unported("both a schedule and `decay`")
    if isinstance(given, dict):
        return _traced_schedule(given)
    if decay:
        line = f"return {literal(short_float(given))} / (1 + {literal(decay)} * step)"
        return Rate(lines=(line,))
    return Rate(short_float(given))


def _traced_schedule(spec: Any) -> Rate:
    """Keras' own code builds the schedule's graph, which is then read like any other."""
    import tensorflow as tf
    import tf_keras

    if (kind := spec.get("class_name")) not in _SCHEDULES:
        raise unported(f"the learning-rate schedule {kind!r}")
    if len(str(spec)) > LONGEST_FORMULA:
        raise unported("a learning-rate schedule that is too long to print")
    with tf.Graph().as_default() as graph:
        step = tf.raw_ops.VariableV2(shape=(), dtype=tf.int64, name="step")
        rate = getattr(tf_keras.optimizers.schedules, kind)(**spec["config"])(
            tf.identity(step)
        )
    return traced_rate(graph.as_graph_def(), rate.name, "step")


def _clips(config: Config) -> list[Clip]:
    if config.get("clipnorm") and "name" not in config:
        raise unported(
            "the `clipnorm` of an early Keras, whose meaning its file does not tell"
        )
    limits = {
        kind: short_float(config[key])
        for key, kind in _CLIPS.items()
        if config.get(key)
    }
    if len(limits) > 1:
        raise unported("two kinds of gradient clipping")
    return [
        Clip(kind, (-n, n) if kind == "value" else (n,)) for kind, n in limits.items()
    ]


def _trains_embedding(model: TfModel) -> bool:
    return any(
        v.trainable and v.label.endswith("/embeddings")
        for v in model.variables.values()
    )


def _check_sparse(model: TfModel, name: str, config: Config, clips: bool) -> list[str]:
    """An embedding's gradient is a list of rows, which Keras does not always treat as dense."""
    if clips:
        raise unported("clipping of an embedding's sparse gradient")
    if name == "adadelta" or (_is_legacy(config) and config.get("momentum")):
        raise unported(
            f"{name} on an embedding, where it moves only the rows of each batch"
        )
    difference = (
        "Where a batch repeats a token, the optimiser squares the sum of its gradients, as "
        "Keras 2 does. Keras 3 on TensorFlow sums their squares."
    )
    return [difference] * (is_keras3(model) and name != "sgd")
