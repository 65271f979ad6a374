"""Fold layer, instance, group and RMS norm, and scaling to unit length."""

from __future__ import annotations

import math

from tf2torch.ir.dtypes import FLOATS, short_float
from tf2torch.ir.graph import Value
from tf2torch.ir.symbols import product
from tf2torch.ops.axes import inverse as inverse_order
from tf2torch.ops.normalization import Normalize, is_absent
from tf2torch.ops.reductions import Reduce, reduce
from tf2torch.ops.reshaping import reshape, transpose
from tf2torch.ops.sample_norms import GroupNorm, LayerNorm, RmsNorm, UnitLength
from tf2torch.ops.values import constant
from tf2torch.patterns.matcher import Match, call, rule, scalar, squared, var, weight
from tf2torch.patterns.moments import behind, moment_axes
from tf2torch.patterns.normalize import as_layer, deviation, inverse, parameter

x = var("x").where(lambda value: value.dtype in FLOATS)
norm = call("Normalize", x, *map(var, ("mean", "variance", "gamma", "beta"))).named(
    "norm"
)


def _own_axes(m: Match) -> tuple[int, ...]:
    """The axes over which a norm takes the moments of its own input."""
    axes = moment_axes("mean", m["mean"], m["x"])
    return axes if axes == moment_axes("var", m["variance"], m["x"]) else ()


def _is_bare(m: Match) -> bool:
    return is_absent(m["gamma"], 1) and is_absent(m["beta"], 0)


@rule(call("Reshape", norm))
def normalized_as_rows(m: Match) -> Value | None:
    """Keras 2 runs layer norm as a batch norm with a channel for each row."""
    rows, shape, axes = m["x"], m.root.dims, _own_axes(m)
    large = [axis for axis in range(rows.rank) if rows.dims[axis] != 1]
    reduced = [axis for axis in large if axis in axes]
    if not reduced or large[-len(reduced) :] != reduced or not _is_bare(m):
        return None
    count = product(rows.dims[axis] for axis in reduced)
    starts = [k for k in range(1, len(shape)) if product(shape[k:]) == count]
    return _over_last_axes(m, starts[-1]) if starts else None


@rule(call("Reshape", norm))
def normalized_as_single_values(m: Match) -> Value | None:
    """The same, where the last axis has one element."""
    rows, axes = m["x"], _own_axes(m)
    is_single = axes and all(rows.dims[axis] == 1 for axis in axes)
    fits = is_single and m.root.rank > 1 and m.root.dims[-1] == 1 and _is_bare(m)
    return _over_last_axes(m, m.root.rank - 1) if fits else None


def _over_last_axes(m: Match, start: int) -> Value:
    data, trailing = reshape(m["x"], m.root.dims), range(start, m.root.rank)
    moments = [reduce(method, data, trailing, True) for method in ("mean", "var")]
    affine = [constant(m.graph, number, data.dtype) for number in (1, 0)]
    return m.graph.add(m["norm"].node.op, data, *moments, *affine)


@rule(call("Reshape", norm))
def normalized_in_groups(m: Match) -> Value | None:
    grouped, axes = m["x"], _own_axes(m)
    kept = [axis for axis in range(grouped.rank) if axis not in axes]
    if len(kept) != 2 or kept[0] != 0 or kept[1] == grouped.rank - 1:
        return None
    axis = kept[1]
    gamma, beta = (
        parameter(m[name], grouped, (axis, axis + 1)) for name in ("gamma", "beta")
    )
    if gamma is None or beta is None or (sizes := gamma.static_shape) is None:
        return None
    channels = math.prod(sizes)
    # The reshape on either side may have merged with a neighbour.
    for shape in (behind(grouped, "Reshape").shape or (), m.root.dims):
        first = axis == 1 and shape[1:2] == (channels,)
        last = axis == grouped.rank - 2 and shape[1:][-1:] == (channels,)
        if (first or last) and shape[0] == grouped.dims[0] and shape != grouped.dims:
            op = GroupNorm(not first, m.op("norm", Normalize).epsilon, sizes[0])
            affine = [reshape(value, [channels]) for value in (gamma, beta)]
            return reshape(
                m.graph.add(op, reshape(grouped, shape), *affine), m.root.dims
            )
    return None


@rule(norm)
def sample_norm(m: Match) -> Value | None:
    data, axes = m["x"], _own_axes(m)
    if not axes or 0 in axes:
        return None
    epsilon = m.op("norm", Normalize).epsilon
    kept = [axis for axis in range(data.rank) if axis not in axes]
    order = [*kept, *axes]

    def layer_norm(gamma: Value, beta: Value) -> Value:
        y = m.graph.add(LayerNorm(epsilon), transpose(data, order), gamma, beta)
        return transpose(y, inverse_order(order))

    def group_norm(gamma: Value, beta: Value) -> Value:
        assert gamma.weight is not None
        groups = gamma.weight.size if len(kept) == 2 else 1
        return m.graph.add(GroupNorm(channels != 1, epsilon, groups), data, gamma, beta)

    def holds_affine(spanned: tuple[int, ...]) -> bool:
        return all(parameter(m[name], data, spanned) for name in ("gamma", "beta"))

    if axes == (data.rank - 1,) and holds_affine(axes):
        return as_layer(m.root, axes, layer_norm)
    # PyTorch refuses to normalise one value on its own.
    if product(data.dims[axis] for axis in axes) == 1:
        return None
    for channels in (data.rank - 1, 1):
        if kept in ([0], [0, channels]) and holds_affine((channels,)):
            return as_layer(m.root, (channels,), group_norm)
    channels = kept[-1]
    is_static = [isinstance(dim, int) for dim in data.dims]
    is_instance = len(kept) == 2 < data.rank - 1 and channels in (1, data.rank - 1)
    if is_instance and is_static[channels] and not holds_affine(axes):
        return as_layer(m.root, (channels,), group_norm)
    if all(is_static[axis] for axis in axes):
        return as_layer(m.root, axes, layer_norm)
    return None


def _is_mean_square(m: Match) -> bool:
    power, data = m["variance"], m["x"]
    expected = Reduce("mean", (data.rank - 1,), keepdim=True)
    matches = call("mean", squared(x)).matches(power, Match(power, {"x": data}))
    return power.node.op == expected and any(matches)


@rule((x * inverse | x / deviation) * weight("gamma") | x * (inverse * weight("gamma")))
def rms_norm(m: Match) -> Value | None:
    data = m["x"]
    if not data.shape or not _is_mean_square(m):
        return None
    if (gamma := parameter(m["gamma"], data, [data.rank - 1])) is None:
        return None
    return m.graph.add(RmsNorm(m.number("epsilon")), data, gamma)


floored = call("maximum", call("sum", squared(x)).named("sum"), scalar("floor"))


@rule(x * call("rsqrt", floored) | x / call("sqrt", floored))
def unit_length(m: Match) -> Value | None:
    op = m.op("sum", Reduce)
    if len(op.axes) != 1 or not op.keepdim or m.number("floor") <= 0:
        return None
    return m.graph.add(
        UnitLength(op.axes[0], short_float(m.number("floor") ** 0.5)), m["x"]
    )


UNWRAPPING_RULES = [normalized_as_rows, normalized_in_groups]
NEW_KEY_RULES = [normalized_as_single_values]
RULES = [sample_norm, rms_norm, unit_length]
