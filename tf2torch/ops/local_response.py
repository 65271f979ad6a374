"""Local response normalisation."""

from __future__ import annotations

from dataclasses import dataclass

from tf2torch.ir.dtypes import short_float
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Layer, Type
from tf2torch.ops.axes import Spatial
from tf2torch.ops.elementwise import cast
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import with_rank


@dataclass(frozen=True)
class LocalResponseNorm(Spatial):
    """Its fields are the arguments of torch's layer, which averages where TensorFlow sums."""

    size: int
    alpha: float
    beta: float
    k: float

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def wants_channels_first(self, node: Node) -> bool:
        return False

    def layer(self, node: Node) -> Layer:
        arguments = {
            name: getattr(self, name) for name in ("size", "alpha", "beta", "k")
        }
        return Layer("nn.LocalResponseNorm", "norm", arguments)


@lifts("LRN", attrs="depth_radius bias alpha beta")
def lift_local_response_norm(tf: TfOp) -> Value:
    size = 2 * tf.attrs["depth_radius"] + 1
    alpha, beta, bias = (
        short_float(tf.attrs[key]) for key in ("alpha", "beta", "bias")
    )
    op = LocalResponseNorm(True, size, short_float(alpha * size), beta, bias)
    # torch's layer has no half precision on a CPU.
    return cast(tf.add(op, cast(with_rank(tf.inputs[0], 4), "float32")), tf.dtypes[0])
