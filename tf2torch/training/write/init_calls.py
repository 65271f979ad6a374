"""The calls of `nn.init` that give one tensor the distribution of TensorFlow's initialiser."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from tf2torch.ir.weights import Weight
from tf2torch.training.read.keras_initialisers import TRUNCATED_STD, Initialiser
from tf2torch.training.write.parameters import constant_blocks, only_moves

_CUT_VARIANCE = TRUNCATED_STD**2


@dataclass(frozen=True)
class Statement:
    source: str  # on the tensor {0}
    comment: str = field(default="", compare=False)  # says where its number comes from
    # What it needs of a tensor, so as not to raise.
    ranks: range = range(99)
    blocks: int = 1

    def fits(self, weight: Weight) -> bool:
        return len(weight.shape) in self.ranks and weight.size % self.blocks == 0


Call: TypeAlias = tuple[Statement, ...]
ZEROS: Call = (Statement("nn.init.zeros_({0})"),)
ONES: Call = (Statement("nn.init.ones_({0})"),)
_KERNELS = range(2, 99)


@dataclass(frozen=True)
class Calls:
    known: Mapping[str, Initialiser]  # by variable key
    is_large: (
        bool  # whether the module is large enough to need a quick truncated normal
    )

    def for_weight(self, weight: Weight) -> list[Call] | None:
        """The most general call comes first. None where the initialiser is not known."""
        if weight.step == "full":
            return [(_fill(weight.arguments[0]),)]
        sources = weight.sources
        found = [
            self.known.get(s.arguments[0]) for s in sources if s.step == "variable"
        ]
        initialisers = [initialiser for initialiser in found if initialiser]
        if len(initialisers) < len(sources):
            return None
        is_alike = len(set(initialisers)) == 1 and not initialisers[0].unit_forget_bias
        if is_alike and only_moves(weight):
            return [(each,) for each in self._drawn(initialisers[0], weight)] or None
        if all(initialiser.kind == "constant" for initialiser in initialisers):
            return _computed(weight, initialisers)
        return None

    def _drawn(self, initialiser: Initialiser, weight: Weight) -> list[Statement]:
        kind, scale, shift = initialiser.kind, initialiser.scale, initialiser.shift
        cut = "quick_trunc_normal_" if self.is_large else "nn.init.trunc_normal_"
        if kind == "constant":
            return [_fill(float(f"{shift:.7g}"))]
        if kind == "uniform":
            plain = f"nn.init.uniform_({{0}}, {_text(shift)}, {_text(shift + scale)})"
            is_centred, variance = (
                math.isclose(scale, -2 * shift, rel_tol=1e-5),
                scale**2 / 12,
            )
        elif kind == "normal":
            arguments = f", {_text(shift)}, {_text(abs(scale))}" * (
                (shift, scale) != (0, 1)
            )
            plain, is_centred, variance = (
                f"nn.init.normal_({{0}}{arguments})",
                not shift,
                scale**2,
            )
        elif kind == "truncated":
            # Its default bounds are TensorFlow's for a unit normal, and do not scale with `std`.
            plain = f"{cut}({{0}}.data)" + f".mul_({_text(scale)})" * (scale != 1)
            plain += f".add_({_text(shift)})" * bool(shift)
            is_centred, variance = not shift, scale**2
        else:
            return _matrix(initialiser, weight)
        is_round = all(_is_round(number) for number in (scale, shift))
        own = Statement(plain, "" if is_round else _explanation(kind, variance, weight))
        if (
            kind == "normal"
            and not (is_round or shift)
            and (size := _inverse(variance))
        ):
            own = Statement(f"nn.init.normal_({{0}}, std={size} ** -0.5)")
        is_glorot = kind == "uniform" and is_centred and not is_round
        if glorot := _glorot(variance, weight) if is_glorot else None:
            # Any stock call but Xavier's would fit only by chance.
            stock = _stock(kind, variance, weight) if len(weight.shape) > 1 else []
            return [*(call for call in stock if "xavier" in call.source), glorot]
        if not is_centred or len(weight.shape) < 2 or not weight.size:
            return [own]
        draws = {
            "uniform": "nn.init.uniform_({0}.data, -1, 1)",
            "normal": "nn.init.normal_({0}.data)",
        }
        scaled = _scaled_by_fans(
            kind, draws.get(kind, f"{cut}({{0}}.data)"), variance, weight
        )
        if weight.size != weight.sources[0].size and not is_round:
            scaled = []  # a part's own fans fit the whole's scale only by chance
        # A round number is the author's own. Any other is clearer as its formula.
        return [
            *_stock(kind, variance, weight),
            *([own, *scaled] if is_round else [*scaled, own]),
        ]


def _text(number: float) -> str:
    rounded = float(f"{number:.4g}")
    return repr(
        int(rounded) if rounded.is_integer() and abs(rounded) < 1e6 else rounded
    )


def _is_round(number: float) -> bool:
    return math.isclose(number, float(f"{number:.3g}"), rel_tol=2e-6)


def _is_usual(gain: float) -> bool:
    """tf.contrib made up for cutting a normal with a factor of 1.3."""
    usual = (0.013, 0.1, 0.13, 1 / 3, 0.5, 1, 1.3, 2, 2.6, 4)
    return any(math.isclose(gain, each, rel_tol=1e-4) for each in usual)


def _fill(
    value: float, part: str = "", comment: str = "", blocks: int = 1
) -> Statement:
    source = f"nn.init.{'ones' if value else 'zeros'}_({{0}}{part})"
    if value not in (0, 1):
        number = repr(float(value)) if math.isfinite(value) else f"float('{value}')"
        source = f"nn.init.constant_({{0}}{part}, {number})"
    return Statement(source, comment, blocks=blocks)


def _fans(weight: Weight) -> tuple[int, int]:
    """As PyTorch counts them."""
    return weight.size // weight.shape[0], weight.size // weight.shape[1]


def _stock(kind: str, variance: float, weight: Weight) -> list[Statement]:
    fan_in, fan_out = _fans(weight)
    calls = {
        "xavier_%s_({0})": 2 / (fan_in + fan_out),
        "kaiming_%s_({0})": 2 / fan_in,
        "kaiming_%s_({0}, mode='fan_out')": 2 / fan_out,
        "kaiming_%s_({0}, nonlinearity='linear')": 1 / fan_in,
    }
    return [
        Statement(f"nn.init.{call % kind}", ranks=_KERNELS)
        for call, expected in calls.items()
        if kind != "truncated" and math.isclose(variance, expected, rel_tol=1e-4)
    ]


def _scaled_by_fans(
    kind: str, draw: str, variance: float, weight: Weight
) -> list[Statement]:
    """Draws whose variance is a usual gain over a fan."""
    fan_in, fan_out = _fans(weight)
    fans = {
        "{0}[0].numel()": fan_in,
        "{0}[:, 0].numel()": fan_out,
        "({0}[0].numel() + {0}[:, 0].numel())": fan_in + fan_out,
    }
    found = _with_a_gain(kind, variance, weight)
    for text, fan in fans.items():
        gain, comment = variance * fan, ""
        if kind == "truncated" and not _is_usual(gain):
            gain, text = gain * _CUT_VARIANCE, f"{_CUT_VARIANCE:.4f} / {text}"
            comment = (
                f"A unit normal that is cut at 2 has a variance of {_CUT_VARIANCE:.4f}."
            )
        if _is_usual(gain):
            gain *= 3 if kind == "uniform" else 1
            source = f"{draw}.mul_(math.sqrt({_text(gain)} / {text}))"
            found.append(Statement(source, comment, _KERNELS))
    return found


def _with_a_gain(kind: str, variance: float, weight: Weight) -> list[Statement]:
    """The same as a call that has a name, where there is one."""
    fan_in, fan_out = _fans(weight)
    if kind != "truncated":
        gain = variance * (fan_in + fan_out) / 2
        source = f"nn.init.xavier_{kind}_({{0}}, gain=math.sqrt({_text(gain)}))"
        is_stock = math.isclose(gain, 1, rel_tol=1e-4)
        return [Statement(source, "", _KERNELS)] * (_is_usual(gain) and not is_stock)
    scale = variance * fan_in
    if _is_usual(scale * _CUT_VARIANCE) and not _is_usual(scale):
        text = f"{_text(scale * _CUT_VARIANCE)} / {_CUT_VARIANCE:.4f}"
        comment = (
            f"A unit normal that is cut at 2 has a variance of {_CUT_VARIANCE:.4f}."
        )
    elif not _is_usual(scale):
        return []
    elif _text(scale) in ("0.013", "0.13", "1.3", "2.6"):
        text = f"{_text(scale / 1.3)} * 1.3".removeprefix("1 * ")
        comment = "tf.contrib makes up for the cut with a factor of 1.3."
    else:
        text, comment = _text(scale), ""
    return [Statement(f"variance_scaling_({{0}}, {text})", comment, _KERNELS)]


def _own_fans(weight: Weight) -> list[tuple[int, int]]:
    """The ways in which TensorFlow and Keras may have counted those of its variable."""
    shape = weight.sources[0].shape
    window, sizes = math.prod(shape[:-2]), (shape or (1,)) * 2
    others = (
        (math.prod(shape[:n]), math.prod(shape[n:])) for n in range(1, len(shape))
    )
    return [(window * sizes[-2], window * sizes[-1]), *others]


def _glorot(variance: float, weight: Weight) -> Statement | None:
    shape = weight.sources[0].shape
    fits = math.isclose(variance * sum(_own_fans(weight)[0]), 2, rel_tol=1e-4)
    source = f"glorot_uniform_({{0}}, tf_shape={shape})"
    return Statement(source) if fits and shape[1:] else None


def _inverse(variance: float) -> int:
    """The whole number that is one over it, or else 0."""
    size = round(1 / variance) if variance > 1e-5 else 0
    return size if size > 1 and math.isclose(variance * size, 1, rel_tol=1e-6) else 0


def _explanation(kind: str, variance: float, weight: Weight) -> str:
    """The formula behind a scale that TensorFlow took from the shape of its own variable."""
    shape = weight.sources[0].shape
    variance *= _CUT_VARIANCE if kind == "truncated" else 1
    for fan_in, fan_out in _own_fans(weight):
        names = {
            "Glorot": 2 / max(fan_in + fan_out, 1),
            "He": 2 / max(fan_in, 1),
            "LeCun": 1 / max(fan_in, 1),
        }
        for name, expected in names.items():
            if math.isclose(variance, expected, rel_tol=1e-4):
                return (
                    f"{name}'s scale for TensorFlow's variable, of shape {list(shape)}."
                )
    for size in (n for n in shape if math.isclose(variance * n, 1, rel_tol=1e-4)):
        return f"The variance is 1 / {size}."
    if size := _inverse(variance):
        return f"The variance is 1 / {size}."
    return "The scale is that of the file's own initialiser."


def _matrix(initialiser: Initialiser, weight: Weight) -> list[Statement]:
    """TensorFlow sets its last axis against the others, and PyTorch its first."""
    source, scale = weight.sources[0], initialiser.scale
    if weight.size != source.size or initialiser.shift:
        return []
    is_matrix = len(weight.shape) == len(source.shape) == 2
    if initialiser.kind == "identity" and is_matrix and weight.base.step == "variable":
        gain = f".data).mul_({_text(scale)})" if scale != 1 else ")"
        is_transposed = weight in (source, source.permute(1, 0))
        return [
            Statement(f"nn.init.eye_({{0}}{gain}", ranks=range(2, 3))
        ] * is_transposed
    is_alike = is_matrix or (
        len(weight.shape) > 1 and weight.shape[0] == source.shape[-1]
    )
    if initialiser.kind != "orthogonal" or not is_alike:
        return []
    gain = "" if scale == 1 else f", {_text(scale)}"
    return [Statement(f"nn.init.orthogonal_({{0}}{gain})", ranks=_KERNELS)]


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
    count = len(blocks)
    comment = (
        "The forget gate, the second of four, has a bias of its own."
        if count == 4
        else "Gates start at their own values."
    )
    others = (
        _fill(value, f".view({count}, -1)[{index}]", comment, count)
        for index, value in enumerate(blocks)
        if value != blocks[0]
    )
    return [(_fill(blocks[0]), *others)]
