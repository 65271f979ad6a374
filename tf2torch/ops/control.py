"""Branches, loops, state and stubs: the ops that the emitter prints as statements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Op, Order, Placement, Printer, Type
from tf2torch.ir.symbols import (
    TRAINING,
    TRAINING_SYMBOL,
    Expr,
    Number,
    applied,
    apply,
    substitute,
    unknown,
)
from tf2torch.ir.weights import Weight
from tf2torch.ops.axes import AlongAxes, leading_order
from tf2torch.ops.registry import structural
from tf2torch.ops.values import FromNumbers, from_numbers, numbers_in

structural("Const", "Placeholder", "PlaceholderV2", family="plumbing")
structural(
    "PlaceholderWithDefault",
    family="plumbing",
    limits="Its default is used, unless it is a mode switch or is named in `--inputs`.",
)
structural(
    "Variable", "VariableV2", "VarHandleOp", "ReadVariableOp", family="variables"
)
structural(
    *("Assign", "AssignAdd", "AssignSub"),
    *("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"),
    family="variables",
    limits="The variable becomes a buffer, and no gradient passes from call to call.",
)
structural(
    *("PartitionedCall", "StatefulPartitionedCall", "If", "StatelessIf"),
    *("Case", "StatelessCase", "Switch", "RefSwitch", "Merge"),
    family="branches",
)
structural(
    *("While", "StatelessWhile", "Enter", "RefEnter", "Exit", "NextIteration"),
    "LoopCond",
    family="loops",
)


@dataclass(frozen=True)
class Select(Op):
    """The first input if `condition` holds, else the second. Only that one is computed."""

    condition: Expr
    group: str = field(default="", compare=False)  # shared by the results of one cond

    def infer(self, node: Node) -> Type:
        a, b = node.inputs
        if a.kind == "list" and None in (a.shape, b.shape):
            return b.type if a.shape is None else a.type  # one is still empty
        if a.shape is None or b.shape is None or a.rank != b.rank:
            return Type(a.dtype, None, a.kind)
        dims = tuple(m if m == n else unknown() for m, n in zip(a.shape, b.shape))
        return Type(a.dtype, dims, a.kind)

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        order = leading_order(node, held)
        return Placement(self, [order, order], [order])


def select(
    graph: Graph, condition: Number, a: Value, b: Value, group: str = ""
) -> Value:
    if not isinstance(condition, Expr) or a is b:
        return a if condition else b
    if negated := applied(condition, "not"):
        return select(graph, negated[0], b, a, group)
    a, b = assuming(a, condition, True), assuming(b, condition, False)
    first, second = numbers_in(a), numbers_in(b)
    # Numbers read from a tensor inside a branch must not be read outside it.
    free = all(x.made_by(LoopStart) for value in (a, b) for x in value.node.anchors)
    if first and second and len(first) == 1 and a.shape == b.shape and free:
        chosen = _choice(condition, first[0], second[0])
        return from_numbers(graph, [chosen], a.static_shape or (), a.dtype)
    return graph.add(Select(condition, group), a, b)


def _choice(condition: Expr, a: Number, b: Number) -> Number:
    chosen: Number = apply("if", condition, a, b)
    if isinstance(a, bool) and isinstance(b, bool) and a != b:
        chosen = condition if a else apply("not", condition)
    return chosen


def assuming(value: Value, condition: Expr, holds: bool) -> Value:
    """What `value` is where `condition` is known."""
    while (op := value.made_by(Select)) and op.condition == condition:
        value = value.node.inputs[0 if holds else 1]
    return value


def in_mode(value: Value, training: bool) -> Value:
    """What `value` is in one mode, looking through the selects at its top."""
    value = assuming(value, TRAINING, training)
    if op := value.made_by(FromNumbers):
        numbers = [
            substitute(number, {TRAINING_SYMBOL: training}) for number in op.numbers
        ]
        return from_numbers(value.node.graph, numbers, op.shape, op.dtype)
    return value


@dataclass(frozen=True)
class Scalar(Op):
    """A Python number as a value, for a loop to carry or to test."""

    number: Number
    dtype: str

    @property
    def data_dependent(self) -> bool:
        return isinstance(self.number, Expr)

    def infer(self, node: Node) -> Type:
        return Type(self.dtype, (), "number")

    def code(self, node: Node, p: Printer) -> str:
        return p(self.number)


@dataclass(frozen=True)
class LoopStart(Op):
    """Takes the initial values. Gives the step number, then the carried variables."""

    types: tuple[Type, ...]
    # No two loops are equal, however alike they begin.
    identity: object = field(default_factory=object, repr=False)

    def infer(self, node: Node) -> list[Type]:
        return [Type("int32", (), "number"), *self.types]


@dataclass(frozen=True)
class LoopEnd(Op):
    """Takes the step number, a Scalar, the variables' next values, and values to collect.

    Gives the number of steps, the variables' last values, and a list of each of the rest.
    """

    counted: bool  # whether the Scalar is the number of steps, or a test before each
    types: tuple[Type, ...]  # of the results after the first

    def infer(self, node: Node) -> list[Type]:
        return [node.inputs[0].type, *self.types]


@dataclass(frozen=True)
class Element(AlongAxes):
    """Takes x, and the step number of a loop with one step for each slice of x."""

    axis: int
    interned = True

    def dropped_axes(self) -> Sequence[int]:
        return (self.axis,)

    def infer(self, node: Node) -> Type:
        x = node.inputs[0]
        return Type(x.dtype, x.dims[: self.axis] + x.dims[self.axis + 1 :])

    def code(self, node: Node, p: Printer) -> str:
        """What the `for` statement runs over."""
        return f"{p(node.inputs[0])}.unbind({self.axis or ''})"


@dataclass(frozen=True)
class Store(Op):
    """Leaves its input in a variable for the next call."""

    variable: Weight
    # Whether TensorFlow runs it only when asked to, as a train op does its updates.
    optional: bool = False
    is_root = True

    def infer(self, node: Node) -> list[Type]:
        for size, declared in zip(node.inputs[0].shape or (), self.variable.shape):
            node.require(size, declared)
        return []


@dataclass(frozen=True)
class State(Op):
    """What a variable that is stored to holds as the call begins."""

    variable: Weight
    interned = True

    def infer(self, node: Node) -> Type:
        return Type(self.variable.dtype, self.variable.shape)


@dataclass(frozen=True)
class Stub(Op):
    """Stands for a node that cannot be converted, and raises when it runs."""

    op: str
    attrs: str
    types: tuple[Type, ...]
    data_dependent = True

    def infer(self, node: Node) -> Sequence[Type]:
        return self.types

    def code(self, node: Node, p: Printer) -> str:
        arguments = ", ".join(map(p, [self.op, node.name, self.attrs, *node.inputs]))
        return f"unsupported_op({arguments})"
