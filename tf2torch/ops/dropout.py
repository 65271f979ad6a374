"""Dropout as a layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tf2torch.ir.graph import Node
from tf2torch.ir.op import Layer, Order, Placement, Printer, Type
from tf2torch.ir.symbols import Expr, Shape
from tf2torch.ops.axes import Elementwise, permuted


@dataclass(frozen=True)
class Dropout(Elementwise):
    rate: float | Expr  # an Expr is a Setting: an argument of the constructor
    always: bool = False  # whether it drops in eval mode too
    mask: Shape | None = None  # its shape, where it is broadcast over the input
    random = True

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        mask = self.mask and permuted(self.mask, held[0])
        return Placement(replace(self, mask=mask), held, held)

    def _drops_channels(self, node: Node) -> bool:
        if self.mask is None or self.always or not 3 <= len(self.mask) <= 5:
            return False
        return self.mask == (*node.inputs[0].dims[:2], *[1] * (len(self.mask) - 2))

    def layer(self, node: Node) -> Layer:
        kind = "AlwaysDropout" if self.always else "nn.Dropout"
        if self._drops_channels(node):
            kind = f"nn.Dropout{node.inputs[0].rank - 2}d"
        return Layer(kind, "dropout", {"p": self.rate})

    def call(self, node: Node, p: Printer, layer: str) -> str:
        x = p(node.inputs[0])
        if self.mask is None or self._drops_channels(node):
            return f"{layer}({x})"
        return f"{x} * {layer}({x}.new_ones({', '.join(map(p, self.mask))}))"
