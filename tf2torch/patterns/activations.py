"""Fold activations that are spelled with primitive ops.

A rectifier folds only where the stock form has TensorFlow's gradient at the kink. PReLU
is the exception, as it owns a weight.
"""

from __future__ import annotations

import math

from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Value
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.prelu import PRelu
from tf2torch.ops.reductions import Reduce, Softmax
from tf2torch.ops.reshaping import reshape
from tf2torch.patterns.bias import per_channel
from tf2torch.patterns.matcher import (
    Formula,
    Match,
    Rule,
    call,
    maybe,
    rule,
    scalar,
    squared,
    times,
    var,
    weight,
)

x = var("x").where(lambda value: value.dtype in FLOATS)


def _is_elementwise(m: Match) -> bool:
    return m.root.shape == m["x"].shape


def _activation(name: str, formula: Formula) -> Rule:
    def rewrite(m: Match) -> Value | None:
        return pointwise(name, m["x"]) if _is_elementwise(m) else None

    rewrite.__name__ = name  # for near misses
    return rule(formula)(rewrite)


def _scaled_product(factor: float, a: Formula, b: Formula) -> Formula:
    return times(factor, a * b) | times(factor, a) * b | a * times(factor, b)


def _gated(odd: Formula) -> Formula:
    """x times `(1 + odd) / 2`."""
    return _scaled_product(0.5, x, 1 + odd) | x * (0.5 + times(0.5, odd))


_ROOT_HALF, _SLOPE, _CUBIC = math.sqrt(0.5), math.sqrt(2 / math.pi), 0.044715
cubed = call("pow", x, 3) | squared(x) * x
polynomial = times(_SLOPE, x + cubed * _CUBIC | x + (x * _CUBIC) * x * x) | times(
    _SLOPE, x
) * (1 + (squared(x) * _CUBIC | x * _CUBIC * x))
negated = times(_ROOT_HALF, -x) | -times(_ROOT_HALF, x) | x * -_ROOT_HALF
ramp = call("relu6", x + 3)

_SMOOTH_RULES = [
    _activation("silu", x * call("sigmoid", x)),
    _activation("mish", x * call("tanh", call("softplus", x))),
    _activation("gelu", _gated(call("erf", times(_ROOT_HALF, x)))),
    _activation("gelu", _scaled_product(0.5, x, call("erfc", negated))),
    _activation("gelu_tanh", _gated(call("tanh", polynomial))),
    _activation(
        "hardswish", _scaled_product(1 / 6, x, ramp) | x * call("hardsigmoid", x)
    ),
    _activation("hardsigmoid", times(1 / 6, ramp)),
]

low, high = scalar("low"), scalar("high")


@rule(
    call("maximum", call("minimum", var("x"), high).named("inner"), low)
    | call("minimum", call("maximum", var("x"), low).named("inner"), high)
)
def clip(m: Match) -> Value | None:
    # On a tie the gradient goes to the first operand.
    leads = m.root.node.inputs[0] is m["inner"] and m["inner"].node.inputs[0] is m["x"]
    bounds = m.number("low"), m.number("high")
    if not leads or not _is_elementwise(m) or not bounds[0] < bounds[1]:
        return None
    return pointwise("clamp", m["x"], parameters=bounds)


slope = weight("slope")
sloped = (slope * x).named("sloped")
positive = call("relu", x) | call("maximum", x, 0)
reflected = call("relu", -x)
# Spellings whose gradient at 0 is the slope, as PyTorch's is.
chosen = call("where", call("greater", x, 0), x, sloped) | call(
    "where", call("less_equal", x, 0), sloped, x
)


@rule(chosen | call("maximum", sloped, x).named("maximum"))
def leaky_relu(m: Match) -> Value | None:
    if not any(
        scalar("slope").matches(m["slope"], Match(m.root))
    ) or not _is_elementwise(m):
        return None
    number = m.number("slope")
    if m.get("maximum") and not (m.root.node.inputs[0] is m["sloped"] and number < 1):
        return None
    return pointwise("leaky_relu", m["x"], parameters=(number,))


@rule(
    chosen.named("chosen")
    | positive + (-slope) * reflected
    | positive - slope * reflected
    | positive + slope * (-reflected | call("minimum", x, 0))
    | positive + _scaled_product(0.5, slope, x - call("abs", x))
    | call("where", call("less", x, 0), sloped, x)
    | call("where", call("greater_equal", x, 0), x, sloped)
)
def prelu(m: Match) -> Value | None:
    data, slopes = m["x"], m["slope"]
    assert slopes.weight is not None
    if data.shape is None or data.rank < 2 or not _is_elementwise(m):
        return None
    if slopes.weight.trainable is not True and slopes.shape == ():
        return None
    for axis in (data.rank - 1, 1):
        is_shared = slopes.weight.size == 1
        if vector := (
            reshape(slopes, [1]) if is_shared else per_channel(slopes, data, axis)
        ):
            return m.graph.add(PRelu(axis != 1, bool(m.get("chosen"))), data, vector)
    return None


peak = maybe("detach", call("amax", x).named("peak"))
exponential = call("exp", x - peak | x)


@rule(exponential / call("sum", exponential).named("total"))
def softmax(m: Match) -> Value | None:
    total = m.op("total", Reduce)
    if len(total.axes) != 1 or not total.keepdim:
        return None
    above, below = m.root.node.inputs[0], m["total"].node.inputs[0]
    if above.node.inputs != below.node.inputs:
        return None
    if m.get("peak") and m["peak"].node.op != Reduce("amax", total.axes, keepdim=True):
        return None
    return m.graph.add(Softmax(total.axes[0]), m["x"])


RULES = [*_SMOOTH_RULES, clip, leaky_relu, prelu, softmax]
