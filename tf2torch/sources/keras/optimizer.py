"""Read a Keras optimiser's config, and tie the values that it saved to their variables."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.keras.compiled import (
    Config,
    KerasOptimizer,
    LossScaling,
    SavedOptimizer,
    Spec,
    read_spec,
    unported,
)
from tf2torch.sources.model import TfModel, Variable

MOST_SCALARS = 8  # counts, rates and scales, which Keras lists before the slots
MOST_SLOTS = 5


def read_optimizer(training_config: Config | None) -> KerasOptimizer:
    config = training_config or {}
    spec = read_spec(config.get("optimizer") or config.get("optimizer_config") or "")
    scaling = None
    if spec.name.startswith("LossScaleOptimizer"):
        outer = spec.settings
        scaling = _loss_scaling(outer)
        spec = read_spec(outer.get("inner_optimizer") or outer.get("optimizer") or "")
    generation: Literal["standalone", "legacy", "new"] = "new"
    if spec.settings and "name" not in spec.settings:
        generation = "standalone"
    elif "decay" in spec.settings:
        generation = "legacy"
    return KerasOptimizer(spec, generation, scaling)


def _loss_scaling(settings: Config) -> LossScaling:
    if "loss_scale" in settings:  # up to TensorFlow 2.3
        old = read_spec(settings["loss_scale"]).settings
        scale = old.get("initial_loss_scale") or old.get("loss_scale_value")
        return LossScaling(scale or 2.0**15, old.get("increment_period"))
    steps = settings.get("dynamic_growth_steps") or 2000
    scale = settings.get("initial_scale") or 2.0**15
    return LossScaling(scale, steps if settings.get("dynamic", True) else None)


def arrange_slots(
    model: TfModel, orders: Sequence[Sequence[str]], saved: Sequence[Any]
) -> SavedOptimizer | None:
    """`saved` is the step count and other scalars, then the slots.

    `orders` lists the trainable variables in each order that the writer may have used,
    the likeliest first.
    """
    if not saved or not orders[0] or not set(orders[0]) <= set(model.variables):
        return None
    optimizer = read_optimizer(model.keras_training_config)
    is_scheduled = isinstance(optimizer.spec.settings.get("learning_rate"), dict)
    has_rate = model.keras_version >= (3,) and not is_scheduled
    if (
        optimizer.spec.name == "Nadam"
        and saved[2:]
        and saved[-2].shape != saved[-1].shape == ()
    ):
        saved = saved[:-1]  # Keras 3 may list the product of its momenta last
    leading = next((i for i, value in enumerate(saved) if value.shape), len(saved))
    for trainable in orders:
        variables = {name: model.variables[name] for name in trainable}
        for owners in _layouts(optimizer, model.keras_version, variables):
            count = len(saved) - len(owners)
            if 0 <= count <= min(leading, MOST_SCALARS) and all(
                _fits(value, variables[name], kind)
                for (kind, name), value in zip(owners, saved[count:])
            ):
                return _state(saved[:count], owners, saved[count:], has_rate)
    raise Refusal(
        "The optimiser's saved state cannot be matched to the trainable weights. Save the model again with `include_optimizer=False`, or convert without --training."
    )


def _fits(value: Any, variable: Variable, kind: str) -> bool:
    if kind == "padding":
        return bool(value.shape == (1,))
    return kind == "factor" or bool(value.shape == variable.shape)


def _layouts(
    optimizer: KerasOptimizer, version: tuple[int, ...], variables: dict[str, Variable]
) -> Iterator[list[tuple[str, str]]]:
    """Each way that Keras may have listed the slots, as their kinds and variables.

    Keras makes them in groups: it goes through the variables once for each group.
    """
    spec = optimizer.spec
    options = {"average": "use_ema", "accumulated": "gradient_accumulation_steps"}
    extras = [kind for kind, option in options.items() if spec.settings.get(option)]
    first = [extras] if version < (3, 10) else [[kind] for kind in extras]
    start = [(k, name) for group in first for name in variables for k in group]
    if spec.name in ("Adafactor", "Muon"):
        yield start + [
            (kind, name)
            for name, variable in variables.items()
            for kind in _own_slots(spec, version, variable)
        ]
    for count in range(MOST_SLOTS, -1, -1):
        for groups in _groups(optimizer, count):
            yield start + [(k, name) for g in groups for name in variables for k in g]
    yield []  # it was saved before its first step


def _groups(optimizer: KerasOptimizer, count: int) -> list[list[list[str]]]:
    """The ways to group `count` slots of each variable, the likelier first."""
    name, apart = optimizer.spec.name, [["slot"]] * count
    paired = [["slot"] * min(count, 2), *apart[2:]]  # AMSGrad's third comes after
    if optimizer.generation == "standalone":
        return [[["slot"], ["slot"], ["padding"]]] * (count == 3) + [apart]
    is_paired = name != "RMSprop" if optimizer.generation == "new" else name == "Ftrl"
    return [paired, apart] if is_paired else [apart, paired]


def _own_slots(spec: Spec, version: tuple[int, ...], variable: Variable) -> list[str]:
    if spec.name == "Muon":
        return ["slot"] * (2 if muon_uses_adam(spec.settings, variable) else 1)
    has_factors = len(variable.shape) > 1 or version >= (3,)
    return ["factor"] * 2 * has_factors + ["slot"]


def muon_uses_adam(settings: Config, variable: Variable) -> bool:
    """Muon orthogonalises only the matrices that it is not told to leave out."""
    patterns = list(settings.get("exclude_layers") or ())
    patterns += ["[Ee]mbedding"] * bool(settings.get("exclude_embeddings", True))
    return len(variable.shape) != 2 or named_by(patterns, variable.label)


def named_by(patterns: Sequence[str], name: str) -> bool:
    """Patterns come from the file, so only those that match quickly are taken."""
    for pattern in patterns:
        if (
            len(pattern) > 200
            or len(re.findall(r"[*+?{(]", pattern)) > 3
            or re.search(r"\)[*+{]", pattern)
        ):
            raise unported(f"the pattern {pattern!r:.200} in its optimiser")
    return any(re.search(pattern, name) for pattern in patterns)


def _state(
    scalars: Sequence[Any],
    owners: Sequence[tuple[str, str]],
    arrays: Sequence[Any],
    has_rate: bool,
) -> SavedOptimizer:
    slots: dict[str, tuple[Any, ...]] = {}
    extras: dict[str, dict[str, Any]] = {
        "average": {},
        "accumulated": {},
        "padding": {},
    }
    for (kind, name), array in zip(owners, arrays):
        if kind in extras:
            extras[kind][name] = array
        else:
            slots[name] = (*slots.get(name, ()), array)
    # Keras 3 lists a LossScaleOptimizer's count, rate, good steps and scale first.
    counts = [i for i, value in enumerate(scalars) if value.dtype.kind in "iu"]
    start = counts[-1] if counts else 0
    loss_scale = (float(scalars[3]), int(scalars[2])) if start == 4 else None
    own = scalars[start:]
    return SavedOptimizer(
        int(own[0]) if own else 0,
        slots,
        extras["average"],
        extras["accumulated"],
        float(own[1]) if has_rate and own[1:] else None,
        loss_scale,
    )
