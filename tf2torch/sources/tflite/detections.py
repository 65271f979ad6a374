"""TFLite_Detection_PostProcess in TensorFlow's own ops, for one image.

Verification runs this graph for the inner layers, and the interpreter for the outputs.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tf2torch.sources.tflite.nodes import Body, Operand

_ALL = slice(None)


class Detector(NamedTuple):
    classes: int  # not counting the background
    limit: int
    scales: list[float]  # that divide the offsets y, x, height and width
    min_score: float
    max_overlap: float
    labels: int  # that each box is given
    class_limit: int  # 0, unless each class is suppressed apart


def plain_detections(
    tf: Body, detector: Detector, offsets: Operand, scores: Operand, anchors: Operand
) -> list[Operand]:
    offsets = tf("RealDiv", tf.part(offsets, 0, _ALL, slice(4)), detector.scales)
    shift, growth = tf.add("Split", 1, offsets, num_split=2)
    centre, size = tf.add("Split", 1, anchors, num_split=2)
    centre = tf("AddV2", tf("Mul", shift, size), centre)
    half = tf("Mul", tf("Mul", tf("Exp", growth), size), 0.5)
    boxes = tf("ConcatV2", [tf("Sub", centre, half), tf("AddV2", centre, half)], 1)
    scores = tf.part(scores, 0, _ALL, slice(-detector.classes, None))
    # TensorFlow keeps the scores above its threshold, and the interpreter those at it too.
    floor = float(np.nextafter(np.float32(detector.min_score), np.float32(-np.inf)))
    thresholds = detector.max_overlap, floor
    if detector.class_limit:
        boxes, scores, classes, count = tf.add(
            "CombinedNonMaxSuppression",
            tf.part(boxes, None, _ALL, None),
            tf.part(scores, None),
            *(detector.class_limit, detector.limit, *thresholds),
            clip_boxes=False,
        )
        return [boxes, classes, scores, tf("Cast", count, DstT="float32")]
    best, classes = tf.add("TopKV2", scores, min(detector.labels, detector.classes))
    kept = tf(
        "NonMaxSuppressionV3",
        boxes,
        tf.part(best, _ALL, 0),
        detector.limit,
        *thresholds,
    )
    count = tf.size(kept, 0)
    labels = min(detector.labels, detector.classes)
    boxes = tf("Tile", tf.part(boxes, _ALL, None), [1, labels, 1])
    rows = tf("Pack", [0, tf("Sub", detector.limit, count)])
    results = []
    for table in (boxes, tf("Cast", classes, DstT="float32"), best):
        tail = [4] * (table is boxes)
        pads = tf("Pack", [rows, [0, detector.labels - labels], *[[0, 0]] * len(tail)])
        padded = tf("Pad", tf("GatherV2", table, kept, 0), pads)
        results.append(tf("Reshape", padded, [1, -1, *tail]))
    return [*results, tf("Cast", tf("Pack", [count]), DstT="float32")]
