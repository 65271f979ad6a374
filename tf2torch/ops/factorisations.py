"""Factorisations of the last two axes, and the solvers that rest on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tf2torch.ir.dtypes import COMPLEX
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Type
from tf2torch.ir.symbols import Shape, minimum
from tf2torch.ops.axes import broadcast
from tf2torch.ops.calls import calling
from tf2torch.ops.elementwise import COUNTERPART, cast
from tf2torch.ops.linear import adjoint
from tf2torch.ops.matrices import Linalg
from tf2torch.ops.registry import TfOp, lifts

_ANY_SIGN = "Each vector is TensorFlow's up to its sign or phase."


@dataclass(frozen=True)
class Factorise(Linalg):
    """A function of torch.linalg whose results have these types."""

    types: tuple[Type, ...] = ()

    def infer(self, node: Node) -> list[Type]:
        return list(self.types)

    def differences(self, node: Node) -> Sequence[str]:
        vectors = {"svd": node.outputs[::2], "eigh": node.outputs[1:]}
        if not any(value.users for value in vectors.get(self.function, ())):
            return ()
        return ("Singular vectors and eigenvectors may have the opposite sign.",)


def _real(x: Value, shape: Shape) -> Type:
    return Type(COUNTERPART[x.dtype] if x.dtype in COMPLEX else x.dtype, shape)


@lifts("LogMatrixDeterminant")
def lift_log_determinant(tf: TfOp) -> list[Value]:
    (x,) = tf.inputs
    types = Type(x.dtype, x.dims[:-2]), _real(x, x.dims[:-2])
    return [cast(y, x.dtype) for y in tf.add_many(Factorise("slogdet", types=types), x)]


@lifts("Svd", attrs="compute_uv full_matrices", limits=_ANY_SIGN)
def lift_svd(tf: TfOp) -> list[Value]:
    (x,), is_full = tf.inputs, tf.attrs["full_matrices"]
    *batch, rows, columns = x.dims
    rank = minimum(rows, columns)
    values = _real(x, (*batch, rank))
    if not tf.attrs["compute_uv"]:
        return [cast(tf.add(Factorise("svdvals", types=(values,)), x), x.dtype)]
    left = Type(x.dtype, (*batch, rows, rows if is_full else rank))
    right = Type(x.dtype, (*batch, columns if is_full else rank, columns))
    op = Factorise("svd", f"full_matrices={is_full}", (left, values, right))
    u, s, vh = tf.add_many(op, x)
    return [cast(s, x.dtype), u, adjoint(vh)]


@lifts("Qr", attrs="full_matrices")
def lift_qr(tf: TfOp) -> list[Value]:
    (x,), is_full = tf.inputs, tf.attrs["full_matrices"]
    *batch, rows, columns = x.dims
    inner = rows if is_full else minimum(rows, columns)
    types = Type(x.dtype, (*batch, rows, inner)), Type(
        x.dtype, (*batch, inner, columns)
    )
    return tf.add_many(Factorise("qr", "mode='complete'" * is_full, types), x)


@lifts("SelfAdjointEigV2", attrs="compute_v", limits=_ANY_SIGN)
def lift_eigenvalues(tf: TfOp) -> list[Value]:
    (x,) = tf.inputs
    values = _real(x, x.dims[:-1])
    both = tf.attrs["compute_v"]
    op = (
        Factorise("eigh", types=(values, x.type))
        if both
        else Factorise("eigvalsh", types=(values,))
    )
    return [cast(y, x.dtype) for y in tf.add_many(op, x)]


def _solution(matrix: Value, right: Value) -> Type:
    batch = broadcast(matrix.node, matrix.dims[:-2], right.dims[:-2]) or ()
    matrix.node.require(matrix.dims[-2], right.dims[-2])
    return Type(right.dtype, (*batch, matrix.dims[-1], right.dims[-1]))


@lifts("MatrixTriangularSolve", attrs="lower adjoint")
def lift_triangular_solve(tf: TfOp) -> Value:
    (matrix, right), flips = tf.inputs, tf.attrs["adjoint"]
    matrix = adjoint(matrix) if flips else matrix
    upper = f"upper={tf.attrs['lower'] == flips}"
    op = Factorise("solve_triangular", upper, (_solution(matrix, right),))
    return tf.add(op, matrix, right)


@lifts("MatrixSolveLs", attrs="fast")
def lift_least_squares(tf: TfOp) -> list[Value]:
    matrix, right, penalty = tf.inputs
    inputs = [matrix, right, *[penalty] * tf.attrs["fast"]]
    return calling("least_squares", inputs, _solution(matrix, right))
