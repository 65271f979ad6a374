"""Write the lines of one function from its steps."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tf2torch.emit.expressions import Expressions, tidy
from tf2torch.emit.steps import DEVICE, FLOAT, Step
from tf2torch.emit.structure import Block, Statement, Structure
from tf2torch.emit.variables import Variables
from tf2torch.ir.graph import Return, Value
from tf2torch.ops.control import LoopEnd, Select, Store

INDENT = "    "
Part = tuple[Step, str]


@dataclass(frozen=True)
class Context:
    """What a function needs to know of the module around it."""

    member: Callable[[Step], str]  # the attribute that a step uses, as source
    hint: Callable[[Step, Value], str]  # a name for a value that lives on
    arguments: Mapping[Value, str]
    results: Mapping[Value, str] = field(default_factory=dict)
    result_class: str = ""  # wraps several results
    some_weight: str | None = None  # a float32 tensor of the module, as source


def function_lines(steps: list[Step], context: Context) -> list[str]:
    return _Writer(steps, context).lines


class _Writer:
    def __init__(self, steps: list[Step], context: Context) -> None:
        self.context = context
        structure = Structure(steps)
        self.expressions = Expressions(structure, context.member)
        # Lines are numbered in a first walk, to find where each value is last needed.
        self.spans: dict[Statement | Block, tuple[int, int]] = {}
        self.last_use: dict[Value, int] = {}
        self.defined_at: dict[Value, int] = {}
        self._counter = itertools.count(1)
        self._number(structure.top, [])

        self.variables = Variables(
            self.defined_at, self.last_use, context.results, [context.result_class]
        )
        for value, name in context.arguments.items():
            self.variables.bind(value, name)
        self.in_loop = False
        self.lines = self._block(structure.top)

    def _shown(self, block: Block) -> list[Statement]:
        inlined = self.expressions.inlined
        return [
            s
            for s in block.statements
            if s.inner or inlined.isdisjoint(s.steps[0].results)
        ]

    def _number(self, block: Block, loops: list[tuple[int, list[Value]]]) -> None:
        for statement in self._shown(block):
            first = last = next(self._counter)
            steps = statement.steps
            if statement.is_loop:
                last = self._number_loop(statement, first, loops)
            elif statement.inner:
                self._read([(steps[0], steps[0].parts[0])], first, loops)
                for side, inner in enumerate(statement.inner, 1):
                    self._number(inner, loops)
                    last = next(self._counter)
                    self._read(
                        [(step, step.parts[side]) for step in steps], last, loops
                    )
            else:
                self._read([(steps[0], part) for part in steps[0].parts], first, loops)
            results = (
                steps[-1].results
                if statement.is_loop
                else [v for s in steps for v in s.results]
            )
            self.defined_at.update(dict.fromkeys(results, last))
            self.spans[statement] = first, last

    def _number_loop(
        self, loop: Statement, first: int, loops: list[tuple[int, list[Value]]]
    ) -> int:
        (start, end), (test, body) = loop.steps, loop.inner
        assert isinstance(end.op, LoopEnd)
        self._read([(start, part) for part in start.parts], first, loops)
        outer: list[Value] = []
        inside = [*loops, (first, outer)]
        self.defined_at.update(dict.fromkeys(start.results, first + 1))
        self._number(test, inside)
        self._read([(end, end.parts[0])], next(self._counter), inside)
        self._number(body, inside)
        last = next(self._counter)
        self._read([(end, part) for part in end.parts[1:]], last, inside)
        # What the loop reads from outside is needed again on its next step.
        self.last_use.update(dict.fromkeys(outer, next(self._counter)))
        return last

    def _read(
        self, parts: Iterable[Part], line: int, loops: list[tuple[int, list[Value]]]
    ) -> None:
        for step, part in parts:
            for value in self.expressions.leaves(step, part):
                self.last_use[value] = line
                for first, outer in loops:
                    if self.defined_at.get(value, 0) < first:
                        outer.append(value)

    def _text(self, step: Step, part: str, line: int) -> str:
        text = self.expressions.text(step, part, self.variables.names.__getitem__)
        if DEVICE in text or FLOAT in text:
            at_hand = [
                value
                for value in (
                    *self.expressions.leaves(step, part),
                    *self.variables.bound.values(),
                )
                if value.kind == "tensor"
                and (not self.in_loop or self.last_use.get(value, 0) >= line)
            ]
            floats = [self.variables.names[v] for v in at_hand if v.dtype == "float32"]
            floats += filter(None, [self.context.some_weight])
            anywhere = [*floats, *(self.variables.names[value] for value in at_hand)]
            text = text.replace(
                FLOAT, f"{floats[0]}.dtype" if floats else "torch.float32"
            )
            text = text.replace(DEVICE, f"{anywhere[0]}.device" if anywhere else "None")
        return tidy(text)

    def _name(self, step: Step, value: Value, line: int) -> str:
        parts = (self.expressions.leaves(step, part) for part in step.parts)
        hint = self.context.hint(step, value)
        return self.variables.assign(
            value, line, itertools.chain(*parts), hint, len(step.results) == 1
        )

    def _block(self, block: Block) -> list[str]:
        lines = []
        for statement in self._shown(block):
            if statement.is_loop:
                lines += self._loop(statement)
            elif isinstance(statement.steps[0].op, Select):
                lines += self._branch(statement)
            else:
                lines += self._plain(statement.steps[0], self.spans[statement][0])
        return lines

    def _plain(self, step: Step, line: int) -> list[str]:
        texts = [self._text(step, part, line) for part in step.parts]
        if isinstance(step.op, Return):
            joined = ", ".join(texts)
            wrapper = self.context.result_class
            return [f"return {wrapper}({joined})" if wrapper else f"return {joined}"]
        if isinstance(step.op, Store):
            return [f"{self.context.member(step)} = {texts[0]}"]
        if step.op and step.op.mutates:
            changed = step.reads(step.parts[0])[0]
            self.variables.bind(
                step.results[0], self.variables.names[changed], self.last_use[changed]
            )
            return texts
        targets = [
            self._name(step, v, line) if v in self.last_use else "_"
            for v in step.results
        ]
        return [f"{', '.join(targets)} = {texts[0]}"]

    def _branch(self, statement: Statement) -> list[str]:
        (first, last), steps = self.spans[statement], statement.steps
        test = self._text(steps[0], steps[0].parts[0], first)
        sides, before = [], dict(self.variables.bound)
        for side, block in enumerate(statement.inner, 1):
            lines = self._block(block)
            sides.append(
                (lines, [self._text(step, step.parts[side], last) for step in steps])
            )
            before = {
                n: v for n, v in before.items() if self.variables.bound.get(n) is v
            }
            self.variables.bound = dict(before)
        targets = [self._name(step, step.results[0], last) for step in steps]
        taken, other = (lines + _assignments(targets, texts) for lines, texts in sides)
        if not taken:
            test, taken, other = tidy(f"not ({test})"), other, taken
        lines = [f"if {test}:", *_indented(taken or ["pass"])]
        return [*lines, "else:", *_indented(other)] if other else lines

    def _loop(self, statement: Statement) -> list[str]:
        (first, last), (start, end) = self.spans[statement], statement.steps
        assert isinstance(end.op, LoopEnd)
        index, *carried = start.results
        initial = [self._text(start, part, first) for part in start.parts]
        names = []
        for value, part, result in zip(carried, start.parts, end.results):
            wanted = [
                self.context.results.get(result),
                *map(self.variables.names.get, start.reads(part)[:1]),
            ]
            own = [
                name
                for name in wanted
                if name and name not in self.context.arguments.values()
            ]
            stem = self.context.hint(start, value)
            # No other value may take the name, but for the one that it next holds.
            names.append(self.variables.choose(value, first, own, stem, until=last + 1))
        lines = _assignments(names, initial)
        kinds = {name: value.kind for name, value in zip(names, carried)}
        lines = [
            (
                line.replace(" = []", ": list[Tensor] = []")
                if kinds.get(line[:-5]) == "list"
                else line
            )
            for line in lines
        ]
        counter = "_"
        if index in self.last_use:
            counter = self.variables.choose(
                index, first, ["step", "i", "j"], "step", last + 1
            )

        was_in_loop, self.in_loop = self.in_loop, True
        before = dict(self.variables.bound)
        test = self._block(statement.inner[0])
        control = self._text(end, end.parts[0], first)
        body = self._block(statement.inner[1])
        following = [self._text(end, part, last) for part in end.parts[1:]]
        body = _fused(body, names, following)
        self.in_loop = was_in_loop
        self.variables.bound = {
            n: v for n, v in before.items() if self.variables.bound.get(n) is v
        }
        for result, name in zip(end.results, names):
            self.variables.bind(result, name)

        if end.op.trips is not None:
            return [
                *lines,
                f"for {counter} in range({control}):",
                *_indented([*test, *body] or ["pass"]),
            ]
        if counter != "_":
            lines, body = [*lines, f"{counter} = 0"], [*body, f"{counter} += 1"]
        if test:
            body = [*test, f"if {tidy(f'not ({control})')}:", f"{INDENT}break", *body]
        return [
            *lines,
            f"while {'True' if test else control}:",
            *_indented(body or ["pass"]),
        ]


def _assignments(targets: Sequence[str], texts: Sequence[str]) -> list[str]:
    """Assign all at once: in one line if a later value reads an earlier target."""
    pairs = [(target, text) for target, text in zip(targets, texts) if target != text]
    for position, (target, _) in enumerate(pairs):
        if any(target in _words(text) for _, text in pairs[position + 1 :]):
            return [
                f"{', '.join(t for t, _ in pairs)} = {', '.join(t for _, t in pairs)}"
            ]
    return [f"{target} = {text}" for target, text in pairs]


def _fused(
    body: list[str], names: Sequence[str], following: Sequence[str]
) -> list[str]:
    """The body and its closing assignments, with `y = ...; h = y` shortened to `h = ...`."""
    body, following = list(body), list(following)
    for position, (name, source) in enumerate(zip(names, following)):
        targets = [line.partition(" = ")[0].split(", ") for line in body]
        made = [i for i, line in enumerate(targets) if source in map(str.strip, line)]
        if (
            source == name
            or source in names
            or not made
            or source not in targets[made[-1]]
        ):
            continue
        at = made[-1]
        if any(
            name in _words(text) for text in (*body[at + 1 :], *following, *targets[at])
        ):
            continue

        def renamed(text: str, old: str = source, new: str = name) -> str:
            return _WORD.sub(lambda word: new if word[0] == old else word[0], text)

        left, _, right = body[at].partition(" = ")
        body[at:] = [f"{renamed(left)} = {right}", *map(renamed, body[at + 1 :])]
        following = [renamed(text) for text in following]
        assert following[position] == name
    return body + _assignments(names, following)


# A variable: no attribute, no keyword argument, and nothing inside a string.
_WORD = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|(?<![.\w])\w+\b(?!=[^=])""")


def _words(text: str) -> list[str]:
    return _WORD.findall(text)


def _indented(lines: Iterable[str]) -> list[str]:
    return [INDENT + line for line in lines]
