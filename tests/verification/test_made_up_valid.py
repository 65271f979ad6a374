"""Made-up inputs are ones that the graph accepts, and that tell something."""

import numpy as np
import tensorflow as tf
from harness import convert_session, session_of, tf1, variable

from tf2torch.contracts.record import Port, Record
from tf2torch.verification.samples import SPREADS, made_up_inputs, size_choices


def test_floats_that_are_cast_to_ids_stay_inside_their_table():
    def build():
        ids = tf.cast(tf1.placeholder("float32", [None, 30], name="ids"), tf.int32)
        tf.gather(variable("table", 50, 4), ids, name="out")

    conversion = convert_session(
        session_of(build), outputs=["out"], verify=True
    ).conversion
    assert conversion.inputs[0].limit == 50
    assert conversion.verification.status == "verified"
    record = Record("Net", None, {}, conversion.inputs, [])
    sizes = {conversion.inputs[0].shape[0]: 2}
    (ids,) = made_up_inputs(record, sizes, SPREADS[0], np.random.default_rng(0))
    assert ids.dtype == "float32" and set(ids.flat) <= set(range(50))
    assert len(set(ids.flat)) > 20


def test_tensorflow_accepts_a_made_up_sparse_tensor():
    parts = {
        "shape": ("int64", [2]),
        "values": ("float32", ["N"]),
        "indices": ("int64", ["N", 2]),
    }
    ports = [Port(n, f"x/{n}:0", f"x/{n}:0", None, *part) for n, part in parts.items()]
    record = Record("Net", None, {}, ports, [])
    shape, values, indices = made_up_inputs(
        record, {"N": 3}, SPREADS[0], np.random.default_rng(0)
    )
    dense = tf.sparse.to_dense(tf.SparseTensor(indices, values, shape)).numpy()
    assert dense.shape == (3, 4) and dense.any(axis=1).all()


def test_a_batch_that_one_input_fixes_is_tried_for_the_others():
    shapes = {"source": [128, 5], "target": ["N", "L"]}
    ports = [Port(n, n, n, None, "int32", shape) for n, shape in shapes.items()]
    record = Record("Net", None, {}, ports, [], sample_sizes=[{"N": 2, "L": 8}])
    fixed, column = {"N": 128, "L": 8}, {"N": 2, "L": 1}
    assert size_choices(record) == [{"N": 2, "L": 8}, fixed, column]


def test_lengths_that_were_padded_into_a_matrix_are_tried_as_a_column():
    def build():
        ids = tf1.placeholder("int32", [None, None], name="ids")
        lengths = tf.squeeze(tf1.placeholder("int32", [None, None], name="lengths"))
        mask = tf.sequence_mask(tf.ensure_shape(lengths, [None]), tf.shape(ids)[1])
        words = tf.gather(variable("table", 50, 4), ids)
        tf.multiply(words, tf.cast(mask, tf.float32)[..., None], name="out")

    net = convert_session(session_of(build), outputs=["out"], verify=True)
    assert net.conversion.verification.status == "verified"
