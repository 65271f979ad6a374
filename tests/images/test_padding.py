import numpy as np
import pytest
import tensorflow as tf
from harness import compare, normal
from hypothesis import given
from hypothesis import strategies as st
from image_helpers import conv, few_examples, per_axis

covers = pytest.mark.covers


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, marks=covers("Pad")),
        pytest.param({"constant_values": -1.5}, marks=covers("PadV2")),
        pytest.param({"mode": "REFLECT"}, marks=covers("MirrorPad")),
        {"mode": "SYMMETRIC"},
    ],
)
@few_examples
@given(data=st.data(), rank=st.integers(1, 5), free=st.booleans())
def test_any_axes(options, data, rank, free):
    pairs = st.just([0, 0]) | per_axis(2, 0, 1) | per_axis(2, 0, 2)
    pads = [data.draw(pairs) for _ in range(rank)]
    x = normal(*(3, 4, 5, 6, 7)[:rank])
    compare(
        lambda x: tf.pad(x, pads, **options),
        x,
        shapes=[[None] * rank] if free else None,
    )


@pytest.mark.parametrize("mode", ["CONSTANT", "REFLECT", "SYMMETRIC"])
def test_amounts_computed_from_a_feature_maps_size(mode):
    def build(x):
        spare = -tf.shape(x)[1:3] % 4
        return tf.pad(conv(x), [[0, 0], [0, spare[0]], [spare[1], 1], [0, 0]], mode)

    more = [[normal(1, 8, 6, 3)]]
    converted = compare(
        build, normal(2, 5, 7, 3), shapes=[(None, None, None, 3)], more=more
    )
    assert "permute" not in converted.source
    assert "tolist" not in converted.source


@pytest.mark.parametrize(
    "dtype, value",
    [("int32", -7), ("int64", 2**60 + 1), ("bool", True), ("complex64", 1 + 2j)],
)
def test_other_types(dtype, value):
    def build(x):
        pads = [[1, 0], [2, 1]]
        return tf.pad(x, pads, constant_values=tf.constant(value, dtype)), tf.pad(
            x, pads, "REFLECT"
        )

    compare(build, (normal(3, 4) * 3).astype(dtype), gradients=False)


def test_a_value_and_amounts_that_are_inputs():
    compare(
        lambda x, pads, value: tf.pad(x, pads, constant_values=value),
        *(normal(3, 4), np.int32([[1, 0], [2, 3]]), np.float32(2.5)),
    )
