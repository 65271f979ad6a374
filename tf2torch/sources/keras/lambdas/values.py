"""What evaluated code may do with a value, and how much of it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

MOST_STEPS = 200_000  # instructions, and items of the containers that they handle
MOST_DEPTH = 30  # of calls, and of containers
MOST_TENSOR_OPS = 5_000
MOST_ARRAY_VALUES = 20_000_000  # in all the arrays that one call handles
MOST_TENSOR_VALUES = 1 << 28  # in any one tensor
MOST_BITS = 1024

_SCALARS = (bool, int, float, complex, str, bytes, type(None), type(...), np.generic)
_OPAQUE = (tf.DType, np.dtype, tf.TensorShape, tf.compat.v1.Dimension)
_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "@": operator.matmul,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "[]": operator.getitem,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda a, b: a in b,
    "not in": lambda a, b: a not in b,
}
_PROPERTIES = {
    tf.Tensor: "shape dtype ndim",
    tf.TensorShape: "rank ndims dims",
    tf.compat.v1.Dimension: "value",
    tf.DType: "name min max base_dtype is_floating is_integer",
    np.ndarray: "shape dtype ndim size T",
}
_METHODS = {
    tf.Tensor: "get_shape set_shape",
    tf.TensorShape: "as_list",
    np.ndarray: "reshape tolist transpose flatten sum mean min max",
    list: "append extend insert pop index reverse copy",
    tuple: "index",
    dict: "get",
}


class Unreadable(Exception):
    """The code needs what the evaluator does not have. The message is a clause about it."""


@dataclass(frozen=True)
class Pure:
    """A function that evaluated code may call. Nothing else of the host is callable."""

    name: str
    function: Callable[..., Any]
    takes_functions: bool = False  # of the evaluated code, as `tf.cond` does


class Budget:
    """What is left for one call of a Lambda layer."""

    def __init__(self) -> None:
        self.steps = self.values = self.tensor_ops = self.depth = 0

    def spend(self, steps: int = 1, values: int = 0) -> None:
        self.steps, self.values = self.steps + steps, self.values + values
        if self.steps > MOST_STEPS or self.tensor_ops > MOST_TENSOR_OPS:
            raise Unreadable("takes more steps than the limit")
        if self.values > MOST_ARRAY_VALUES:
            raise Unreadable("makes more values than the limit")

    def plain(self, value: Any, depth: int = 0) -> Any:
        """Data that a library may be given, charged by its size. A function is not such."""
        self.spend(1 + len(value) // 100 if isinstance(value, str | bytes) else 1)
        if depth > MOST_DEPTH:
            raise Unreadable("nests values more deeply than the limit")
        if isinstance(value, slice):
            self.plain((value.start, value.stop, value.step), depth + 1)
        elif isinstance(value, list | tuple | range | dict):
            for item in value.items() if isinstance(value, dict) else value:
                self.plain(item, depth + 1)
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            self.spend(values=value.size)
        elif isinstance(value, tf.Tensor):
            sizes = value.shape.as_list() if value.shape.rank else ()
            if math.prod(size or 1 for size in sizes) > MOST_TENSOR_VALUES:
                raise Unreadable("makes a tensor that is larger than the limit")
        elif isinstance(value, int) and value.bit_length() > MOST_BITS:
            raise Unreadable("makes a number that is larger than the limit")
        elif not isinstance(value, _SCALARS + _OPAQUE) and not is_number_type(value):
            what = getattr(value, "name", type(value).__name__)
            raise Unreadable(f"uses {what!s:.80} as data")
        return value

    def result(self, value: Any) -> Any:
        self.tensor_ops += isinstance(value, tf.Tensor)
        return self.plain(value)

    def items(self, value: Any) -> Iterator[Any]:
        if isinstance(value, tf.Tensor):
            self.tensor_ops += value.shape[0] or 0
            self.spend()
            value = tf.unstack(value)
        elif isinstance(value, tf.TensorShape):
            value = value.as_list()
        elif not isinstance(value, Iterator | list | tuple | range | dict | np.ndarray):
            raise Unreadable(f"loops over a {type(value).__name__}")
        for item in value:
            self.spend()
            yield item


def is_number_type(value: Any) -> bool:
    kinds = (int, float, np.number, np.bool_)
    return isinstance(value, type) and issubclass(value, kinds)


def binary(budget: Budget, sign: str, a: Any, b: Any) -> Any:
    if sign in ("is", "is not"):
        return (a is b) == (sign == "is")
    if sign == "[]" and isinstance(a, list | tuple | dict):
        item = a[budget.plain(b)]
        budget.spend(len(item) if isinstance(b, slice) else 1)
        return item
    budget.plain((a, b))
    if sign == "classic /":
        sign = "//" if _is_whole(a) and _is_whole(b) else "/"
    is_in_place = sign not in _OPERATORS
    sign = sign.removesuffix("=") if is_in_place else sign
    _check_growth(budget, sign, a, b)
    result = budget.result(_OPERATORS[sign](a, b))
    if is_in_place and isinstance(a, list | np.ndarray) and type(result) is type(a):
        a[:] = result
        return a
    return result


def _is_whole(x: Any) -> bool:
    if isinstance(x, tf.Tensor):
        return bool(x.dtype.is_integer)
    return isinstance(x, tf.compat.v1.Dimension) or np.asarray(x).dtype.kind in "biu"


def _check_growth(budget: Budget, sign: str, a: Any, b: Any) -> None:
    """Refuse, before it is made, a result that would be far larger than its operands."""
    if isinstance(a, tf.Tensor) or isinstance(b, tf.Tensor):
        return
    if isinstance(a, str | bytes) and sign == "%":
        raise Unreadable("formats text")
    if isinstance(a, np.ndarray) and sign in ("[]", "@"):
        indices = b if isinstance(b, tuple) else (b,)
        budget.spend(values=a.size * math.prod(np.size(i) for i in indices))
    elif isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        budget.spend(values=math.prod(np.broadcast_shapes(np.shape(a), np.shape(b))))
    elif sign == "*":
        for items, count in ((a, b), (b, a)):
            if isinstance(items, list | tuple | str | bytes):
                budget.spend(len(items) * max(operator.index(count), 0))
    elif sign in ("**", "<<") and isinstance(b, int) and b > MOST_BITS:
        raise Unreadable("makes a number that is larger than the limit")


def attribute(value: Any, name: str) -> Any:
    """Only listed names are looked up, so nothing leads from a value to the host."""
    if isinstance(value, tf.Tensor) and name == "_keras_shape":
        return tuple(value.shape.as_list())  # which Keras kept there until 2.3
    if name == "value" and (value is None or isinstance(value, int)):
        return value  # a size was an object in TensorFlow 1
    if isinstance(value, dict) and name in ("keys", "values", "items"):
        return Pure(name, lambda: list(getattr(value, name)()))
    if isinstance(value, np.ndarray) and name == "astype":
        return Pure(name, lambda kind: value.astype(tf.as_dtype(kind).as_numpy_dtype))
    for kind, names in _PROPERTIES.items():
        if isinstance(value, kind) and name in names.split():
            return getattr(value, name)
    for kind, names in _METHODS.items():
        if isinstance(value, kind) and name in names.split():
            return Pure(name, getattr(value, name))
    raise Unreadable(f"needs the attribute {name!r:.80} of a {type(value).__name__}")
