"""Ops that change some elements of a tensor or of a variable.

For a variable, the function is given its present value and gives its next.
"""

from __future__ import annotations

from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Value
from tf2torch.ir.symbols import product
from tf2torch.ops.calls import calling
from tf2torch.ops.creation import Range
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.gathering import NO_NEGATIVES, coordinate_limit, coordinates
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import reshape, unsqueeze
from tf2torch.ops.scattering import ANY_WINNER, scatter
from tf2torch.ops.slicing import SLICE_MASKS, strided_slice

_REDUCTIONS = {"Mul": "prod", "Max": "amax", "Min": "amin"}
_AT_COORDINATES = ("Update", "Add", "Sub", "Max", "Min")
_AT_ROWS = (*_AT_COORDINATES, "Mul", "Div")
_VARIABLE = "The variable becomes a buffer. One that only a train op scatters into stays fixed, unless `--training` gives the module the labels for it."


def _updated(x: Value, indices: Value, updates: Value, how: str) -> Value:
    if how == "Div":
        divisors = _updated(pointwise("ones_like", x), indices, updates, "Mul")
        return pointwise("div" if x.dtype in FLOATS else "truncate_div", x, divisors)
    if how not in _REDUCTIONS:
        updates = pointwise("neg", updates) if how == "Sub" else updates
        return scatter(x, indices, updates, accumulate=how != "Update")
    inputs = [x, coordinates(indices), updates]
    limits = {1: limit} if (limit := coordinate_limit(x, indices)) else None
    (y,) = calling("reduce_at", inputs, x.type, limits=limits, method=_REDUCTIONS[how])
    return y


@lifts(
    *(f"TensorScatter{how}" for how in _AT_COORDINATES),
    "ScatterNdNonAliasingAdd",
    limits=f"{NO_NEGATIVES} {ANY_WINNER}",
)
def lift_at_coordinates(tf: TfOp) -> Value:
    x, indices, updates = tf.inputs
    return _updated(x, indices, updates, next(filter(tf.op.endswith, _AT_ROWS)))


@lifts("InplaceUpdate", "InplaceAdd", "InplaceSub", limits="Its input keeps its value.")
def lift_at_rows(tf: TfOp) -> Value:
    x, rows, updates = tf.inputs
    how = next(filter(tf.op.endswith, _AT_ROWS))
    return _updated(x, unsqueeze(rows, rows.rank), updates, how)


@lifts("TensorStridedSliceUpdate", attrs=SLICE_MASKS)
def lift_slice_update(tf: TfOp) -> Value:
    x, updates = tf.inputs[0], tf.inputs[4]
    positions = reshape(tf.add(Range(0, product(x.dims), 1, "int64")), x.dims)
    chosen = strided_slice(tf, positions)
    flat = scatter(reshape(x, [-1]), unsqueeze(chosen, chosen.rank), updates)
    return reshape(flat, x.dims)


for _lift, _ops, _attrs in (
    (
        lift_at_coordinates,
        [f"ScatterNd{how}" for how in _AT_COORDINATES],
        "use_locking",
    ),
    (lift_at_rows, [f"Scatter{how}" for how in _AT_ROWS], "use_locking"),
    (lift_slice_update, ["StridedSliceAssign"], SLICE_MASKS),
):
    lifts(*_ops, *(f"Resource{op}" for op in _ops), attrs=_attrs, limits=_VARIABLE)(
        _lift
    )
