"""Small ops that are a few of the others."""

from __future__ import annotations

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.dtypes import short_float
from tf2torch.ir.graph import Value
from tf2torch.ir.symbols import Dim, product
from tf2torch.ops.creation import fill
from tf2torch.ops.elementwise import cast, pointwise
from tf2torch.ops.gathering import gather
from tf2torch.ops.joining import concat
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import reshape, unsqueeze, with_rank
from tf2torch.ops.scattering import ReduceSegments
from tf2torch.ops.searching import TopK
from tf2torch.ops.slicing import WHOLE, sliced
from tf2torch.ops.values import constant


@lifts("ApproximateEqual", attrs="tolerance", limits="Of real numbers.")
def lift_approximate_equal(tf: TfOp) -> Value:
    gap = pointwise("abs", pointwise("sub", *tf.inputs))
    if gap.dtype.startswith("complex"):
        raise Unsupported("it compares complex numbers")
    return pointwise("less", gap, short_float(tf.attrs["tolerance"]))


@lifts("Empty", attrs="init", limits="It holds zeros.")
def lift_empty(tf: TfOp) -> Value:
    return fill(tf.scalar(0, tf.dtypes[0]), tf.sizes(0))


@lifts("ParallelConcat", attrs="shape")
def lift_parallel_concat(tf: TfOp) -> Value:
    return concat(tf.inputs, 0)


@lifts("ToBool", limits="Of a tensor whose rank is known.")
def lift_to_bool(tf: TfOp) -> Value:
    (x,) = tf.inputs
    return cast(tf.scalar(product(x.dims), "int64") if x.rank else x, "bool")


@lifts("UnravelIndex")
def lift_unravel_index(tf: TfOp) -> Value:
    flat, sizes = tf.inputs[0], tf.sizes(1)
    strides = [product(sizes[axis + 1 :]) for axis in range(len(sizes))]
    steps, lengths = (
        reshape(tf.vector(numbers, flat.dtype), [len(sizes), *[1] * flat.rank])
        for numbers in (strides, sizes)
    )
    return pointwise("remainder", pointwise("floor_div", flat, steps), lengths)


@lifts("NthElement", attrs="reverse")
def lift_nth_element(tf: TfOp) -> Value:
    x, (place,) = tf.inputs[0], tf.sizes(1)
    descending = tf.add(TopK(x.rank - 1, x.dims[-1]), x)
    index = place if tf.attrs["reverse"] else -1 - place
    return sliced(descending, [*[WHOLE] * (x.rank - 1), index])


@lifts("HistogramFixedWidth")
def lift_histogram(tf: TfOp) -> Value:
    x, (count,) = reshape(tf.inputs[0], [-1]), tf.sizes(2)
    low, high = (sliced(with_rank(tf.inputs[1], 1), [end]) for end in (0, 1))
    # As in TensorFlow's kernel, the offsets are of the input's type and the width a double.
    offsets = cast(pointwise("sub", pointwise("maximum", x, low), low), "float64")
    spread = pointwise("sub", cast(high, "float64"), cast(low, "float64"))
    width = pointwise("div", spread, tf.scalar(count, "float64"))
    last = tf.scalar(count - 1, "float64")
    bins = cast(pointwise("minimum", pointwise("div", offsets, width), last), "int64")
    ones = fill(tf.scalar(1, tf.dtypes[0]), x.dims)
    return tf.add(ReduceSegments("sum", count, 0), ones, bins)


@lifts("DataFormatVecPermute", attrs="src_format dst_format")
def lift_format_permute(tf: TfOp) -> Value:
    (x,), source, target = tf.inputs, tf.attrs["src_format"], tf.attrs["dst_format"]
    if x.dims[0] != len(source):  # only the spatial axes are listed
        source, target = (
            [a for a in axes if a not in "NC"] for axes in (source, target)
        )
    x.node.require(x.dims[0], len(source))
    order = [source.index(axis) for axis in target]
    return concat([unsqueeze(sliced(x, [row]), 0) for row in order], 0)


@lifts("DataFormatDimMap", attrs="src_format dst_format")
def lift_format_axes(tf: TfOp) -> Value:
    (x,), source = tf.inputs, tf.attrs["src_format"]
    places = constant(
        tf.graph, list(map(tf.attrs["dst_format"].index, source)), x.dtype
    )
    return gather(places, pointwise("remainder", x, len(source)), 0)


@lifts("ConcatOffset")
def lift_concat_offset(tf: TfOp) -> list[Value]:
    (axis,), offsets = tf.ints(0, "axis"), []
    start: Dim = 0
    for position in range(1, len(tf.inputs)):
        sizes = tf.sizes(position)
        place = [start if a == axis % len(sizes) else 0 for a in range(len(sizes))]
        offsets.append(tf.vector(place, tf.dtypes[0]))
        start += sizes[axis]
    return offsets
