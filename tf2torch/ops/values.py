"""Where values come from: arguments, stored tensors and Python numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.dtypes import COMPLEX, FLOATS, python_number
from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ir.symbols import Dim, Expr, Number
from tf2torch.ir.weights import Weight

MOST_NUMBERS = 64  # a longer tensor is data, not sizes
MOST_SIZES = 100_000  # in one operand, as the pieces of a split


@dataclass(frozen=True)
class Input(Op):
    """An argument of `forward`."""

    type: Type
    is_root = True

    def infer(self, node: Node) -> Type:
        return self.type


@dataclass(frozen=True)
class Stored(Op):
    """A parameter, a buffer or a constant. Make one with `stored` or `constant`."""

    weight: Weight
    interned = True

    def infer(self, node: Node) -> Type:
        return Type(self.weight.dtype, self.weight.shape)


@dataclass(frozen=True)
class FromNumbers(Op):
    """A small tensor of Python numbers, as `tf.shape` gives."""

    numbers: tuple[Number, ...]
    shape: tuple[int, ...]
    dtype: str
    interned = True

    def infer(self, node: Node) -> Type:
        return Type(self.dtype, self.shape)

    def code(self, node: Node, p: Printer) -> str:
        nested = np.array(self.numbers, object).reshape(self.shape).tolist()
        return f"torch.tensor({p(nested)}, {p.factory(self.dtype)})"


@dataclass(frozen=True)
class Item(Op):
    """The elements of a small tensor as Python numbers, one output each."""

    count: int | None = None  # where the tensor's own shape does not tell it

    interned = True
    data_dependent = True

    def infer(self, node: Node) -> list[Type]:
        (x,) = node.inputs
        count = math.prod(x.static_shape or ()) if self.count is None else self.count
        return [Type(x.dtype, (), "number")] * count

    def code(self, node: Node, p: Printer) -> str:
        (x,) = node.inputs
        if len(node.outputs) != 1:
            return f"{p(x)}{'' if len(x.shape or ()) == 1 else '.flatten()'}.tolist()"
        kind = "bool" if x.dtype == "bool" else "float" if x.dtype in FLOATS else "int"
        if kind == "int" and x.is_a("Cast") and x.dtype in ("int32", "int64"):
            (x,) = x.node.inputs  # int() truncates as the cast does
        return f"{kind}({p(x)})"


def stored(graph: Graph, weight: Weight, array: NDArray[Any] | None = None) -> Value:
    value = graph.add(Stored(weight))
    value.weight = weight
    if value.array is None:
        value.array = weight.array() if array is None else array
    return value


def constant(graph: Graph, data: Any, dtype: str) -> Value:
    return stored(graph, Weight.literal(np.asarray(data, dtype)))


def from_numbers(
    graph: Graph, numbers: Sequence[Number], shape: Sequence[int], dtype: str
) -> Value:
    if any(isinstance(number, Expr) for number in numbers):
        return graph.add(FromNumbers(tuple(numbers), tuple(shape), dtype))
    return constant(graph, np.array(numbers).reshape(shape), dtype)


def numbers_in(value: Value) -> tuple[Number, ...] | None:
    """The elements of a small tensor, where they are known without reading it."""
    if op := value.made_by(FromNumbers):
        return op.numbers
    if value.array is None or value.array.size > MOST_NUMBERS or value.dtype in COMPLEX:
        return None
    return tuple(python_number(element) for element in value.array.flat)


def joined_parts(value: Value) -> Sequence[Value]:
    """The operands of a vector that is stacked or concatenated, or else just itself."""
    joins = value.is_a("Stack", "Concat") and len(value.shape or ()) == 1
    return value.node.inputs if joins else [value]


def numbers_of(value: Value) -> tuple[Number, ...]:
    """The elements of a small tensor, read at run time where they are not known."""
    numbers: list[Number] = []
    for part in (x for piece in joined_parts(value) for x in joined_parts(piece)):
        if part.is_a("Reshape") and part.node.inputs[0].shape == ():
            part = part.node.inputs[0]
        if (known := numbers_in(part)) is not None:
            numbers += known
            continue
        shape = () if part.shape is None else part.static_shape
        if shape is None:
            raise Unsupported("the length of an operand that holds sizes is unknown")
        if math.prod(shape) > MOST_SIZES:
            raise Unsupported(f"an operand holds over {MOST_SIZES:,} sizes")
        if part.array is not None:
            numbers += map(python_number, part.array.flat)
            continue
        items = part.node.graph.add_node(Item(), part).outputs
        numbers += [item.symbol for item in items if item.symbol is not None]
    return tuple(numbers)


def sizes_of(value: Value, count: int | None = None) -> tuple[Dim, ...]:
    if count is not None and value.static_shape is None:
        items = value.node.graph.add_node(Item(count), value).outputs
        return tuple(item.symbol for item in items if item.symbol is not None)
    return tuple(int(n) if isinstance(n, float) else n for n in numbers_of(value))


def scalar_in(value: Value) -> Number | None:
    """The number that a tensor of rank 0 holds."""
    numbers = numbers_in(value) if value.shape == () else None
    return numbers[0] if numbers else None


def uniform_value(value: Value) -> float | None:
    """The number that fills a constant of any shape."""
    array = value.array
    if array is None or array.size == 0 or value.dtype in COMPLEX:
        return None
    uniform = not any(array.strides) or bool((array == array.flat[0]).all())
    number: float | None = python_number(array.flat[0]) if uniform else None
    return number
