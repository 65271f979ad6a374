"""A loop of the layer graph, seen and changed as one thing."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Type
from tf2torch.ir.symbols import Dim, Expr, Number, unknown
from tf2torch.ops.control import LoopEnd, LoopStart, Scalar, Store


class Carried(NamedTuple):
    initial: Value
    current: Value  # as a step begins
    following: Value  # as it ends
    final: Value


class Collected(NamedTuple):
    value: Value  # on one step
    items: Value  # the list of them all


@dataclass(frozen=True)
class Loop:
    """Make one with `open_loop` and `close_loop`."""

    end: Node

    @property
    def graph(self) -> Graph:
        return self.end.graph

    @property
    def step(self) -> Value:
        return self.end.inputs[0]

    @property
    def start(self) -> Node:
        return self.step.node

    @property
    def op(self) -> LoopEnd:
        assert isinstance(self.end.op, LoopEnd)
        return self.end.op

    @property
    def trips(self) -> Dim | None:
        """The number of steps, where it is known before the first."""
        scalar = self.end.inputs[1].made_by(Scalar)
        assert scalar is not None
        number = scalar.number
        return number if self.op.counted and not isinstance(number, float) else None

    @property
    def carried(self) -> list[Carried]:
        start, end = self.start, self.end
        columns = start.inputs, start.outputs[1:], end.inputs[2:], end.outputs[1:]
        return list(map(Carried, *columns))

    @property
    def collected(self) -> list[Collected]:
        first = len(self.start.outputs)
        values, lists = self.end.inputs[first + 1 :], self.end.outputs[first:]
        return list(map(Collected, values, lists))

    def inside(self) -> set[Node]:
        return dependents(self.start, self.end)

    def set_trips(self, trips: Dim) -> None:
        count = self.graph.add(Scalar(trips, "int32"))
        self.graph.set_inputs(self.end, [self.step, count, *self.end.inputs[2:]])

    def carry(self, initial: Value, following: Value, kind: Type) -> Carried:
        """Add a variable, whose type must be the same inside the loop and outside."""
        start, end, op = self.start, self.end, self.start.op
        assert isinstance(op, LoopStart)
        place = len(start.inputs)
        start.op = replace(op, types=(*op.types, kind))
        types = self.op.types
        end.op = replace(self.op, types=(*types[:place], kind, *types[place:]))
        for node, value, fixed in ((start, initial, 0), (end, following, 2)):
            node.outputs.insert(place + 1, Value(node, place + 1, kind))
            for index, result in enumerate(node.outputs):
                result.index = index
            inputs, at = node.inputs, place + fixed
            self.graph.set_inputs(node, [*inputs[:at], value, *inputs[at:]])
        return self.carried[place]

    def keep(self, results: Collection[Value]) -> None:
        """Drop the variables and lists whose results are not among these."""
        start, end, op = self.start, self.end, self.start.op
        assert isinstance(op, LoopStart)
        kept = [i for i, result in enumerate(end.outputs[1:]) if result in results]
        carried = [i for i in kept if i < len(start.inputs)]
        start.op = replace(op, types=tuple(op.types[i] for i in carried))
        end.op = replace(self.op, types=tuple(self.op.types[i] for i in kept))
        for node, positions, fixed in ((end, kept, 2), (start, carried, 0)):
            node.outputs = [node.output, *(node.outputs[i + 1] for i in positions)]
            for index, value in enumerate(node.outputs):
                value.index = index
            inputs = [node.inputs[i + fixed] for i in positions]
            self.graph.set_inputs(node, node.inputs[:fixed] + inputs)


def dependents(start: Node, end: Node | None = None) -> set[Node]:
    """`start` and what depends on it, short of `end`."""
    found, pending = {start}, [start]
    while pending:
        for value in pending.pop().outputs:
            fresh = [u for u in value.users if u not in found and u is not end]
            found.update(fresh)
            pending += fresh
    return found


def open_loop(
    graph: Graph,
    initial: Sequence[Value],
    types: Iterable[Type] | None = None,
    within: Sequence[Value] = (),
) -> list[Value]:
    """The step number and the carried variables. `within` is an outer loop's step."""
    types = [value.type for value in initial] if types is None else types
    return graph.add_node(LoopStart(tuple(types)), *initial, after=within).outputs


def close_loop(
    step: Value,
    following: Sequence[Value],
    collected: Sequence[Value] = (),
    *,
    trips: Dim | None = None,
    condition: Number = True,
) -> Loop:
    """End a loop that runs `trips` times, or else while `condition` holds."""
    graph, inside = step.node.graph, dependents(step.node)
    counted = trips is not None
    control = Scalar(condition, "bool") if trips is None else Scalar(trips, "int32")
    held = [
        after if after.kind == "list" else before
        for before, after in zip(step.node.outputs[1:], following)
    ]
    types = [_seen_from_outside(value, inside) for value in held]
    types += [replace(_seen_from_outside(x, inside), kind="list") for x in collected]
    inputs = [step, graph.add(control), *following, *collected]
    return Loop(graph.add_node(LoopEnd(counted, tuple(types)), *inputs))


def is_steady(number: Number, graph: Graph, inside: Collection[Node]) -> bool:
    """Whether a number is the same on every step of the loop that these nodes make."""
    symbols = number.symbols if isinstance(number, Expr) else ()
    return not any(
        s in graph.origins and graph.origins[s].node in inside for s in symbols
    )


def _seen_from_outside(value: Value, inside: Collection[Node]) -> Type:
    graph = value.node.graph
    shape = value.shape and tuple(
        dim if is_steady(dim, graph, inside) else unknown() for dim in value.shape
    )
    return replace(value.type, shape=shape)


def is_positive(size: Dim) -> bool:
    """Whether a length is not 0, as the axes of a model's inputs are taken to be."""
    if isinstance(size, int):
        return size > 0
    return all(symbol.name != "?" for symbol in size.symbols)


def loops_in(graph: Graph) -> list[Loop]:
    """Each loop after those that it holds or needs."""
    return [Loop(node) for node in graph.nodes() if isinstance(node.op, LoopEnd)]


def prune_loops(graph: Graph) -> None:
    """Drop the variables and lists that no result of the graph needs."""
    loops = {loop.start: loop for loop in loops_in(graph)}
    live: set[Value] = set()
    if not loops:
        return
    # A seed or a counter that a loop updates matters only if something else reads it.
    idle = {
        root.op.variable: root
        for root in graph.roots
        if isinstance(root.op, Store) and root.op.variable.dtype not in FLOATS
    }
    roots = graph.roots.keys() - idle.values()
    pending = [value for root in roots for value in root.operands]
    while pending:
        if (value := pending.pop()) in live:
            continue
        live.add(value)
        if value.weight and (store := idle.pop(value.weight.base, None)):
            pending += store.operands
        node, index = value.node, value.index
        if isinstance(node.op, LoopEnd):
            start = node.inputs[0].node
            pending += node.inputs[:2] + node.anchors
            pending += [node.inputs[index + 1], *start.outputs[index : index + 1]]
        elif node in loops:
            pending += node.anchors
            if index:
                pending += [node.inputs[index - 1], loops[node].end.outputs[index]]
        else:
            pending += node.operands
    for store in idle.values():
        graph.remove_root(store)
    for loop in reversed(loops.values()):
        if loop.end in graph.members and not live.issuperset(loop.end.outputs[1:]):
            loop.keep(live)


def open_loops(graph: Graph) -> list[Node]:
    """The loops whose ends could not be lifted."""
    closed = {loop.start for loop in loops_in(graph)}
    return [n for n in graph.nodes() if isinstance(n.op, LoopStart) and n not in closed]
