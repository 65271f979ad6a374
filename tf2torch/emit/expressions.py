"""Decide which values are written inside the expression that uses them."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from tf2torch.emit.lines import INDENT
from tf2torch.emit.steps import FLOAT, MEMBER, OPERAND, Repeat, Step
from tf2torch.emit.structure import Block, Structure
from tf2torch.ir.graph import Return, Value
from tf2torch.ir.op import Type
from tf2torch.modules.blocks import is_activation
from tf2torch.ops.control import Element, LoopEnd, LoopStart, Select, State
from tf2torch.ops.values import Stored

WIDEST = 74  # leaves room for the indent and `x = `
ROOM = 30
MOST_CALLS = 3  # of layers, in one statement


@dataclass
class _Bulk:
    width: int
    calls: int
    has_major: bool
    reads_state: bool


class Expressions:
    def __init__(
        self,
        structure: Structure,
        member: Callable[[Step], str],
        names: Mapping[Value, str],
        dtype: str,
    ) -> None:
        """`names` and `dtype` are how values and float32 are likely to be spelled."""
        self.structure, self.member = structure, member
        self._names, self._dtype = names, dtype
        self.inlined: set[Value] = set()
        steps = structure.steps
        self.counts = Counter(
            v for s in steps for part in s.parts for v in s.reads(part)
        )
        self._bulks: dict[Value, _Bulk] = {}
        for step in steps:
            if isinstance(step.op, Stored):
                self.inlined.update(step.results)
            for part, block in structure.uses(step):
                bulk = self._absorb(step, part, block)
                self._bulks.update(dict.fromkeys(step.results, bulk))

    def _absorb(self, step: Step, part: str, block: Block) -> _Bulk:
        calls = int(step.member is not None and step.member.tensor is None)
        major = bool(
            step.member and (step.member.is_major or step.member.block)
        ) or isinstance(step.op, Element)
        named = part.replace(MEMBER, self.member(step)) if step.member else part
        operands = step.reads(part)
        width = len(OPERAND.sub("", named)) + sum(map(self._width, operands))
        width += len(self._dtype) * named.count(FLOAT)
        bulk = _Bulk(width, calls, major, isinstance(step.op, State))
        line = WIDEST - len(INDENT) * _indents(block)
        if len(step.parts) == 1:
            line -= max(sum(map(self._width, step.results)) - 4, 0)
        candidates = [
            v for v in operands if v in self.inlined or self._is_movable(v, block)
        ]
        if isinstance(step.op, Repeat) and part != step.parts[0]:
            candidates = [value for value in candidates if value in self.inlined]
        if isinstance(step.op, Return) and len(step.parts) > 1:
            candidates = [
                v for v in candidates if v in self.inlined or v.hint != "new_h"
            ]
        # A list reads well with one whole call to a line.
        is_list = part.count(",") >= len(operands) - 1 > 1 and "[" in part
        stays_whole = isinstance(step.op, Return) and len(step.parts) == 1
        # A long test reads better than `while True` and `break`.
        stays_whole |= any(y.type == Type("bool", (), "number") for y in step.results)
        stays_whole |= isinstance(step.op, LoopEnd) and part == step.parts[1]
        for value in candidates:
            inner = self._bulks[value]
            if (
                inner.reads_state and not step.results
            ):  # stores and the return follow other stores
                continue
            # Leave room for the norm and the activation that usually follow a major layer.
            widest = WIDEST - ROOM if major and inner.calls else line
            growth = inner.width - self._width(value)
            fits = (
                bulk.width + growth <= widest and bulk.calls + inner.calls <= MOST_CALLS
            )
            if value in self.inlined or (
                (fits or (is_list and inner.width <= WIDEST) or stays_whole)
                and not (major and inner.has_major)
            ):
                self.inlined.add(value)
                bulk.width += growth
                bulk.calls += inner.calls
                bulk.has_major |= inner.has_major
                bulk.reads_state |= inner.reads_state
        return bulk

    def _width(self, value: Value) -> int:
        return max(len(self._names.get(value, "")), 2)

    def _is_movable(self, value: Value, block: Block) -> bool:
        step = self.structure.producers.get(value)
        if step is None or self.counts[value] != 1 or len(step.results) != 1:
            return False
        if isinstance(step.op, Select | LoopStart | LoopEnd | Repeat):
            return False
        # An activation stays with its layer: on the same line, or alone on the next.
        if (
            is_activation(step)
            and step.operands[0] not in self.inlined
            and self._is_layer(step.operands[0])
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

    def leaves(self, step: Step, part: str) -> Iterator[Value]:
        """The variables that a part reads, with its inlined values."""
        for value in step.reads(part):
            if value in self.inlined:
                producer = self.structure.producers[value]
                yield from self.leaves(producer, producer.parts[0])
            else:
                yield value

    def text(self, step: Step, part: str, name: Callable[[Value], str]) -> str:
        def operand(token: re.Match[str]) -> str:
            value = step.operands[int(token[1])]
            if value not in self.inlined:
                return name(value)
            producer = self.structure.producers[value]
            return f"({self.text(producer, producer.parts[0], name)})"

        return OPERAND.sub(
            operand, part.replace(MEMBER, self.member(step)) if step.member else part
        )


def _indents(block: Block) -> int:
    count = 0
    while block.parent is not None:
        count += block.owner is not block.parent.owner
        block = block.parent
    return count


def tidy(expression: str) -> str:
    """Without the parentheses that it does not need, and with numbers as people write them."""
    text = ast.unparse(ast.parse(expression, mode="eval"))
    text = re.sub(r"(?<![\w.])(\d)(0{6,})\.0\b", lambda m: f"{m[1]}e{len(m[2])}", text)
    return re.sub(r" \+ -(?=\d)", " - ", text)
