"""Normalisation: the formula, and batch norm as a layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tf2torch.ir.dtypes import short_float
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Layer, Printer, Type
from tf2torch.ir.symbols import apply, maximum, product
from tf2torch.ir.weights import Weight
from tf2torch.ops import windows
from tf2torch.ops.axes import Elementwise, Spatial, broadcast
from tf2torch.ops.elementwise import cast, pointwise
from tf2torch.ops.reductions import reduce
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import reshape, with_rank
from tf2torch.ops.values import from_numbers, uniform_value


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
        text += "" if uniform_value(gamma) == 1 else f" * {p(gamma)}"
        return text if uniform_value(beta) == 0 else f"{text} + {p(beta)}"


@dataclass(frozen=True)
class BatchNorm(Spatial):
    """Takes x, gamma and beta. The moving statistics belong to the layer."""

    epsilon: float
    # Which statistics it uses: the batch's in training only, always, or never.
    mode: Literal["switch", "batch", "moving"]
    moving: tuple[Weight, Weight] | None
    momentum: float | None = None
    biased: bool = False  # whether TensorFlow averages the biased variance

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def layer(self, node: Node) -> Layer:
        x, gamma, beta = node.inputs
        assert gamma.weight and beta.weight
        name = f"BatchNorm{max(x.rank - 2, 1)}d"
        arguments = {"num_features": gamma.dims[0], "eps": self.epsilon}
        if self.mode == "switch":
            arguments["momentum"] = self.momentum or 0.0
        buffers = {}
        if self.moving:
            buffers = dict(zip(("running_mean", "running_var"), self.moving))
            buffers["num_batches_tracked"] = Weight.full((), 0, "int64")
        return Layer(
            f"Frozen{name}" if self.mode == "moving" else f"nn.{name}",
            "bn",
            {**arguments, "track_running_stats": self.moving is not None},
            {"weight": gamma.weight, "bias": beta.weight},
            buffers,
        )

    def differences(self, node: Node) -> Sequence[str]:
        if not (self.biased and self.mode == "switch"):
            return ()
        return (
            "Batch norm updates its moving variance with the unbiased estimate, which is "
            "n/(n-1) times TensorFlow's for n values per channel.",
        )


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
        reported = [statistics[0], tf.add(Unbiased(), statistics[1], bessel)]
        if (factor := short_float(tf.attrs["exponential_avg_factor"])) != 1:
            reported = [
                pointwise(
                    "add",
                    pointwise("mul", old, 1 - factor),
                    pointwise("mul", new, factor),
                )
                for old, new in zip(moving, reported)
            ]
    shape = (x.dims[axis], *[1] * (x.rank - 1 - axis))
    operands = [reshape(v, (*v.dims, *shape[1:])) for v in (*statistics, gamma, beta)]
    y = tf.add(Normalize(short_float(tf.attrs["epsilon"])), x, *operands)
    return [cast(y, tf.dtypes[0]), *reported]


@dataclass(frozen=True)
class Unbiased(Elementwise):
    """A variance times its Bessel correction."""

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def code(self, node: Node, p: Printer) -> str:
        return f"{p(node.inputs[0])} * {p.scalar(node.inputs[1])}"
