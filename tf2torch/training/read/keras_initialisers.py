"""The distribution that each of Keras' initialisers draws from."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace

from tf2torch.sources.keras.compiled import Origin, Spec

# The standard deviation of a unit normal that is cut at two deviations.
TRUNCATED_STD = 0.87962566103423978


@dataclass(frozen=True)
class Initialiser:
    """`draw * scale + shift`, where a uniform draw lies in [0, 1)."""

    # "constant", "uniform", "normal", "truncated", "orthogonal" or "identity"
    kind: str
    scale: float = 0.0
    shift: float = 0.0
    unit_forget_bias: bool = False  # the second quarter is ones


def keras_initialiser(
    origin: Origin, shape: tuple[int, ...], version: tuple[int, ...]
) -> Initialiser | None:
    """`version` is that of the Keras that built the model."""
    if (spec := origin.initializer) is None or spec.is_custom:
        return None
    try:
        found = _plain(spec) or _by_fans(spec, _fans(origin, shape, version), version)
    except (TypeError, ValueError, LookupError):  # a custom class under a stock name
        return None
    return found and replace(found, unit_forget_bias=origin.unit_forget_bias)


def _plain(spec: Spec) -> Initialiser | None:
    def number(key: str, default: float) -> float:
        return float(spec.settings.get(key, default))

    name = spec.plain_name.removesuffix("initializer")
    if name in ("zeros", "ones", "constant"):
        return Initialiser("constant", shift=number("value", name == "ones"))
    if name in ("randomuniform", "uniform"):
        low, high = number("minval", -0.05), number("maxval", 0.05)
        return Initialiser("uniform", high - low, low)
    if name in ("randomnormal", "normal", "truncatednormal"):
        kind = "truncated" if name == "truncatednormal" else "normal"
        return Initialiser(kind, number("stddev", 0.05), number("mean", 0))
    if name in ("orthogonal", "identity"):
        return Initialiser(name, number("gain", 1))
    return None


def _fans(
    origin: Origin, shape: tuple[int, ...], version: tuple[int, ...]
) -> tuple[int, int]:
    assert origin.initializer is not None
    inputs, outputs = map(
        origin.initializer.settings.get, ("input_axes", "output_axes")
    )
    if origin.equation and version >= (3, 15) and None in (inputs, outputs):
        # From then on, an EinsumDense's kernel counts as the matrix that it stands for.
        kernel, _, result = origin.equation.partition(",")[2].partition("->")
        outputs = [axis for axis, letter in enumerate(kernel) if letter in result]
        inputs = [axis for axis in range(len(kernel)) if axis not in outputs]
    if inputs is not None and outputs is not None:
        return math.prod(shape[i] for i in inputs), math.prod(shape[i] for i in outputs)
    window, sizes = math.prod(shape[:-2]), (shape or (1,)) * 2
    return window * sizes[-2], window * sizes[-1]


def _by_fans(
    spec: Spec, fans: tuple[int, int], version: tuple[int, ...]
) -> Initialiser | None:
    if named := re.fullmatch("(glorot|he|lecun)(uniform|normal)", spec.plain_name):
        mode = "fan_avg" if named[1] == "glorot" else "fan_in"
        scale, distribution = 2.0 if named[1] == "he" else 1.0, named[2]
    elif spec.plain_name == "variancescaling":
        scale = float(spec.settings.get("scale", 1))
        mode, distribution = spec.settings["mode"], spec.settings["distribution"]
    else:
        return None
    fan = {"fan_in": fans[0], "fan_out": fans[1], "fan_avg": sum(fans) / 2}[mode]
    std = math.sqrt(scale / max(1, fan))
    if distribution == "uniform":
        return Initialiser("uniform", std * math.sqrt(12), -std * math.sqrt(3))
    if distribution == "untruncated_normal" or version < (2,):
        return Initialiser("normal", std)
    # Only from Keras 2.2 is the deviation that of the normal after it is cut.
    return Initialiser("truncated", std / TRUNCATED_STD if version >= (2, 2) else std)
