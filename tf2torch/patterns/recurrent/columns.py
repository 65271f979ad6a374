"""Read unrolled steps side by side, and write them again as one loop.

A column holds the values that play one part in each step.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tf2torch.ir.graph import Node, Value, in_order
from tf2torch.ir.symbols import applied
from tf2torch.ops.control import Element
from tf2torch.ops.creation import expand
from tf2torch.ops.joining import Unstack
from tf2torch.ops.lists import stack_items
from tf2torch.ops.loops import close_loop, open_loop
from tf2torch.ops.reshaping import reshape
from tf2torch.ops.slicing import sliced
from tf2torch.ops.values import from_numbers, scalar_in
from tf2torch.patterns.recurrent.results import is_same_start
from tf2torch.patterns.recurrent.steps import NotAlike, Values, sequence_from

Kind = Literal["same", "counter", "computed", "carried", "given"]


@dataclass(eq=False)
class Column:
    values: Values  # short of the last, where the last step did not need it
    kind: Kind
    operands: list[Column] = field(default_factory=list)
    following: Column | None = None  # of a carried one
    # The same for the columns of one op's several results.
    nodes: tuple[Node, ...] = ()


def is_same(a: Value, b: Value) -> bool:
    """A frozen graph repeats its small constants on each step."""
    if a is b or a.array is None or b.array is None:
        return a is b
    weights = [x.weight for x in (a, b) if x.weight]
    are_fixed = all(w.trainable is False or w.size == 1 for w in weights)
    return are_fixed and a.dtype == b.dtype and np.array_equal(a.array, b.array)


def are_alike(a: Node, b: Node) -> bool:
    """Whether two nodes do the same, with the same weights."""
    if a.op != b.op or len(a.inputs) != len(b.inputs) or a.op.is_root:
        return False
    pairs = [(x, y) for x, y in zip(a.inputs, b.inputs) if x.weight and y.weight]
    return all(is_same(x, y) or x.dtype.startswith("int") for x, y in pairs)


def _outline(value: Value) -> Hashable:
    """A type less its run-time sizes, which conds leave spelled in many ways."""
    sizes = tuple(n if isinstance(n, int) else None for n in value.shape or ())
    return value.dtype, value.shape is None, sizes


class Table:
    """The columns of `count` steps. `levels` gives the last step that a node follows."""

    def __init__(self, count: int, levels: Mapping[Node, int]) -> None:
        self.count, self.levels = count, levels
        self.columns: list[Column] = []  # each after its operands
        self.carried: list[Column] = []
        self._known: dict[Values, Column] = {}

    def add(self, values: Values) -> Column:
        """Read a column, and those that it is computed from."""
        root, is_new = self._column(values)
        stack = [root] * is_new
        while stack:
            column = stack[-1]
            nodes = [value.node for value in column.values]
            done = len(column.operands)
            if column.kind != "computed" or done == len(nodes[0].inputs):
                self.columns.append(stack.pop())
                continue
            operand, is_new = self._column(tuple(node.inputs[done] for node in nodes))
            column.operands.append(operand)
            stack += [operand] * is_new
        return root

    def _column(self, values: Values) -> tuple[Column, bool]:
        if (known := self._known.get(values[: self.count - 1])) is not None:
            if known.values[: len(values)] != values:
                raise NotAlike
            return known, False
        nodes = tuple(value.node for value in values[: self.count - 1])
        column = Column(values, self._kind(values), nodes=nodes)
        if column.kind == "carried":
            for other in self.carried:
                follows = other.values[1 : len(values)] == values[1:]
                if follows and is_same_start(other.values[0], values[0]):
                    return other, False
            self.carried.append(column)
        self._known[values[: self.count - 1]] = column
        return column, True

    def _kind(self, values: Values) -> Kind:
        first, second = values[:2]
        if all(is_same(first, value) for value in values):
            return "same"
        if "int" in first.dtype and all(
            scalar_in(v) == t for t, v in enumerate(values)
        ):
            return "counter"
        if any(value.kind != "tensor" for value in values):
            raise NotAlike
        distinct = len({value.node for value in values}) == len(values)
        if distinct and all(
            v.index == first.index and are_alike(first.node, v.node) for v in values
        ):
            return "computed"
        if len(set(map(_outline, values[1:]))) > 1 or not second.shape:
            raise NotAlike
        if second.node in self.levels and first.node not in self.levels:
            if first.shape != () and _outline(first) != _outline(second):
                raise NotAlike
            return "carried"
        if any(value.type != first.type for value in values):
            raise NotAlike
        return "given"

    @property
    def rolled(self) -> set[Node]:
        computed = (column for column in self.columns if column.kind == "computed")
        return {value.node for column in computed for value in column.values}

    def write(self) -> None:
        """Replace the steps with a loop."""
        rolled, outer = self.rolled, self._outer_values()
        if not rolled.isdisjoint(in_order(value.node for value in outer)):
            raise NotAlike
        graph = self.columns[0].values[0].node.graph
        graph.naming = self.columns[-1].values[0].node.name
        starts = (column.values[:2] for column in self.carried)
        initial = [a if a.rank else expand(a, b.dims) for a, b in starts]
        sequences = {
            c: sequence_from(c.values, self.count)
            for c in self.columns
            if c.kind == "given"
        }
        step, *current = open_loop(graph, initial)
        made = dict(zip(self.carried, current))
        nodes: dict[tuple[Node, ...], Node] = {}
        for column in self.columns:
            if column not in made:
                made[column] = _in_loop(column, made, nodes, sequences, step)
        escaping = self._escaping(rolled, nodes)
        following = [made[c.following] for c in self.carried if c.following]
        if not all(map(_keeps_shape, current, following)):
            raise NotAlike
        loop = close_loop(step, following, list(escaping), trips=self.count)
        finals = {variable.following: variable.final for variable in loop.carried}
        replacements = []
        for (value, items), olds in zip(loop.collected, escaping.values()):
            if value in finals and list(olds) == [self.count - 1]:
                news = {self.count - 1: finals[value]}
            else:
                news = _steps_of(stack_items(items), list(olds), self.count)
            replacements += [(olds[step], news[step]) for step in olds]
        for old, new in replacements:
            graph.replace(old, new)

    def _outer_values(self) -> list[Value]:
        outer = [column.values[0] for column in self.carried]
        for column in self.columns:
            if column.kind == "computed":
                outer += column.values[0].node.anchors
            elif column.kind != "carried":
                outer += column.values
        return outer

    def _escaping(
        self, rolled: set[Node], nodes: Mapping[tuple[Node, ...], Node]
    ) -> dict[Value, dict[int, Value]]:
        """For each value of the body, the steps on which something else uses it."""
        found: dict[Value, dict[int, Value]] = {}
        for column in self.columns:
            for step, value in enumerate(
                column.values if column.kind == "computed" else ()
            ):
                for old in value.node.outputs:
                    if not rolled.issuperset(old.users):
                        new = nodes[column.nodes].outputs[old.index]
                        found.setdefault(new, {})[step] = old
        return found


def _keeps_shape(before: Value, after: Value) -> bool:
    """Whether a step leaves the sizes as they are, but for broadcasting them."""
    pairs = zip(before.dims, after.dims)
    return all(a == b or applied(b, "max") or applied(a, "max") for a, b in pairs)


def _in_loop(
    column: Column,
    made: Mapping[Column, Value],
    nodes: dict[tuple[Node, ...], Node],
    sequences: Mapping[Column, tuple[Value, int]],
    step: Value,
) -> Value:
    first = column.values[0]
    graph, model = first.node.graph, first.node
    graph.naming = model.name
    if column.kind == "same":
        return first
    if column.kind == "counter":
        assert step.symbol is not None
        return from_numbers(graph, [step.symbol], (), first.dtype)
    if column.kind == "given":
        whole, axis = sequences[column]
        return reshape(graph.add(Element(axis), whole, step), first.dims)
    if column.nodes not in nodes:
        inputs = [made[operand] for operand in column.operands]
        after = [*model.anchors, step] if model.op.random else []
        nodes[column.nodes] = graph.add_node(model.op, *inputs, after=after)
    return nodes[column.nodes].outputs[first.index]


def _steps_of(sequence: Value, steps: Sequence[int], count: int) -> dict[int, Value]:
    if len(steps) > 2:
        parts = sequence.node.graph.add_node(Unstack(0, count), sequence).outputs
        return dict(enumerate(parts))
    return {t: sliced(sequence, [-1 if t == count - 1 else t]) for t in steps}
