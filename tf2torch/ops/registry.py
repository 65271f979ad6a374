"""Which function lifts each TensorFlow op, and what that function is given."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from numpy.typing import NDArray

import tf2torch.ops
from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.graph import Graph, Value
from tf2torch.ir.op import Op
from tf2torch.ir.symbols import Dim, Number
from tf2torch.ops.values import MOST_SIZES, from_numbers, numbers_of, sizes_of

Evaluator: TypeAlias = Callable[[Sequence[NDArray[Any]]], list[NDArray[Any]] | None]


@dataclass(frozen=True)
class TfOp:
    """One TensorFlow node, with its inputs already lifted."""

    graph: Graph
    op: str
    name: str
    attrs: Mapping[str, Any]  # plain Python, with defaults filled in
    inputs: Sequence[Value]
    dtypes: Sequence[str]  # of its outputs
    # The batch size that the file fixes, and the symbol that is being tried in its place.
    freed_batch: tuple[int, Dim] | None = None
    loop_step: Value | None = None  # the step number of the loop that it is in
    evaluate: Evaluator = lambda arrays: None  # runs this node in TensorFlow

    def __post_init__(self) -> None:
        # A stub is refused for its own sake, and its shape may be all that is read.
        is_text = any(x.dtype == "string" and not x.is_a("Stub") for x in self.inputs)
        if is_text and not self.op.startswith(("Identity", "Print")):
            raise Unsupported("it takes strings, which a tensor cannot hold")

    def add_many(self, op: Op, *inputs: Value) -> list[Value]:
        return self.graph.add_node(op, *inputs).outputs

    def add(self, op: Op, *inputs: Value) -> Value:
        # A random op draws again on each step, even if its inputs do not change.
        after = [self.loop_step] if op.random and self.loop_step else []
        return self.graph.add_node(op, *inputs, after=after).output

    def scalar(self, number: Number, dtype: str) -> Value:
        return from_numbers(self.graph, [number], (), dtype)

    def vector(self, numbers: Sequence[Number], dtype: str) -> Value:
        return from_numbers(self.graph, numbers, [len(numbers)], dtype)

    def array(self, position: int, what: str) -> NDArray[Any]:
        """An input that must be a constant."""
        if (array := self.inputs[position].array) is None:
            raise Unsupported(
                f"its {what} is computed at run time, and must be constant"
            )
        return array

    def ints(self, position: int, what: str) -> tuple[int, ...]:
        if (array := self.array(position, what)).size > MOST_SIZES:
            raise Unsupported(f"its {what} has over {MOST_SIZES:,} entries")
        return tuple(int(item) for item in array.flat)

    def axis(self, position: int, x: Value) -> int:
        (axis,) = self.ints(position, "axis")
        return positive_axis(axis, x)

    def numbers(self, position: int) -> tuple[Number, ...]:
        return numbers_of(self.inputs[position])

    def sizes_for(self, position: int, x: Value, each: int = 1) -> tuple[Dim, ...]:
        """An input with `each` sizes for every axis of `x`."""
        return self.sizes(position, None if x.shape is None else x.rank * each)

    def sizes(self, position: int, count: int | None = None) -> tuple[Dim, ...]:
        """`count` is how many the op takes, for an input whose own length is not known."""
        return sizes_of(self.inputs[position], count)


def positive_axis(axis: int, x: Value, added: int = 0) -> int:
    """Count an axis from the front of `x`, with `added` new axes, where its rank is known."""
    if x.shape is None:
        return axis
    rank = x.rank + added
    if not -rank <= axis < rank:
        raise Unsupported(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


Lift: TypeAlias = Callable[[TfOp], Value | Sequence[Value]]
LiftT = TypeVar("LiftT", bound=Lift)


@dataclass(frozen=True)
class Registration:
    lift: Lift | None  # None where the frontend itself handles the op
    attrs: frozenset[str]  # those understood, besides dtypes and operand counts
    limits: str  # for the table of supported ops
    family: str


Registry: TypeAlias = Mapping[str, Registration]  # by TensorFlow's name for the op

_built_in: dict[str, Registration] = {}


def lifts(*ops: str, attrs: str = "", limits: str = "") -> Callable[[LiftT], LiftT]:
    """Register a function for TensorFlow ops.

    `attrs` names, apart by spaces, the attributes that it honours or may ignore. A node
    that sets any other to a value that is not its default is refused.
    """

    def register(lift: LiftT) -> LiftT:
        _register(
            ops, Registration(lift, frozenset(attrs.split()), limits, lift.__module__)
        )
        return lift

    return register


def structural(*ops: str, family: str, limits: str = "") -> None:
    """Register ops that the frontend turns into the structure of the graph."""
    _register(ops, Registration(None, frozenset(), limits, family))


def _register(ops: Sequence[str], entry: Registration) -> None:
    for op in ops:
        if _built_in.setdefault(op, entry) is not entry:
            raise ValueError(f"{op} is registered twice")


@functools.cache
def load_ops() -> None:
    """Import every module of this package, each of which declares its ops."""
    for module in pkgutil.iter_modules(tf2torch.ops.__path__):
        importlib.import_module(f"tf2torch.ops.{module.name}")


def registry(own: Registry | None = None) -> Registry:
    """The ops of one conversion: the built-in ones, and the user's `own` over them."""
    load_ops()
    return {**_built_in, **(own or {})}
