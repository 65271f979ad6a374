"""Decide which values are written inside the expression that uses them."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tf2torch.emit.printer import FLOAT, Part, Printed
from tf2torch.emit.structure import Block, Structure
from tf2torch.emit.trees import INDENT, parse, substituted, text_of, variable
from tf2torch.ir.graph import Return, Value
from tf2torch.ir.op import Type
from tf2torch.modules.blocks import is_activation
from tf2torch.modules.steps import Repeat
from tf2torch.ops.control import Element, LoopEnd, LoopStart, Select, State
from tf2torch.ops.values import Stored
from tf2torch.patterns.plain.gates import GATES

WIDEST = 73  # leaves room for the indent and `return `
ROOM = 30
MOST_CALLS = 3  # of layers, in one statement


@dataclass
class _Bulk:
    """How much an expression holds, with all that is written inside it."""

    width: int
    calls: int
    has_major: bool
    reads_state: bool

    def add(self, inner: _Bulk, growth: int) -> None:
        self.width += growth
        self.calls += inner.calls
        self.has_major |= inner.has_major
        self.reads_state |= inner.reads_state


class Expressions:
    def __init__(
        self, structure: Structure, names: Mapping[Value, str], dtype: str
    ) -> None:
        """`names` and `dtype` are how values and float32 are likely to be spelled."""
        self.structure = structure
        self._names, self._dtype = names, dtype
        self._ends: set[Value] | None = None
        self.inlined: set[Value] = set()
        steps = structure.steps
        self.counts = Counter(v for s in steps for part in s.parts for v in part.reads)
        self._bulks: dict[Value, _Bulk] = {}
        for step in steps:
            if isinstance(step.op, Stored):
                self.inlined.update(step.results)
            for part, block in structure.uses(step):
                bulk = self._absorb(step, part, block)
                self._bulks.update(dict.fromkeys(step.results, bulk))

    def _absorb(self, step: Printed, part: Part, block: Block) -> _Bulk:
        """Inline the operands that fit into a part."""
        bulk = self._own_bulk(step, part)
        is_major, line = bulk.has_major, WIDEST - len(INDENT) * _indents(block)
        if len(step.parts) == 1:
            line -= max(sum(map(self._width, step.results)) - 4, 0)
        # A list reads well with one whole call to a line.
        has_list = any(isinstance(node, ast.List) for node in ast.walk(part.tree))
        item_width = WIDEST if has_list and len(part.reads) > 2 else 0
        for value in self._candidates(step, part, block):
            inner = self._bulks[value]
            # Leave room for the norm and the activation that usually follow a major layer.
            is_layer = step.member is None or step.member.block is None
            widest = WIDEST - ROOM if is_major and is_layer and inner.calls else line
            growth = inner.width - self._width(value)
            fits = (
                bulk.width + growth <= widest and bulk.calls + inner.calls <= MOST_CALLS
            )
            fits |= inner.width <= item_width or _stays_whole(step, part)
            if value in self.inlined or (fits and not (is_major and inner.has_major)):
                self.inlined.add(value)
                bulk.add(inner, growth)
        return bulk

    def _own_bulk(self, step: Printed, part: Part) -> _Bulk:
        width = len(ast.unparse(part.tree)) + len(self._dtype) * part.names.count(FLOAT)
        for name in part.names:
            width += (
                self._width(part.values[name]) - len(name) if name in part.values else 0
            )
        member = step.member
        calls = int(member is not None and member.tensor is None)
        is_major = bool(member and (member.is_major or member.block))
        is_major |= isinstance(step.op, Element)
        return _Bulk(width, calls, is_major, isinstance(step.op, State))

    def _candidates(self, step: Printed, part: Part, block: Block) -> Iterator[Value]:
        is_repeated = isinstance(step.op, Repeat) and part is not step.parts[0]
        returns_several = isinstance(step.op, Return) and len(step.parts) > 1
        is_result = isinstance(step.op, Return) and not returns_several
        ends = self._ends_of_chains(step) if returns_several else ()
        for value in part.reads:
            keeps_name = is_repeated or (returns_several and value.hint == "new_h")
            keeps_name |= value.hint in GATES.values() or value in ends
            is_free = self._is_movable(value, block, is_result) and not keeps_name
            # Stores and the return come after other stores, too late to read state.
            if (value in self.inlined or is_free) and (
                step.results or not self._bulks[value].reads_state
            ):
                yield value

    def _ends_of_chains(self, ending: Printed) -> set[Value]:
        """Results whose layers follow lines of their own, and so belong with those lines."""
        if self._ends is None:
            results = (value for part in ending.parts for value in part.reads)
            self._ends = set(filter(self._ends_a_chain, results))
        return self._ends if len(self._ends) > 1 else set()

    def _ends_a_chain(self, value: Value) -> bool:
        step = self.structure.producers.get(value)
        if step is None or len(step.parts) != 1 or not self._bulks[value].has_major:
            return False
        sources = (x for x in self.leaves(step.parts[0]) if x in self._bulks)
        return any(self.counts[x] == 1 for x in sources)

    def _width(self, value: Value) -> int:
        return max(len(self._names.get(value, "")), 2)

    def _is_movable(self, value: Value, block: Block, is_result: bool) -> bool:
        step = self.structure.producers.get(value)
        if step is None or self.counts[value] != 1 or len(step.results) != 1:
            return False
        if step.is_exact or isinstance(step.op, Select | LoopStart | LoopEnd | Repeat):
            return False
        # An activation stays with its layer: on the same line, or alone on the next.
        if (
            is_activation(step)
            and not is_result
            and (source := step.parts[0].reads[0]) not in self.inlined
            and self._is_layer(source)
        ):
            return False
        return self.structure.statements[step].block is block

    def _is_layer(self, value: Value) -> bool:
        return (
            self.counts[value] == 1
            and value in self._bulks
            and len(self.structure.producers[value].results) == 1
            and self._bulks[value].calls > 0
        )

    def leaves(self, part: Part) -> Iterator[Value]:
        """The variables that a part reads, with its inlined values."""
        for value in part.reads:
            if value in self.inlined:
                yield from self.leaves(self.structure.producers[value].parts[0])
            else:
                yield value

    def tree(self, part: Part, names: Mapping[Value, str]) -> ast.expr:
        def operand(value: Value) -> ast.expr:
            if value in self.inlined:
                return self.tree(self.structure.producers[value].parts[0], names)
            return variable(names[value])

        read = (name for name in part.names if name in part.values)
        return substituted(
            part.tree, {name: operand(part.values[name]) for name in read}
        )


def _stays_whole(step: Printed, part: Part) -> bool:
    """A long result reads well as it is, and a long test better than `break`."""
    if isinstance(step.op, Return | LoopEnd):
        return (
            part is step.parts[1]
            if isinstance(step.op, LoopEnd)
            else not step.parts[1:]
        )
    return any(y.type == Type("bool", (), "number") for y in step.results)


def _indents(block: Block) -> int:
    count = 0
    while block.parent is not None:
        count += block.owner is not block.parent.owner
        block = block.parent
    return count


def tidy(expression: str) -> str:
    """Without the parentheses that it does not need, and with numbers as people write them."""
    return text_of(parse(expression))
