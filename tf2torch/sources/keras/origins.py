"""Read what a Keras layer says about each of its weights."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from tf2torch.sources.keras.compiled import Origin, Spec, read_spec
from tf2torch.sources.keras.layers import KerasWeight


def read_origin(setting: Callable[[str], Any], weight: str) -> Origin:
    """`setting` looks up the layer's attribute or config entry, or gives None."""
    stem = weight.removesuffix(
        "_kernel"
    )  # "recurrent_kernel" has "recurrent_initializer"
    if stem == "kernel" and setting("depthwise_initializer"):
        stem = "depthwise"

    def spec(what: str) -> Spec | None:
        given = setting(f"{stem}_{what}")
        return None if given is None else read_spec(given)

    equation = setting("equation") if weight == "kernel" else None
    return Origin(
        spec("initializer"),
        spec("regularizer"),
        spec("constraint"),
        weight == "bias" and setting("unit_forget_bias") is True,
        equation if isinstance(equation, str) else None,
    )


def origins_of(weights: Iterable[KerasWeight]) -> dict[str, Origin]:
    """By key, for the weights of a model in memory."""
    return {weight.label: _origin_of(weight) for weight in weights}


def _origin_of(weight: KerasWeight) -> Origin:
    name = weight.label.rpartition("/")[2]
    origin = read_origin(lambda key: getattr(weight.layer, key, None), name)
    # `add_weight` takes a constraint that the layer need not keep.
    constraint = weight.variable.constraint
    spec = constraint and read_spec(constraint)
    return replace(origin, constraint=spec, variable=weight.variable)
