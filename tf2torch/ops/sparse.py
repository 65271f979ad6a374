"""Sparse tensors of numbers, each held as three dense ones: indices, values and shape."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Value
from tf2torch.ir.op import Type
from tf2torch.ir.symbols import Dim, Shape, minimum, product, unknown
from tf2torch.ops.calls import calling
from tf2torch.ops.creation import expand, fill
from tf2torch.ops.elementwise import cast, pointwise
from tf2torch.ops.gathering import GatherAt, gather
from tf2torch.ops.joining import concat
from tf2torch.ops.linear import adjoint, matmul, swap_last
from tf2torch.ops.reductions import reduce
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import reshape, with_rank, with_shape
from tf2torch.ops.scattering import ReduceSegments, count_of, scatter
from tf2torch.ops.searching import ArgSort, NonZero
from tf2torch.ops.values import numbers_in, sizes_of


def _sparse(indices: Value, values: Value, shape: Value) -> tuple[Value, Value, Shape]:
    """The parts of one sparse tensor, with as many coordinates as it has axes."""
    indices, values = with_rank(indices, 2), with_rank(values, 1)
    rank = indices.node.require(indices.dims[1], with_rank(shape, 1).dims[0])
    if not isinstance(rank, int):
        raise Unsupported("the rank of its sparse tensor is unknown")
    count = indices.node.require(indices.dims[0], values.dims[0])
    return reshape(indices, [count, rank]), values, sizes_of(shape, rank)


def _flat(tf: TfOp, indices: Value, shape: Shape, axes: Sequence[int]) -> Value:
    """Each entry's position among the elements of just these axes, in row order."""
    strides = [
        product(shape[later] for later in axes if later > axis) if axis in axes else 0
        for axis in range(len(shape))
    ]
    return reduce("sum", pointwise("mul", indices, tf.vector(strides, "int64")), [1])


def _coordinates(tf: TfOp, flat: Value, shape: Shape) -> Value:
    strides = [product(shape[axis + 1 :]) for axis in range(len(shape))]
    steps = pointwise("floor_div", reshape(flat, [-1, 1]), tf.vector(strides, "int64"))
    return pointwise("remainder", steps, tf.vector(shape, "int64"))


def _in_row_order(tf: TfOp, indices: Value, values: Value, shape: Shape) -> list[Value]:
    order = tf.add(ArgSort(), _flat(tf, indices, shape, range(len(shape))))
    return [gather(indices, order, 0), gather(values, order, 0)]


def _merged(tf: TfOp, flat: Value, values: Value, method: str) -> list[Value]:
    """Each position once and in order, with its values reduced."""
    count = unknown()
    types = Type("int64", (count,)), Type("int64", flat.shape)
    places, groups = calling(
        "torch.unique", [flat], *types, reads_data=True, return_inverse=True
    )
    return [places, tf.add(ReduceSegments(method, count, 0), values, groups)]


def _where(tf: TfOp, mask: Value, *parts: Value) -> list[Value]:
    kept = reshape(tf.add(NonZero(), mask), [-1])
    return [gather(part, kept, 0) for part in parts]


@lifts(
    "SparseTensorDenseMatMul", attrs="adjoint_a adjoint_b", limits="Of real numbers."
)
def lift_sparse_product(tf: TfOp) -> list[Value]:
    indices, values, shape = _sparse(
        with_shape(tf.inputs[0], [None, 2]), *tf.inputs[1:3]
    )
    dense, flips = with_rank(tf.inputs[3], 2), int(tf.attrs["adjoint_a"])
    if values.dtype.startswith("complex"):
        raise Unsupported("it multiplies complex numbers")
    dense = adjoint(dense) if tf.attrs["adjoint_b"] else dense
    dense.node.require(shape[1 - flips], dense.dims[0])
    return calling(
        "sparse_matmul",
        [indices, values, dense],
        Type(dense.dtype, (shape[flips], dense.dims[1])),
        limits={0: dense.dims[0]},
        rows=shape[flips],
        transpose=bool(flips),
    )


@lifts("SparseMatMul", attrs="transpose_a transpose_b a_is_sparse b_is_sparse")
def lift_mostly_zero_product(tf: TfOp) -> Value:
    a, b = (cast(with_rank(x, 2), "float32") for x in tf.inputs)
    a = swap_last(a) if tf.attrs["transpose_a"] else a
    return matmul(a, swap_last(b) if tf.attrs["transpose_b"] else b)


@lifts(
    *(
        f"SparseSegment{method}{counted}"
        for method in ("Sum", "Mean", "SqrtN")
        for counted in ("", "WithNumSegments")
    ),
    attrs="sparse_gradient",
)
def lift_sparse_segments(tf: TfOp) -> Value:
    rows = gather(tf.inputs[0], with_rank(tf.inputs[1], 1), 0)
    segments = with_rank(tf.inputs[2], 1)
    (count,) = tf.sizes(3) if len(tf.inputs) > 3 else [count_of(segments)]
    method = "mean" if "Mean" in tf.op else "sum"
    y = tf.add(ReduceSegments(method, count, 0), rows, segments)
    if "SqrtN" not in tf.op:
        return y
    ones = fill(tf.scalar(1, y.dtype), (*segments.dims, *[1] * (y.rank - 1)))
    sizes = tf.add(ReduceSegments("sum", count, 1), ones, segments)
    return pointwise("mul", y, pointwise("rsqrt", sizes))


@lifts("SparseFillEmptyRows")
def lift_fill_empty_rows(tf: TfOp) -> list[Value]:
    indices, values, shape = _sparse(*tf.inputs[:3])
    count = unknown()
    return calling(
        "fill_empty_rows",
        [indices, values, with_rank(tf.inputs[3], 0)],
        Type("int64", (count, len(shape))),
        Type(values.dtype, (count,)),
        Type("bool", shape[:1]),
        Type("int64", values.shape),
        limits={0: shape[0]},
        reads_data=True,
        rows=shape[0],
    )


@lifts("SparseReshape")
def lift_sparse_reshape(tf: TfOp) -> list[Value]:
    indices, shape, wanted = map(with_rank, tf.inputs, (2, 1, 1))
    types = Type("int64", (indices.dims[0], *wanted.dims)), wanted.type
    moved, new = calling("reshape_sparse", [indices, shape, wanted], *types)
    sizes, stated = numbers_in(shape), numbers_in(wanted)
    if sizes is None or stated is None or not all(isinstance(n, int) for n in stated):
        return [moved, new]
    known = sizes_of(wanted)
    rest = product(sizes_of(shape)) // -(product(known) or 1)
    return [moved, tf.vector([rest if n == -1 else n for n in known], "int64")]


@lifts("SparseReorder")
def lift_sparse_reorder(tf: TfOp) -> list[Value]:
    return _in_row_order(tf, *_sparse(*tf.inputs))


@lifts(*(f"SparseDenseCwise{name}" for name in ("Add", "Mul", "Div")))
def lift_sparse_and_dense(tf: TfOp) -> Value:
    indices, values, shape = _sparse(*tf.inputs[:3])
    dense, name = tf.inputs[3], tf.op[-3:].lower()
    dense = tf.add(GatherAt(), expand(dense, shape), indices) if dense.rank else dense
    truncates = name == "div" and values.dtype not in FLOATS
    return pointwise("truncate_div" if truncates else name, values, dense)


@lifts("SparseTensorDenseAdd")
def lift_sparse_plus_dense(tf: TfOp) -> Value:
    indices, values, _ = _sparse(*tf.inputs[:3])
    return scatter(tf.inputs[3], indices, values, accumulate=True)


@lifts(
    *(f"SparseReduce{name}{end}" for name in ("Sum", "Max") for end in ("", "Sparse")),
    attrs="keep_dims",
    limits="The axes are constant.",
)
def lift_sparse_reduction(tf: TfOp) -> list[Value]:
    indices, values, shape = _sparse(*tf.inputs[:3])
    gone = {axis % len(shape) for axis in tf.ints(3, "list of axes")}
    kept = [axis for axis in range(len(shape)) if axis not in gone]
    flat, method = _flat(tf, indices, shape, kept), "sum" if "Sum" in tf.op else "amax"
    result = tuple(shape[axis] for axis in kept)
    if tf.attrs["keep_dims"]:
        result = tuple(1 if axis in gone else size for axis, size in enumerate(shape))
    if not tf.op.endswith("Sparse"):
        op = ReduceSegments(method, product(result), 0)
        return [reshape(tf.add(op, values, flat), result)]
    places, totals = _merged(tf, flat, values, method)
    return [_coordinates(tf, places, result), totals, tf.vector(result, "int64")]


@lifts("SparseSoftmax")
def lift_sparse_softmax(tf: TfOp) -> Value:
    indices, values, shape = _sparse(*tf.inputs)
    # TensorFlow gives the results in row order, whatever order it is given.
    indices, values = _in_row_order(tf, indices, values, shape)
    rows = _flat(tf, indices, shape, range(len(shape) - 1))

    def of_row(method: str, x: Value) -> Value:
        op = ReduceSegments(method, product(shape[:-1]), 0)
        return gather(tf.add(op, x, rows), rows, 0)

    peaks = of_row("amax", pointwise("detach", values))
    powers = pointwise("exp", pointwise("sub", values, peaks))
    return pointwise("div", powers, of_row("sum", powers))


@lifts("SparseAdd")
def lift_sparse_sum(tf: TfOp) -> list[Value]:
    (i, a, shape), (j, b, _) = _sparse(*tf.inputs[:3]), _sparse(*tf.inputs[3:6])
    flat = _flat(tf, concat([i, j], 0), shape, range(len(shape)))
    places, sums = _merged(tf, flat, concat([a, b], 0), "sum")
    if numbers_in(threshold := tf.inputs[6]) != (0,):
        # Only an entry that both tensors have can fall under the threshold.
        _, counts = _merged(tf, flat, pointwise("ones_like", flat), "sum")
        is_large = pointwise("greater_equal", pointwise("abs", sums), threshold)
        is_kept = pointwise("or", is_large, pointwise("equal", counts, 1))
        places, sums = _where(tf, is_kept, places, sums)
    return [_coordinates(tf, places, shape), sums, tf.inputs[2]]


@lifts("SparseConcat", attrs="concat_dim")
def lift_sparse_concat(tf: TfOp) -> list[Value]:
    count = len(tf.inputs) // 3
    parts = [_sparse(*tf.inputs[index::count]) for index in range(count)]
    shape = list(parts[0][2])
    axis, moved = tf.attrs["concat_dim"] % len(shape), []
    start: Dim = 0
    for indices, _, sizes in parts:
        shift = [start if other == axis else 0 for other in range(len(shape))]
        moved.append(pointwise("add", indices, tf.vector(shift, "int64")))
        start += sizes[axis]
    shape[axis], values = start, concat([part[1] for part in parts], 0)
    joined = _in_row_order(tf, concat(moved, 0), values, tuple(shape))
    return [*joined, tf.vector(shape, "int64")]


@lifts("SparseSlice")
def lift_sparse_slice(tf: TfOp) -> list[Value]:
    indices, values, _ = _sparse(*tf.inputs[:3])
    return _sliced(tf, indices, values, *tf.inputs[2:])


@lifts("SparseSplit", attrs="num_split")
def lift_sparse_split(tf: TfOp) -> list[Value]:
    indices, values, shape = _sparse(*tf.inputs[1:])
    axis, count = tf.ints(0, "axis")[0] % len(shape), tf.attrs["num_split"]
    # The first pieces take one more each, until the rest divides evenly.
    ends = [
        n * (shape[axis] // count) + minimum(n, shape[axis] % count)
        for n in range(count + 1)
    ]
    pieces = []
    for first, last in itertools.pairwise(ends):
        start = [first if other == axis else 0 for other in range(len(shape))]
        size = [last - first if other == axis else n for other, n in enumerate(shape)]
        bounds = (tf.vector(numbers, "int64") for numbers in (start, size))
        pieces.append(_sliced(tf, indices, values, tf.inputs[3], *bounds))
    return [part for parts in zip(*pieces) for part in parts]


def _sliced(
    tf: TfOp, indices: Value, values: Value, shape: Value, start: Value, size: Value
) -> list[Value]:
    moved = pointwise("sub", indices, start)
    fits = pointwise(
        "and", pointwise("greater_equal", moved, 0), pointwise("less", moved, size)
    )
    left = pointwise("maximum", pointwise("sub", shape, start), 0)
    kept = _where(tf, reduce("all", fits, [1]), moved, values)
    return [*kept, pointwise("minimum", left, size)]
