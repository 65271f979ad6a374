"""The ops that only a lifted train op has."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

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
class GlobalNorm(Op):
    """The norm of all its inputs together."""

    def infer(self, node: Node) -> Type:
        return Type(node.inputs[0].dtype, ())


@dataclass(frozen=True)
class Apply(Op):
    """One of TensorFlow's fused updates. Gives the new variable, then its new slots."""

    rule: str  # "Adam" for ResourceApplyAdam
    names: tuple[str, ...]  # of its inputs, which begin with those that it writes
    written: tuple[int, ...]  # their positions
    flags: frozenset[str]  # the boolean attributes that are set
    lazy: bool  # whether only the rows that the batch uses move

    def infer(self, node: Node) -> list[Type]:
        return [node.inputs[position].type for position in self.written]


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
