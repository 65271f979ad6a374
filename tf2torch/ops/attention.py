"""Scaled dot-product attention."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tf2torch.ir.graph import Node
from tf2torch.ir.op import Layer, Op, Printer, Type
from tf2torch.ir.symbols import Expr


@dataclass(frozen=True)
class Attention(Op):
    """Takes query, key and value as [..., length, depth], and perhaps a mask.

    A mask of floats is added to the scores. One of bools says which keys take part.
    """

    scale: float | None = None  # None for 1 / sqrt(depth)
    rate: float | Expr | None = None  # of the dropout on the weights, in training
    # Whether the mask stands for replacing scores, and may hide all keys from a query.
    replaces: bool = False

    multiplies_matrices = True
    input_names = ("query", "key", "value", "mask")

    def infer(self, node: Node) -> Type:
        query, _, value = node.inputs[:3]
        return Type(query.dtype, (*query.dims[:-1], value.dims[-1]))

    def joined(self, evaluated: Op) -> Op | None:
        return self if replace(self, rate=None) == evaluated else None

    def layer(self, node: Node) -> Layer | None:
        if self.rate is None:
            return None
        return Layer("nn.Dropout", "dropout", {"p": self.rate})

    def call(self, node: Node, p: Printer, layer: str) -> str:
        return self._text(node, p, f"dropout_p={layer}.p if {layer}.training else 0.0")

    def code(self, node: Node, p: Printer) -> str:
        return self._text(node, p)

    def _text(self, node: Node, p: Printer, *options: str) -> str:
        scale = [] if self.scale is None else [f"scale={p(self.scale)}"]
        arguments = ", ".join([*map(p, node.inputs), *options, *scale])
        name = "masked_attention" if self.replaces else "F.scaled_dot_product_attention"
        return f"{name}({arguments})"
