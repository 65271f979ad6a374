import itertools
import math

import numpy as np
import pytest
import tensorflow as tf
from harness import compare, normal, variable
from hypothesis import given
from hypothesis import strategies as st
from op_cases import case, each_case, feature_map, raw

X, IMAGES = normal(3, 4, 6), normal(2, 5, 7, 3)


def measures(x):
    sizes = tf.shape_n([x, x[:, 0]], tf.int64)
    broadcast = tf.broadcast_dynamic_shape(tf.shape(x[:, :1]), [5, 1])
    return tf.shape(x), *sizes, tf.size(x), raw.Rank(input=x), broadcast


def pieces(x):
    batch = tf.shape(x)[0]
    return [
        *tf.split(x, 3, -1),
        *tf.split(x, 1, 1),
        *tf.split(x, [1, -1, 0, 2], 2),
        *tf.split(x, [batch - 1, 1]),
        *tf.unstack(x, axis=-2),
        *tf.unstack(x[:, :1], axis=1),
    ]


def joins(x):
    return [
        tf.concat([x, x[:, :1] * 2], -2),
        raw.Concat(concat_dim=0, values=[x, -x]),
        tf.stack([x, -x], 1),
        tf.stack([x], -1),
    ]


def repeats(x):
    batch = tf.shape(x)[0]
    return [
        tf.tile(x, [2, 1, batch]),
        tf.broadcast_to(x[:, :1], [2, batch, 3, 6]),
        tf.broadcast_to(x[0, 0, 0], [batch, 2]),
        tf.repeat(x, 2, axis=1),
        tf.tile([[7]], [batch, 2]),
    ]


def filled(x):
    return [
        *(
            tf.fill(tf.shape(x)[:2], value)
            for value in (0.0, 1, True, -2.5, x[0, 0, 0])
        ),
        raw.ZerosLike(x=x),
        raw.OnesLike(x=x > 0),
    ]


def ranges(x):
    batch = tf.shape(x)[0]
    length = tf.cast(batch, tf.float32)
    return [
        tf.range(batch),
        tf.range(batch * 3, -1, -2),
        tf.range(length),
        tf.range(0.5, length, 0.3),
        tf.range(0, 0.3, 0.1) * x[0, 0, 0],
        raw.LinSpace(start=-1.0, stop=length, num=batch),
        tf.linspace(0.0, 1.0, batch + 1),
    ]


test_shapes = each_case(
    [
        case("Shape ShapeN Size Rank BroadcastArgs", measures, X),
        case("Reshape", lambda x: tf.reshape(x, [-1, 24]), X, shows=".flatten(1)"),
        case(
            "Reshape",
            lambda x: tf.reshape(x, [tf.shape(x)[0], -1, 2, 3]),
            X,
            shows=".unflatten(",
        ),
        case(
            "ExpandDims Squeeze",
            lambda x: tf.squeeze(tf.expand_dims(x[:, :1], -1) * 2, [1]),
            X,
        ),
        case("Transpose", lambda x: tf.transpose(x, [2, 0, 1]), X),
        case("Split SplitV Unpack", pieces, X, shows=[".chunk(3", ".unbind("]),
        case("Concat ConcatV2 Pack", joins, X),
        case("Tile BroadcastTo", repeats, X, shows=".expand("),
        case("Fill ZerosLike OnesLike", filled, X),
        case("Range LinSpace", ranges, X, traces=False),
    ]
)


def test_size_arithmetic_stays_python_integers():
    def build(x):
        batch, height, width, _ = tf.unstack(tf.shape(x))
        half = tf.cast(tf.cast(width, tf.float32) * 0.5, tf.int32)
        even = x[:, : height // 2 * 2, : tf.maximum(half, 0)]
        return tf.reshape(even, [batch, height // 2, 2, -1])

    converted = compare(
        build, IMAGES, shapes=[(None, None, None, 3)], more=[[normal(1, 8, 4, 3)]]
    )
    assert "torch.tensor" not in converted.source
    assert "tolist" not in converted.source


def test_sizes_that_come_from_data():
    def build(x, sizes):
        whole = tf.reshape(x, sizes)
        return (
            whole,
            tf.shape(whole),
            tf.reshape(x, [-1, tf.abs(sizes[1]), 2]) @ variable("w", 2, 5),
        )

    compare(build, X, np.int32([-1, 6]), more=[[X, np.int32([8, -1])]])


CONSUMERS = {
    "alone": lambda y: y,
    "arithmetic": lambda y: tf.sigmoid(y) * 2 + normal(6),
    "softmax": tf.nn.softmax,
    "flattened softmax": lambda y: tf.reshape(
        tf.nn.softmax(tf.reshape(y, [-1, 6])), tf.shape(y)
    ),
    "reductions": lambda y: [tf.reduce_mean(y), tf.reduce_max(y, -1), tf.argmax(y, -1)],
    "new axes": lambda y: tf.squeeze(tf.expand_dims(tf.expand_dims(y, -1), 0), [-1]),
    "slices": lambda y: [
        y[..., 1:4],
        y[0],
        y[None, ..., -1],
        tf.gather(y, [0, 0], axis=-1),
    ],
    "joins": lambda y: [tf.concat([y, y], -1), tf.stack([y, y]), *tf.split(y, 2, -1)],
    "select": lambda y: tf.compat.v1.where(y > 0, y, y * 3),
    "top k": lambda y: list(tf.math.top_k(y, 2)),
    "measures": lambda y: [
        tf.shape(y),
        tf.rank(y),
        tf.size(y),
        tf.fill(tf.shape(y), 2.0),
        y * tf.floor(tf.random.uniform(tf.shape(y)) / 2 + 1),
    ],
    "loss": lambda y: [
        tf.nn.l2_loss(y),
        tf.cumsum(y, -1),
        tf.one_hot(tf.argmax(y, -1), 6),
    ],
}


@pytest.mark.parametrize("name", CONSUMERS)
def test_squeeze_with_no_axes_drops_a_batch_of_one(name):
    def build(x):
        return CONSUMERS[name](tf.squeeze(feature_map(x)))

    converted = compare(
        build, normal(3, 1, 1, 4), shapes=[(None, 1, 1, 4)], more=[[normal(1, 1, 1, 4)]]
    )
    assert "permute" not in converted.source


def test_a_dense_layer_tells_the_rank_of_a_squeezed_tensor():
    def build(x):
        return raw.MatMul(a=tf.squeeze(feature_map(x)), b=variable("d", 6, 2))

    converted = compare(build, normal(3, 1, 1, 4), shapes=[(None, 1, 1, 4)])
    assert converted.conversion.outputs[0].shape == ["N", 2]


@st.composite
def regroupings(draw):
    """Two shapes of one size, whose axes are runs of the same factors."""
    factors = draw(st.lists(st.sampled_from([1, 2, 3, 5]), min_size=3, max_size=5))

    def shape(cuts):
        edges = [
            0,
            *sorted(
                draw(
                    st.lists(st.integers(0, len(factors)), min_size=cuts, max_size=cuts)
                )
            ),
            len(factors),
        ]
        return [math.prod(factors[a:b]) for a, b in itertools.pairwise(edges)]

    return shape(2), shape(draw(st.integers(0, 3)))


@given(regroupings(), st.permutations(range(4)), st.booleans())
def test_any_reshape_of_a_feature_map(shapes, order, keeps_batch):
    before, after = shapes

    def build(x):
        y = tf.nn.conv2d(x, variable("w", 1, 1, 2, before[2]), 1, "SAME")
        target = [-1, *after] if keeps_batch else [*after, -1]
        return tf.reshape(y, target), tf.reshape(tf.transpose(y, order), target)

    compare(build, normal(7, *before[:2], 2), shapes=[(None, *before[:2], 2)])


AXIS_OPS = {
    "split": lambda y, axis: tf.concat(tf.split(y, [1, -1], axis)[::-1], axis),
    "stack": lambda y, axis: tf.reduce_sum(tf.stack([y, y * y], axis), axis),
    "tile": lambda y, axis: tf.tile(y, np.eye(4, dtype="int32")[axis] + 1),
    "broadcast": lambda y, axis: tf.broadcast_to(
        tf.reduce_max(y, axis, True), tf.shape(y)
    ),
    "gather": lambda y, axis: tf.gather(y, [1, 0, 1], axis=axis),
    "reverse": lambda y, axis: tf.reverse(y, [axis]),
    "roll": lambda y, axis: tf.roll(y, 1, axis),
    "cumsum": lambda y, axis: tf.cumsum(y, axis, exclusive=True),
    "sort": lambda y, axis: tf.math.top_k(y, 2).values,
    "detach": lambda y, axis: y + tf.zeros_like(y) + tf.stop_gradient(y),
}


@given(
    st.lists(
        st.tuples(st.sampled_from(sorted(AXIS_OPS)), st.integers(0, 3)),
        min_size=2,
        max_size=4,
    )
)
def test_axis_ops_leave_a_feature_map_channels_first(steps):
    def build(x):
        y = feature_map(x)
        for name, axis in steps:
            y = AXIS_OPS[name](y, axis)
        return tf.nn.avg_pool2d(y, 1, 1, "VALID")

    source = compare(build, IMAGES, shapes=[(None, None, 7, 3)]).source
    assert "permute" not in source
    assert "transpose" not in source


@pytest.mark.parametrize(
    ("split", "order", "joined"),
    [
        ([5, 7, 2, 3], [0, 1, 2, 4, 3], [5, 7, 6]),
        ([5, 7, 3, 1, 2], [0, 1, 3, 2, 4, 5], [15, 7, 2]),
    ],
    ids=["channel shuffle", "depth to space"],
)
def test_a_shuffle_that_is_spelled_out_moves_its_elements_once(split, order, joined):
    def build(x):
        y = tf.transpose(tf.reshape(feature_map(x), [-1, *split]), order)
        return tf.nn.avg_pool2d(tf.reshape(y, [-1, *joined]), 2, 1, "VALID")

    source = compare(build, IMAGES, shapes=[(None, 5, 7, 3)]).source
    assert source.count(".permute(") + source.count(".transpose(") == 1
