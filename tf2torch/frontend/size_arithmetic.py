"""Evaluate ops on shapes and mode switches as arithmetic on Python numbers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.frontend.constants import evaluate
from tf2torch.frontend.overflow import wrapped
from tf2torch.ir.bounds import is_whole, never_negative
from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import DEEPEST_SIZE, Value
from tf2torch.ir.symbols import (
    Dim,
    Expr,
    Number,
    Setting,
    applied,
    apply,
    maximum,
    minimum,
)
from tf2torch.ops.values import MOST_NUMBERS, from_numbers, numbers_in
from tf2torch.tfgraph.nodes import TfNode

Function = Callable[..., Any]


def _named(function: str) -> Function:
    return functools.partial(apply, function)


def _truncating_divide(a: Any, b: Any) -> Any:
    plain = never_negative(a) and never_negative(b)
    return a // b if plain else apply("int", apply("/", a, b))


def _maximum(a: Dim, b: Dim) -> Dim:
    return a if never_negative(a - b) else b if never_negative(b - a) else maximum(a, b)


def _minimum(a: Dim, b: Dim) -> Dim:
    return b if never_negative(a - b) else a if never_negative(b - a) else minimum(a, b)


_ANY_DTYPE: dict[str, Function] = {
    "Equal": _named("=="),
    "NotEqual": _named("!="),
    "Less": _named("<"),
    "LessEqual": _named("<="),
    "Greater": _named(">"),
    "GreaterEqual": _named(">="),
    "LogicalAnd": _named("and"),
    "LogicalOr": _named("or"),
    "LogicalNot": _named("not"),
    "Select": _named("if"),
    "SelectV2": _named("if"),
    "Abs": _named("abs"),
    "ZerosLike": lambda _: 0,
    "OnesLike": lambda _: 1,
}
_ON_INTEGERS: dict[str, Function] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Square": lambda number: number * number,
    "AddN": lambda *numbers: sum(numbers),
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Div": _truncating_divide,
    "TruncateDiv": _truncating_divide,
    "Maximum": _maximum,
    "Minimum": _minimum,
}
_ON_FLOATS: dict[str, Function] = {
    "Add": _named("+"),
    "AddV2": _named("+"),
    "Sub": _named("-"),
    "Mul": _named("*"),
    "RealDiv": _named("/"),
    "Floor": _named("floor"),
    "Ceil": _named("ceil"),
    "Maximum": _named("max"),
    "Minimum": _named("min"),
}
_WRAP_ALIKE = ("Add", "AddV2", "Sub", "Mul", "Neg", "Square", "AddN", "Prod", "Sum")
_REDUCERS = {"Prod": "Mul", "Sum": "Add", "Max": "Maximum", "Min": "Minimum"}
_REDUCERS |= {"All": "LogicalAnd", "Any": "LogicalOr"}
# Ops that only move elements, with the inputs that hold them.
_MOVERS = {
    **dict.fromkeys(
        ("StridedSlice", "Slice", "Gather", "GatherV2", "Unpack", "SplitV"), slice(1)
    ),
    **dict.fromkeys(
        ("Reshape", "Squeeze", "ExpandDims", "Transpose", "ReverseV2"), slice(1)
    ),
    "Pack": slice(None),
    "ConcatV2": slice(-1),
    "Concat": slice(1, None),
    "Split": slice(1, None),
}


def on_numbers(
    node: TfNode, inputs: Sequence[Value], dtypes: Sequence[str]
) -> list[Value] | None:
    """The node's outputs, if it is arithmetic on numbers that some run-time size is among."""
    arrays = []
    for value in inputs:
        if (numbers := numbers_in(value)) is None:
            return None
        arrays.append(np.array(numbers, object).reshape(value.static_shape or ()))
    exprs = [n for array in arrays for n in array.flat if isinstance(n, Expr)]
    if not exprs or any(e.depth > DEEPEST_SIZE or len(e.terms) > 8 for e in exprs):
        return None
    if node.op in _MOVERS:
        results = _moved(node, inputs, arrays)
    else:
        if node.op not in _WRAP_ALIKE:
            arrays = _in_range(arrays, inputs[-1].dtype, dtypes[0])
        results = _computed(node, inputs[-1].dtype, dtypes[0], arrays)
    if results is None or any(result.size > MOST_NUMBERS for result in results):
        return None
    graph = inputs[0].node.graph
    return [
        from_numbers(graph, list(r.flat), r.shape, dtype)
        for r, dtype in zip(results, dtypes)
    ]


def _in_range(
    arrays: list[NDArray[Any]], source: str, target: str
) -> list[NDArray[Any]]:
    dtype = target if (source, target) == ("int64", "int32") else source
    wrap = np.frompyfunc(functools.partial(wrapped, dtype=dtype), 1, 1)
    return [np.asarray(wrap(array), object) for array in arrays]


def _moved(
    node: TfNode, inputs: Sequence[Value], arrays: list[NDArray[Any]]
) -> list[NDArray[Any]] | None:
    """Let TensorFlow move the elements' positions, then look them up."""
    pool: list[Number] = []
    operands = []
    for position, (value, array) in enumerate(zip(inputs, arrays)):
        if position in range(len(inputs))[_MOVERS[node.op]]:
            operands.append(np.arange(array.size).reshape(array.shape) + len(pool))
            pool += array.flat
        elif value.array is not None:
            operands.append(value.array)
        else:
            return None
    results = evaluate(node, operands)
    return results and [np.asarray(np.array(pool, object)[r], object) for r in results]


def _computed(
    node: TfNode, source: str, target: str, arrays: list[NDArray[Any]]
) -> list[NDArray[Any]] | None:
    if node.op in _REDUCERS and arrays[0].ndim == 1 and arrays[1].size == 1:
        reducer = (_ANY_DTYPE | _ON_INTEGERS)[_REDUCERS[node.op]]
        if target in FLOATS or not arrays[0].size:
            return None
        total = np.array(functools.reduce(reducer, arrays[0]), object)
        return [total.reshape([1] * node.attrs["keep_dims"])]
    if node.op == "Select" and 0 < arrays[0].ndim < arrays[1].ndim:
        return None
    function = _cast(source, target) if node.op == "Cast" else _ANY_DTYPE.get(node.op)
    if function is None and source in FLOATS:
        function = _ON_FLOATS.get(node.op) if _rounds_alike(node.op, arrays) else None
    elif function is None:
        function = _ON_INTEGERS.get(node.op)
    if function is None:
        return None
    with np.errstate(all="ignore"):  # TensorFlow makes NaN and infinity in silence too
        return [np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)]


def _cast(source: str, target: str) -> Function | None:
    if target == "bool":
        return lambda number: apply("!=", number, 0)
    if target in ("float32", "float64"):
        return _named("float") if source == "bool" else lambda number: number
    if target not in ("int32", "int64"):
        return None
    return _whole if source in FLOATS or source == "bool" else lambda number: number


def _whole(number: Any) -> Any:
    """`int(number)`, kept as integer arithmetic where it is that."""
    if applied(number, "floor") or applied(number, "ceil"):
        return number
    for sign, function in (("*", operator.mul), ("/", _truncating_divide)):
        if (pair := applied(number, sign)) and all(map(is_whole, pair)):
            return function(*(n if isinstance(n, Expr) else int(n) for n in pair))
    return apply("int", number)


def _rounds_alike(op: str, arrays: Sequence[NDArray[Any]]) -> bool:
    """Whether Python's floats give what float32 gives, where a size may be cut from it."""
    numbers = [number for array in arrays for number in array.flat]
    symbols = {
        s for number in numbers if isinstance(number, Expr) for s in number.symbols
    }
    if op in ("Floor", "Ceil") or all(
        isinstance(symbol, Setting) for symbol in symbols
    ):
        return True
    return all(
        (
            not applied(number, "/")
            if isinstance(number, Expr)
            else float(number * 1024).is_integer()
        )
        for number in numbers
    )
