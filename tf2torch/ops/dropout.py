"""Dropout as a layer."""

from __future__ import annotations

from dataclasses import dataclass

from tf2torch.ir.graph import Node
from tf2torch.ir.op import Layer, Type
from tf2torch.ir.symbols import Expr
from tf2torch.ops.axes import Elementwise


@dataclass(frozen=True)
class Dropout(Elementwise):
    rate: float | Expr  # an Expr is a Setting: an argument of the constructor
    # True until a select on the mode, or the lack of any mode, says that it is for training.
    always: bool = False
    random = True

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def layer(self, node: Node) -> Layer:
        kind = "AlwaysDropout" if self.always else "nn.Dropout"
        return Layer(kind, "dropout", {"p": self.rate})
