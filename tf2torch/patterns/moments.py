"""Reduce the spellings of a mean and a variance to one op each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tf2torch.ir.bounds import may_be_zero
from tf2torch.ir.dtypes import COMPLEX, FLOATS
from tf2torch.ir.graph import Value
from tf2torch.ir.symbols import product
from tf2torch.ops.normalization import is_absent
from tf2torch.ops.reductions import Reduce, reduce
from tf2torch.ops.reshaping import reshape
from tf2torch.patterns.matcher import Formula, Match, call, maybe, rule, squared, var
from tf2torch.patterns.probes import Probe, extreme_probes, is_single, probes

x, shift = var("x").where(lambda value: value.dtype not in COMPLEX), var("shift")


def is_constant_along(value: Value, like: Value, axes: Sequence[int]) -> bool:
    """Whether `value` broadcasts to `like`, and does so along all of `axes`."""
    if value.shape is None or like.shape is None or value.rank > like.rank:
        return False
    dims = (1,) * (like.rank - value.rank) + value.shape
    return all(
        dim == 1 or (axis not in axes and dim == like.dims[axis])
        for axis, dim in enumerate(dims)
    )


def behind(value: Value, *kinds: str) -> Value:
    while value.is_a(*kinds):
        value = value.node.inputs[0]
    return value


def moment_axes(method: str, value: Value, of: Value, *through: str) -> tuple[int, ...]:
    """The axes over which `value` is that moment of `of`, shaped to broadcast over it."""
    moment = behind(value, "Reshape", *through)
    op = moment.made_by(Reduce)
    if op is None or op.method != method or moment.node.inputs[0] is not of:
        return ()
    return op.axes if is_constant_along(value, of, op.axes) else ()


@rule(
    call("sum").named("sum") * var("factor").where(is_single)
    | call("sum").named("sum") / var("count").where(is_single)
)
def divided_sum(m: Match) -> Value | None:
    op, (data,) = m.op("sum", Reduce), m["sum"].node.inputs
    if data.shape is None or data.dtype not in FLOATS or m.root.shape != m["sum"].shape:
        return None
    count = product(data.dims[axis] for axis in op.axes)

    def divides_by_count(p: Probe, tolerance: float) -> bool:
        n = p(count)
        if not n >= 1 and not (n == 0 and may_be_zero(count)):
            return True  # the graph does not take these sizes
        if m.get("count"):
            return math.isclose(p(m["count"]), n, rel_tol=tolerance)
        factor = p(m["factor"])
        return (
            math.isclose(factor * n, 1, rel_tol=tolerance) if n else math.isnan(factor)
        )

    # At the least sizes, an epsilon in the divisor counts for more.
    trials = [(p, 1e-6) for p in probes() + probes(training=False)]
    trials += [(p, 2e-5) for p in extreme_probes()]
    is_mean = all(divides_by_count(*trial) for trial in trials)
    return reduce("mean", data, op.axes, op.keepdim) if is_mean else None


ones = Formula().where(lambda value: is_absent(value, 1))


@rule(x * ones)
def unit_weights(m: Match) -> Value | None:
    """`tf.nn.weighted_moments`, which Keras 2's group norm calls with no mask."""
    return m["x"] if m["x"].shape == m.root.shape and m["x"].weight is None else None


_sums = call("sum", x).named("sum"), call("sum", ones.named("ones")).named("count")


@rule(call("div_no_nan", *_sums) | call("div", *_sums), shared=True)
def sum_over_count(m: Match) -> Value | None:
    op = m.op("sum", Reduce)
    if m["ones"].dims != m["x"].dims or m["count"].node.op != op:
        return None
    # The mean of nothing is NaN, and not 0.
    if m.root.is_a("div_no_nan") and any(may_be_zero(m["x"].dims[a]) for a in op.axes):
        return None
    return reduce("mean", m["x"], op.axes, op.keepdim)


def _mean(operand: Formula, name: str) -> Formula:
    return call("mean", operand).named(name)


squared_gap = call("squared_difference", x, shift) | squared(x - shift)
# The mean's own gradient adds nothing to the variance's, so it may have been stopped.
_IDLE = "detach"


def _variance(m: Match) -> Value:
    op = m.op("second", Reduce)
    return reshape(reduce("var", m["x"], op.axes, op.keepdim), m.root.dims)


@rule(_mean(squared_gap, "second"), shared=True)
def mean_squared_deviation(m: Match) -> Value | None:
    axes = m.op("second", Reduce).axes
    if m["x"].shape is None or moment_axes("mean", m["shift"], m["x"], _IDLE) != axes:
        return None
    return _variance(m)


@rule(
    _mean(squared_gap, "second") - squared(_mean(x - shift, "first"))
    | _mean(squared(x), "second") - squared(_mean(x, "first"))
    | call("var", x).named("second") - squared(_mean(x - shift, "first")),
    shared=True,
)
def difference_of_moments(m: Match) -> Value | None:
    first, second = m.op("first", Reduce), m.op("second", Reduce)
    if m["x"].shape is None or first != replace(second, method="mean"):
        return None
    if centre := m.get("shift"):
        is_mean = moment_axes("mean", centre, m["x"], _IDLE) == first.axes
        if not is_constant_along(centre, m["x"], first.axes):
            return None
        if second.method == "var" and not is_mean:
            return None
    return _variance(m)


@rule(_mean(x - shift, "first") + var("again"), shared=True)
def shifted_mean(m: Match) -> Value | None:
    op, centre = m.op("first", Reduce), m["shift"]
    if m.root.shape != m["first"].shape or not is_constant_along(
        centre, m["x"], op.axes
    ):
        return None
    sources = [behind(value, "Reshape") for value in (centre, m["again"])]
    same = (
        len({s.weight.reshape(s.weight.size) if s.weight else s for s in sources}) == 1
    )
    large = [[dim for dim in v.dims if dim != 1] for v in (centre, m["again"], m.root)]
    if not same or not (large[0] == large[1] == large[2] or not large[0]):
        return None
    return reduce("mean", m["x"], op.axes, op.keepdim)


@rule(call("maximum", maybe("Reshape", call("var")).named("variance"), 0), shared=True)
def floored_variance(m: Match) -> Value | None:
    return m["variance"] if m.root.shape == m["variance"].shape else None


RULES = [
    unit_weights,
    sum_over_count,
    divided_sum,
    mean_squared_deviation,
    difference_of_moments,
    shifted_mean,
    floored_variance,
]
