"""Graphs that come close to a form which the authored style rewrites keep their results."""

import numpy as np
import pytest
import tensorflow as tf
from harness import compare, normal, tf1, variable

IMAGES = normal(2, 9, 8, 4)


def check(build, *arrays, **options):
    return compare(build, *arrays, style="authored", tolerance=1e-4, **options)


def conv(x, name, width=4):
    kernel = variable(name, 3, 3, x.shape[-1], width, scale=0.2)
    return tf.nn.conv2d(x, kernel, 1, "SAME")


def dense(x, name):
    with tf.name_scope(name):
        return x @ variable("kernel", 6, 6) + variable("bias", 6)


@pytest.mark.parametrize("count", [4, 6])
def test_boxes_are_squared_in_a_map(count):
    def square(boxes):
        sides = boxes[:, 2:] - boxes[:, :2] + 1
        gap = sides - tf.reduce_max(sides, 1, keepdims=True)
        return boxes + tf.concat([gap * 0.5, gap * -0.5], 1)

    def build(x):
        return tf.map_fn(square, x), tf.image.non_max_suppression(x[0], x[0, :, 0], 3)

    check(build, normal(2, count, 4))


def test_each_frame_of_a_video_is_resized():
    def build(video):
        frames = tf.transpose(video, [1, 0, 2, 3, 4])
        return tf.map_fn(lambda x: tf1.image.resize_bilinear(x, [3, 5]), frames)

    check(build, normal(2, 3, 4, 4, 2))


def test_a_column_of_ids_is_looked_up_and_added():
    def build(ids, x):
        return x + tf.gather(variable("table", 4, 5), tf.reshape(ids, [3, 1]))

    check(build, np.int32([[1, 0, 2]]), normal(1, 3, 1, 5))


def test_a_crop_is_joined_with_what_is_made_of_it():
    def build(x):
        cut = conv(x, "first")[:, 1:-1, 1:-1]
        return tf.concat([cut, conv(cut, "second")], 3)

    check(build, IMAGES)


def test_the_halves_of_one_split_are_added():
    check(lambda x: tf.add(*tf.split(x, 2, 1)), normal(2, 4))


def drop(x, is_training):
    return tf.cond(is_training, lambda: tf.nn.dropout(x, 0.3), lambda: x)


def test_a_twin_is_adopted_once():
    def build(x):
        is_training = tf1.placeholder_with_default(False, (), name="is_training")
        for index in range(3):  # a skip; a skip and a dropout; neither
            with tf.name_scope(f"block_{index}"):
                y = dense(tf.tanh(dense(x, "a")), "b")
                x = y + x if index < 2 else y
                if index == 1:
                    x = drop(x, is_training)
        return x

    check(build, normal(3, 6))


def test_pieces_meet_an_operand_of_unknown_rank():
    def build(x, factor):
        return tf.concat([piece * factor for piece in tf.split(x, 2, 1)], 1)

    check(build, normal(2, 4), normal(2), shapes=[(2, 4), None])


def test_a_head_is_joined_with_a_reshaped_vector():
    def build(x, box):
        rows = tf.reshape(conv(x, "head", 8), [1, -1, 4])
        return tf.concat([rows, tf.reshape(box, [1, 1, 4])], 1)

    check(build, IMAGES[:1], normal(4))


def test_a_head_takes_an_empty_batch():
    def build(x):
        return tf.reshape(conv(x, "head", 8), [-1, 144, 4])

    check(build, IMAGES, shapes=[(None, 9, 8, 4)], more=[(IMAGES[:0],)])


def test_a_range_of_large_integers_is_cast():
    def build(x):
        start = 2**24 + 1
        return tf.cast(tf.range(start, start + tf.shape(x)[0]), tf.float32) - 2.0**24

    check(build, normal(40), shapes=[(None,)])


def test_a_decoder_reads_two_skips_of_one_list():
    def build(x):
        skips = []
        for index in range(1, 5):
            with tf.name_scope(f"down_{index}"):
                skips.append(conv(tf.tanh(conv(x, "first")), "second"))
                x = conv(skips[-1], "shrink")
        for index in range(4, 0, -1):
            with tf.name_scope(f"up_{index}"):
                x = tf.concat([x, skips[index - 1], skips[4 - index]], 3)
                x = conv(tf.tanh(conv(x, "first")), "second")
        return x

    check(build, normal(2, 9, 8, 4))


def test_a_shift_that_is_undone_still_broadcasts():
    arrays = np.int32([3]), np.int32([1, 2, 3])
    check(lambda x, s: x - s + s, *arrays, shapes=[None, None])


@pytest.mark.parametrize("padding", [-1e10, -np.inf])
def test_a_causal_mask_over_left_padded_scores(padding):
    def build(x):
        is_token = x[:, :, None, :, 0] > 0
        scores = tf.where(is_token, tf.matmul(x, tf.tanh(x), transpose_b=True), padding)
        rows, columns = tf.shape(scores)[2], tf.shape(scores)[3]
        seen = tf.range(rows)[:, None] >= tf.range(columns) - columns + rows
        mask = tf.reshape(seen, [1, 1, rows, columns])
        return tf.nn.softmax(tf.where(mask, scores, -1e10))

    x = normal(2, 3, 4, 5)
    x[..., 0] = [0, 0, 1, 1]
    check(build, x, shapes=[(2, 3, None, 5)], gradients=False)
