"""The ops that only a lifted train op has."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Type
from tf2torch.tfgraph.nodes import Tensor


@dataclass(frozen=True)
class Start(Op):
    """What a variable holds as the step begins."""

    variable: str
    type: Type
    interned = True

    def infer(self, node: Node) -> Type:
        return self.type


@dataclass(frozen=True)
class Fed(Op):
    """A number that is given to each step."""

    tensor: Tensor
    dtype: str

    def infer(self, node: Node) -> Type:
        return Type(self.dtype, ())


@dataclass(frozen=True)
class Summed(Op):
    """Takes a sparse gradient's rows, one for each lookup, and adds up the repeats."""

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type


@dataclass(frozen=True)
class OnRows(Op):
    """The first input in the rows that the batch looked up, and the second elsewhere."""

    def infer(self, node: Node) -> Type:
        return node.inputs[1].type


@dataclass(frozen=True)
class Measure(Op):
    """One number for several gradients together."""

    name: Literal["norm", "finite"]

    def infer(self, node: Node) -> Type:
        return Type("bool" if self.name == "finite" else node.inputs[0].dtype, ())


@dataclass(frozen=True)
class Named(Op):
    """Marks a number as one of an optimiser's settings."""

    name: str

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type


@dataclass(frozen=True)
class Apply(Op):
    """One of TensorFlow's fused updates. Gives the new variable, then its new slots."""

    rule: str  # "Adam" for ResourceApplyAdam
    names: tuple[str, ...]  # of its inputs
    written: tuple[int, ...]  # the positions of those that it writes
    flags: frozenset[str]  # the boolean attributes that are set

    def infer(self, node: Node) -> list[Type]:
        return [node.inputs[position].type for position in self.written]


def variable_of(value: Value) -> str:
    """The variable whose starting value this is, or else nothing."""
    return start.variable if (start := value.made_by(Start)) else ""


def behind(values: Iterable[Value], stop: Callable[[Value], object]) -> list[Node]:
    """The nodes that make these values, each after its operands, short of `stop`."""
    ordered: dict[Node, None] = {}
    pending = [value.node for value in values if not stop(value)][::-1]
    while pending:
        needs = (x.node for x in pending[-1].operands if not stop(x))
        if need := next((node for node in needs if node not in ordered), None):
            pending.append(need)
        else:
            ordered[pending.pop()] = None
    return list(ordered)
