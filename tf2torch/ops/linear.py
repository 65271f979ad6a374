"""Matrix products and dense layers."""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.dtypes import COMPLEX, FLOATS, INTEGERS
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Layer, Op, Order, Overwrite, Placement, Printer, Type
from tf2torch.ir.symbols import Shape
from tf2torch.ir.weights import Weight
from tf2torch.ops.axes import broadcast, permuted
from tf2torch.ops.elementwise import cast, pointwise
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import lift_transpose, reshape, transpose, with_rank


def weight_and_bias(node: Node) -> dict[str, Weight] | None:
    """The second and third inputs as a layer's parameters, where both are stored."""
    named = dict(zip(("weight", "bias"), node.inputs[1:]))
    weights = {key: value.weight for key, value in named.items() if value.weight}
    return weights if len(weights) == len(named) else None


@dataclass(frozen=True)
class Linear(Op):
    """Takes x, a weight of shape [out, in], and perhaps a bias."""

    result_overwrite = Overwrite.IN_INFERENCE
    multiplies_matrices = True

    def infer(self, node: Node) -> Type:
        x, weight = node.inputs[:2]
        if x.shape is None:
            return x.type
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


def _on_any_device(product: Callable[[list[str]], str], node: Node, p: Printer) -> str:
    """CUDA has no kernel for a matrix product of integers."""
    if node.output.dtype not in INTEGERS:
        return product([p(x) for x in node.inputs])
    return f"({product([f'{p(x)}.cpu()' for x in node.inputs])}).to({p.device})"


@dataclass(frozen=True)
class MatMul(Op):

    multiplies_matrices = True

    def infer(self, node: Node) -> Type:
        a, b = node.inputs
        if a.shape is None or b.shape is None:
            return Type(a.dtype, None)
        node.require(a.dims[-1], b.dims[-2])
        batch = broadcast(node, a.dims[:-2], b.dims[:-2]) or ()
        return Type(a.dtype, (*batch, a.dims[-2], b.dims[-1]))

    def code(self, node: Node, p: Printer) -> str:
        return _on_any_device(" @ ".join, node, p)


def swap_last(x: Value) -> Value:
    return transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def matmul(a: Value, b: Value) -> Value:
    """`a @ b`, as a dense layer where `b` is a stored matrix of floats."""
    if b.weight is not None and 2 < b.rank <= a.rank and set(b.dims[:-2]) == {1}:
        b = reshape(b, b.dims[-2:])
    if b.weight is not None and b.rank == 2 and b.dtype in FLOATS:
        return a.node.graph.add(Linear(), a, swap_last(b))
    return a.node.graph.add(MatMul(), a, b)


@lifts("MatMul", attrs="transpose_a transpose_b grad_a grad_b")
def lift_matmul(tf: TfOp) -> Value:
    a, b = (with_rank(x, 2) for x in tf.inputs)
    a = swap_last(a) if tf.attrs["transpose_a"] else a
    return matmul(a, swap_last(b) if tf.attrs["transpose_b"] else b)


@lifts(
    *("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"),
    attrs="adj_x adj_y grad_x grad_y",
)
def lift_batch_matmul(tf: TfOp) -> Value:
    a, b = (cast(x, tf.dtypes[0]) for x in tf.inputs)
    a = adjoint(a) if tf.attrs["adj_x"] else a
    return matmul(a, adjoint(b) if tf.attrs["adj_y"] else b)


def adjoint(x: Value) -> Value:
    return swap_last(_conjugate(x))


def _conjugate(x: Value) -> Value:
    return pointwise("conj", x) if x.dtype in COMPLEX else x


@dataclass(frozen=True)
class Einsum(Op):
    """One letter for each axis: an ellipsis is spelled out as the op is lifted."""

    operands: tuple[str, ...]
    result: str

    multiplies_matrices = True

    def infer(self, node: Node) -> Type:
        sizes: dict[str, list[Shape]] = {}
        for letters, x in zip(self.operands, node.inputs):
            for letter, dim in zip(letters, x.dims):
                sizes.setdefault(letter, []).append((dim,))
        merged = {
            letter: broadcast(node, *dims) or () for letter, dims in sizes.items()
        }
        shape = tuple(merged[letter][0] for letter in self.result)
        return Type(node.inputs[0].dtype, shape)

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        operands = tuple("".join(permuted(*pair)) for pair in zip(self.operands, held))
        return Placement(Einsum(operands, self.result), held)

    def code(self, node: Node, p: Printer) -> str:
        equation = f"{','.join(self.operands)}->{self.result}"
        return _on_any_device(
            lambda operands: f"torch.einsum({p(equation)}, {', '.join(operands)})",
            node,
            p,
        )


@lifts("Einsum", attrs="equation")
def lift_einsum(tf: TfOp) -> Value:
    equation = tf.attrs["equation"].replace(" ", "")
    term = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
    if not re.fullmatch(rf"{term}(,{term})?->{term}", equation):
        raise Unsupported("its equation is not valid")
    *terms, result = re.split(",|->", equation)
    hidden = [
        x.rank - len(term) + 3 if "..." in term else 0
        for term, x in zip(terms, tf.inputs, strict=True)
    ]
    unused = "".join(c for c in string.ascii_letters if c not in equation)[
        : max(hidden)
    ]
    operands = tuple(
        term.replace("...", unused[len(unused) - count :])
        for term, count in zip(terms, hidden)
    )
    inputs = [with_rank(x, len(letters)) for x, letters in zip(tf.inputs, operands)]
    return tf.add(Einsum(operands, result.replace("...", unused)), *inputs)


@lifts("ConjugateTranspose")
def lift_conjugate_transpose(tf: TfOp) -> Value:
    return _conjugate(lift_transpose(tf))
