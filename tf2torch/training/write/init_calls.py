"""The calls of `nn.init` that give one tensor the distribution of TensorFlow's initialiser."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TypeAlias

from tf2torch.emit.printer import literal
from tf2torch.ir.weights import Weight
from tf2torch.training.read.keras_initialisers import Initialiser
from tf2torch.training.write.parameters import constant_blocks, only_moves

Call: TypeAlias = tuple[str, ...]  # statements on the tensor {0}
ZEROS: Call = ("nn.init.zeros_({0})",)
ONES: Call = ("nn.init.ones_({0})",)


def calls_for(weight: Weight, known: Mapping[str, Initialiser]) -> list[Call] | None:
    """The most general call comes first. None where the initialiser is not known."""
    if weight.step == "full":
        return [_fill(weight.arguments[0])]
    initialisers = [known.get(source.arguments[0]) for source in weight.sources]
    found = [initialiser for initialiser in initialisers if initialiser]
    if len(found) < len(initialisers) or any(
        s.step != "variable" for s in weight.sources
    ):
        return None
    if (
        found
        and only_moves(weight)
        and len(set(found)) == 1
        and not found[0].unit_forget_bias
    ):
        return _drawn(found[0], weight)
    if all(initialiser.kind == "constant" for initialiser in found):
        return _computed(weight, found)
    return None


def _text(number: float) -> str:
    rounded = float(f"{number:.4g}")
    return literal(
        int(rounded) if rounded.is_integer() and abs(rounded) < 1e6 else rounded
    ).strip("()")


def _fill(value: float, part: str = "") -> Call:
    if value in (0, 1):
        return (f"nn.init.{'ones' if value else 'zeros'}_({{0}}{part})",)
    return (f"nn.init.constant_({{0}}{part}, {literal(value).strip('()')})",)


def _drawn(initialiser: Initialiser, weight: Weight) -> list[Call] | None:
    kind, scale, shift = initialiser.kind, initialiser.scale, initialiser.shift
    if kind == "constant":
        return [_fill(float(f"{shift:.7g}"))]
    if kind == "orthogonal":
        return _orthogonal(initialiser, weight)
    if kind == "uniform":
        centred = math.isclose(scale, -2 * shift, rel_tol=1e-5)
        plain = f"nn.init.uniform_({{0}}, {_text(shift)}, {_text(shift + scale)})"
        general = _by_fans(kind, scale**2 / 12, weight) if centred else []
    elif kind == "normal":
        arguments = f", {_text(shift)}, {_text(abs(scale))}" * (
            (shift, scale) != (0, 1)
        )
        plain = f"nn.init.normal_({{0}}{arguments})"
        general = [] if shift else _by_fans(kind, scale**2, weight)
    elif kind == "truncated":
        # Its default bounds are TensorFlow's for a unit normal, and do not scale with `std`.
        plain = f"nn.init.trunc_normal_({{0}}.data).mul_({_text(scale)})"
        plain += f".add_({_text(shift)})" * bool(shift)
        general = [] if shift else _by_fans(kind, scale**2, weight)
    else:
        return None
    stock = [call for call in general if "sqrt" not in call]
    return [(call,) for call in dict.fromkeys([*stock, plain, *general])]


def _by_fans(kind: str, variance: float, weight: Weight) -> list[str]:
    """Calls that take the variance from the fans, as PyTorch counts them on this shape."""
    if len(weight.shape) < 2 or not weight.size:
        return []
    fan_in, fan_out = weight.size // weight.shape[0], weight.size // weight.shape[1]
    fans = {
        "{0}[0].numel()": fan_in,
        "{0}[:, 0].numel()": fan_out,
        "({0}[0].numel() + {0}[:, 0].numel())": fan_in + fan_out,
    }
    stock = {
        "xavier_%s_({0})": 2 / (fan_in + fan_out),
        "kaiming_%s_({0})": 2 / fan_in,
        "kaiming_%s_({0}, mode='fan_out')": 2 / fan_out,
        "kaiming_%s_({0}, nonlinearity='linear')": 1 / fan_in,
    }
    calls = [
        f"nn.init.{call % kind}"
        for call, expected in stock.items()
        if kind != "truncated" and math.isclose(variance, expected, rel_tol=1e-4)
    ]
    draw = {"uniform": "uniform_({0}.data, -1, 1)", "normal": "normal_({0}.data)"}
    for text, fan in fans.items():
        gain = _text(variance * fan * (3 if kind == "uniform" else 1))
        calls.append(
            f"nn.init.{draw.get(kind, 'trunc_normal_({0}.data)')}.mul_(math.sqrt({gain} / {text}))"
        )
    return calls


def _orthogonal(initialiser: Initialiser, weight: Weight) -> list[Call] | None:
    """TensorFlow sets its last axis against the others, and PyTorch its first."""
    source = weight.sources[0]
    same_matrix = len(weight.shape) == len(source.shape) == 2 or (
        len(weight.shape) > 1 and weight.shape[0] == source.shape[-1]
    )
    if weight.size != source.size or initialiser.shift or not same_matrix:
        return None
    gain = "" if initialiser.scale == 1 else f", {_text(initialiser.scale)}"
    return [(f"nn.init.orthogonal_({{0}}{gain})",)]


def _computed(weight: Weight, initialisers: list[Initialiser]) -> list[Call] | None:
    """For what is computed from constant variables, as a bias with a forget gate is."""
    quarters = [
        (
            each.shift,
            1.0 if each.unit_forget_bias else each.shift,
            each.shift,
            each.shift,
        )
        for each in initialisers
    ]
    if (blocks := constant_blocks(weight, quarters)) is None:
        return None
    call = _fill(blocks[0])
    for index, value in enumerate(blocks):
        if value != blocks[0]:
            call += _fill(value, f".view({len(blocks)}, -1)[{index}]")
    return [call]
