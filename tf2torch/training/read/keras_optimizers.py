"""Port the optimiser of a compiled Keras model, with its rate, clipping and state."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tf2torch.frontend.lifter import Subject
from tf2torch.ir.dtypes import short_float
from tf2torch.sources.keras.compiled import KerasOptimizer, SavedOptimizer, unported
from tf2torch.sources.keras.optimizer import muon_uses_adam, named_by
from tf2torch.sources.keras.tracing import from_concrete_function, plain_message
from tf2torch.sources.model import TfModel
from tf2torch.training.read.keras_algorithms import ALGORITHMS, Settings
from tf2torch.training.read.keras_embeddings import sparse_gradients
from tf2torch.training.read.keras_updates import Decay, KerasStep
from tf2torch.training.read.optimizers import Algorithm, Clip, Optimizer, Rate
from tf2torch.training.read.schedules import traced_rate

_DEFAULT_RATES = {"sgd": 0.01, "lion": 0.001, "schedulefreeadamw": 0.0025}
_DEFAULT_DECAYS = {"adamw": 0.004, "muon": 0.004}
# Every setting of Keras' own optimisers. Any other shows a class that borrows a name.
_SETTINGS = frozenset(
    [
        "name",
        "lr",
        "learning_rate",
        "decay",
        "epsilon",
        "clipnorm",
        "clipvalue",
        "global_clipnorm",
        "weight_decay",
        "use_ema",
        "ema_momentum",
        "ema_overwrite_frequency",
        "jit_compile",
        "is_legacy_optimizer",
        "loss_scale_factor",
        "gradient_accumulation_steps",
        "exclude_from_weight_decay",
        "momentum",
        "nesterov",
        "rho",
        "centered",
        "beta_1",
        "beta_2",
        "amsgrad",
        "adaptive_epsilon",
        "schedule_decay",
        "initial_accumulator_value",
        "learning_rate_power",
        "beta",
        "l1_regularization_strength",
        "l2_regularization_strength",
        "l2_shrinkage_regularization_strength",
        "beta_2_decay",
        "epsilon_1",
        "epsilon_2",
        "clip_threshold",
        "relative_step",
        "warmup_steps",
        "adam_beta_1",
        "adam_beta_2",
        "adam_weight_decay",
        "adam_lr_ratio",
        "muon_a",
        "muon_b",
        "muon_c",
        "ns_steps",
        "exclude_layers",
        "exclude_embeddings",
        "rms_rate",
    ]
)


def keras_optimizer(subject: Subject) -> tuple[Optimizer, KerasStep]:
    """The optimiser, and what Keras does around its class's update."""
    model = subject.model
    assert model.compiled is not None
    source, saved = model.compiled.optimizer, model.keras_optimizer
    name = _stock_name(source)
    step = saved.iterations if saved else 0
    made = step // (source.spec.settings.get("gradient_accumulation_steps") or 1)
    settings = Settings(source, _rate(source, saved), made)
    algorithm, clips = ALGORITHMS[name](settings), _clips(settings)
    trained = [v.key for v in model.variables.values() if v.trainable]
    decays = _decays(model, settings, trained)
    is_plain = [(decay.keys, decay.times_rate) for decay in decays] == [(trained, True)]
    if is_plain and name in ("adam", "adamw"):
        arguments = {**algorithm.arguments, "weight_decay": decays.pop().share}
        algorithm = replace(algorithm, arguments=arguments)
    groups = [(_adam_in_muon(model), {"use_adam": True})] if name == "muon" else []
    slots = _slots(model, algorithm)
    sparse = sparse_gradients(subject, settings, bool(clips))
    optimizer = Optimizer(
        algorithm,
        clips,
        trained,
        slots,
        step,
        made,
        differences=[*_unrecorded(model, settings), *sparse.differences],
        groups=groups,
        lookups=sparse.tables,
        lazy=sparse.tables * sparse.is_lazy,
    )
    return optimizer, KerasStep(subject, decays, sparse.statements)


def _stock_name(source: KerasOptimizer) -> str:
    spec = source.spec
    is_own = not spec.is_custom or (spec.package == "Addons" and _is_addons(source))
    if not is_own or spec.plain_name not in ALGORITHMS:
        raise unported(f"the {'custom ' * spec.is_custom}optimiser {spec.name!r:.200}")
    if unknown := sorted(spec.settings.keys() - _SETTINGS):
        raise unported(
            f"an optimiser named {spec.name} that is not Keras' own, as it has {unknown[0]!r:.200}"
        )
    return spec.plain_name


def _is_addons(source: KerasOptimizer) -> bool:
    """Only TensorFlow Addons had these classes before Keras' new optimisers."""
    return source.spec.name in ("AdamW", "SGDW") and source.generation == "legacy"


def _rate(source: KerasOptimizer, saved: SavedOptimizer | None) -> Rate:
    spec, config = source.spec, source.spec.settings
    default = _DEFAULT_RATES.get(spec.plain_name, 0.001)
    given = config.get("learning_rate", config.get("lr", default))
    if saved and saved.learning_rate is not None:
        given = saved.learning_rate
    # Nadam's `decay` is that of its momentum.
    decay = 0 if spec.plain_name == "nadam" else short_float(config.get("decay") or 0)
    if not (source.schedule or decay):
        return Rate(short_float(given))

    def rate(step: Any) -> Any:
        import tensorflow as tf

        floats = tf.cast(step, tf.float32)
        taken = step if source.generation == "new" else floats
        base = source.schedule(taken) if source.schedule else short_float(given)
        return base / (1 + decay * floats) if decay else tf.convert_to_tensor(base)

    return _traced(rate)


def _traced(rate: Any) -> Rate:
    """Keras' own code builds the schedule's graph, which is then read like any other."""
    import tensorflow as tf

    try:
        trace = tf.function(rate).get_concrete_function(
            tf.TensorSpec((), tf.int64, "step")
        )
    except Exception as error:  # the user's own code can raise anything
        cause = f"{plain_message(error):.600}"
        raise unported(f"a schedule that cannot be traced ({cause})") from error
    if trace.variables:
        raise unported("a schedule that reads a variable")
    traced = from_concrete_function(trace)
    assert traced.signature is not None
    (result,) = traced.signature.outputs.values()
    return traced_rate(traced.graph, result, "step")


def _clips(settings: Settings) -> list[Clip]:
    kinds = {"clipvalue": "value", "clipnorm": "norm", "global_clipnorm": "global norm"}
    if settings.optimizer.generation == "standalone":
        kinds = {"clipnorm": "global norm", "clipvalue": "value"}
    limits = ((kind, float(settings.get(key, 0))) for key, kind in kinds.items())
    return [
        Clip(kind, (-n, n) if kind == "value" else (n,)) for kind, n in limits if n > 0
    ]


def _decays(model: TfModel, settings: Settings, trained: list[str]) -> list[Decay]:
    assert model.compiled is not None
    source = settings.optimizer
    default = (
        None if source.spec.settings else _DEFAULT_DECAYS.get(source.spec.plain_name)
    )
    share, left_out = settings.get("weight_decay", default), model.compiled.undecayed
    if isinstance(share, dict):
        raise unported("a schedule of weight decay")
    patterns = settings.get("exclude_from_weight_decay", ())
    keys = [
        v.key
        for v in model.variables.values()
        if v.trainable
        and v.key not in left_out
        and not named_by(patterns, f"{v.label}:0")
    ]
    decays = [Decay(keys, share, times_rate=not _is_addons(source))]
    if source.spec.name == "Muon":
        adam = set(_adam_in_muon(model))
        shares = {False: share, True: settings.get("adam_weight_decay", default)}
        decays = [
            Decay([key for key in keys if (key in adam) == side], own, True)
            for side, own in shares.items()
        ]
    return [decay for decay in decays if decay.share and decay.keys]


def _adam_in_muon(model: TfModel) -> list[str]:
    assert model.compiled is not None
    config, variables = model.compiled.optimizer.spec.settings, model.variables.values()
    return [v.key for v in variables if v.trainable and muon_uses_adam(config, v)]


def _slots(model: TfModel, algorithm: Algorithm) -> dict[str, tuple[Any, ...]]:
    saved, count = model.keras_optimizer, len(algorithm.slots)
    slots = {}
    for node, own in saved.slots.items() if saved and count else ():
        if algorithm.kind == "KerasAdafactor":
            own = own[-1:]  # the product of the factors
        elif algorithm.kind == "KerasMuon" and len(own) == 1:
            own = (*own, np.zeros_like(own[0]))
        if len(own) < count:
            raise unported("an optimiser that saved fewer slots than its settings need")
        if node in model.variables:
            slots[model.variables[node].key] = own
    return slots


def _unrecorded(model: TfModel, settings: Settings) -> list[str]:
    source, saved = settings.optimizer, model.keras_optimizer
    is_file, has_rate = (
        model.path is not None,
        saved and saved.learning_rate is not None,
    )
    doubts = {
        "Keras does not save `exclude_from_weight_decay`, so every weight decays. If some "
        "were left out, pass the compiled model to `tf2torch.convert`.": is_file
        and settings.is_new
        and settings.get("weight_decay"),
        f"The file has only the optimiser's name, {source.spec.name!r}, so a rate that was "
        "set after `compile` is not in it.": not (source.spec.settings or has_rate),
        "Under `fit`, this Nadam shrinks the product of its momenta once for each weight, "
        "and Trainer once for each step. After ten steps both are near 0.": (
            source.spec.name == "Nadam"
            and settings.is_new
            and model.keras_version < (3,)
            and settings.steps < 10
        ),
        "The file does not hold the step count, so the rate's decay starts again.": (
            settings.get("decay") and saved and saved.slots and not saved.iterations
        ),
    }
    return [text for text, holds in doubts.items() if holds]
