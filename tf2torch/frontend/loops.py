"""Lift each frame as one loop.

The first try assumes that each loop variable keeps its initial shape, and that scalar
integers stay Python numbers. If the body contradicts an assumption, that one is dropped
and the body is lifted again.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from tf2torch.contracts.errors import Refusal
from tf2torch.frontend.constants import small_array
from tf2torch.frontend.loop_lists import Results, close_with_lists
from tf2torch.frontend.overflow import LARGEST_STRIDE, stays_number
from tf2torch.frontend.trip_counts import trip_count
from tf2torch.ir.graph import Value, in_order
from tf2torch.ir.op import Type
from tf2torch.ir.symbols import Dim, Number, unknown
from tf2torch.ops.control import Scalar, Stub
from tf2torch.ops.loops import dependents, open_loop
from tf2torch.ops.values import from_numbers, scalar_in
from tf2torch.tfgraph.frames import Frame, find_frames
from tf2torch.tfgraph.nodes import Tensor, TfNode
from tf2torch.tfgraph.traits import ASSIGNMENTS, BACK_EDGES, ENTERS, EXITS, VARIABLES
from tf2torch.tfgraph.walks import original

if TYPE_CHECKING:
    from tf2torch.frontend.lifter import Lifter

# What the body was seen to change in a variable: an axis' size, its rank, or its kind.
Change = int | Literal["rank", "number"]
_STRIDE_SIGNS = {"Add": 1, "AddV2": 1, "Sub": -1}


@dataclass(frozen=True)
class _Variable:
    """A Merge of the frame, or a TensorFlow variable that the body assigns."""

    name: str
    initial: Value
    following: Tensor | None  # None for a TensorFlow variable
    handle: Value | None = None


class Loops:
    def __init__(self, lifter: Lifter) -> None:
        self.lifter, self.nodes, self.graph = lifter, lifter.nodes, lifter.graph
        self.frames = find_frames(self.nodes)
        self._steps: dict[Frame, Value] = {}
        self._finals: dict[str, Value] = {}  # by the name of the Merge
        self._changes: dict[str, set[Change]] = {}
        self._item_ranks: dict[str, int] = {}
        self._effects: set[str] = set()

    def include(self, assignments: Iterable[str]) -> None:
        """Have the loops that hold these assignments run them."""
        self._effects.update(assignments)

    def holding(self, names: Iterable[str]) -> list[str]:
        """The nodes, with the outermost loop around it in the place of each inner one."""
        found = []
        for name in names:
            frame = self.frames.get(name)
            while frame and frame.parent:
                frame = frame.parent
            found.append(frame.tests[0].name if frame and frame.tests else name)
        return found

    def refuse_inner(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.frames:
                raise Refusal(
                    f"{name!r} is inside a loop, so it has no single value. "
                    "Give --outputs a result of the loop."
                )

    def step_of(self, node: TfNode) -> Value | None:
        """The step number of the innermost loop that `node` is in."""
        frame = self.frames.get(node.name)
        return self._steps.get(frame) if frame else None

    def needs(self, node: TfNode) -> list[str] | None:
        """The nodes to lift before a loop's own node. Its LoopCond stands for it all."""
        if node.op in EXITS and (frame := self._left_by(node)):
            return [test.name for test in frame.tests[:1]]
        if node.op == "LoopCond" and (frame := self.frames.get(node.name)):
            return [enter.name for enter in frame.enters]
        return None

    def lift(self, node: TfNode) -> Sequence[Value] | None:
        """The outputs of a loop's own node. None for any other node."""
        if node.op in ENTERS | BACK_EDGES:
            return [self.lifter.value(node.inputs[0])]
        if node.op == "LoopCond" and (frame := self.frames.get(node.name)):
            self._lift_loop(frame, node)
            return []
        if node.op in EXITS:
            merge = original(self.nodes, node.inputs[0]).node
            if merge not in self._finals:
                raise _refusal(node, "is malformed")
            return [self._finals[merge]]
        return None

    def _left_by(self, node: TfNode) -> Frame | None:
        return self.frames.get(node.inputs[0].node) if node.inputs else None

    def _lift_loop(self, frame: Frame, test: TfNode) -> None:
        variables = self.lifter.variables
        if len(frame.tests) > 1:
            raise _refusal(test, "has several conditions")
        merged = [self._merged(merge) for merge in frame.merges]
        strides = {v.name: s for v in merged if (s := self._stride(v)) is not None}
        carried = [v for v in merged if v.name not in strides] + self._assigned(frame)
        before = dict(variables.current)
        while True:
            variables.current = dict(before)
            step, current = self._open(frame, test, carried)
            assert step.symbol is not None
            self._bind(merged, strides, step.symbol, carried, current)
            condition, following = self._lift_body(frame, test, carried)
            learn = functools.partial(self._learn, condition)
            if not sum(map(learn, carried, current, following)):
                break
        self.graph.naming = test.name
        results = self._close(step, condition, following)
        for variable, final in zip(carried, results.finals):
            if variable.handle:
                variables.current[variable.handle] = final
            self._finals[variable.name] = self._as_tensor(final)
        for variable in merged:
            if variable.name in strides:
                stride = strides[variable.name]
                self._finals[variable.name] = self._after(
                    variable, stride, results.count
                )

    def _merged(self, merge: TfNode) -> _Variable:
        entry, back = sorted(
            merge.inputs, key=lambda tensor: self.nodes[tensor.node].op in BACK_EDGES
        )
        return _Variable(merge.name, self.lifter.value(entry), back)

    def _stride(self, variable: _Variable) -> int | None:
        """What each step adds to a counter; 0 for a variable that is passed on as it is."""
        assert variable.following is not None
        own = Tensor(variable.name)
        source = original(self.nodes, variable.following, BACK_EDGES)
        node, first = self.nodes[source.node], variable.initial
        if source == own:
            return 0
        if (
            node.op not in _STRIDE_SIGNS
            or not _is_number(first)
            or first.dtype == "bool"
        ):
            return None
        for a, b in (node.inputs, node.inputs[::-1])[: 1 if node.op == "Sub" else 2]:
            amount = small_array(self.nodes, b)
            if (
                original(self.nodes, a) == own
                and amount is not None
                and not amount.ndim
                and abs(int(amount)) <= LARGEST_STRIDE
            ):
                return int(amount) * _STRIDE_SIGNS[node.op]
        return None

    def _after(self, counter: _Variable, stride: int, steps: Dim) -> Value:
        if not stride:
            return counter.initial
        first = scalar_in(counter.initial)
        assert first is not None and not isinstance(first, float)
        number = steps * stride + first
        return from_numbers(self.graph, [number], (), counter.initial.dtype)

    def _writes(self, frames: Iterable[Frame]) -> list[TfNode]:
        return [n for frame in frames for n in frame.body if n.name in self._effects]

    def _assigned(self, frame: Frame) -> list[_Variable]:
        found = {}
        for node in self._writes(frame.nested()):
            target = original(self.nodes, node.inputs[0], ASSIGNMENTS)
            handle = self.lifter.values.get(target)
            if self.nodes[target.node].op in VARIABLES and handle:
                initial = self.lifter.variables.read(handle, ())
                name = f"{frame.tests[0].name}:{target.node}"
                found[handle] = _Variable(name, initial, None, handle)
            else:
                raise _refusal(node, "assigns a variable that is chosen at run time")
        return list(found.values())

    def _open(
        self, frame: Frame, test: TfNode, carried: Sequence[_Variable]
    ) -> tuple[Value, list[Value]]:
        self.graph.naming = test.name
        types = [self._assumed_type(variable) for variable in carried]
        initial = [
            self._as_number(v.initial) if type.kind == "number" else v.initial
            for v, type in zip(carried, types)
        ]
        within = [self._steps[frame.parent]] if frame.parent else []
        step, *current = open_loop(self.graph, initial, types, within)
        self._steps[frame] = step
        self.lifter.done.difference_update(node.name for node in frame.body)
        for inner in frame.nested()[1:]:
            self.lifter.done.difference_update(
                n.name for n in inner.enters + inner.body
            )
        # The variables' switches wait for the test, which is the loop itself.
        self.lifter.done.add(test.name)
        self.lifter.values[Tensor(test.name)] = step
        return step, current

    def _assumed_type(self, variable: _Variable) -> Type:
        first, changes = variable.initial, self._changes.setdefault(
            variable.name, set()
        )
        if _is_number(first) and not variable.handle and not changes:
            return Type(first.dtype, (), "number")
        shape = first.shape
        if shape is None and variable.name in self._item_ranks:
            shape = tuple(unknown() for _ in range(self._item_ranks[variable.name]))
        if shape is None or "rank" in changes:
            return replace(first.type, shape=None)
        dims = (unknown() if axis in changes else dim for axis, dim in enumerate(shape))
        return replace(first.type, shape=tuple(dims))

    def _bind(
        self,
        merged: Sequence[_Variable],
        strides: dict[str, int],
        step: Dim,
        carried: Sequence[_Variable],
        current: Sequence[Value],
    ) -> None:
        values = {
            v.name: self._after(v, strides[v.name], step)
            for v in merged
            if v.name in strides
        }
        for variable, value in zip(carried, current):
            if variable.handle:
                self.lifter.variables.current[variable.handle] = value
            else:
                values[variable.name] = self._as_tensor(value)
        self.lifter.values.update({Tensor(name): v for name, v in values.items()})
        self.lifter.done.update(values)

    def _lift_body(
        self, frame: Frame, test: TfNode, carried: Sequence[_Variable]
    ) -> tuple[Value, list[Value]]:
        lifter, before = self.lifter, dict(self.lifter.variables.current)
        lifter.lift_nodes([test.inputs[0].node])
        if lifter.variables.current != before:
            raise _refusal(test, "assigns a variable in its condition")
        writing = [c.tests[0] for c in frame.children if self._writes(c.nested())]
        # The counters' back edges wait for the body's reads and writes, in their order.
        ends = [node for node in frame.body if node.op in BACK_EDGES]
        lifter.lift_nodes([n.name for n in (*ends, *self._writes([frame]), *writing)])
        following = [
            (
                lifter.value(v.following)
                if v.following
                else lifter.variables.current[v.handle or v.initial]
            )
            for v in carried
        ]
        return lifter.value(test.inputs[0]), following

    def _learn(
        self, test: Value, variable: _Variable, current: Value, following: Value
    ) -> bool:
        """Note what the body changes in a variable. True if it must be lifted again."""
        changes, found = self._changes[variable.name], set[Change]()
        assumed = self._assumed_type(variable).shape
        if current.kind == "number":
            found = set() if stays_number(current, following, test) else {"number"}
        elif assumed is None:
            if current.kind == "list" and following.shape is not None and not changes:
                self._item_ranks[variable.name] = following.rank
                return len(current.users) > 1
        elif following.shape is None or following.rank != current.rank:
            # A stub has no shape, and is reason enough to refuse.
            stubs = (isinstance(n.op, Stub) for n in in_order([following.node]))
            found = set() if any(stubs) else {"rank"}
        else:
            pairs = enumerate(zip(current.dims, following.dims))
            found = {axis for axis, (a, b) in pairs if a != b}
        is_news = not found <= changes
        changes |= found
        return is_news

    def _close(self, step: Value, test: Value, following: Sequence[Value]) -> Results:
        following = [
            self._as_number(after) if before.kind == "number" else after
            for before, after in zip(step.node.outputs[1:], following)
        ]
        trips = trip_count(test, step, dependents(step.node))
        condition: Number = True if trips is not None else self.lifter.condition(test)
        return close_with_lists(step, following, trips, condition)

    def _as_number(self, value: Value) -> Value:
        number = scalar_in(value)
        assert number is not None
        return self.graph.add(Scalar(number, value.dtype))

    def _as_tensor(self, value: Value) -> Value:
        if value.symbol is None:
            return value
        return from_numbers(self.graph, [value.symbol], (), value.dtype)


def _refusal(node: TfNode, fault: str) -> Refusal:
    return Refusal(
        f"The loop at {node.name!r} {fault}. "
        "Begin after it with --inputs, or end before it with --outputs."
    )


def _is_number(value: Value) -> bool:
    """Floats stay tensors, to round as TensorFlow's do."""
    return value.dtype in ("int32", "int64", "bool") and scalar_in(value) is not None
