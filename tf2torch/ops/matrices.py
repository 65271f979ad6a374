"""Bands, diagonals and inverses of the last two axes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.bounds import never_negative
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ir.symbols import Dim, apply, maximum, minimum
from tf2torch.ops.calls import calling
from tf2torch.ops.creation import fill
from tf2torch.ops.linear import adjoint
from tf2torch.ops.precision import widened
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.values import scalar_in

_FIXED_OFFSETS = "The offsets are constant."


@dataclass(frozen=True)
class Triangle(Op):
    method: str  # tril or triu
    offset: Dim

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def code(self, node: Node, p: Printer) -> str:
        offset = p(self.offset) if self.offset != 0 else ""
        return f"{p(node.inputs[0])}.{self.method}({offset})"


@lifts("MatrixBandPart")
def lift_band(tf: TfOp) -> Value:
    x = tf.inputs[0]
    for position, method, sign in ((1, "triu", -1), (2, "tril", 1)):
        (width,) = tf.sizes(position)
        if isinstance(width, int) and width < 0:
            continue
        if not never_negative(width):
            width = apply("if", apply("<", width, 0), x.dims[position - 3], width)
        x = tf.add(Triangle(method, width * sign), x)
    return x


def _offsets(tf: TfOp, position: int) -> tuple[int, int]:
    """Those of the lowest and of the highest diagonal."""
    offsets = tf.ints(position, "offset") if len(tf.inputs) > position else (0,)
    return offsets[0], offsets[-1]


def _band(
    tf: TfOp, name: str, inputs: list[Value], result: Type, position: int
) -> Value:
    (low, high), align = _offsets(tf, position), tf.attrs.get("align", "LEFT_LEFT")
    options: dict[str, Any] = {"low": low, "high": high, "align": align}
    return calling(name, inputs, result, reads_data=name == "set_band", **options)[0]


def _diagonal_arguments(offset: int) -> str:
    return f"{f'{offset}, ' * bool(offset)}dim1=-2, dim2=-1"


@dataclass(frozen=True)
class Diagonal(Op):
    offset: int

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        *batch, rows, columns = x.dims
        length = minimum(rows + min(self.offset, 0), columns - max(self.offset, 0))
        return Type(x.dtype, (*batch, length))

    def code(self, node: Node, p: Printer) -> str:
        return f"{p(node.inputs[0])}.diagonal({_diagonal_arguments(self.offset)})"


@lifts(
    *("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3"),
    attrs="align",
    limits=_FIXED_OFFSETS,
)
def lift_diagonal(tf: TfOp) -> Value:
    x, (low, high) = tf.inputs[0], _offsets(tf, 1)
    if low == high:
        return tf.add(Diagonal(low), x)
    *batch, rows, columns = x.dims
    longest = minimum(rows + min(high, 0), columns - max(low, 0))
    result = Type(x.dtype, (*batch, high - low + 1, longest))
    return _band(tf, "get_band", [x, tf.inputs[2]], result, 1)


@dataclass(frozen=True)
class SetDiagonal(Op):
    """Takes matrices, and their new diagonals."""

    offset: int

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def code(self, node: Node, p: Printer) -> str:
        x, diagonal = map(p, node.inputs)
        return f"{x}.diagonal_scatter({diagonal}, {_diagonal_arguments(self.offset)})"


@lifts(
    *("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3"),
    attrs="align",
    limits=_FIXED_OFFSETS,
)
def lift_set_diagonal(tf: TfOp) -> Value:
    return _with_band(tf, *tf.inputs[:2], position=2)


def _with_band(tf: TfOp, x: Value, band: Value, *, position: int) -> Value:
    low, high = _offsets(tf, position)
    if low == high:
        return tf.add(SetDiagonal(low), x, band)
    return _band(tf, "set_band", [x, band], x.type, position)


@dataclass(frozen=True)
class EmbedDiagonal(Op):
    offset: int

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        size = x.dims[-1] + abs(self.offset)
        return Type(x.dtype, (*x.dims[:-1], size, size))

    def code(self, node: Node, p: Printer) -> str:
        return f"{p(node.inputs[0])}.diag_embed({self.offset or ''})"


@lifts(
    "MatrixDiag", "MatrixDiagV2", "MatrixDiagV3", attrs="align", limits=_FIXED_OFFSETS
)
def lift_embed_diagonal(tf: TfOp) -> Value:
    x, (low, high) = tf.inputs[0], _offsets(tf, 1)
    if tf.op == "MatrixDiag":
        return tf.add(EmbedDiagonal(0), x)
    (rows,), (columns,), padding = tf.sizes(2), tf.sizes(3), tf.inputs[4]
    least_rows, least_columns = x.dims[-1] - min(high, 0), x.dims[-1] + max(low, 0)
    if rows == columns == -1:
        if scalar_in(padding) == 0 and low == high:
            return tf.add(EmbedDiagonal(low), x)
        rows = columns = maximum(least_rows, least_columns)
    rows = least_rows if rows == -1 else rows
    columns = least_columns if columns == -1 else columns
    batch = x.dims[: -1 if low == high else -2]
    return _with_band(tf, fill(padding, (*batch, rows, columns)), x, position=1)


@lifts("Diag", "DiagPart", limits="Between a vector and a matrix.")
def lift_plain_diagonal(tf: TfOp) -> Value:
    (x,) = tf.inputs
    if x.rank != (1 if tf.op == "Diag" else 2):
        raise Unsupported(f"its input has rank {x.rank}")
    return tf.add(EmbedDiagonal(0) if tf.op == "Diag" else Diagonal(0), x)


@dataclass(frozen=True)
class Linalg(Op):
    """A function of torch.linalg whose result is like its last input, or one number."""

    function: str
    options: str = ""  # keyword arguments, as Python

    def infer(self, node: Node) -> Type | list[Type]:
        x = node.inputs[-1]
        return Type(x.dtype, x.dims[:-2]) if self.function == "det" else x.type

    def code(self, node: Node, p: Printer) -> str:
        arguments = [
            *(widened(x, p) for x in node.inputs),
            *filter(None, [self.options]),
        ]
        return f"torch.linalg.{self.function}({', '.join(arguments)})"


_FUNCTIONS = {
    "MatrixInverse": "inv",
    "MatrixDeterminant": "det",
    "MatrixSolve": "solve",
    "Cholesky": "cholesky",
    "Cross": "cross",
}


@lifts(*_FUNCTIONS, attrs="adjoint")
def lift_linalg(tf: TfOp) -> Value:
    first, *others = tf.inputs
    first = adjoint(first) if tf.attrs.get("adjoint") else first
    return tf.add(Linalg(_FUNCTIONS[tf.op]), first, *others)
