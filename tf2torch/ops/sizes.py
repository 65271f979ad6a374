"""Ops that read a tensor's shape."""

from __future__ import annotations

from dataclasses import dataclass

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ir.symbols import product, unknown
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.values import from_numbers


@dataclass(frozen=True)
class Measure(Op):
    """The shape, size or rank of a tensor whose rank is unknown."""

    method: str
    dtype: str

    def infer(self, node: Node) -> Type:
        return Type(self.dtype, (unknown(),) if self.method == "size" else ())

    def code(self, node: Node, p: Printer) -> str:
        return f"torch.tensor({p(node.inputs[0])}.{self.method}(), {p.factory(self.dtype)})"


@lifts("Shape", "ShapeN")
def lift_shape(tf: TfOp) -> list[Value]:
    return [
        (
            tf.add(Measure("size", dtype), x)
            if x.shape is None
            else from_numbers(tf.graph, x.shape, [x.rank], dtype)
        )
        for x, dtype in zip(tf.inputs, tf.dtypes)
    ]


@lifts("Size", "Rank")
def lift_size(tf: TfOp) -> Value:
    (x,), (dtype,) = tf.inputs, tf.dtypes
    if x.shape is None:
        return tf.add(Measure("numel" if tf.op == "Size" else "dim", dtype), x)
    return from_numbers(
        tf.graph, [product(x.shape) if tf.op == "Size" else x.rank], [], dtype
    )
