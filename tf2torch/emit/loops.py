"""Write a loop as a `for` or a `while` statement."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from tf2torch.emit.printer import Part, Printed
from tf2torch.emit.structure import Statement
from tf2torch.emit.trees import (
    as_test,
    assign,
    assignments,
    call,
    parse,
    text_of,
    together,
    variable,
)
from tf2torch.ir.graph import Value
from tf2torch.ops.control import LoopEnd
from tf2torch.ops.creation import Fill
from tf2torch.ops.recurrent import Cell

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

    def lines(self) -> list[ast.stmt]:
        writer, start, end = self.writer, self.start, self.end
        assert isinstance(end.op, LoopEnd)
        initial = [writer.tree(part, self.first) for part in start.parts]
        reserved = dict(writer.reserved)
        names = [self._variable(*pair) for pair in zip(self.carried, start.parts)]
        lists = [self._keep(items) for items in end.results[len(start.results) :]]
        lines = _chained(assignments(names, initial)) + [
            assign(n, parse("[]")) for n in lists
        ]
        lines = [self._annotated(line) for line in lines]
        counter = None
        if self.step in self.last_use or end.results[0] in self.last_use:
            counter = self._keep(self.step, self.step.hint or "step", "i", "j")

        with writer.sometimes():
            header = self._for_header(counter) if end.op.counted else None
            with writer.repeating():
                test = writer.block(self.statement.inner[0])
                condition = parse("True") if header else self._tree(end.parts[1])
                body = self._body(names, lists)
        writer.reserved = reserved
        for result, name in zip(end.results, [counter, *names, *lists]):
            if name:
                self.variables.bind(result, name, reserved.get(name, 0))
        if header:
            return [*lines, ast.For(variable(header[0]), header[1], body, [])]
        if counter:
            lines.append(assign(counter, parse("0")))
            body.append(ast.AugAssign(variable(counter), ast.Add(), parse("1")))
        if test:
            leave = ast.If(as_test(condition, negated=True), [ast.Break()], [])
            return [*lines, ast.While(parse("True"), [*test, leave, *body], [])]
        return [*lines, ast.While(as_test(condition), body, [])]

    def _tree(self, part: Part) -> ast.expr:
        return self.writer.tree(part, self.last - 1)

    def _keep(self, value: Value, *wanted: str) -> str:
        """Name a value, and keep that name from other values until the loop is over."""
        step = self.start if value in self.start.results else self.end
        is_tensor = value.kind == "tensor"
        stem = value.hint or (
            _state_name(value) if is_tensor else self.writer.context.hint(step, value)
        )
        name = self.variables.choose(value, self.first, wanted, stem, self.last + 1)
        self.writer.reserved[name] = self.last + 1
        return name

    def _variable(self, value: Value, initial: Part) -> str:
        """A carried variable takes over the name of a first value that ends here."""
        (source,) = initial.reads
        name = self.variables.names.get(source)
        ends_here = self.last_use.get(source) == self.first
        if name and ends_here and self.variables.bound.get(name) is source:
            kept = self.writer.reserved.get(name, 0)
            if kept or name == value.hint or not (value.hint or source.made_by(Fill)):
                self.writer.reserved[name] = until = max(kept, self.last + 1)
                return self.variables.bind(value, name, until)
        result = self.end.results[value.index]
        returned = None if value.hint else self.writer.context.results.get(result)
        if not (value.hint or returned or value.dtype == "bool"):
            returned = self._role(value)
        return self._keep(value, *filter(None, [returned]))

    def _role(self, value: Value) -> str | None:
        """What the value that a variable takes next is, where its use tells."""
        following = self.end.parts[value.index + 1].reads[0]
        choices = following.node.inputs[1:] if following.is_a("where") else [following]
        roles = self.writer.context.results
        return next((roles[x] for x in choices if x in roles and x is not value), None)

    def _annotated(self, line: ast.stmt) -> ast.stmt:
        """With a type, where a checker would infer none, or that of a buffer."""
        match line:
            case ast.Assign(
                [ast.Name(name)],
                ast.List([]) | ast.Attribute(ast.Name("self")) as value,
            ) if (
                name not in self._earlier
            ):
                kind = "list[Tensor]" if isinstance(value, ast.List) else "Tensor"
                return ast.AnnAssign(variable(name), parse(kind), value, 1)
        return line

    def _for_header(self, counter: str | None) -> tuple[str, ast.expr]:
        """The loop's targets, and what it runs over."""
        writer, head = self.writer, self.first + 1
        if not self.elements:
            return counter or "_", call("range", writer.tree(self.end.parts[1], head))
        sources = [writer.tree(step.parts[0], head) for step in self.elements]
        target = ", ".join(self._element(step, head) for step in self.elements)
        source: ast.expr = call("zip", *sources) if sources[1:] else sources[0]
        columns = [each.elts for each in sources if isinstance(each, ast.List)]
        if len(columns) == len(sources) > 1:  # a table reads best by its rows
            source = ast.List([together(row) for row in zip(*columns)], ast.Load())
        if counter:
            target = f"{counter}, ({target})" if sources[1:] else f"{counter}, {target}"
            source = call("enumerate", source)
        return target, source

    def _element(self, step: Printed, line: int) -> str:
        (value,) = step.results
        plain = "mask_t" if value.dtype == "bool" else "x_t"
        told = self.writer.context.hint(step, value)
        stem = value.hint or (told if told.endswith(("_t", "_i")) else plain)
        standing = filter(None, [self.writer.context.results.get(value)])
        return self.variables.choose(
            value, line, [] if told.endswith("_t") else standing, stem
        )

    def _name_candidate(self, value: Value, name: str, following: Value) -> None:
        """`new_h2` is what `h2` becomes, in the rows that a mask lets go on."""
        choices = following.node.inputs[1:] if following.is_a("where") else []
        for new in choices if value in choices else ():
            is_free = self.variables.preferred.get(new, name) == name
            is_free &= name.startswith(new.hint.removeprefix("new_"))
            if new is not value and new.shape and is_free:
                self.variables.preferred[new] = f"new_{name}"

    def _body(self, names: list[str], lists: list[str]) -> list[ast.stmt]:
        parts = self.end.parts[2:]
        for value, name, part in zip(self.carried, names, parts):
            self._name_candidate(value, name, *part.reads)
        tested = self.writer.liveness.tests[self.statement]
        for value, part in zip(self.carried, parts):
            (following,) = part.reads
            if self.writer.liveness.defined_at.get(following, 0) > tested:
                self.writer.successors.setdefault(following, value)
        lines = self.writer.block(self.statement.inner[1])
        trees = [self._tree(part) for part in parts]
        for name, item in zip(lists, trees[len(names) :]):
            lines.append(ast.Expr(call(f"{name}.append", item)))
        return lines + assignments(names, trees)


def _chained(lines: list[ast.stmt]) -> list[ast.stmt]:
    """`c = h2 = c2 = h`, where several states start from one tensor, and `h, c = h[0], c[0]`."""
    merged: list[ast.stmt] = []
    for line in lines:
        match merged[-1:], line:
            case [ast.Assign(targets, ast.Name(a))], ast.Assign(more, ast.Name(b)) if (
                a == b
            ):
                targets += more
            case [ast.Assign([first], a)], ast.Assign([second], b) if _takes_an_item(
                first, a
            ) and _takes_an_item(second, b):
                merged[-1] = assign(
                    f"{text_of(first)}, {text_of(second)}", together([a, b])
                )
            case _:
                merged.append(line)
    return merged


def _takes_an_item(target: ast.expr, value: ast.expr) -> bool:
    return isinstance(target, ast.Name) and text_of(value) == f"{target.id}[0]"


def _state_name(value: Value) -> str:
    """A decoder runs until all its sequences are finished, and a pyramid over scales."""
    is_tested = any(getattr(user.op, "method", "") == "all" for user in value.users)
    if value.dtype == "bool":
        return "finished" if is_tested else "state"
    if any(isinstance(u.op, Cell) and u.inputs[0] is value for u in value.users):
        return "inputs"
    if all(user.op.is_a("where") for user in value.users) and value.users:
        return "output"  # only repeated where a mask is off
    is_factor = all(
        user.op.is_a("mul", "div") for user in value.users if value in user.inputs
    )
    return "scale" if value.shape == () and is_factor and value.users else "state"
