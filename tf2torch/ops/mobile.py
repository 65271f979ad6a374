"""The ops that TensorFlow Lite models need, and TensorFlow does not have."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.dtypes import short_float
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Code, Layer, Op, Order, Placement, Printer, Type
from tf2torch.ir.symbols import Expr, Setting
from tf2torch.ops.axes import Elementwise, Spatial, channels_first
from tf2torch.ops.padding import pad
from tf2torch.ops.pooling import Pool
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import with_rank, with_shape
from tf2torch.ops.slicing import WHOLE, Span, sliced
from tf2torch.ops.values import stored

QUANTIZE = Setting("quantize", True)


@dataclass(frozen=True)
class RoundToGrid(Elementwise):
    """Takes x, and the stored scale and zero point of an integer tensor."""

    levels: str  # that tensor's dtype
    rounds: Expr

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def jumps(self, node: Node) -> bool:
        return True

    def layer(self, node: Node) -> Layer:
        named = zip(("scale", "zero_point"), node.inputs[1:])
        buffers = {key: x.weight for key, x in named if x.weight is not None}
        arguments = {"dtype": Code(f"torch.{self.levels}"), "rounds": self.rounds}
        return Layer("Quantizer", "quantizer", arguments, buffers=buffers)


@lifts("TFLiteQuantize", attrs="levels", limits="Rounds to a quantised tensor's grid.")
def lift_rounding(tf: TfOp) -> Value:
    x, scale, zero_point = tf.inputs
    is_stored = scale.weight is not None and zero_point.weight is not None
    if not is_stored or tf.attrs["levels"] not in ("int8", "uint8", "int16"):
        raise Unsupported("its grid is not one that TensorFlow Lite stores")
    return tf.add(RoundToGrid(tf.attrs["levels"], QUANTIZE.expr), x, scale, zero_point)


@lifts("TFLiteParameter", limits="Marks a constant as one that the model learnt.")
def lift_parameter(tf: TfOp) -> Value:
    if (weight := tf.inputs[0].weight) is None:
        return tf.inputs[0]
    return stored(tf.graph, replace(weight, trainable=True))


@dataclass(frozen=True)
class PaddingShortcut(Spatial):
    """Max-pools by its stride, and adds channels of zeros."""

    added: int
    stride: int

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        batch, channels, sizes = self.split(x)
        pooled = [size // self.stride for size in sizes]
        return Type(x.dtype, self.join(batch, channels + self.added, pooled))

    def layer(self, node: Node) -> Layer:
        arguments = {
            "in_channels": node.inputs[0].dims[1],
            "out_channels": node.output.dims[1],
            "stride": self.stride,
        }
        return Layer("PaddingShortcut", "pad", arguments)


@lifts("TFLitePadChannels", attrs="added", limits="Adds channels of zeros.")
def lift_pad_channels(tf: TfOp) -> Value:
    x, added = with_rank(tf.inputs[0], 4), int(tf.attrs["added"])
    if not isinstance(x.dims[3], int):
        return pad(x, [(0, 0)] * 3 + [(0, added)])
    pool = x.made_by(Pool)
    if pool and pool.method == "Max" and len({*pool.kernel, *pool.stride}) == 1:
        (whole,), stride = x.node.inputs, pool.stride[0]
        tiles = all(size % stride == 0 for size in whole.dims[1:3])
        if pool.channels_last and (tiles or not pool.same):
            return tf.add(PaddingShortcut(True, added, stride), whole)
    return tf.add(PaddingShortcut(True, added, 1), x)


@dataclass(frozen=True)
class PoolWithPlaces(Spatial):
    window: tuple[int, ...]

    def infer(self, node: Node) -> list[Type]:
        (x,) = node.inputs
        batch, channels, sizes = self.split(x)
        pooled = [size // reach for size, reach in zip(sizes, self.window)]
        for size, count, reach in zip(sizes, pooled, self.window):
            node.require(size, count * reach)
        return [Type(x.dtype, self.join(batch, channels, pooled))] * 2

    def code(self, node: Node, p: Printer) -> str:
        return f"max_pool_with_places({p(node.inputs[0])}, {p(self.window)})"


@dataclass(frozen=True)
class UnpoolToPlaces(Spatial):
    """Takes x, and where in its window each value goes."""

    window: tuple[int, ...]

    def infer(self, node: Node) -> Type:
        x, places = node.inputs
        for pair in zip(x.dims, places.dims):
            node.require(*pair)
        batch, channels, sizes = self.split(x)
        spread = [size * reach for size, reach in zip(sizes, self.window)]
        return Type(x.dtype, self.join(batch, channels, spread))

    def jumps(self, node: Node) -> bool:
        return True

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        order = channels_first(4) if self.channels_last else None
        return Placement(replace(self, channels_last=False), [order] * 2, [order])

    def code(self, node: Node, p: Printer) -> str:
        return f"unpool_to_places({', '.join(map(p, node.inputs))}, {p(self.window)})"


@lifts(
    *("MaxPoolingWithArgmax2D", "MaxUnpooling2D"),
    attrs="window",
    limits="MediaPipe's, with windows that tile the image.",
)
def lift_pool_with_places(tf: TfOp) -> list[Value]:
    height, width = map(int, tf.attrs["window"])
    kind = UnpoolToPlaces if tf.op == "MaxUnpooling2D" else PoolWithPlaces
    return tf.add_many(
        kind(True, (height, width)), *(with_rank(x, 4) for x in tf.inputs)
    )


@dataclass(frozen=True)
class DecodeBoxes(Op):
    """Takes each image's offsets, and the anchors."""

    scales: tuple[float, ...]

    def infer(self, node: Node) -> Type:
        offsets, anchors = node.inputs
        count = node.require(offsets.dims[1], anchors.dims[0])
        return Type(offsets.dtype, (offsets.dims[0], count, 4))

    def code(self, node: Node, p: Printer) -> str:
        return f"decode_boxes({', '.join(map(p, node.inputs))}, {p(self.scales)})"


@dataclass(frozen=True)
class BestDetections(Op):
    """Takes each image's boxes and scores."""

    limit: int
    min_score: float
    max_overlap: float
    labels: int  # that each box is given
    class_limit: int  # 0, unless each class is suppressed apart

    data_dependent = True
    input_names = ("boxes", "scores")

    def infer(self, node: Node) -> list[Type]:
        boxes, scores = node.inputs
        node.require(boxes.dims[1], scores.dims[1])
        rows = node.require(boxes.dims[0], scores.dims[0]), self.limit * self.labels
        return [
            Type(boxes.dtype, shape) for shape in ((*rows, 4), rows, rows, rows[:1])
        ]

    def jumps(self, node: Node) -> bool:
        return True

    def code(self, node: Node, p: Printer) -> str:
        names = ["limit", "min_score", "max_overlap"]
        names += ["labels"] * (self.labels > 1) + ["class_limit"] * bool(
            self.class_limit
        )
        options = [f"{name}={p(getattr(self, name))}" for name in names]
        function = "best_detections" + "_by_class" * bool(self.class_limit)
        return f"{function}({', '.join([*map(p, node.inputs), *options])})"


@lifts(
    "TFLite_Detection_PostProcess",
    attrs="classes limit scales min_score max_overlap labels class_limit",
    limits="The rows past the count hold zeros.",
)
def lift_detections(tf: TfOp) -> list[Value]:
    offsets, scores, anchors = tf.inputs
    attrs, scores = tf.attrs, with_rank(scores, 3)
    if (background := scores.dims[2] - attrs["classes"]) not in (0, 1):
        raise Unsupported("its scores do not fit its number of classes")
    if background:
        scores = sliced(scores, [WHOLE, WHOLE, Span(1, None, 1)])
    decode = DecodeBoxes(tuple(map(short_float, attrs["scales"])))
    boxes = tf.add(decode, with_rank(offsets, 3), with_shape(anchors, [None, 4]))
    op = BestDetections(
        attrs["limit"],
        short_float(attrs["min_score"]),
        short_float(attrs["max_overlap"]),
        attrs["labels"],
        attrs["class_limit"],
    )
    return tf.add_many(op, boxes, scores)
