"""Fold `(x - mean) / sqrt(variance + epsilon) * gamma + beta`, in any arrangement."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tf2torch.ir.graph import Value
from tf2torch.ir.weights import Weight
from tf2torch.ops.axes import Spatial
from tf2torch.ops.convolution import channel_axis
from tf2torch.ops.elementwise import filled_with, pointwise
from tf2torch.ops.normalization import Normalize, is_absent
from tf2torch.ops.reshaping import reshape
from tf2torch.ops.values import constant, stored
from tf2torch.patterns.bias import per_channel
from tf2torch.patterns.matcher import Match, call, rule, scalar, var, weight
from tf2torch.patterns.moments import is_constant_along

x, mean, gamma, beta = map(var, ("x", "mean", "gamma", "beta"))
padded = var("variance") + scalar("epsilon")
deviation = call("sqrt", padded) | call("pow", padded, 0.5)
inverse = (
    call("rsqrt", padded)
    | call("pow", padded, -0.5)
    | call("reciprocal", deviation)
    | 1 / deviation
)
scale = (inverse * gamma | gamma / deviation | inverse).named("scale")
offset = beta - mean * scale | -mean * scale + beta | -mean * scale | -(mean * scale)
# tf.contrib's group norm scales the offset as well as the gain.
offset |= (-mean * inverse * gamma).named("scaled offset") + beta
centred = x - mean


def normalization(m: Match) -> Value | None:
    data = m["x"]
    one, zero = (constant(m.graph, number, data.dtype) for number in (1, 0))
    operands = [m["mean"], m["variance"], m.get("gamma") or one, m.get("beta") or zero]
    if data.weight or m.number("epsilon") <= 0 or data.shape != m.root.shape:
        return None
    if not all(is_constant_along(value, data, ()) for value in operands):
        return None
    if m.get("scaled offset") and m["gamma"] not in m["scale"].node.inputs:
        return None
    return m.graph.add(Normalize(m.number("epsilon")), data, *operands)


# Both are shared, since a variance is made of x - mean too.
scale_and_offset = rule(x * scale + offset, shared=True)(normalization)
centre_and_scale = rule(
    centred * scale
    | centred / deviation
    | centred * gamma / deviation
    | centred * gamma * inverse,
    shared=True,
)(normalization)
norm = (call("Normalize") | call("BatchNorm") | call("GroupNorm")).named("norm")


@rule(norm * weight("gamma") | norm + weight("beta"))
def later_affine(m: Match) -> Value | None:
    """Give a norm that lacks a gamma or a beta the one that follows it."""
    y, added = m["norm"], m.get("gamma") or m["beta"]
    *operands, own_gamma, own_beta = y.node.inputs
    if not is_absent(own_beta, 0) or (m.get("gamma") and not is_absent(own_gamma, 1)):
        return None
    if not is_constant_along(added, y, ()):
        return None
    if isinstance(op := y.node.op, Spatial):
        if (vector := per_channel(added, y, channel_axis(y.node))) is None:
            return None
        added = vector
    m.graph.naming = y.node.name
    affine = (added, own_beta) if m.get("gamma") else (own_gamma, added)
    return m.graph.add(op, *operands, *affine)


def parameter(value: Value, x: Value, axes: Sequence[int]) -> Value | None:
    """A gamma or a beta as a stored tensor that spans just those axes of `x`."""
    sizes = [size for axis in axes if isinstance(size := x.dims[axis], int)]
    if len(sizes) < len(axes):
        return None
    number = filled_with(value)
    if isinstance(number, int | float) and is_absent(value, number):
        return stored(x.node.graph, Weight.full(sizes, number, x.dtype))
    others = [axis for axis in range(x.rank) if axis not in axes]
    if value.weight is None or not is_constant_along(value, x, others):
        return None
    return reshape(value, sizes) if value.weight.size == math.prod(sizes) else None


def as_layer(
    normalized: Value, axes: Sequence[int], layer: Callable[[Value, Value], Value]
) -> Value:
    """`layer(gamma, beta)`, followed by whichever of the two it cannot hold."""
    data, _, _, given_gamma, given_beta = normalized.node.inputs
    graph = data.node.graph
    one, zero, held_gamma, held_beta = (
        parameter(value, data, axes)
        for value in (
            *(constant(graph, number, data.dtype) for number in (1, 0)),
            given_gamma,
            given_beta,
        )
    )
    assert one is not None and zero is not None
    if held_gamma and held_beta:
        return layer(held_gamma, held_beta)
    y = layer(held_gamma or one, zero)
    y = y if held_gamma else pointwise("mul", y, given_gamma)
    return y if is_absent(given_beta, 0) else pointwise("add", y, given_beta)
