"""Normalisation: the formula, and batch norm as a layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from tf2torch.contracts.errors import Refusal, Unsupported
from tf2torch.ir.dtypes import short_float
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Layer, Op, Overwrite, Printer, Type
from tf2torch.ir.symbols import apply, maximum, product
from tf2torch.ir.weights import Weight
from tf2torch.ops import windows
from tf2torch.ops.axes import Elementwise, Spatial, broadcast
from tf2torch.ops.elementwise import cast, filled_with, pointwise
from tf2torch.ops.reductions import reduce
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import Reshape, reshape, with_rank
from tf2torch.ops.values import constant, from_numbers

Statistics: TypeAlias = Literal["switch", "batch", "moving"]


def is_absent(value: Value, neutral: float) -> bool:
    """Whether a gamma or a beta only stands in for one that the layer lacks."""
    while value.made_by(Reshape):
        value = value.node.inputs[0]
    trains = value.weight is not None and value.weight.trainable
    return not trains and filled_with(value) == neutral


def own_weight(node: Node, position: int) -> Weight:
    """An input that the node's layer holds as a parameter."""
    if (weight := node.inputs[position].weight) is None:
        raise Refusal(
            f"The graph assigns a weight of the layer at {node.name!r} as it runs, which "
            "a PyTorch layer cannot do. Export it without that assignment, or begin "
            "after the layer with --inputs."
        )
    return weight


def affine_parameters(node: Node) -> dict[str, Weight]:
    """The gamma and beta of a norm layer, under PyTorch's keys."""
    return {"weight": own_weight(node, 1), "bias": own_weight(node, 2)}


@dataclass(frozen=True)
class Normalize(Elementwise):
    """Takes x, mean, variance, gamma and beta, all broadcast."""

    epsilon: float

    def infer(self, node: Node) -> Type:
        return Type(
            node.inputs[0].dtype, broadcast(node, *(x.shape for x in node.inputs))
        )

    def code(self, node: Node, p: Printer) -> str:
        x, mean, variance, gamma, beta = node.inputs
        text = f"({p(x)} - {p(mean)}) * ({p(variance)} + {p(self.epsilon)}).rsqrt()"
        text += "" if is_absent(gamma, 1) else f" * {p.scalar(gamma)}"
        return text if is_absent(beta, 0) else f"{text} + {p.scalar(beta)}"


@dataclass(frozen=True)
class BatchNorm(Spatial):
    """Takes x, gamma and beta. The moving statistics belong to the layer."""

    epsilon: float
    # Which statistics it uses: the batch's in training only, always, or never.
    mode: Statistics
    moving: tuple[Weight, Weight] | None
    momentum: float | None = None
    caveats: tuple[str, ...] = ()  # how its updates differ from TensorFlow's
    # Whether other calls of the layer follow the mode, where this one does not.
    borrowed: bool = False
    # Whether eval mode may give it one value per channel, which the stock layer refuses.
    lone: bool = False

    result_overwrite = Overwrite.ALWAYS

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def joined(self, evaluated: Op) -> Op | None:
        if not isinstance(evaluated, BatchNorm) or self.mode != "batch":
            return None
        moving = self.moving or evaluated.moving
        if evaluated != BatchNorm(self.channels_last, self.epsilon, "moving", moving):
            return None
        return replace(self, mode="switch", moving=evaluated.moving)

    def layer(self, node: Node) -> Layer:
        x, gamma, _ = node.inputs
        mode = "switch" if self.borrowed else self.mode
        name = f"BatchNorm{max(x.rank - 2, 1)}d"
        arguments = {"num_features": gamma.dims[0], "eps": self.epsilon}
        if mode == "switch":
            arguments["momentum"] = self.momentum or 0.0
        buffers = {}
        if self.moving and mode != "batch":
            buffers = dict(zip(("running_mean", "running_var"), self.moving))
            buffers["num_batches_tracked"] = Weight.full((), 0, "int64")
        prefix = "Frozen" if mode == "moving" else "nn."
        return Layer(
            f"Always{name}" if mode == "batch" and self.lone else prefix + name,
            "bn",
            {**arguments, "track_running_stats": bool(buffers)},
            affine_parameters(node),
            buffers,
        )

    def call(self, node: Node, p: Printer, layer: str) -> str:
        x = p(node.inputs[0])
        if not self.borrowed:
            return f"{layer}({x})"
        helper = (
            "with_batch_statistics"
            if self.mode == "batch"
            else "with_moving_statistics"
        )
        return f"{helper}({layer}, {x})"

    def differences(self, node: Node) -> Sequence[str]:
        if self.borrowed and self.mode == "moving":
            return (
                "A shared batch norm updates as each call runs, not after the step.",
            )
        return self.caveats if self.mode == "switch" else ()


def _normalize(epsilon: float) -> Normalize:
    if not epsilon >= 0:
        raise Unsupported(f"its epsilon is {epsilon}")
    # PyTorch's batch norm refuses 0, and float32 cannot tell this from it.
    return Normalize(short_float(epsilon) or 1e-30)


@lifts(
    "FusedBatchNorm",
    "FusedBatchNormV2",
    "FusedBatchNormV3",
    attrs="epsilon exponential_avg_factor data_format is_training",
    limits="The reserve-space outputs are not available.",
)
def lift_fused_batch_norm(tf: TfOp) -> list[Value]:
    x, gamma, beta, *moving = tf.inputs[:5]
    x = cast(with_rank(x, len(tf.attrs["data_format"])), gamma.dtype)
    axis = x.rank - 1 if windows.is_channels_last(tf) else 1
    statistics = reported = moving
    if tf.attrs["is_training"]:
        axes = [other for other in range(x.rank) if other != axis]
        statistics = [reduce("mean", x, axes), reduce("var", x, axes)]
        count = product(x.dims[other] for other in axes)
        bessel = from_numbers(
            tf.graph, [apply("/", count, maximum(count - 1, 1))], (), x.dtype
        )
        reported = [statistics[0], pointwise("mul", statistics[1], bessel)]
        if (factor := short_float(tf.attrs["exponential_avg_factor"])) != 1:
            reported = [
                pointwise(
                    "add",
                    pointwise("mul", old, 1 - factor),
                    pointwise("mul", new, factor),
                )
                for old, new in zip(moving, reported)
            ]
    later_axes = [1] * (x.rank - 1 - axis)
    operands = [
        reshape(v, (*with_rank(v, 1).dims, *later_axes))
        for v in (*statistics, gamma, beta)
    ]
    y = tf.add(_normalize(tf.attrs["epsilon"]), x, *operands)
    return [cast(y, tf.dtypes[0]), *reported]


@lifts(
    "_FusedBatchNormEx",
    attrs="T U epsilon exponential_avg_factor data_format is_training num_side_inputs activation_mode",
    limits="The activation is Identity or Relu.",
)
def lift_fused_batch_norm_and_activation(tf: TfOp) -> list[Value]:
    y, *statistics = lift_fused_batch_norm(tf)
    for side_input in tf.inputs[5:]:
        y = pointwise("add", y, side_input)
    if (activation := tf.attrs["activation_mode"]) not in ("Identity", "Relu"):
        raise Unsupported(f"its activation is {activation}")
    return [pointwise("relu", y) if activation == "Relu" else y, *statistics]


@lifts(
    "BatchNormWithGlobalNormalization",
    attrs="variance_epsilon scale_after_normalization",
)
def lift_global_normalization(tf: TfOp) -> Value:
    x, mean, variance, beta, gamma = tf.inputs
    if not tf.attrs["scale_after_normalization"]:
        gamma = constant(tf.graph, 1, x.dtype)
    op = _normalize(tf.attrs["variance_epsilon"])
    return tf.add(op, with_rank(x, 4), mean, variance, gamma, beta)
