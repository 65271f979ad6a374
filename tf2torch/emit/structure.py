"""Nest a module's flat steps into `if` statements and loops."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace

from tf2torch.emit.printer import Part, Printed
from tf2torch.emit.trees import parse
from tf2torch.ir.graph import Node, Value
from tf2torch.ops.control import Element, LoopEnd, LoopStart, Select

Sharing = Callable[[Printed, Select], Hashable]
# Selects on one condition share an `if`, unless one of them needs another. Then only
# those of one cond do, or else none.
_SHARINGS: tuple[Sharing, ...] = (
    lambda _, select: select.condition,
    lambda _, select: (select.condition, select.group),
    lambda step, _: step,
)


@dataclass(eq=False)
class Block:
    owner: Statement | None = None
    parent: Block | None = None
    depth: int = 0
    statements: list[Statement] = field(default_factory=list)


@dataclass(eq=False)
class Statement:
    """A plain step; the selects of one `if`; or a loop's start, elements and end."""

    block: Block
    steps: list[Printed]
    # An `if` has its two sides. A loop has its test, and inside that its body.
    inner: list[Block] = field(default_factory=list)
    needs: dict[Statement, None] = field(default_factory=dict)

    @property
    def is_loop(self) -> bool:
        return isinstance(self.steps[-1].op, LoopEnd)


class Structure:
    def __init__(self, steps: list[Printed]) -> None:
        # Selects are copied, since they may lose their conditions below.
        steps = [
            replace(s) if isinstance(s.op, Select) else s for s in needed_steps(steps)
        ]
        self.steps = steps
        self.producers = {value: step for step in steps for value in step.results}
        is_ordered = any(map(self._build, _SHARINGS))
        assert is_ordered, "the statements need one another"
        # Of the selects of one `if`, only the first reads the condition.
        for step in steps:
            if (
                isinstance(step.op, Select)
                and step is not self.statements[step].steps[0]
            ):
                step.parts = [Part(parse("None"), []), *step.parts[1:]]

    def uses(self, step: Printed) -> Iterator[tuple[Part, Block]]:
        """Each part of a step, with the block in which it is computed."""
        statement = self.statements[step]
        blocks = [statement.block] * len(step.parts)
        if isinstance(step.op, Select):
            blocks[1:] = statement.inner
        elif isinstance(step.op, LoopEnd):
            test, body = statement.inner
            control = statement.block if step.op.counted else test
            blocks = [body, control, *[body] * (len(blocks) - 2)]
        return zip(step.parts, blocks)

    def _build(self, sharing: Sharing) -> bool:
        self.top = Block()
        self.statements: dict[Printed, Statement] = {}
        self._place(sharing)
        for step in self.steps:
            for part, block in self.uses(step):
                for value in part.reads:
                    self._link(step, block, value)
        return self._order()

    def _place(self, sharing: Sharing) -> None:
        """Sink each step into the innermost block that holds all its uses."""
        homes: dict[Printed, Block] = {}
        compound: dict[Hashable, Statement] = {}
        for step in reversed(self.steps):
            block = _outside_other_loops(homes.get(step, self.top), step)
            key: Hashable = step
            if isinstance(step.op, Select):
                key = block, sharing(step, step.op)
            elif isinstance(step.op, LoopStart | Element | LoopEnd):
                key = _loop_start(step)
            if key not in compound:
                compound[key] = _new_statement(block, step)
            self.statements[step] = statement = compound[key]
            statement.steps.insert(0, step)
            for part, where in self.uses(step):
                for value in part.reads:
                    if producer := self.producers.get(value):
                        homes[producer] = _common(homes.get(producer, where), where)

    def _link(self, step: Printed, block: Block, value: Value) -> None:
        if (producer := self.producers.get(value)) is None:
            return
        needed, user = self.statements[producer], self.statements[step]
        if block is not user.block and needed.block.depth > user.block.depth:
            return  # read at the end of the block that computes it
        while user.block is not needed.block:
            assert user.block.owner is not None
            user = user.block.owner
            if user.is_loop and needed.block is user.inner[0]:
                return  # a loop's test comes before its body
        if user is not needed or not user.is_loop:
            user.needs[needed] = None

    def _order(self) -> bool:
        done: set[Statement] = set()
        opened: set[Statement] = set()
        for step in self.steps:
            opens_loop = isinstance(step.op, LoopStart | Element)
            pending = [] if opens_loop else [self.statements[step]]
            while pending:
                statement = pending[-1]
                missing = [other for other in statement.needs if other not in done]
                if missing and statement in opened:
                    return False
                opened.add(statement)
                if missing:
                    pending += reversed(missing)
                elif pending.pop() not in done:
                    done.add(statement)
                    statement.block.statements.append(statement)
        return True


def needed_steps(steps: list[Printed]) -> list[Printed]:
    """Without the steps whose results no printed expression reads."""
    needed: set[Value] = set()
    kept = []
    for step in reversed(steps):
        if (
            not step.results
            or isinstance(step.op, LoopStart)
            or needed & {*step.results}
        ):
            needed.update(value for part in step.parts for value in part.reads)
            kept.append(step)
    return kept[::-1]


def _new_statement(block: Block, step: Printed) -> Statement:
    statement = Statement(block, [])
    if isinstance(step.op, Select):
        statement.inner = [Block(statement, block, block.depth + 1) for _ in range(2)]
    elif isinstance(step.op, LoopEnd):
        test = Block(statement, block, block.depth + 1)
        statement.inner = [test, Block(statement, test, block.depth + 2)]
    return statement


def _loop_start(step: Printed) -> Node:
    assert step.node is not None
    if isinstance(step.op, LoopStart):
        return step.node
    return step.node.inputs[isinstance(step.op, Element)].node


def _outside_other_loops(block: Block, step: Printed) -> Block:
    """Leave the loops that a step does not depend on.

    A step that only a branch needs stays in it, unless it would then draw anew each time.
    """
    home, is_random = block, step.op is not None and step.op.random
    while block.owner and (block.owner.is_loop or is_random):
        if block.owner.is_loop:
            if _loop_start(block.owner.steps[-1]) in step.loops:
                break
            home = block.owner.block
        block = block.owner.block
    return home


def _common(a: Block, b: Block) -> Block:
    while a is not b:
        deeper, other = (a, b) if a.depth >= b.depth else (b, a)
        assert deeper.parent is not None
        a, b = deeper.parent, other
    return a
