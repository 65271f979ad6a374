"""Elementwise ops, a table row each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Overwrite, Printer, Type
from tf2torch.ir.symbols import Number
from tf2torch.ops.axes import Elementwise, broadcast
from tf2torch.ops.precision import wide_enough, widened
from tf2torch.ops.values import constant, scalar_in, uniform_value

COUNTERPART = {"float32": "complex64", "float64": "complex128"}
COUNTERPART |= {complex_: real for real, complex_ in COUNTERPART.items()}


@dataclass(frozen=True)
class Row:
    # Inputs are {0}, {1}, ..., and the op's parameters follow them.
    form: str | Callable[[Node, Printer], str]
    tensorflow: str = ""  # the TensorFlow ops that are exactly this, apart by spaces
    dtype: str | None = None  # "bool", "real" or "complex", if not the last input's
    commutative: bool = False
    scalars: tuple[int, ...] = ()  # the inputs that may be printed as Python numbers
    module: str | None = None  # the nn class of an activation, for use in nn.Sequential
    in_place: Overwrite = Overwrite.NEVER  # when it may overwrite its first input


def _infix(
    sign: str, tensorflow: str, dtype: str | None = None, commutative: bool = False
) -> Row:
    return Row(f"{{0}} {sign} {{1}}", tensorflow, dtype, commutative, scalars=(0, 1))


def _activation(
    name: str,
    tensorflow: str,
    module: str,
    in_place: Overwrite = Overwrite.IN_INFERENCE,
) -> Row:
    return Row(f"F.{name}({{0}})", tensorflow, module=module, in_place=in_place)


def _method(name: str, tensorflow: str, dtype: str | None = None) -> Row:
    return Row(f"{{0}}.{name}()", tensorflow, dtype)


def _extreme(bound: str, comparison: str) -> Callable[[Node, Printer], str]:
    """Like TensorFlow, and unlike torch.maximum, clamp gives a tie's gradient to `a`."""

    def form(node: Node, p: Printer) -> str:
        a, b = node.inputs
        if scalar_in(a) is None or scalar_in(b) is not None:
            return f"{wide_enough(a, p, scalar_in(b))}.clamp({bound}={p.scalar(b)})"
        if bound == "min" and scalar_in(a) == 0:
            return f"F.relu({p(b)})"
        return f"torch.where({p(b)} {comparison} {p.scalar(a)}, {p.scalar(a)}, {p(b)})"

    return form


def _clamp(node: Node, p: Printer) -> str:
    assert isinstance(node.op, Pointwise)
    low, high = node.op.parameters
    return f"{wide_enough(node.inputs[0], p, low, high)}.clamp({p(low)}, {p(high)})"


def _in_float32(function: str) -> Callable[[Node, Printer], str]:
    """For a function that has no kernel for 16 bits."""
    return (
        lambda node, p: f"{function}({', '.join(widened(x, p) for x in node.inputs)})"
    )


# TensorFlow ops that are the tensor method of the same name in lower case.
_SAME_NAME = """Abs Square Sqrt Rsqrt Exp Expm1 Log Log1p Erf Erfc Erfinv Lgamma Digamma
    Floor Ceil Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh"""

ROWS: dict[str, Row] = {
    "add": replace(
        _infix("+", "Add AddV2", None, True), in_place=Overwrite.IN_INFERENCE
    ),
    "sub": _infix("-", "Sub"),
    "mul": replace(_infix("*", "Mul", None, True), in_place=Overwrite.IN_INFERENCE),
    "div": _infix("/", ""),
    "pow": _infix("**", "Pow"),
    "truncate_div": Row('torch.div({0}, {1}, rounding_mode="trunc")', scalars=(1,)),
    "squared_difference": Row(
        "({0} - {1}).square()", "SquaredDifference", None, True, (0, 1)
    ),
    "maximum": Row(_extreme("min", "<="), "Maximum", commutative=True),
    "minimum": Row(_extreme("max", ">="), "Minimum", commutative=True),
    "equal": _infix("==", "", "bool", commutative=True),
    "not_equal": _infix("!=", "", "bool", commutative=True),
    "less": _infix("<", "Less", "bool"),
    "less_equal": _infix("<=", "LessEqual", "bool"),
    "greater": _infix(">", "Greater", "bool"),
    "greater_equal": _infix(">=", "GreaterEqual", "bool"),
    "and": Row("{0} & {1}", "LogicalAnd BitwiseAnd", commutative=True, scalars=(0, 1)),
    "or": Row("{0} | {1}", "LogicalOr BitwiseOr", commutative=True, scalars=(0, 1)),
    "not": Row("~{0}", "LogicalNot Invert"),
    "where": Row("torch.where({0}, {1}, {2})", scalars=(1, 2)),
    "log10": _method("log10", ""),
    "neg": Row("-{0}", "Neg"),
    "detach": _method("detach", ""),
    **{op.lower(): _method(op.lower(), op) for op in _SAME_NAME.split()},
    "reciprocal": _method("reciprocal", "Reciprocal Inv"),
    "round": _method("round", "Round Rint"),
    "sign": _method("sgn", "Sign"),
    "isfinite": _method("isfinite", "IsFinite", "bool"),
    "isinf": _method("isinf", "IsInf", "bool"),
    "isnan": _method("isnan", "IsNan", "bool"),
    "zeros_like": Row("torch.zeros_like({0})"),
    "ones_like": Row("torch.ones_like({0})"),
    "expand_as": Row("{1}.expand_as({0})"),
    "floor_div": _infix("//", ""),
    "remainder": Row("{0} % {1}", "FloorMod", scalars=(1,)),
    "fmod": Row("{0}.fmod({1})", "Mod TruncateMod", scalars=(1,)),
    "atan2": Row("torch.atan2({0}, {1})", "Atan2"),
    "div_no_nan": Row("divide_no_nan({0}, {1})", "DivNoNan"),
    "mul_no_nan": Row("multiply_no_nan({0}, {1})", "MulNoNan"),
    "xlogy": Row("torch.xlogy({0}, {1})", "Xlogy"),
    "xlog1py": Row("torch.special.xlog1py({0}, {1})", "Xlog1py"),
    "xdivy": Row("{0} / torch.where({0} == 0, math.inf, {1})", "Xdivy"),
    "ndtri": Row(_in_float32("torch.special.ndtri"), "Ndtri"),
    "i0": _method("i0", "BesselI0"),
    **{
        n: Row(f"torch.special.{n}({{0}})", f"BesselI{n[1:]}")
        for n in ("i1", "i0e", "i1e")
    },
    "zeta": Row(_in_float32("torch.special.zeta"), "Zeta"),
    "igamma": Row(_in_float32("torch.igamma"), "Igamma"),
    "igammac": Row(_in_float32("torch.igammac"), "Igammac"),
    "xor": Row("{0} ^ {1}", "BitwiseXor", commutative=True, scalars=(1,)),
    "left_shift": Row("{0} << {1}", "LeftShift", scalars=(1,)),
    "right_shift": Row("{0} >> {1}", "RightShift", scalars=(1,)),
    "real": Row("{0}.real", "Real", "real"),
    "imag": Row("{0}.imag", "Imag", "real"),
    "angle": _method("angle", "Angle", "real"),
    "magnitude": _method("abs", "ComplexAbs", "real"),
    "conj": _method("conj_physical", "Conj"),
    "complex": Row(_in_float32("torch.complex"), "Complex", "complex"),
    "polar": Row("from_polar({0}, {1})", dtype="complex"),
    "straight_through": Row("straight_through({0}, {1})"),
    "where_leading": Row(
        "torch.where({0}[(..., *[None] * ({1}.dim() - {0}.dim()))], {1}, {2})"
    ),
    "softsign": Row("F.softsign({0})", "Softsign", module="nn.Softsign"),
    "relu": _activation("relu", "Relu", "nn.ReLU", Overwrite.ALWAYS),
    "relu6": _activation("relu6", "Relu6", "nn.ReLU6", Overwrite.ALWAYS),
    "leaky_relu": Row(
        "F.leaky_relu({0}, {1})", module="nn.LeakyReLU", in_place=Overwrite.ALWAYS
    ),
    "leaky_relu_by_abs": Row("leaky_relu_by_abs({0}, {1})"),
    "elu": _activation("elu", "Elu", "nn.ELU"),
    "selu": _activation("selu", "Selu", "nn.SELU"),
    "softplus": Row("F.softplus({0})", "Softplus", module="nn.Softplus"),
    "sigmoid": Row("{0}.sigmoid()", "Sigmoid", module="nn.Sigmoid"),
    "tanh": Row("{0}.tanh()", "Tanh", module="nn.Tanh"),
    "silu": _activation("silu", "", "nn.SiLU"),
    "mish": _activation("mish", "", "nn.Mish"),
    "gelu": Row("F.gelu({0})", module="nn.GELU"),
    "gelu_tanh": Row('F.gelu({0}, approximate="tanh")'),
    "hardsigmoid": _activation("hardsigmoid", "", "nn.Hardsigmoid"),
    "hardswish": _activation("hardswish", "", "nn.Hardswish"),
    "clamp": Row(_clamp),
}


@dataclass(frozen=True)
class Pointwise(Elementwise, variants=ROWS):
    name: str
    parameters: tuple[Any, ...] = ()

    @property
    def kind(self) -> str:
        return self.name

    @property
    def commutative(self) -> bool:
        return ROWS[self.name].commutative

    @property
    def result_overwrite(self) -> Overwrite:
        in_place = min(ROWS[self.name].in_place, Overwrite.IN_INFERENCE)
        return Overwrite.ALWAYS if self.is_a("add") else in_place

    def jumps(self, node: Node) -> bool:
        rounds = self.is_a(
            "floor", "ceil", "round", "truncate_div", "remainder", "fmod"
        )
        return rounds or super().jumps(node)

    def infer(self, node: Node) -> Type:
        dtype = node.inputs[-1].dtype
        if change := ROWS[self.name].dtype:
            dtype = "bool" if change == "bool" else COUNTERPART[dtype]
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


def filled_with(x: Value) -> Number | None:
    """The number in every element of a constant, a Fill, a ZerosLike or an OnesLike."""
    if x.is_a("Fill"):
        return scalar_in(x.node.inputs[0])
    return 0 if x.is_a("zeros_like") else 1 if x.is_a("ones_like") else uniform_value(x)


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
