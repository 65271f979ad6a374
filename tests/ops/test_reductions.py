import itertools

import numpy as np
import pytest
import tensorflow as tf
from harness import assert_close, compare, convert, normal, tf1
from op_cases import case, each_case, integers, raw, ties

AXES = [None, [], 1, -1, [0, 2], [2, 1]]
FLAGS = list(itertools.product([False, True], repeat=2))


def over_axes(*reducers):
    def build(x):
        options = itertools.product(reducers, AXES, [False, True])
        return [reducer(x, axes, keepdims) for reducer, axes, keepdims in options]

    return build


def scans(scan):
    return lambda x: [scan(x, axis, *flags) for axis in (0, -1) for flags in FLAGS]


def arg_extremes(x):
    return tf.argmax(x, 1), tf.argmin(x, -1, tf.int32), tf.argmax(x > 0, 0)


test_reductions = each_case(
    [
        case("Sum Mean", over_axes(tf.reduce_sum, tf.reduce_mean), normal(3, 4, 5)),
        case("Sum Mean", over_axes(tf.reduce_sum, tf.reduce_mean), integers(3, 4, 5)),
        case("Max Min", over_axes(tf.reduce_max, tf.reduce_min), ties(3, 4, 5)),
        case("Prod", over_axes(tf.reduce_prod), ties(2, 3, 2)),
        case("Prod Max", over_axes(tf.reduce_prod, tf.reduce_max), integers(2, 3, 2)),
        case("All Any", over_axes(tf.reduce_all, tf.reduce_any), ties(2, 3, 2) > -1),
        case(
            "EuclideanNorm",
            lambda x: tf.math.reduce_euclidean_norm(x, [0, 2]),
            normal(3, 4, 5),
        ),
        case("ArgMax ArgMin", arg_extremes, ties(3, 8, 5)),
        case("Cumsum", scans(tf.cumsum), normal(3, 4)),
        case(
            "Cumsum Cumprod",
            lambda x: scans(tf.cumsum)(x) + scans(tf.math.cumprod)(x),
            integers(3, 4),
        ),
        case("Cumprod", scans(tf.math.cumprod), ties(3, 6)),
        case(
            "CumulativeLogsumexp",
            lambda x: tf.math.cumulative_logsumexp(x, 1),
            normal(3, 4),
        ),
    ]
)


def in_top_k(scores, targets):
    old = raw.InTopK(predictions=scores, targets=targets, k=1)
    return old, tf.math.in_top_k(targets, scores, 2)


def bounds(x):
    rows = tf.sort(x)
    sides = [tf.searchsorted(rows, x[:, :3], side) for side in ("left", "right")]
    return *sides, raw.Bucketize(input=x, boundaries=[-1, 0.5, 2])


SCORES = np.float32([[1, 1, 1], [3, 2, 2], [0, 1, 2], [np.inf, 0, 0], [1, 2, 3]])

test_sorting = each_case(
    [
        case("TopKV2", lambda x: list(tf.math.top_k(x, 5)), ties(3, 2, 40)),
        case(
            "TopKV2", lambda x: list(tf.math.top_k(x, tf.shape(x)[0])), integers(3, 9)
        ),
        case(
            "TopKV2",
            lambda x: [tf.sort(x), tf.argsort(x, 0)],
            normal(3, 4),
            shows=".sort(",
        ),
        case("InTopK InTopKV2", in_top_k, SCORES, np.int32([2, 2, 0, 0, 7])),
        case("LowerBound UpperBound Bucketize", bounds, ties(3, 8), gradients=False),
        case(
            "InvertPermutation",
            tf.math.invert_permutation,
            np.int32([2, 0, 3, 1]),
            free=False,
        ),
    ]
)


@pytest.mark.covers("TopK")
def test_the_first_version_of_top_k():
    graph = tf1.GraphDef()  # of version 0, as later ones may not hold the op
    graph.node.add(name="x", op="Placeholder").attr["dtype"].type = (
        tf.float32.as_datatype_enum
    )
    top = graph.node.add(name="top", op="TopK", input=["x"])
    top.attr["T"].type, top.attr["k"].i = tf.float32.as_datatype_enum, 2
    converted = convert(graph, inputs=["x[?,5]"], outputs=["top:0", "top:1"])
    for got, want in zip(
        converted(ties(3, 5)), tf.math.top_k(ties(3, 5), 2), strict=True
    ):
        assert_close(got, want)


def test_a_result_does_not_hide_the_helper_that_makes_it():
    def build(x):
        values = tf.math.top_k(tf.math.top_k(x, 3, name="top_k").values * 2, 2).values
        hits = tf.math.in_top_k([0, 1, 0], values, 1, name="in_top_k")
        return values * values, hits | hits[::-1], hits & hits[:1]

    compare(build, normal(3, 5))


def sorted_segments(x, ids):
    kinds = ("sum", "mean", "max", "min")
    return [getattr(tf.math, f"segment_{kind}")(x, ids) for kind in kinds]


def unsorted_segments(x, ids):
    kinds = ("sum", "prod", "max", "min")
    return [getattr(tf.math, f"unsorted_segment_{kind}")(x, ids, 5) for kind in kinds]


def bincounts(bins, weights):
    none = np.float32([])
    return [
        raw.Bincount(arr=bins, size=4, weights=weights),
        raw.Bincount(arr=bins, size=7, weights=none),
        raw.DenseBincount(input=bins, size=4, weights=weights),
        raw.DenseBincount(input=bins, size=4, weights=none, binary_output=True),
        raw.DenseBincount(input=bins[0], size=6, weights=none),
    ]


SORTED, UNSORTED = np.int32([0, 0, 0, 2, 2, 4]), np.int32([3, 0, -1, 3, 0, 3])
SEGMENTS = "SegmentSum SegmentMean SegmentMax SegmentMin"
UNSORTED_SEGMENTS = " ".join(
    f"UnsortedSegment{k}" for k in ("Sum", "Prod", "Max", "Min")
)

test_segments = each_case(
    [
        case(SEGMENTS, sorted_segments, ties(6, 9), SORTED, traces=False),
        case(SEGMENTS, sorted_segments, integers(6, 3), SORTED, traces=False),
        case(
            "SegmentProd",
            lambda x: tf.math.segment_prod(x, SORTED),
            ties(6, 3),
            free=False,
            gradients=False,
        ),
        case(UNSORTED_SEGMENTS, unsorted_segments, ties(6, 9), UNSORTED),
        case(
            UNSORTED_SEGMENTS,
            unsorted_segments,
            integers(2, 3, 4),
            UNSORTED.reshape(2, 3),
        ),
        case(
            "Bincount DenseBincount",
            bincounts,
            integers(3, 8, low=0, high=6),
            normal(3, 8),
            gradients=False,
        ),
    ]
)


def dense_loss(logits, labels):
    return tf.nn.softmax_cross_entropy_with_logits(labels, logits)


def fused_outputs(logits, labels):
    hot = tf.one_hot(labels, 4)
    dense = raw.SoftmaxCrossEntropyWithLogits(features=logits, labels=hot)
    sparse = raw.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=labels)
    return *dense, *sparse


DENSE, SPARSE = "SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"

test_losses = each_case(
    [
        case(DENSE, dense_loss, normal(3, 2, 4), abs(normal(3, 2, 4, seed=1))),
        case(
            DENSE,
            lambda x, y: dense_loss(x, tf.nn.softmax(y)),
            normal(3, 4),
            ties(3, 4),
            shows="return F.cross_entropy",
        ),
        case(
            SPARSE,
            lambda x, y: tf.nn.sparse_softmax_cross_entropy_with_logits(y, x),
            normal(3, 2, 4),
            integers(3, 2, low=0, high=4),
            shows="F.cross_entropy",
        ),
        case(
            f"{DENSE} {SPARSE}",
            fused_outputs,
            normal(3, 4),
            np.int64([3, 0, 1]),
            gradients=False,
        ),
        case("L2Loss", tf.nn.l2_loss, normal(3, 4), shows=".square().sum() / 2"),
        case(
            "Log1p",
            lambda x, y: tf.nn.weighted_cross_entropy_with_logits(y, x, 3.0),
            normal(3, 4),
            abs(ties(3, 4)) / 2,
        ),
    ]
)
