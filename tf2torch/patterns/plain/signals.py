"""Fold formulas of text, speech and image models into functions with names."""

from __future__ import annotations

import math

import numpy as np

from tf2torch.ir.dtypes import INTEGERS
from tf2torch.ir.graph import Graph, Value
from tf2torch.ir.op import Type
from tf2torch.ops.calls import calling
from tf2torch.ops.control import LoopStart
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.reductions import Reduce
from tf2torch.ops.reshaping import reshape
from tf2torch.ops.sampling import NoiseLike
from tf2torch.ops.warping import Rotate, Warp
from tf2torch.patterns.attention import attention_with_position_bias
from tf2torch.patterns.matcher import (
    Formula,
    Match,
    call,
    rule,
    scalar,
    squared,
    var,
)

x = var("x")
_unit = var("i").where(
    lambda v: v.array is not None and v.shape == () and v.array == 1j
)


@rule(call("Cast", x) * call("exp", _unit * call("Cast", var("angle"))))
def from_polar(m: Match) -> Value | None:
    is_real = m["x"].dtype == m["angle"].dtype == "float32"
    if not is_real or m.root.dtype != "complex64":
        return None
    return pointwise("polar", m["x"], m["angle"])


@rule(call("log", x) / scalar("divisor"))
def decimal_logarithm(m: Match) -> Value | None:
    is_exact = m.number("divisor") == np.array(math.log(10), "float32")
    return (
        pointwise("log10", m["x"]) if is_exact and m.root.dtype == "float32" else None
    )


def _column(vector: Formula) -> Formula:
    """With one more axis at its end."""

    def adds_one(value: Value) -> bool:
        return value.shape == (*(value.node.inputs[0].shape or [None]), 1)

    return call("Reshape", vector).where(adds_one)


_distances = squared(_column(var("centres")) - var("positions"))
_bumps = call("exp", -_distances / _column(var("widths")))


@rule(call("sum", _column(var("heights")) * _bumps))
def gaussian_window(m: Match) -> Value | None:
    """The attention of Graves' handwriting model, and of some Tacotrons."""
    parts, shape = [m[name] for name in ("heights", "centres", "widths")], m.root.dims
    if m.root.node.op != Reduce("sum", (1,)) or len({part.shape for part in parts}) > 1:
        return None
    if parts[0].rank != 2 or (m["positions"].shape or ())[:-1] not in (
        (),
        (1,),
        (1, 1),
    ):
        return None
    positions, result = reshape(m["positions"], shape[1:]), Type(m.root.dtype, shape)
    return calling("gaussian_window", [*parts, positions], result)[0]


_cos, _sin = call("cos", var("angles")), call("sin", var("angles"))
_across, _down = scalar("across"), scalar("down")
_rows = [_cos, -_sin, scalar("x") - _across * _cos - _down * -_sin]
_rows += [
    _sin,
    _cos,
    scalar("y") - scalar("across again") * _sin - scalar("down again") * _cos,
]
_rotation = call("Concat", *map(_column, _rows), call("Fill", 0))


@rule(call("Warp", var("images"), _rotation).named("warp"))
def rotated(m: Match) -> Value | None:
    """Keras 3's RandomRotation spells out the matrix."""
    op, (_, height, width, _) = m.op("warp", Warp), m["images"].dims
    centre = {"x": width, "y": height, "across": width, "down": height}
    centre |= {"across again": width, "down again": height}
    if any(2 * m.number(name) + 1 != size for name, size in centre.items()):
        return None
    if op.sizes != (height, width) or m["angles"].rank != 1:
        return None
    return m.graph.add(
        Rotate(op.channels_last, op.sizes, op.nearest, op.edge),
        m["images"],
        m["angles"],
    )


@rule(x - var("shift") + var("shift"))
def shifted_back(m: Match) -> Value | None:
    """As in a causal mask that allows for a cache."""
    return m["x"] if m["shift"].shape == () and m.root.dtype in INTEGERS else None


def _has_loops(graph: Graph) -> bool:
    """Noise that was drawn before a loop would be drawn on each step."""
    return any(isinstance(node.op, LoopStart) for node in graph.members)


_noise = call("random_normal").named("noise") | call("random_uniform").named("noise")


@rule(x * _noise | x + _noise | x + (_noise * scalar("scale")).named("scaled"))
def noise_like(m: Match) -> Value | None:
    like, noise = m["x"], m["noise"]
    if like.type != noise.type or like.weight or _has_loops(m.graph):
        return None
    function = "randn_like" if noise.is_a("random_normal") else "rand_like"
    drawn = m.graph.add_node(NoiseLike(function), like, after=noise.node.anchors).output
    drawn = pointwise("mul", drawn, m["scale"]) if m.get("scaled") else drawn
    return m.graph.add(m.root.node.op, like, drawn)


RULES = [shifted_back, attention_with_position_bias, noise_like]
RULES += [decimal_logarithm, from_polar, gaussian_window, rotated]
