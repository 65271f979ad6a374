"""Write a loop as a `for` or a `while` statement."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from tf2torch.emit.lines import as_test, assignments, indented
from tf2torch.emit.steps import Step
from tf2torch.emit.structure import Statement
from tf2torch.ir.graph import Value
from tf2torch.ops.control import LoopEnd

if TYPE_CHECKING:
    from tf2torch.emit.function import Writer


class LoopWriter:
    def __init__(self, writer: Writer, statement: Statement) -> None:
        self.writer, self.statement = writer, statement
        self.variables, self.last_use = writer.variables, writer.liveness.last_use
        self.first, self.last = writer.liveness.spans[statement]
        self.start, *self.elements, self.end = statement.steps
        self.elements.sort(key=lambda step: step.results[0].dtype == "bool")
        self.step, *self.carried = self.start.results
        self._earlier = set(self.variables.names.values())

    def lines(self) -> list[str]:
        writer, start, end = self.writer, self.start, self.end
        assert isinstance(end.op, LoopEnd)
        initial = [writer.text(start, part, self.first) for part in start.parts]
        reserved = dict(writer.reserved)
        names = [self._variable(*pair) for pair in zip(self.carried, start.parts)]
        lists = [self._keep(items) for items in end.results[len(start.results) :]]
        lines = assignments(names, initial) + [f"{name} = []" for name in lists]
        lines = [self._annotated(line) for line in lines]
        counter = None
        if self.step in self.last_use or end.results[0] in self.last_use:
            counter = self._keep(self.step, "step", "i", "j")

        header = self._for_header(counter) if end.op.counted else ""
        with writer.sometimes(), writer.repeating():
            test = writer.block(self.statement.inner[0])
            condition = "" if header else self._text(end.parts[1])
            body = self._body(names, lists)
        writer.reserved = reserved
        for result, name in zip(end.results, [counter, *names, *lists]):
            if name:
                self.variables.bind(result, name, reserved.get(name, 0))
        if header:
            return [*lines, header, *indented(body)]
        if counter:
            lines, body = [*lines, f"{counter} = 0"], [*body, f"{counter} += 1"]
        if test:
            leave = [f"if {as_test(condition, negated=True)}:", *indented(["break"])]
            return [*lines, "while True:", *indented([*test, *leave, *body])]
        return [*lines, f"while {as_test(condition)}:", *indented(body)]

    def _text(self, part: str) -> str:
        return self.writer.text(self.end, part, self.last - 1)

    def _keep(self, value: Value, *wanted: str) -> str:
        """Name a value, and keep that name from other values until the loop is over."""
        step = self.start if value in self.start.results else self.end
        is_tensor = value.kind == "tensor"
        stem = value.hint or (
            "state" if is_tensor else self.writer.context.hint(step, value)
        )
        name = self.variables.choose(value, self.first, wanted, stem, self.last + 1)
        self.writer.reserved[name] = self.last + 1
        return name

    def _variable(self, value: Value, initial: str) -> str:
        """A carried variable takes over the name of a first value that ends here."""
        (source,) = self.start.reads(initial)
        name = self.variables.names.get(source)
        ends_here = self.last_use.get(source) == self.first
        if name and ends_here and self.variables.bound.get(name) is source:
            kept = self.writer.reserved.get(name, 0)
            if kept or not value.hint:
                self.writer.reserved[name] = until = max(kept, self.last + 1)
                return self.variables.bind(value, name, until)
        result = self.end.results[value.index]
        returned = None if value.hint else self.writer.context.results.get(result)
        return self._keep(value, *filter(None, [returned]))

    def _annotated(self, line: str) -> str:
        """With a type, where a checker would infer none, or that of a buffer."""
        name, _, text = line.partition(" = ")
        is_member = re.fullmatch(r"self\.\w+", text)
        if name in self._earlier or not (text == "[]" or is_member):
            return line
        return f"{name}: {'Tensor' if is_member else 'list[Tensor]'} = {text}"

    def _for_header(self, counter: str | None) -> str:
        writer, head = self.writer, self.first + 1
        if not self.elements:
            trips = writer.text(self.end, self.end.parts[1], head)
            return f"for {counter or '_'} in range({trips}):"
        sources = [writer.text(step, step.parts[0], head) for step in self.elements]
        target = ", ".join(self._element(step, head) for step in self.elements)
        source = f"zip({', '.join(sources)})" if sources[1:] else sources[0]
        if counter:
            target = f"{counter}, ({target})" if sources[1:] else f"{counter}, {target}"
            source = f"enumerate({source})"
        return f"for {target} in {source}:"

    def _element(self, step: Step, line: int) -> str:
        (value,) = step.results
        stem = value.hint or ("mask_t" if value.dtype == "bool" else "x_t")
        return self.variables.choose(value, line, [], stem)

    def _body(self, names: list[str], lists: list[str]) -> list[str]:
        parts = self.end.parts[2:]
        tested = self.writer.liveness.tests[self.statement]
        for value, part in zip(self.carried, parts):
            (following,) = self.end.reads(part)
            if self.writer.liveness.defined_at.get(following, 0) > tested:
                self.writer.successors.setdefault(following, value)
        lines = self.writer.block(self.statement.inner[1])
        texts = [self._text(part) for part in parts]
        lines += [f"{n}.append({text})" for n, text in zip(lists, texts[len(names) :])]
        return lines + assignments(names, texts)
