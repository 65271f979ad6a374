"""The rectifier whose negative slope is a weight."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tf2torch.ir.graph import Node
from tf2torch.ir.op import Layer, Order, Placement, Type
from tf2torch.ops.axes import Spatial
from tf2torch.ops.normalization import own_weight


@dataclass(frozen=True)
class PRelu(Spatial):
    """Takes x and a vector of slopes: one for each channel, or one for all."""

    same_at_zero: bool  # whether TensorFlow's gradient at 0 is the slope too

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def wants_channels_first(self, node: Node) -> bool:
        return False

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        if node.inputs[1].shape == (1,):
            return Placement(self, held[:1], held[:1])
        return super().place(node, held)

    def layer(self, node: Node) -> Layer:
        slopes = own_weight(node, 1)
        arguments = {"num_parameters": slopes.size}
        return Layer("nn.PReLU", "prelu", arguments, {"weight": slopes})

    def differences(self, node: Node) -> Sequence[str]:
        note = "At an input of exactly 0, PReLU's gradient is its negative slope."
        return () if self.same_at_zero else (note,)
