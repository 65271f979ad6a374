import numpy as np
import pytest
import tensorflow as tf
from harness import compare, normal

covers = pytest.mark.covers


def boxes(*shape, seed=0):
    """Boxes that often overlap, of which some are flipped or leave the image."""
    return normal(*shape, 4, seed=seed) * 0.2 + np.float32([0.25, 0.3, 0.7, 0.75])


def scores(*shape, seed=0):
    return np.abs(normal(*shape, seed=seed)) / 2


def compare_suppression(build, **options):
    tied = [boxes(25, seed=1), scores(25, seed=1).round(1)]
    none = [boxes(0), scores(0)]
    shapes = [(None, 4), (None,)]
    return compare(
        build,
        boxes(30),
        scores(30),
        shapes=shapes,
        more=[tied, none],
        gradients=False,
        **options,
    )


@covers("CropAndResize")
@pytest.mark.parametrize("method", ["bilinear", "nearest"])
@pytest.mark.parametrize("size", [(3, 5), (1, 4)])
def test_crops(method, size):
    def build(images, located, indices):
        located = tf.stop_gradient(located) if method == "nearest" else located
        return tf.image.crop_and_resize(images, located, indices, size, method, -2.0)

    images = normal(2, 7, 9, 3)
    compare(
        build,
        images,
        boxes(12),
        np.int32([0, 1, 1] * 4),
        shapes=[(None, None, None, 3), (None, 4), (None,)],
        more=[
            [images, boxes(0), np.int32([])],
            [images, np.float32([[0, 0, 1, 1]]), np.int32([1])],
        ],
    )


@covers("NonMaxSuppression", *(f"NonMaxSuppressionV{n}" for n in (2, 3, 4, 5)))
@pytest.mark.parametrize("limit, overlap", [(4, 0.5), (40, 0.2), (40, 1.0)])
@pytest.mark.parametrize("padded", [False, True])
def test_every_version_of_suppression(limit, overlap, padded):
    def build(located, rated):
        first = {"boxes": located, "scores": rated, "max_output_size": limit}
        first |= {"iou_threshold": overlap}
        third = first | {"score_threshold": 0.2}
        fourth = third | {"pad_to_max_output_size": padded}
        return [
            tf.raw_ops.NonMaxSuppression(**first),
            tf.raw_ops.NonMaxSuppressionV2(**first),
            tf.raw_ops.NonMaxSuppressionV3(**third),
            *tf.raw_ops.NonMaxSuppressionV4(**fourth),
            *tf.raw_ops.NonMaxSuppressionV5(**fourth, soft_nms_sigma=0.0),
        ]

    compare_suppression(build)


@pytest.mark.parametrize("overlap, sigma", [(1.0, 0.5), (0.3, 0.1)])
def test_soft_suppression(overlap, sigma):
    compare_suppression(
        lambda located, rated: tf.image.non_max_suppression_with_scores(
            located, rated, 12, overlap, 0.1, sigma
        )
    )


def test_limits_that_are_inputs():
    compare(
        tf.image.non_max_suppression,
        *(boxes(30), scores(30), np.int32(5), np.float32(0.4), np.float32(0.1)),
        gradients=False,
    )


@covers("CombinedNonMaxSuppression")
@pytest.mark.parametrize(
    "per_class, limit, padded", [(1, 7, False), (3, 40, True), (3, 40, False)]
)
def test_suppression_within_classes(per_class, limit, padded):
    def build(located, rated):
        return tf.image.combined_non_max_suppression(
            located, rated, 5, limit, 0.3, 0.4, padded, clip_boxes=padded
        )

    compare(build, boxes(2, 20, per_class), scores(2, 20, 3), gradients=False)
