"""Cropping to boxes, and non-max suppression."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tf2torch.ir.dtypes import short_float
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ir.symbols import Dim, Shape, minimum, unknown
from tf2torch.ops.calls import calling
from tf2torch.ops.elementwise import cast, pointwise
from tf2torch.ops.padding import pad
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import with_rank, with_shape
from tf2torch.ops.resizing import image_size
from tf2torch.ops.values import constant, from_numbers, scalar_in


@dataclass(frozen=True)
class CropAndResize(Op):
    """Takes channels-last images, boxes, and the index of each box's image."""

    sizes: Shape
    nearest: bool
    fill: float

    def infer(self, node: Node) -> Type:
        images, boxes, _ = node.inputs
        return Type(images.dtype, (boxes.dims[0], *self.sizes, images.dims[3]))

    def jumps(self, node: Node) -> bool:
        return True

    def index_limit(self, node: Node, position: int) -> Dim | None:
        return node.inputs[0].dims[0] if position == 2 else None

    def code(self, node: Node, p: Printer) -> str:
        arguments = [*map(p, node.inputs), p(self.sizes)]
        arguments += ["nearest=True"] * self.nearest
        arguments += [f"fill={p(self.fill)}"] * bool(self.fill)
        return f"crop_and_resize({', '.join(arguments)})"


@lifts(
    "CropAndResize",
    attrs="method extrapolation_value",
    limits="With the nearest method, no gradient reaches the boxes.",
)
def lift_crop_and_resize(tf: TfOp) -> Value:
    images, boxes, indices = tf.inputs[:3]
    fill = short_float(tf.attrs["extrapolation_value"])
    op = CropAndResize(image_size(tf, 3), tf.attrs["method"] == "nearest", fill)
    images = cast(with_rank(images, 4), "float32")
    return tf.add(op, images, with_shape(boxes, [None, 4]), with_rank(indices, 1))


@dataclass(frozen=True)
class Suppression(Op):
    """Takes boxes, scores, and its thresholds."""

    limits: tuple[Dim, ...]  # on the number of boxes kept
    data_dependent = True

    def arguments(self, node: Node, p: Printer) -> str:
        boxes, scores, *thresholds = node.inputs
        numbers = [*map(p, self.limits), *map(p.scalar, thresholds)]
        return ", ".join([p(boxes), p(scores), *numbers])


@dataclass(frozen=True)
class HardSuppression(Suppression):
    def infer(self, node: Node) -> Type:
        return Type("int32", (unknown(),))

    def code(self, node: Node, p: Printer) -> str:
        boxes, scores, *thresholds = node.inputs
        numbers = [p(*self.limits), *map(p.scalar, thresholds)]
        if thresholds[1:] and scalar_in(thresholds[1]) == -math.inf:
            numbers.pop()
        named = map("{}={}".format, ("limit", "max_overlap", "min_score"), numbers)
        return f"non_max_suppression({p(boxes)}, {p(scores)}, {', '.join(named)})"


@dataclass(frozen=True)
class SoftSuppression(Suppression):
    sigma: float

    def infer(self, node: Node) -> list[Type]:
        shape = (unknown(),)
        return [Type("int32", shape), Type(node.inputs[1].dtype, shape)]

    def code(self, node: Node, p: Printer) -> str:
        return f"soft_non_max_suppression({self.arguments(node, p)}, {p(self.sigma)})"


@dataclass(frozen=True)
class KeptScores(Op):
    """Takes scores, and the indices that a suppression gave."""

    def infer(self, node: Node) -> Type:
        return Type(node.inputs[0].dtype, node.inputs[1].shape)

    def code(self, node: Node, p: Printer) -> str:
        return f"{p(node.inputs[0])}.detach()[{p(node.inputs[1])}]"


@lifts(
    "NonMaxSuppression",
    *(f"NonMaxSuppressionV{version}" for version in (2, 3, 4, 5)),
    attrs="iou_threshold pad_to_max_output_size",
    limits="Soft suppression has a constant sigma, and takes no negative scores.",
)
def lift_non_max_suppression(tf: TfOp) -> list[Value]:
    boxes, scores = with_shape(tf.inputs[0], [None, 4]), with_rank(tf.inputs[1], 1)
    limits, thresholds = tf.sizes(2), list(tf.inputs[3:5])
    if not thresholds:
        thresholds = [constant(tf.graph, tf.attrs["iou_threshold"], "float32")]
    has_scores = tf.op.endswith("V5")
    if has_scores and (sigma := short_float(tf.array(5, "sigma").item())) > 0:
        soft = SoftSuppression(limits, sigma)
        results = tf.graph.add_node(soft, boxes, scores, thresholds[1]).outputs
    else:
        kept = tf.add(HardSuppression(limits), boxes, scores, *thresholds)
        results = [kept, tf.add(KeptScores(), scores, kept)] if has_scores else [kept]
    (count,) = results[0].dims
    if tf.attrs.get("pad_to_max_output_size"):
        results = [pad(result, [(0, limits[0] - count)]) for result in results]
    return [*results, from_numbers(tf.graph, [count], (), "int32")][: len(tf.dtypes)]


@lifts("NonMaxSuppressionWithOverlaps")
def lift_suppression_by_table(tf: TfOp) -> list[Value]:
    inputs = list(map(with_rank, tf.inputs, (2, 1, 0, 0, 0)))
    kept = Type("int32", (unknown(),))
    return calling("suppress_by_overlaps", inputs, kept, reads_data=True)


@dataclass(frozen=True)
class CombinedSuppression(Suppression):
    def infer(self, node: Node) -> list[Type]:
        boxes = node.inputs[0]
        rows = (boxes.dims[0], self.limits[1])
        floats = [Type(boxes.dtype, shape) for shape in ((*rows, 4), rows, rows)]
        return [*floats, Type("int32", rows[:1])]

    def code(self, node: Node, p: Printer) -> str:
        return f"combined_non_max_suppression({self.arguments(node, p)})"


@lifts(
    "CombinedNonMaxSuppression",
    attrs="pad_per_class clip_boxes",
    limits="Boxes of equal score may come in another order.",
)
def lift_combined_suppression(tf: TfOp) -> list[Value]:
    boxes, scores = with_rank(tf.inputs[0], 4), with_rank(tf.inputs[1], 3)
    (class_limit,), (limit,) = tf.sizes(2), tf.sizes(3)
    if tf.attrs["pad_per_class"]:
        limit = minimum(limit, class_limit * scores.dims[2])
    op = CombinedSuppression((class_limit, limit))
    found, *others = tf.graph.add_node(op, boxes, scores, *tf.inputs[4:]).outputs
    if tf.attrs["clip_boxes"]:
        found = pointwise("clamp", found, parameters=(0, 1))
    return [found, *others]
