import numpy as np
import pytest
import tensorflow as tf
import torch
from harness import compare, normal, variable
from hypothesis import given, settings
from hypothesis import strategies as st
from op_cases import case, each_case, feature_map, integers, raw, ties
from torch import nn

X, IDS = normal(3, 4, 5), integers(3, 2, low=0, high=4)

bounds = st.none() | st.integers(-9, 9)
spans = st.builds(slice, bounds, bounds, st.sampled_from([1, 1, 2, 3, -1, -2]))


@st.composite
def subscripts(draw):
    entries = draw(st.lists(spans | st.integers(-2, 1), min_size=1, max_size=4))
    for extra in draw(st.sampled_from([[], [None], [...], [None, ..., None]])):
        entries.insert(draw(st.integers(0, len(entries))), extra)
    return tuple(entries)


@settings(max_examples=15)
@given(st.lists(subscripts(), min_size=4, max_size=4), st.booleans())
def test_any_slice_of_a_feature_map(entries, free):
    def build(x):
        y = feature_map(x)
        return [y[entry] for entry in entries]

    # A slice that trims more than an input has is outside the module's size constraints.
    shape = (None, None, 7, 3) if free else (19, 20, 7, 3)
    compare(build, normal(19, 20, 7, 3), shapes=[shape], io_layout="tf")


@pytest.mark.parametrize(
    "entry", [np.s_[2:], np.s_[:-3], np.s_[-2:], np.s_[:5], np.s_[1::2]]
)
def test_the_size_of_a_slice_that_may_be_empty(entry):
    def build(x):
        kept = tf.boolean_mask(x, x > 0)[entry]
        return kept, tf.shape(kept)

    compare(
        build, np.ones(7, "float32"), shapes=[(None,)], more=[[np.float32([1, -1])]]
    )


def test_masked_entries_hold_meaningless_numbers():
    def build(x):
        return tf.strided_slice(
            x,
            [9, 7, 1, 3],
            [-9, 7, 9, 0],
            [1, 1, 1, 1],
            begin_mask=8,
            end_mask=8,
            ellipsis_mask=1,
            new_axis_mask=2,
            shrink_axis_mask=4,
        )

    assert "in0[:, 1]" in compare(build, X).source


def test_a_length_from_data_may_be_minus_one():
    def build(x, length):
        return tf.slice(x, [0, 1, 0], [-1, length, 2])

    compare(build, X, np.array(2, "int32"), more=[[X, np.array(-1, "int32")]])


def updated_slice(x):
    return raw.TensorStridedSliceUpdate(
        input=x,
        begin=[0, 3, 1],
        end=[0, 0, 2],
        strides=[1, -2, 1],
        value=x[:, :2, 0] * 2,
        begin_mask=1,
        end_mask=1,
        shrink_axis_mask=4,
    )


def reversed_sequences(x, lengths):
    moved = tf.transpose(x, [2, 1, 0])
    return tf.reverse_sequence(x, lengths, 1, 0), tf.reverse_sequence(
        moved, lengths, 0, 2
    )


test_slices = each_case(
    [
        case(
            "Slice",
            lambda x: tf.slice(x, [0, 1, 2], [-1, 2, -1]),
            X,
            shows="[:, 1:3, 2:]",
        ),
        case("StridedSlice", lambda x: x[:, tf.shape(x)[0] :, : -tf.shape(x)[0]], X),
        case("TensorStridedSliceUpdate", updated_slice, X),
        case("ReverseV2", lambda x: [tf.reverse(x, [0, -1]), tf.reverse(x, [])], X),
        case("Reverse", lambda x: raw.Reverse(tensor=x, dims=[True, False, True]), X),
        case("ReverseSequence", reversed_sequences, X, np.int64([2, 0, 4])),
        case(
            "Roll",
            lambda x: [
                tf.roll(x, -7, 2),
                tf.roll(x, [1, 2, tf.shape(x)[0]], [0, 1, 1]),
            ],
            X,
        ),
    ]
)


def gathers(x, ids):
    return [
        raw.Gather(params=x[0], indices=ids),
        *(tf.gather(x, ids, axis=axis) for axis in (1, -1)),
        tf.gather(x, 2, axis=1),
        tf.gather(x, ids[0, 0], axis=2),
        tf.gather(x, tf.cast(ids, tf.int16), axis=1),
    ]


def batched_gathers(x, ids):
    return [
        tf.gather(x[..., 0], ids, batch_dims=1),
        tf.gather(x, ids, axis=1, batch_dims=1),
        tf.gather(x, ids, axis=2, batch_dims=1),
        tf.gather(x, ids[:, 0], axis=1, batch_dims=1),
    ]


def gathers_at(x, ids):
    return [
        tf.gather_nd(x[0], ids),
        tf.gather_nd(x[0], ids[..., None]),
        tf.gather_nd(x, ids, batch_dims=1),
    ]


def one_hots(ids):
    return [
        tf.one_hot(ids, 3),
        tf.one_hot(ids, 4, 5, -1, axis=0),
        tf.one_hot(ids, 2, True, False, axis=1),
    ]


test_gathers = each_case(
    [
        case("Gather GatherV2", gathers, X, IDS),
        case("GatherV2", batched_gathers, X, IDS, shows=".gather("),
        case("GatherNd", gathers_at, X, IDS),
        case("OneHot", one_hots, integers(3, 6, low=-1, high=5)),
        case("OneHot", lambda ids: tf.one_hot(ids, 300), np.uint8([0, 44, 255])),
    ]
)


@pytest.mark.covers("ResourceGather")
def test_a_gathered_matrix_is_an_embedding():
    def build(ids):
        return tf.nn.embedding_lookup(variable("words", 4, 6, use_resource=True), ids)

    converted = compare(build, IDS, shapes=[(None, None)])
    assert [layer.weight.shape for layer in converted.layers(nn.Embedding)] == [(4, 6)]
    assert converted.trainable == 24


def test_a_gathered_constant_of_the_design_is_no_layer():
    def build(ids):
        return tf.gather(normal(4, 6), ids) * variable("scale", 6)

    assert not compare(build, IDS).layers(nn.Embedding)


def test_the_first_or_last_step_has_size_one():
    converted = compare(
        lambda x: [x[:, -1:], x - x[:, :1]], X, shapes=[(None, None, 5)]
    )
    assert [port.shape for port in converted.conversion.outputs] == [
        ["N", 1, 5],
        ["N", "L", 5],
    ]


@pytest.mark.parametrize("index", [-1, 4])
def test_gather_raises_out_of_range_as_tensorflow_does(index):
    converted = compare(lambda x, i: tf.gather(x, i, axis=1), X, np.int32([3]))
    with pytest.raises((IndexError, RuntimeError)):
        converted.model(torch.from_numpy(X), torch.tensor([index]))


def scatters(x):
    twice, apart = [[1], [3], [1]], [[0, 1], [3, 4]]
    return [
        tf.scatter_nd(twice, x[0, :3], [6, 5]),
        tf.scatter_nd([[[2, 0], [0, 1]]], x[:1, 0, :2], [tf.shape(x)[0] + 2, 2]),
        tf.tensor_scatter_nd_add(x[0], twice, x[-1, :3]),
        tf.tensor_scatter_nd_sub(x[0], twice, x[-1, :3]),
        tf.tensor_scatter_nd_update(x[0], apart, x[-1, 0, :2]),
    ]


def from_sparse(ids):
    rows = tf.stack([tf.range(tf.shape(ids)[0]), ids[:, 0]], 1)
    return [
        raw.SparseToDense(
            sparse_indices=rows,
            output_shape=[3, 4],
            sparse_values=1.0,
            default_value=-1.0,
        ),
        raw.SparseToDense(
            sparse_indices=ids[0, :1],
            output_shape=[5],
            sparse_values=ids[0, 1:],
            default_value=0,
        ),
    ]


def partitioned(x, parts):
    pieces = tf.dynamic_partition(x, parts, 3)
    places = tf.dynamic_partition(tf.range(tf.shape(x)[0]), parts, 3)
    return *pieces, tf.dynamic_stitch(places, [piece * 2 for piece in pieces])


def stitched(x):
    return raw.ParallelDynamicStitch(
        indices=[2, [[3, 0], [1, 4]]], data=[x[0, 0], tf.reshape(x[0], [2, 2, 5])]
    )


def sets(x):
    return (
        *tf.unique(x),
        *tf.unique_with_counts(x, tf.int64),
        *raw.ListDiff(x=x, y=[0, 2]),
    )


test_scatters = each_case(
    [
        case(
            "ScatterNd TensorScatterAdd TensorScatterSub TensorScatterUpdate",
            scatters,
            X,
        ),
        case("SparseToDense", from_sparse, IDS),
        case(
            "DynamicPartition DynamicStitch",
            partitioned,
            X,
            np.int32([2, 0, 2]),
            traces=False,
        ),
        case("ParallelDynamicStitch", stitched, X),
        case(
            "Where",
            lambda x: [tf.where(x), tf.boolean_mask(x, x[..., 0] > 0), tf.where(x > 9)],
            ties(3, 4, 2),
            traces=False,
        ),
        case(
            "Where",
            lambda x: tf.boolean_mask(feature_map(x), x[0, :, 0, 0] > 0, axis=1),
            normal(2, 5, 4, 3),
            traces=False,
            shows="[:, :, ",
        ),
        case(
            "Unique UniqueWithCounts ListDiff",
            sets,
            integers(12, low=-2, high=4),
            traces=False,
        ),
    ]
)
