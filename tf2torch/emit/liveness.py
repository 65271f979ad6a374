"""Number the lines of a function, to find where each value is made and last needed."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from tf2torch.emit.expressions import Expressions
from tf2torch.emit.printer import Part
from tf2torch.emit.structure import Block, Statement
from tf2torch.ir.graph import Value
from tf2torch.ops.control import LoopEnd

# The loops around a line: where each begins, and the outer values that it reads.
Around = list[tuple[int, list[Value]]]


class Liveness:
    def __init__(self, top: Block, expressions: Expressions) -> None:
        self.expressions = expressions
        self.spans: dict[Statement, tuple[int, int]] = {}
        self.tests: dict[Statement, int] = {}  # the line of each loop's test
        self.last_use: dict[Value, int] = {}
        self.defined_at: dict[Value, int] = {}
        self._lines = itertools.count(1)
        self._number(top, [])

    def shown(self, block: Block) -> Iterator[Statement]:
        """The statements that are not written inside another."""
        for statement in block.statements:
            results = statement.steps[0].results
            if statement.inner or self.expressions.inlined.isdisjoint(results):
                yield statement

    def _number(self, block: Block, around: Around) -> None:
        for statement in self.shown(block):
            first = last = next(self._lines)
            steps = statement.steps
            if statement.is_loop:
                last, steps = self._number_loop(statement, first, around), steps[-1:]
            elif statement.inner:
                self._read(steps[0].parts[:1], first, around)
                for side, inner in enumerate(statement.inner, 1):
                    self._number(inner, around)
                    last = next(self._lines)
                    for step in steps:
                        self._read([step.parts[side]], last, around)
            else:
                self._read(steps[0].parts, first, around)
            self.defined_at.update({v: last for step in steps for v in step.results})
            self.spans[statement] = first, last

    def _number_loop(self, loop: Statement, first: int, around: Around) -> int:
        (start, *elements, end), (test, body) = loop.steps, loop.inner
        assert isinstance(end.op, LoopEnd)
        self._read(start.parts, first, around)
        # The `for` line comes after the variables are set, and is evaluated once.
        head = next(self._lines)
        for step in elements:
            self._read(step.parts, head, around)
        if end.op.counted and not elements:
            self._read(end.parts[1:2], head, around)
        self.defined_at.update({v: head for s in loop.steps[:-1] for v in s.results})
        outer: list[Value] = []
        inside = [*around, (first, outer)]
        self._number(test, inside)
        self.tests[loop] = next(self._lines)
        if not end.op.counted:
            self._read(end.parts[1:2], self.tests[loop], inside)
        self._number(body, inside)
        self._read(end.parts[2:], next(self._lines), inside)
        # What the loop reads from outside is needed again on its next step.
        last = next(self._lines)
        self.last_use.update(dict.fromkeys(outer, last))
        return last

    def _read(self, parts: Iterable[Part], line: int, around: Around) -> None:
        for part in parts:
            for value in self.expressions.leaves(part):
                self.last_use[value] = line
                for first, outer in around:
                    if self.defined_at.get(value, 0) < first:
                        outer.append(value)
