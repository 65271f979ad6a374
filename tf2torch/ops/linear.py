"""Matrix products and dense layers."""

from __future__ import annotations

from dataclasses import dataclass

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Layer, Op, Printer, Type
from tf2torch.ir.weights import Weight
from tf2torch.ops.axes import broadcast
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import transpose, with_rank


def weight_and_bias(node: Node) -> dict[str, Weight] | None:
    """The second and third inputs as a layer's parameters, where both are stored."""
    named = dict(zip(("weight", "bias"), node.inputs[1:]))
    weights = {key: value.weight for key, value in named.items() if value.weight}
    return weights if len(weights) == len(named) else None


@dataclass(frozen=True)
class Linear(Op):
    """Takes x, a weight of shape [out, in], and perhaps a bias."""

    def infer(self, node: Node) -> Type:
        x, weight = node.inputs[:2]
        node.require(x.dims[-1], weight.dims[1])
        return Type(x.dtype, (*x.dims[:-1], weight.dims[0]))

    def layer(self, node: Node) -> Layer | None:
        if (parameters := weight_and_bias(node)) is None:
            return None
        outputs, inputs = parameters["weight"].shape
        arguments = {
            "in_features": inputs,
            "out_features": outputs,
            "bias": "bias" in parameters,
        }
        return Layer("nn.Linear", "fc", arguments, parameters)

    def code(self, node: Node, p: Printer) -> str:
        return f"F.linear({', '.join(map(p, node.inputs))})"


@dataclass(frozen=True)
class MatMul(Op):
    def infer(self, node: Node) -> Type:
        a, b = node.inputs
        node.require(a.dims[-1], b.dims[-2])
        batch = broadcast(node, a.dims[:-2], b.dims[:-2]) or ()
        return Type(a.dtype, (*batch, a.dims[-2], b.dims[-1]))

    def code(self, node: Node, p: Printer) -> str:
        return " @ ".join(map(p, node.inputs))


def swap_last(x: Value) -> Value:
    return transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def matmul(a: Value, b: Value) -> Value:
    """`a @ b`, as a dense layer where `b` is a stored matrix of floats."""
    if b.weight is not None and b.rank == 2 and b.dtype.startswith(("float", "bfloat")):
        return a.node.graph.add(Linear(), a, swap_last(b))
    return a.node.graph.add(MatMul(), a, b)


@lifts("MatMul", attrs="transpose_a transpose_b grad_a grad_b")
def lift_matmul(tf: TfOp) -> Value:
    a, b = (with_rank(x, 2) for x in tf.inputs)
    a = swap_last(a) if tf.attrs["transpose_a"] else a
    return matmul(a, swap_last(b) if tf.attrs["transpose_b"] else b)
