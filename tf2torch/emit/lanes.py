"""Find steps that repeat side by side or one after another, as an unrolled loop's do.

Each repeat is a lane. A column holds the corresponding value, or step, of every lane.
"""

from __future__ import annotations

import ast
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from tf2torch.emit.listed_calls import listed_heads, listed_paths
from tf2torch.emit.printer import MARK, Part, Printed
from tf2torch.emit.structure import Structure
from tf2torch.emit.trees import call, parse, rewritten, variable
from tf2torch.ir.graph import Value
from tf2torch.modules.blocks import is_pointwise
from tf2torch.modules.steps import Repeat
from tf2torch.modules.tensor_roles import applies_a_fixed_filter
from tf2torch.ops.control import Element, LoopEnd, LoopStart, Scalar, State
from tf2torch.ops.convolution import Conv
from tf2torch.ops.detection import Suppression
from tf2torch.ops.slicing import Slice, Span
from tf2torch.ops.values import Stored
from tf2torch.patterns.moments import behind

Column = tuple[Value, ...]
FEWEST_LANES = 4
MANY_LANES = 8  # whose own values are worth a table, with a line for each
FEWEST_SAVED = 24  # steps, for a loop to read better than its repeats
NUMBER = f"{MARK}number"


@dataclass
class Lanes:
    count: int
    steps: list[tuple[Printed, ...]] = field(
        default_factory=list
    )  # each after its needs
    carried: dict[Column, Column] = field(default_factory=dict)  # from the lane before
    given: list[Column] = field(default_factory=list)  # from outside, one for each lane


class Form:
    """A step's expression with its numbers taken out."""

    def __init__(self, step: Printed) -> None:
        self.numbers: list[float] = []
        self.tree = rewritten(_spelled_out(step), self._without_number)
        self.key: Hashable = ast.dump(self.tree), len(step.results)

    def _without_number(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Constant) and type(node.value) in (int, float):
            self.numbers.append(node.value)  # type: ignore[arg-type]
            return variable(f"{NUMBER}{len(self.numbers) - 1}")
        return node


def _spelled_out(step: Printed) -> ast.expr:
    """With the 0, the stride or the end that the first or the last lane leaves unsaid."""
    (part,) = step.parts
    if is_pointwise(step.op, "zeros_like") and len(part.names) == 2:
        return call("torch.full_like", variable(f"{MARK}0"), ast.Constant(0))
    is_function = (
        isinstance(op := step.op, Conv) and not step.member and max(op.stride) == 1
    )
    if is_function and isinstance(tree := part.tree, ast.Call):
        stride = ast.keyword("stride", ast.Constant(1))
        return ast.Call(tree.func, tree.args, [stride, *tree.keywords])
    if not (isinstance(step.op, Slice) and step.node and len(part.reads) == 1):
        return part.tree
    axes = zip(step.op.entries, step.node.inputs[0].dims)
    sizes = (
        n for entry, n in axes if isinstance(entry, Span) and entry[:3] != Span()[:3]
    )

    def bounded(node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Slice) and (node.lower or node.upper or node.step):
            size = next(sizes, None)
            end = parse(str(size)) if isinstance(size, int) else None
            return ast.Slice(node.lower or parse("0"), node.upper or end, node.step)
        return node

    return rewritten(part.tree, bounded)


class Finder:
    def __init__(self, steps: list[Printed]) -> None:
        structure = Structure(steps)
        self.steps = steps
        self.position = {step: index for index, step in enumerate(steps)}
        self.producers = {value: step for step in steps for value in step.results}
        self.blocks = {s: structure.statements[s].block for s in structure.statements}
        self.users: dict[Value, list[Printed]] = defaultdict(list)
        for step in steps:
            for value in dict.fromkeys(v for part in step.parts for v in part.reads):
                self.users[value].append(step)
        self.heads = listed_heads(steps)
        self.listed = self.heads | listed_paths(steps)
        ends = (step for step in steps if isinstance(step.op, LoopEnd))
        self.lengths = {  # of the lists that loops with a fixed count fill
            items: trips.value
            for end in ends
            if isinstance(trips := end.parts[1].tree, ast.Constant)
            for items in end.results
        }
        self._forms: dict[Printed, Form] = {}

    def form(self, step: Printed) -> Form:
        if step not in self._forms:
            self._forms[step] = Form(step)
        return self._forms[step]

    def candidates(self) -> Iterator[Lanes]:
        """The repeats that a loop would shorten."""
        for seed in self._seeds():
            for steps in (
                seed,
                seed[1:],
                seed[:-1],
            ):  # the first or last may be special
                is_known = bool(steps[1:]) and self._is_always_a_loop(steps)
                is_long = len(steps) >= FEWEST_LANES
                # Part of a list would be indexed by a number, which TorchScript refuses.
                is_long &= self.listed.isdisjoint(steps)
                if (is_known or is_long) and (lanes := self._grown(steps)):
                    # Values that come one by one must be listed, which takes lines too.
                    listed = sum(len({v.node for v in c}) > 1 for c in lanes.given)
                    cost = 3 * listed if lanes.count < MANY_LANES else min(listed, 1)
                    saved = (len(lanes.steps) - cost) * (lanes.count - 1)
                    if is_known or saved >= FEWEST_SAVED:
                        yield lanes

    def _is_always_a_loop(self, seed: tuple[Printed, ...]) -> bool:
        """A pyramid, a detector's heads, or its suppression for each class of one tensor."""
        if seed[0] in self.listed:
            return self._is_whole_list(seed)
        if (node := seed[0].node) and applies_a_fixed_filter(node):
            is_chain = all(a.results[0] in b.needs for a, b in itertools.pairwise(seed))
            return is_chain and len(seed) >= FEWEST_LANES
        if not isinstance(seed[0].op, Suppression):
            return False
        scores = (behind(step.operands[1], "Masked").node for step in seed)
        return len({(type(node.op), *node.inputs) for node in scores}) == 1

    def _is_whole_list(self, calls: Sequence[Printed]) -> bool:
        member = calls[0].member
        items = member.holder.block if member and member.holder else None
        return items is not None and [step.member for step in calls] == items.members

    def _seeds(self) -> Iterator[tuple[Printed, ...]]:
        """Like steps that one list gathers, or that call one layer."""
        calls: dict[object, list[Printed | None]] = defaultdict(list)
        lists: list[list[Printed | None]] = []
        for step in self.steps:
            if step.member:
                calls[step.member].append(step)
            if step.member and step in self.listed:
                calls[step.member.holder].append(step)
            if isinstance(step.op, Suppression):
                calls[step.op].append(step)
            if step.node and not step.member and applies_a_fixed_filter(step.node):
                calls[step.node.inputs[1]].append(step)
            if (
                len(step.parts) == 1
                and len(reads := step.parts[0].reads) >= FEWEST_LANES
            ):
                lists.append(list(map(self.producers.get, reads)))
        known = [s for s in calls.values() if s[0] in self.listed]
        for steps in (*known, *lists, *calls.values()):
            for look, run in itertools.groupby(steps, self._look) if steps[1:] else ():
                if look:
                    yield tuple(step for step in run if step)

    def _look(self, step: Printed | None) -> Hashable:
        """What steps must share to be one of a loop's body. None if it cannot be."""
        if step is None or step not in self.blocks or len(step.parts) != 1:
            return None
        is_fixed = isinstance(
            step.op, Stored | State | Element | LoopStart | Repeat | Scalar
        )
        if is_fixed or step.is_exact or not step.results:
            return None
        return self.form(step).key, self.blocks[step]

    def _grown(self, seed: tuple[Printed, ...]) -> Lanes | None:
        """The seed, with all the columns of steps that feed it or that it feeds."""
        taken: set[Printed] = set()
        columns: list[tuple[Printed, ...]] = []

        def take(column: Sequence[Printed | None]) -> None:
            steps = tuple(dict.fromkeys(s for s in column if s and s not in taken))
            looks = set(map(self._look, steps))
            is_whole = len(steps) == len(seed) and len(looks) == 1 and None not in looks
            if is_whole and self.blocks[steps[0]] is self.blocks[seed[0]]:
                taken.update(steps)
                columns.append(steps)

        take(seed)
        is_path = seed[0] in self.listed and seed[0] not in self.heads
        for column in () if is_path else columns:
            for values in zip(*(step.results for step in column)):
                for user in self.users[values[1]]:
                    take(
                        [self._counterpart(user, values[1], value) for value in values]
                    )
            for values in reads_of(column):
                is_map = column[0] in self.heads  # which a chain of layers makes
                if len({value.index for value in values}) == 1 and not is_map:
                    take(list(map(self.producers.get, values)))
                # Another list of heads on the same maps joins the loop.
                for user in self.users[values[1]] if is_map else ():
                    if user in self.heads:
                        take([self._counterpart(user, values[1], x) for x in values])
        columns.sort(key=lambda column: self.position[column[1]])
        return self._wired(columns) if columns else None

    def _counterpart(self, user: Printed, read: Value, value: Value) -> Printed | None:
        """The step that does with `value` what `user` does with `read`."""

        def like(value: Value) -> list[Printed]:
            return [s for s in self.users[value] if self._look(s) == self._look(user)]

        own, others = like(read), like(value)
        return others[own.index(user)] if len(own) == len(others) else None

    def _wired(self, columns: list[tuple[Printed, ...]]) -> Lanes | None:
        """None unless each lane reads only itself, the lane before, and the outside."""
        lanes = Lanes(len(columns[0]), columns)
        results = [
            values for column in columns for values in zip(*(s.results for s in column))
        ]
        made = {value for values in results for value in values}
        earlier, ready = {values[:-1]: values for values in results}, set[Column]()
        for column in columns:
            for values in reads_of(column):
                if values[1:] in earlier and values[0] not in made:
                    lanes.carried[values] = earlier[values[1:]]
                elif values not in ready and not made.isdisjoint(values):
                    return None
                elif values not in ready and len(set(values)) > 1:
                    lanes.given += [values] * (values not in lanes.given)
            ready.update(zip(*(step.results for step in column)))
        # A loop's variable keeps one kind of value.
        listed = [*lanes.given, *lanes.carried]
        return lanes if all(v.kind == "tensor" for c in listed for v in c) else None


def reads_of(column: Sequence[Printed]) -> list[Column]:
    parts: list[Part] = [step.parts[0] for step in column]
    return list(dict.fromkeys(zip(*(part.reads for part in parts))))
