"""Faults that ordinary random input hides are caught, and fussy graphs are verified."""

import pytest
import tensorflow as tf
from harness import tf1, variable
from projects import project


def floats(*shape, name="x"):
    return tf1.placeholder(tf.float32, shape, name=name)


def integers(*shape, name):
    return tf1.placeholder(tf.int32, shape, name=name)


def short_side_to_60():
    x = floats(1, None, None, 1)
    size = tf.cast(tf.shape(x)[1:3], tf.float32)
    return tf.image.resize(x, tf.cast(size * (60 / tf.reduce_min(size)), tf.int32))


def truncates():
    x = floats(None, None)
    return tf.cond(tf.shape(x)[1] > 100, lambda: x[:, :100], lambda: x * 2)


def turns_portraits():
    x = floats(None, None, None)
    return tf.cond(tf.shape(x)[1] > tf.shape(x)[2], lambda: -x, lambda: x * 2)


def rescales_pixels():
    x = floats(None, 5)
    return tf.cond(tf.reduce_max(x) > 100, lambda: x / 255, lambda: x * 2)


def pools_tokens():
    ids = integers(None, 6, name="ids")
    real = tf.cast(tf.not_equal(ids, 0), tf.float32)[..., None]
    total = tf.reduce_sum(tf.gather(variable("table", 500, 3), ids) * real, 1)
    return total / tf.maximum(tf.reduce_sum(real, 1), 1)


def scores_labels():
    logits = floats(None, 4) @ variable("w", 4, 3)
    return tf.nn.softmax_cross_entropy_with_logits(floats(None, 3, name="y"), logits)


# Each graph, and when a planted fault shows in its module, whose arguments are `a`.
HIDDEN = {
    short_side_to_60: "(s := torch.tensor(a[0].shape[1:3]).min()) * (60 / s) < 60",
    truncates: "a[0].shape[1] > 100",
    turns_portraits: "a[0].shape[1] > a[0].shape[2]",
    rescales_pixels: "a[0].max() > 100",
    pools_tokens: "(a[0] == 0).all(1).any()",
    scores_labels: "(a[1] == 0).any()",
}


@pytest.mark.parametrize("build", HIDDEN)
def test_a_fault_that_few_inputs_show_is_caught(build, tmp_path):
    made = project(tmp_path, lambda: tf.identity(build(), "out"), io_layout="tf")
    assert made.verify().status == "verified"
    made.after_init(
        f"self.register_forward_hook(lambda _, a, y: y + ({HIDDEN[build]}))"
    )
    assert made.verify().status == "differs"


def takes_the_batch_size():
    x = floats(None, 7, 3)
    return tf.reshape(x, [integers(name="count"), 21]) @ variable("w", 21, 2)


def takes_the_image_shape():
    x, shape = floats(1, None, None, 3), integers(2, name="shape")
    return tf.tanh(x[0, ..., 0] + tf.ones(shape))


def offsets_positions():
    positions = integers(None, 40, name="positions")
    table = variable("table", 12, 3)
    return tf.gather(table, positions) * tf.gather(table, positions + 9)


def takes_a_scalar_of_unknown_rank():
    return floats(3, 5) / tf.exp(tf1.placeholder(tf.float32, name="step"))


def reads_the_hot_position():
    _, hot = tf.unstack(tf.where(floats(None, 6) > 0), axis=1)
    return floats(None, 3, name="y") * tf.gather(variable("table", 6, 3), hot)


@pytest.mark.parametrize(
    "build",
    [
        takes_the_batch_size,
        takes_the_image_shape,
        offsets_positions,
        takes_a_scalar_of_unknown_rank,
        reads_the_hot_position,
    ],
)
def test_a_graph_that_refuses_plain_noise_is_verified(build, tmp_path):
    result = project(tmp_path, lambda: tf.identity(build(), "out")).verify()
    assert result.status == "verified", result.reason
