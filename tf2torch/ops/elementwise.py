"""Elementwise ops, a table row each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tf2torch.ir.dtypes import FLOATS, short_float
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Printer, Type
from tf2torch.ops.axes import Elementwise, broadcast
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import reshape
from tf2torch.ops.values import constant, scalar_in


@dataclass(frozen=True)
class Row:
    # Inputs are {0}, {1}, ..., and the op's parameters follow them.
    form: str | Callable[[Node, Printer], str]
    tensorflow: str = ""  # the TensorFlow ops that are exactly this, apart by spaces
    dtype: str | None = None  # of the result, where it is not the last input's
    commutative: bool = False
    scalars: tuple[int, ...] = ()  # the inputs that may be printed as Python numbers
    module: str | None = None  # the nn class of an activation, for use in nn.Sequential


def _infix(
    sign: str, tensorflow: str, dtype: str | None = None, commutative: bool = False
) -> Row:
    return Row(f"{{0}} {sign} {{1}}", tensorflow, dtype, commutative, scalars=(0, 1))


def _method(name: str, tensorflow: str, dtype: str | None = None) -> Row:
    return Row(f"{{0}}.{name}()", tensorflow, dtype)


def _extreme(bound: str, comparison: str) -> Callable[[Node, Printer], str]:
    def form(node: Node, p: Printer) -> str:
        a, b = node.inputs
        if scalar_in(b) is not None:
            return f"{p(a)}.clamp({bound}={p.scalar(b)})"
        # TensorFlow gives a tie's whole gradient to the first operand.
        return f"torch.where({p.scalar(a)} {comparison} {p(b)}, {p.scalar(a)}, {p(b)})"

    return form


ROWS: dict[str, Row] = {
    "add": _infix("+", "Add AddV2", commutative=True),
    "sub": _infix("-", "Sub"),
    "mul": _infix("*", "Mul", commutative=True),
    "div": _infix("/", "RealDiv"),
    "pow": _infix("**", "Pow"),
    "truncate_div": Row('torch.div({0}, {1}, rounding_mode="trunc")', scalars=(1,)),
    "squared_difference": Row(
        "({0} - {1}).square()", "SquaredDifference", None, True, (0, 1)
    ),
    "maximum": Row(_extreme("min", ">="), "Maximum", commutative=True),
    "minimum": Row(_extreme("max", "<="), "Minimum", commutative=True),
    "equal": _infix("==", "Equal", "bool", commutative=True),
    "not_equal": _infix("!=", "NotEqual", "bool", commutative=True),
    "less": _infix("<", "Less", "bool"),
    "less_equal": _infix("<=", "LessEqual", "bool"),
    "greater": _infix(">", "Greater", "bool"),
    "greater_equal": _infix(">=", "GreaterEqual", "bool"),
    "and": Row("{0} & {1}", "LogicalAnd BitwiseAnd", commutative=True),
    "or": Row("{0} | {1}", "LogicalOr BitwiseOr", commutative=True),
    "not": Row("~{0}", "LogicalNot Invert"),
    "where": Row("torch.where({0}, {1}, {2})", "SelectV2", scalars=(1, 2)),
    "neg": Row("-{0}", "Neg"),
    "detach": _method("detach", ""),
    "abs": _method("abs", "Abs"),
    "square": _method("square", "Square"),
    "sqrt": _method("sqrt", "Sqrt"),
    "rsqrt": _method("rsqrt", "Rsqrt"),
    "reciprocal": _method("reciprocal", "Reciprocal Inv"),
    "exp": _method("exp", "Exp"),
    "log": _method("log", "Log"),
    "log1p": _method("log1p", "Log1p"),
    "erf": _method("erf", "Erf"),
    "erfc": _method("erfc", "Erfc"),
    "floor": _method("floor", "Floor"),
    "relu": Row("F.relu({0})", "Relu", module="nn.ReLU"),
    "relu6": Row("F.relu6({0})", "Relu6", module="nn.ReLU6"),
    "leaky_relu": Row("F.leaky_relu({0}, {1})", module="nn.LeakyReLU"),
    "elu": Row("F.elu({0})", "Elu", module="nn.ELU"),
    "selu": Row("F.selu({0})", "Selu", module="nn.SELU"),
    "softplus": Row("F.softplus({0})", "Softplus", module="nn.Softplus"),
    "sigmoid": Row("{0}.sigmoid()", "Sigmoid", module="nn.Sigmoid"),
    "tanh": Row("{0}.tanh()", "Tanh", module="nn.Tanh"),
    "silu": Row("F.silu({0})", module="nn.SiLU"),
    "mish": Row("F.mish({0})", module="nn.Mish"),
    "gelu": Row("F.gelu({0})", module="nn.GELU"),
    "gelu_tanh": Row('F.gelu({0}, approximate="tanh")'),
    "hardsigmoid": Row("F.hardsigmoid({0})", module="nn.Hardsigmoid"),
    "hardswish": Row("F.hardswish({0})", module="nn.Hardswish"),
    "clamp": Row("{0}.clamp({1}, {2})"),
}


@dataclass(frozen=True)
class Pointwise(Elementwise):
    name: str
    parameters: tuple[Any, ...] = ()

    @property
    def kind(self) -> str:
        return self.name

    @property
    def commutative(self) -> bool:
        return ROWS[self.name].commutative

    def infer(self, node: Node) -> Type:
        dtype = ROWS[self.name].dtype or node.inputs[-1].dtype
        return Type(dtype, broadcast(node, *(x.shape for x in node.inputs)))

    def code(self, node: Node, p: Printer) -> str:
        row = ROWS[self.name]
        if not isinstance(row.form, str):
            return row.form(node, p)
        numbers = [i for i in row.scalars if scalar_in(node.inputs[i]) is not None]
        if len(numbers) > 1:
            del numbers[0]  # a tensor must remain to give the dtype
        inputs = [
            p.scalar(x) if i in numbers else p(x) for i, x in enumerate(node.inputs)
        ]
        return row.form.format(*inputs, *map(p, self.parameters))


def pointwise(
    name: str, first: Value, *others: Value | float, parameters: tuple[Any, ...] = ()
) -> Value:
    graph = first.node.graph
    inputs = [
        x if isinstance(x, Value) else constant(graph, x, first.dtype) for x in others
    ]
    return graph.add(Pointwise(name, parameters), first, *inputs)


_ROW_OF = {op: name for name, row in ROWS.items() for op in row.tensorflow.split()}


@lifts(*_ROW_OF)
def lift_row(tf: TfOp) -> Value:
    return pointwise(_ROW_OF[tf.op], *tf.inputs)


@lifts("LeakyRelu", attrs="alpha")
def lift_leaky_relu(tf: TfOp) -> Value:
    return pointwise(
        "leaky_relu", tf.inputs[0], parameters=(short_float(tf.attrs["alpha"]),)
    )


@lifts("Div")
def lift_div(tf: TfOp) -> Value:
    return pointwise("div" if tf.dtypes[0] in FLOATS else "truncate_div", *tf.inputs)


@lifts("AddN")
def lift_add_n(tf: TfOp) -> Value:
    total, *others = tf.inputs
    for other in others:
        total = pointwise("add", total, other)
    return total


@lifts("Select")
def lift_select(tf: TfOp) -> Value:
    condition, a, b = tf.inputs
    if condition.rank == 1 and a.rank > 1:
        condition = reshape(condition, (*condition.dims, *[1] * (a.rank - 1)))
    return pointwise("where", condition, a, b)


@lifts("BiasAdd", "BiasAddV1", attrs="data_format")
def lift_bias_add(tf: TfOp) -> Value:
    x, bias = tf.inputs
    if tf.attrs.get("data_format", "NHWC").startswith("NC"):
        bias = reshape(bias, (*bias.dims, *[1] * (x.rank - 2)))
    return pointwise("add", x, bias)


@dataclass(frozen=True)
class Cast(Elementwise):
    dtype: str

    def infer(self, node: Node) -> Type:
        return Type(self.dtype, node.inputs[0].shape)

    def code(self, node: Node, p: Printer) -> str:
        methods = {"int32": "int", "int64": "long", "bool": "bool", "float64": "double"}
        if self.dtype in methods:
            return f"{p(node.inputs[0])}.{methods[self.dtype]}()"
        return f"{p(node.inputs[0])}.to({p.dtype(self.dtype)})"


def cast(x: Value, dtype: str) -> Value:
    return x if x.dtype == dtype else x.node.graph.add(Cast(dtype), x)


@lifts("Cast")
def lift_cast(tf: TfOp) -> Value:
    return cast(tf.inputs[0], tf.dtypes[0])
