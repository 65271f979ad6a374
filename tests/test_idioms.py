"""Repeats become loops, sizes get names, and runs of ops become PyTorch's idioms."""

import numpy as np
import pytest
import tensorflow as tf
from harness import compare, normal, variable

SEQUENCE = normal(2, 12, 3)


def forward(net):
    return net.source.rpartition("def forward")[2].partition("    def ")[0]


@pytest.mark.parametrize("style", ["compact", "authored"])
@pytest.mark.parametrize(
    "order", [range(12), range(11, -1, -1), [0, 5, 3, 9, 1, 2, 11, 7]]
)
def test_an_unrolled_recurrence_is_one_loop(order, style):
    def build(x):
        into, across = variable("into", 3, 4), variable("across", 4, 4)
        state, states = tf.zeros([2, 4]), []
        for step in order:
            state = tf.sin(x[:, step] @ into + state @ across)
            states.append(state)
        return tf.stack(states, 1), state, states[3] * 2

    body = forward(compare(build, SEQUENCE, style=style))
    assert (body.count("for "), body.count(".sin()")) == (1, 1)


def test_columns_that_are_treated_alike_are_one_loop():
    def build(x):
        columns = [tf.sin(tf.abs(x[:, i : i + 1]) * (i + 2) + 1) for i in range(12)]
        pieces = [tf.exp(tf.cos(piece) * 2) - 1 for piece in tf.split(x, 12, axis=1)]
        return tf.concat([x, *columns], 1), tf.concat(pieces, 2)

    body = forward(compare(build, SEQUENCE))
    assert (body.count(".sin()"), body.count(".cos()")) == (1, 1)


def test_repeats_that_reach_two_steps_back_keep_their_result():
    def build(x):
        states = [x[:, 0], x[:, 1]]
        for step in range(2, 12):
            states.append(tf.sin(states[-1] * 0.5 + tf.cos(states[-2]) + x[:, step]))
        return tf.stack(states[2:])

    compare(build, SEQUENCE)


def test_a_mask_that_each_layer_makes_is_made_once():
    def build(x):
        for _ in range(3):
            length = tf.shape(x)[1]
            seen = tf.range(length)[:, None] >= tf.range(length) - length + length
            x = tf.tanh(
                (tf.matmul(x, x, transpose_b=True) * tf.cast(seen, "float32")) @ x
            )
        return x

    net = compare(build, SEQUENCE * 0.2, shapes=[(None, None, 3)], tolerance=1e-4)
    assert forward(net).count("torch.arange") == 1


def test_a_centre_crop_names_its_sizes():
    def build(x):
        height, width = tf.shape(x)[1], tf.shape(x)[2]
        size = tf.minimum(height, width)
        return tf.image.crop_to_bounding_box(
            x, (height - size) // 2, (width - size) // 2, size, size
        )

    net = compare(
        build,
        normal(2, 6, 9, 3),
        shapes=[(None, None, None, 3)],
        more=[[normal(1, 8, 5, 3)]],
    )
    assert "top = (height - size) // 2" in net.source


def attend(x, lower, upper):
    seen = tf.linalg.band_part(tf.ones([tf.shape(x)[1]] * 2), lower, upper)
    return tf.nn.softmax(tf.matmul(x, x, transpose_b=True) + (1 - seen) * -1e9) @ x


@pytest.mark.parametrize(
    ("build", "idiom", "is_used"),
    [
        (lambda x: tf.repeat(x, 3, axis=1), "repeat_interleave(3, dim=1)", True),
        (lambda x: tf.one_hot(tf.argmax(x, -1), 3), "F.one_hot", True),
        (lambda x: tf.one_hot(tf.argmax(x, -1), 2), "F.one_hot", False),
        (
            lambda x: tf.clip_by_value(x * 0.2 + 0.5, 0.0, 1.0),
            "keras_hard_sigmoid",
            True,
        ),
        (lambda x: tf.clip_by_value(x, -0.5, 1.0), ".clamp(-0.5, 1", True),
        (lambda x: attend(x, -1, 0), "is_causal=True", True),
        (lambda x: attend(x, 0, -1), "is_causal=True", False),
        (lambda x: attend(x, 2, 0), "is_causal=True", False),
    ],
)
def test_an_idiom_is_used_only_where_it_is_exact(build, idiom, is_used):
    net = compare(build, SEQUENCE * np.float32(2), shapes=[(None, None, 3)])
    assert (idiom in forward(net)) == is_used
