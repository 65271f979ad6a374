import numpy as np
import pytest

from tf2torch.verification.measure import (
    MOST_INNER_VALUES,
    coarsest_precision,
    distance,
    distance_in_any_order,
    is_informative,
    observe,
)

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("got", "want", "error"),
    [
        ([1.0, -3.0], [1.0, -4.0], 0.25),
        ([0.5, 0.0], [0.0, 0.0], 0.5),
        ([1, 2, 3, 5], [1, 2, 3, 4], 0.25),
        ([-INF, 1.0], [-INF, 2.0], 0.5),
        ([1j], [2j], 0.5),
        ([], [], 0),
        ([NAN, 1.0], [0.0, 1.0], None),
        ([0.0, 1.0], [INF, 1.0], None),
        ([[1.0]], [1.0], None),
        ([1], [1.0], None),
    ],
)
def test_distance(got, want, error):
    assert distance(observe(got), observe(want)) == error


def test_nan_can_be_left_out_without_hiding_the_rest():
    got, want = observe([NAN, 0.0, 1.0]), observe([0.0, NAN, 2.0])
    assert distance(got, want, skip_nan=True) == 0.5


@pytest.mark.parametrize(
    "values", [[], [0.0, 0.0], [7.0, 7.0001], [NAN], [1e-9, 1.0], [-1.0, 1.0], [3, 3]]
)
def test_empty_flat_saturated_and_nan_values_prove_nothing(values):
    assert not is_informative(observe(values))


@pytest.mark.parametrize(
    "values", [[0.3], [1e-9, 3e-9], [0.2, 1.0], [NAN, 2.0], [0, 1]]
)
def test_other_values_are_informative(values):
    assert is_informative(observe(values))


def test_thinning_reaches_every_channel_and_ignores_memory_order():
    channels = np.broadcast_to(np.arange(64.0), (128, 128, 64))
    thinned = observe(channels, thin=True)
    assert thinned.shape == channels.shape and thinned.values.size == MOST_INNER_VALUES
    assert len(set(thinned.values)) == 64
    assert distance(observe(np.asfortranarray(channels), thin=True), thinned) == 0


def test_the_coarsest_float_sets_the_tolerance():
    assert coarsest_precision(["float64", "int32", "float32"]).tolerance == 1e-4
    assert coarsest_precision(["int32"]).tolerance == 0


def test_a_reordered_list_must_hold_each_item_as_often():
    want = np.arange(12.0).reshape(1, 3, 4)
    swapped, repeated = (observe(want[:, rows]) for rows in ([2, 0, 1], [2, 0, 0]))
    assert distance_in_any_order(swapped, observe(want)) == 0
    assert distance_in_any_order(repeated, observe(want)) > 0.3
