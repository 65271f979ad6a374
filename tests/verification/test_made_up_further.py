"""The further inputs reach what random values at two sizes do not."""

import numpy as np
import tensorflow as tf
from harness import tf1

from tf2torch.contracts.record import Port, Record
from tf2torch.tfgraph.inline import flatten
from tf2torch.verification.inputs.further import further_inputs
from tf2torch.verification.samples import SPREADS


def results(build, shape, purpose):
    """TensorFlow's result for each further input of one purpose, with that input."""
    with tf.Graph().as_default() as graph, tf1.Session() as session:
        free = [size if isinstance(size, int) else None for size in shape]
        y = build(tf1.placeholder("float32", free, name="x"))
        port = Port("x", "x:0", "x:0", None, "float32", shape)
        record = Record("Net", None, {}, [port], [])
        nodes = flatten(graph.as_graph_def(), None)
        rng = np.random.default_rng(0)
        return [
            (each.inputs[0], session.run(y, {"x:0": each.inputs[0]}))
            for each in further_inputs(record, nodes, ["x"], SPREADS[0], rng)
            if each.purpose == purpose
        ]


def test_some_size_tells_a_division_from_a_reciprocal():
    def scaled(x):
        height = tf.cast(tf.shape(x)[1], tf.float32)
        return tf.cast(height * (60 / height), tf.int32)

    found = results(scaled, ["N", "H", "W", 1], "sizes")
    heights = np.float32([x.shape[1] for x, _ in found])
    faulty = (heights * (np.float32(60) * (1 / heights))).astype(int)
    assert faulty.tolist() != [y for _, y in found]


def test_a_mean_over_a_size_calls_for_no_more_sizes():
    def mean(x):
        return tf.reduce_sum(x, 1) / tf.cast(tf.shape(x)[1], tf.float32)

    assert results(mean, ["N", "T"], "sizes") == []


def test_rows_are_padded_with_the_value_that_the_graph_masks():
    def mask(x):
        return tf.reduce_any(tf.not_equal(x, -1.0), -1)

    (_, at_end), (_, at_start), (_, emptied) = results(mask, ["N", 6, 3], "padding")
    assert at_end.sum(1).tolist() == [3, 4]
    assert emptied.sum(1).tolist() == [6, 0]
    np.testing.assert_array_equal(at_end, at_start[:, ::-1])


def test_both_sides_of_a_cond_are_reached():
    def branch(x):
        return tf.cond(tf.reduce_mean(x) > 3, lambda: 1, lambda: 0)

    assert {y for _, y in results(branch, ["N", 5], "branches")} == {0, 1}
