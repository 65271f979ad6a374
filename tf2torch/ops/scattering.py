"""Ops that place elements by index."""

from __future__ import annotations

from dataclasses import dataclass

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.dtypes import COMPLEX, INTEGERS, extremes
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ir.symbols import Dim, product
from tf2torch.ops.creation import Range, fill
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.gathering import NO_NEGATIVES, coordinate_limit, coordinates
from tf2torch.ops.joining import concat
from tf2torch.ops.precision import may_be_half
from tf2torch.ops.reductions import reduce
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import reshape, unsqueeze, with_rank
from tf2torch.ops.unknown_rank import ExpandTo, has_unknown_length
from tf2torch.ops.values import constant, sizes_of


@dataclass(frozen=True)
class Scatter(Op):
    """Takes x, indices whose last axis holds coordinates, and what to put there."""

    accumulate: bool = False

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def index_limit(self, node: Node, position: int) -> Dim | None:
        return coordinate_limit(*node.inputs[:2]) if position == 1 else None

    def code(self, node: Node, p: Printer) -> str:
        x, indices, updates = map(p, node.inputs)
        updates += f".to({x}.dtype)" * any(map(may_be_half, node.inputs))
        option = ", accumulate=True" * self.accumulate
        return f"{x}.index_put({indices}.unbind(-1), {updates}{option})"


def scatter(
    x: Value, indices: Value, updates: Value, accumulate: bool = False
) -> Value:
    return x.node.graph.add(Scatter(accumulate), x, coordinates(indices), updates)


def count_of(*indices: Value) -> Dim:
    """One more than the largest index."""
    arrays = [x.array for x in indices if x.array is not None]
    if len(arrays) == len(indices):
        return max(int(array.max(initial=-1)) for array in arrays) + 1
    none = constant(indices[0].node.graph, [-1], indices[0].dtype)
    joined = concat([*(reshape(x, [-1]) for x in indices), none], 0)
    return sizes_of(reduce("amax", joined, [0]))[0] + 1


@lifts("ScatterNd", limits=NO_NEGATIVES)
def lift_scatter(tf: TfOp) -> Value:
    indices, updates, _ = tf.inputs
    zero, depth = tf.scalar(0, updates.dtype), (indices.shape or [None])[-1]
    if isinstance(depth, int) and updates.shape is not None:
        zeros = fill(zero, tf.sizes(2, depth + updates.rank - indices.rank + 1))
    elif has_unknown_length(tf.inputs[2]):
        zeros = tf.add(ExpandTo(), zero, tf.inputs[2])
    else:
        zeros = fill(zero, tf.sizes(2))
    return scatter(zeros, indices, updates, accumulate=True)


ANY_WINNER = "Where an index recurs, any of its values may be kept."


def _coordinate_count(indices: Value) -> int | None:
    count = indices.dims[-1] if indices.rank == 2 else 1
    return count if isinstance(count, int) else None


def _made_sparse(indices: Value, values: Value) -> Value | None:
    """The tensor whose elements under a mask these are."""
    if not indices.is_a("NonZero") or not values.is_a("GatherAt"):
        return None
    (mask,), (dense, at) = indices.node.inputs, values.node.inputs
    fits = mask.dtype == "bool" and mask.shape == dense.shape
    return dense if at is indices and fits else None


@lifts("SparseToDense", attrs="validate_indices", limits="Indices are not checked.")
def lift_sparse_to_dense(tf: TfOp) -> Value:
    indices, _, values, default = tf.inputs
    indices = with_rank(indices, 2) if indices.shape is None else indices
    shape = tf.sizes(1, _coordinate_count(indices))
    if (dense := _made_sparse(indices, values)) and dense.dims == shape:
        return pointwise("where", indices.node.inputs[0], dense, default)
    if indices.rank < 2:
        indices = reshape(indices, [-1, 1])
    elif indices.dims[1] != len(shape):
        indices = reshape(indices, [indices.dims[0], len(shape)])
    return scatter(fill(default, shape), indices, values)


@lifts("DynamicStitch", "ParallelDynamicStitch", limits=ANY_WINNER)
def lift_stitch(tf: TfOp) -> Value:
    half = len(tf.inputs) // 2
    indices, parts = tf.inputs[:half], tf.inputs[half:]
    row = parts[0].dims[indices[0].rank :]
    counts = [product(x.dims) for x in indices]
    places = concat([reshape(x, [n, 1]) for x, n in zip(indices, counts)], 0)
    rows = concat([reshape(x, [n, *row]) for x, n in zip(parts, counts)], 0)
    count = count_of(*indices)
    return scatter(fill(tf.scalar(0, rows.dtype), [count, *row]), places, rows)


@dataclass(frozen=True)
class ReduceSegments(Op):
    """Takes x, and the segment of each of its rows. Other segments are dropped."""

    method: str  # as torch.scatter_reduce names it
    count: Dim
    empty: float  # what a segment with no rows holds

    def infer(self, node: Node) -> Type:
        x, segments = node.inputs
        for pair in zip(x.dims, segments.dims):
            node.require(*pair)
        return Type(x.dtype, (self.count, *x.dims[segments.rank :]))

    def index_limit(self, node: Node, position: int) -> Dim | None:
        return self.count if position == 1 and isinstance(self.count, int) else None

    def code(self, node: Node, p: Printer) -> str:
        arguments = ", ".join(map(p, [*node.inputs, self.count, self.method]))
        return f"reduce_segments({arguments}{f', empty={p(self.empty)}' * bool(self.empty)})"


_METHODS = {"Sum": "sum", "Mean": "mean", "Prod": "prod", "Max": "amax", "Min": "amin"}


@lifts(*(f"Segment{name}" for name in _METHODS))
def lift_segments(tf: TfOp) -> Value:
    (x, segments), method = tf.inputs, _METHODS[tf.op.removeprefix("Segment")]
    count = count_of(segments)
    if method != "mean" or x.dtype not in INTEGERS:
        return tf.add(ReduceSegments(method, count, int(method == "prod")), x, segments)
    # PyTorch would round down, and TensorFlow rounds toward zero.
    totals = tf.add(ReduceSegments("sum", count, 0), x, segments)
    sizes = tf.add(ReduceSegments("sum", count, 1), pointwise("ones_like", x), segments)
    return pointwise("truncate_div", totals, sizes)


@lifts(*(f"UnsortedSegment{name}" for name in _METHODS if name != "Mean"))
def lift_unsorted_segments(tf: TfOp) -> Value:
    (x, segments, _), (count,) = tf.inputs, tf.sizes(2)
    method = _METHODS[tf.op.removeprefix("UnsortedSegment")]
    if x.dtype in COMPLEX:
        raise Unsupported("it reduces complex numbers")
    lowest, highest = extremes(x.dtype)
    empty = {"sum": 0, "prod": 1, "amax": lowest, "amin": highest}[method]
    return tf.add(ReduceSegments(method, count, empty), x, segments)


@lifts(
    *("Bincount", "DenseBincount"),
    attrs="binary_output",
    limits="A negative value is left out, where TensorFlow raises.",
)
def lift_bincount(tf: TfOp) -> Value:
    (bins, _, weights), (size,) = tf.inputs, tf.sizes(1)
    binary = tf.attrs.get("binary_output")
    if binary or 0 in weights.dims:
        weights = fill(tf.scalar(1, weights.dtype), bins.dims)
    rows = bins.dims[:1] if tf.op == "DenseBincount" and bins.rank == 2 else ()
    if rows:
        starts = unsqueeze(tf.add(Range(0, rows[0], 1, bins.dtype)), 1)
        width = tf.scalar(size, bins.dtype)
        shifted = pointwise("add", bins, pointwise("mul", starts, width))
        dropped = tf.scalar(-1, bins.dtype)
        bins = pointwise("where", pointwise("less", bins, width), shifted, dropped)
    op = ReduceSegments("amax" if binary else "sum", product((*rows, size)), 0)
    return reshape(tf.add(op, weights, bins), (*rows, size))
