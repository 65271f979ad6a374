"""A detector's last steps read as functions of boxes, and compute what TensorFlow does."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from harness import compare, import_file, normal, tf1, variable
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

CORNERS = np.abs(normal(2, 70, 4)) * 3
BOXES = np.concatenate([CORNERS[..., :2], CORNERS[..., :2] + CORNERS[..., 2:]], -1) - 1
SCORES = 1 / (1 + np.exp(-normal(2, 70, 3)))
IMAGES = normal(2, 4, 5, 3)


def authored(build, *arrays, **options):
    return compare(build, *arrays, style="authored", **options)


def decode(deltas, anchors):
    y1, x1, y2, x2 = tf.unstack(tf.transpose(anchors))
    height, width = y2 - y1, x2 - x1
    dy, dx, dh, dw = tf.unstack(tf.transpose(deltas))
    h, w = tf.exp(dh / 5.0) * height, tf.exp(dw / 4.0) * width
    y = dy / 10.0 * height + (y1 + height / 2.0)
    x = dx / 8.0 * width + (x1 + width / 2.0)
    return tf.transpose(tf.stack([y - h / 2.0, x - w / 2.0, y + h / 2.0, x + w / 2.0]))


def clip(boxes, window):
    low, high = tf.unstack(window)[:2] * 2, tf.unstack(window)[2:] * 2
    parts = zip(tf.split(boxes, 4, 1), low, high)
    return tf.concat([tf.maximum(tf.minimum(x, b), a) for x, a, b in parts], 1)


def area(boxes):
    y1, x1, y2, x2 = tf.split(boxes, 4, 1)
    return tf.squeeze((y2 - y1) * (x2 - x1), [1])


def scale(boxes, y, x):
    return tf.concat(
        [n * part for n, part in zip((y, x, y, x), tf.split(boxes, 4, 1))], 1
    )


def pick(tensors, indices):
    return [tf.gather(x, indices) for x in tensors]


def by_score(boxes, scores, classes):
    return pick([boxes, scores, classes], tf.nn.top_k(scores, tf.shape(boxes)[0])[1])


def to_length(x, length):
    excess = tf.shape(x) - [length, *x.shape[1:]]
    x = tf.slice(
        x,
        [0] * x.shape.rank,
        [tf.where(excess[0] > 0, length, -1), *[-1] * (x.shape.rank - 1)],
    )
    return tf.pad(x, [(0, length - tf.shape(x)[0]), *[(0, 0)] * (x.shape.rank - 1)])


def suppress(boxes, scores, window):
    """With indices padded to a fixed length, as the Object Detection API has it."""
    columns = []
    for index in range(scores.shape[1]):
        own, limit = scores[:, index], tf.minimum(66, tf.shape(boxes)[0])
        kept = tf.image.non_max_suppression(boxes, own, limit, 0.5, 0.6)
        count = tf.shape(kept)[0]
        kept = tf.concat([kept, tf.zeros(limit - count, tf.int32)], 0)
        found = tf.where(
            tf.range(limit) < count, tf.gather(own, kept), -1 * tf.ones(limit)
        )
        columns.append((tf.gather(boxes, kept), found, tf.zeros_like(found) + index))
    boxes, scores, classes = by_score(*(tf.concat(x, 0) for x in zip(*columns)))
    boxes = clip(boxes, window)
    places = tf.cast(tf.reshape(tf.where(area(boxes) > 0), [-1]), tf.int32)
    boxes, scores, classes = pick([boxes, scores, classes], places)
    scores = tf.where(
        tf.cast(area(boxes), tf.bool), scores, -1 * tf.ones(tf.shape(boxes)[0])
    )
    found, limit = by_score(boxes, scores, classes), tf.minimum(5, tf.shape(boxes)[0])
    count = tf.reduce_sum(tf.cast(scores >= 0, tf.int32))
    count = tf.where(limit > count, count, limit)
    found = pick(pick(found, tf.range(limit)), tf.range(count))
    return [*(to_length(x, 5) for x in found), count]


def detect(images, boxes, scores):
    sizes = tf.tile(tf.shape(images)[None, 1:], [tf.shape(images)[0], 1])
    zeros = tf.zeros_like(sizes[:, 0])
    windows = tf.cast(tf.stack([zeros, zeros, sizes[:, 0], sizes[:, 1]], 1), tf.float32)
    dtypes = [tf.float32] * 3 + [tf.int32]
    return tf.map_fn(
        lambda x: suppress(*x), (boxes, scores, windows), fn_output_signature=dtypes
    )


@pytest.mark.parametrize(("classes", "length"), [(1, 70), (2, None), (3, 70)])
def test_suppression_is_one_loop_over_the_classes(classes, length):
    scores = SCORES[..., :classes]
    # No box passes, all do, and all lie outside the image.
    more = [
        (IMAGES, BOXES, scores * 0),
        (IMAGES, BOXES, scores + 1),
        (IMAGES, BOXES + 9, scores),
    ]
    shapes = [(None, None, None, 3), (None, length, 4), (None, length, classes)]
    net = authored(
        detect, IMAGES, BOXES, scores, shapes=shapes, more=more, gradients=False
    )
    code = net.source.partition("class Net")[2]
    assert code.count("non_max_suppression(") == code.count(".sort(") == 1
    assert "clip_boxes(" in code and "has_area = box_areas(" in code
    assert not any(word in code for word in ("chunk", "torch.where", "index_select"))


def test_windows_that_differ_between_images_are_still_read():
    def build(boxes, scores, windows):
        dtypes = [tf.float32] * 3 + [tf.int32]
        return tf.map_fn(
            lambda x: suppress(*x), (boxes, scores, windows), fn_output_signature=dtypes
        )

    windows = np.float32([[0, 0, 4, 5], [1, -1, 2, 3]])
    net = authored(build, BOXES, SCORES, windows, gradients=False)
    assert "clip_boxes" not in net.source


def with_suppression(function):
    def build(boxes, other):
        boxes = function(boxes, other)
        return tf.gather(
            boxes, tf.image.non_max_suppression(boxes, other[:, 0], 9, 0.9)
        )

    return build


def regress(boxes, deltas):
    sides = boxes[:, 2:] - boxes[:, :2]
    return boxes + tf.concat([sides, sides], 1) * deltas


def square(boxes, _):
    sides = boxes[:, 2:] - boxes[:, :2] + 1
    gap = sides - tf.reduce_max(sides, 1, keepdims=True)
    return boxes + tf.concat([gap * 0.5, gap * -0.5], 1)


def with_swapped_corners(boxes, _):
    y1, x1, y2, x2 = tf.split(boxes, 4, 1)
    return tf.concat([x1 * 2, y1 * 3, x2 * 2, y2 * 3], 1)


@pytest.mark.parametrize(
    ("function", "call"),
    [
        (lambda boxes, deltas: decode(deltas, boxes), "scales=[10.0, 8.0, 5.0, 4.0])"),
        (
            lambda boxes, _: clip(boxes, [0.0, 0.0, 2.0, 3.0]),
            "clip_boxes(in0, 2.0, 3.0)",
        ),
        (lambda boxes, _: clip(boxes, [0.0, 0.0, 1.0, 1.0]), "clamp(0.0, 1.0)"),
        (lambda boxes, _: clip(boxes, [0.5, 0.0, 2.0, 3.0]), "chunk(4"),
        (lambda boxes, _: scale(boxes, 2.0, 3.0), "scale_boxes(in0, 2.0, 3.0)"),
        (with_swapped_corners, "chunk(4"),
        (regress, "regress_boxes(in0, in1)"),
        (square, "square_boxes(in0, margin=1.0)"),
    ],
)
def test_arithmetic_on_boxes_keeps_its_gradients(function, call):
    boxes = BOXES[0, :9].copy()
    boxes[0] = 0, 0, 2, 3  # on the window's edges, where a tie decides the gradient
    net = authored(with_suppression(function), boxes, normal(9, 4))
    assert call in net.source.partition("class Net")[2]


def test_four_columns_are_no_boxes_outside_a_detector():
    assert "boxes" not in authored(lambda x: scale(x, 2.0, 3.0), BOXES[0]).source


def test_anchors_on_a_grid_are_broadcast_over_the_batch():
    def build(maps):
        batch, height, width = (tf.shape(maps)[axis] for axis in range(3))
        ys, xs = (tf.cast(tf.range(n), tf.float32) * 16 for n in (height, width))
        ys, xs = tf.tile(ys[:, None], [1, width]), tf.tile(xs[None], [height, 1])
        centres = tf.stack([tf.tile(x[..., None], [1, 1, 2]) for x in (ys, xs)], 3)
        sizes = np.float32([[[[8, 20]]], [[[12, 6]]]])
        sizes = tf.stack([tf.tile(x, [height, width, 1]) for x in sizes], 3)
        centres, sizes = tf.reshape(centres, [-1, 2]), tf.reshape(sizes, [-1, 2])
        anchors = tf.concat([centres - 0.5 * sizes, centres + 0.5 * sizes], 1)
        anchors = tf.reshape(tf.tile(anchors[None], [batch, 1, 1]), [-1, 4])
        return tf.reshape(decode(tf.reshape(maps, [-1, 4]), anchors), [batch, -1, 4])

    more = [(normal(1, 2, 5, 8),)]
    net = authored(build, normal(2, 3, 4, 8), shapes=[(None, None, None, 8)], more=more)
    code = net.source.partition("class Net")[2]
    assert "grid_anchors(ys, xs, self.anchor_heights" in code and "repeat" not in code


def test_a_resize_of_each_image_is_one_of_the_batch():
    def resized(image):
        sides = [tf.cast(tf.shape(image)[axis], tf.float32) for axis in (0, 1)]
        factor = 6.0 / tf.minimum(*sides)
        size = tf.stack([tf.cast(tf.round(side * factor), tf.int32) for side in sides])
        return tf1.image.resize_bilinear(image[None], size)[0]

    net = authored(
        lambda images: tf.map_fn(resized, images),
        IMAGES,
        shapes=[(None, None, None, 3)],
        more=[(normal(3, 7, 3, 3),)],
    )
    assert "for " not in net.source.partition("class Net")[2]


@pytest.mark.parametrize(
    ("function", "stays"),
    [
        (lambda x: tf.tanh(x) * 2 + np.float32([1, 2, 3]), False),
        (lambda x: x - tf.reduce_mean(x), True),
        (lambda x: tf.cond(x[0, 0] > 0, lambda: x, lambda: -x), True),
    ],
)
def test_a_map_stays_a_loop_unless_its_ops_take_a_batch(function, stays):
    net = authored(
        lambda x: tf.map_fn(function, x), normal(4, 2, 3), shapes=[(None, 2, 3)]
    )
    assert ("for x_i in" in net.source) == stays


@settings(max_examples=12)
@given(st.integers(1, 7), st.sampled_from([0.0, -1.0]), st.integers(0, 5))
def test_rows_are_cut_or_padded_to_a_length(length, filler, seed):
    def build(x):
        rows = tf.boolean_mask(x, x[:, 0] > 0)
        rows = tf.gather(rows, tf.range(tf.minimum(length, tf.shape(rows)[0])))
        margins = [(0, length - tf.shape(rows)[0]), (0, 0)]
        return tf.pad(rows, margins, constant_values=filler)

    x = normal(6, 2, seed=seed)
    net = authored(build, x, more=[(np.abs(x),), (-np.abs(x),)])
    assert "pad_or_clip(" in net.source


def conv(x, name, width, stride=1):
    with tf.name_scope(name):
        kernel = variable("kernel", 3, 3, x.shape[-1], width, scale=0.2)
        return tf.nn.bias_add(
            tf.nn.conv2d(x, kernel, stride, "SAME"), variable("bias", width)
        )


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_heads_are_one_loop_that_torchscript_and_fx_take(tmp_path):
    def build(x):
        deltas, logits = [], []
        for index in range(4):  # the last map is one pixel
            x = tf.tanh(conv(x, f"down_{index}", 4, 2))
            with tf.name_scope(f"predictor_{index}"):
                count = 2 * x.shape[1] * x.shape[2]
                deltas.append(tf.reshape(conv(x, "boxes", 8), [-1, count, 1, 4]))
                logits.append(tf.reshape(conv(x, "classes", 6), [-1, count, 3]))
        return tf.concat(deltas, 1), tf.concat(logits, 1)

    net = authored(
        build, normal(2, 16, 16, 3), shapes=[(None, 16, 16, 3)], tolerance=1e-4
    )
    assert isinstance(net.model.predictor, nn.ModuleList)
    assert len(set(map(type, net.model.predictor))) == 1
    assert "in zip(self.predictor, (x1, x2, x3, x4))" in net.source
    (tmp_path / "net.py").write_text(net.source)
    model, x = import_file(tmp_path / "net.py").Net(), torch.randn(3, 3, 16, 16)
    for form in (torch.jit.script(model), torch.fx.symbolic_trace(model)):
        torch.testing.assert_close(tuple(form(x)), tuple(model(x)))


def test_yolos_decoders_are_one_class_that_takes_their_numbers():
    def build(x):
        found = []
        for name, stride in (("small", 8), ("large", 16)):
            x = conv(tf.tanh(conv(x, f"down_{name}", 4, 2)), f"conv_{name}", 12)
            size = x.shape[1]
            with tf.name_scope(f"pred_{name}"):
                raw = tf.reshape(x, [-1, size, size, 2, 6])
                grid = np.float32(
                    np.indices((size, size)).T[None, :, :, None].repeat(2, 3)
                )
                anchors = np.float32([[1, 2], [3, 5]]) + stride
                centres = (tf.sigmoid(raw[..., :2]) + grid) * stride
                sides = tf.exp(raw[..., 2:4]) * anchors * stride
                rest = [tf.sigmoid(raw[..., 4:5]), tf.sigmoid(raw[..., 5:])]
                found.append(tf.concat([centres, sides, *rest], -1))
        return found

    net = authored(
        build, normal(1, 12, 12, 3), shapes=[(None, 12, 12, 3)], tolerance=1e-4
    )
    small, large = net.model.pred_small, net.model.pred_large
    assert type(small) is type(large) and type(small).__name__ == "BoxDecoder"
    assert (small.stride, large.stride) == (8, 16)
    assert {"pred_small.grid", "pred_large.anchors"} <= net.model.state_dict().keys()
