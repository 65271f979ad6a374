"""Errors that a large value or a lucky second try could hide."""

import tensorflow as tf
from harness import tf1, variable
from projects import batch_norm, project


def test_masked_logits_do_not_hide_an_error_in_the_others(tmp_path):
    def build():
        x = tf1.placeholder(tf.float32, [None, 4], name="x")
        tf.add(tf.tanh(x @ variable("w", 4, 3)), [0, -1e9, 0], name="out")

    made = project(tmp_path, build)
    assert made.verify().status == "verified"
    made.replace("tanh", "sigmoid")
    assert made.verify().status == "differs"


def test_a_fault_that_only_the_first_input_shows_is_no_near_tie(tmp_path):
    def build():
        x = tf1.placeholder(tf.float32, [2, 4], name="x")
        tf.matmul(x, variable("w", 4, 3), name="out")

    made = project(tmp_path, build)
    made.after_init(
        "first = []",
        "self.register_forward_pre_hook(lambda _, a: first.append(a[0].flatten()[0]))",
        "is_first = lambda a: (a[0].flatten()[0] - first[0]).abs() < 1e-3",
        "self.register_forward_hook(lambda _, a, y: y + is_first(a))",
    )
    assert made.verify().status == "differs"


def test_ids_that_are_floats_excuse_no_error(tmp_path):
    def build():
        ids = tf.cast(tf1.placeholder(tf.float32, [None, 9], name="ids"), tf.int32)
        tf.gather(variable("table", 50, 4), ids, name="out")

    made = project(tmp_path, build)
    made.after_init("self.register_forward_hook(lambda _, a, y: y * 1.01)")
    assert made.verify().status == "differs"


def test_tensorflows_own_round_off_in_a_long_sum_is_no_fault(tmp_path):
    def build():
        x = tf1.placeholder(tf.float32, [6, 512, 512, 1], name="x")
        tf.identity(batch_norm(tf.nn.relu(x), training=True), name="out")

    made = project(tmp_path, build)
    result = made.verify()
    assert result.status == "verified" and result.outputs[0].error > 1e-4
    made.after_init("self.register_forward_hook(lambda _, a, y: y * 1.02)")
    assert made.verify().status == "differs"
