"""Split a long `forward` into a method for each of its loops or branches."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from tf2torch.emit.tracing import STAGE_PREFIX
from tf2torch.emit.trees import as_test

LONGEST_FORWARD = 40  # lines
SHORTEST_STAGE = 5
MOST_PORTS = 8


@dataclass(frozen=True)
class Method:
    name: str
    parameters: list[str]
    returns: str
    lines: list[str]


def tensors_type(count: int) -> str:
    return "Tensor" if count == 1 else f"tuple[{', '.join(['Tensor'] * count)}]"


def in_stages(
    forward: Method, tensors: Collection[str], taken: Collection[str]
) -> list[Method]:
    """`tensors` are the locals that may go in and out. `taken` are the class's attributes."""
    if len(forward.lines) <= LONGEST_FORWARD:
        return [forward]
    function = _Function(forward.lines)
    stages = {
        i: name for i, s in enumerate(function.statements) if (name := _stage_name(s))
    }
    arguments = [parameter.partition(":")[0] for parameter in forward.parameters]
    is_plain = len(set(stages.values()).difference(taken)) == len(stages) > 1
    # A variable that only some paths assign cannot be handed on.
    order = list(dict.fromkeys([*arguments, *_names(function.statements, ast.Store)]))
    if not is_plain or not function.live[0].isdisjoint(order[len(arguments) :]):
        return [forward]
    bounds = pairwise([*stages, len(function.statements) - 1])
    stops = [
        min(
            range(b, a, -1),
            key=lambda i: len(function.live[i].intersection(order) - {"dtype"}),
        )
        for a, b in bounds
    ]
    lines, methods, done = [], [], 0
    for (place, name), stop in zip(stages.items(), stops):
        start = function.after_shared(done, place, stop)
        own = function.statements[start:stop]
        written, read = set(_names(own, ast.Store)), set(_names(own, ast.Load))
        inputs = [n for n in order if n in function.live[start] & (read | written)]
        results = [n for n in order if n in function.live[stop] & written]
        first = function.dtype_line if "dtype" in inputs else []
        inputs = [n for n in inputs if not (first and n == "dtype")]
        ports = {*inputs, *results}
        if not results or len(ports) > MOST_PORTS or ports.difference(tensors):
            return [forward]
        body = [
            *first,
            *function.text(start, stop - 1),
            *function.ending(stop - 1, results),
        ]
        body = _unnumbered(body, written - set(inputs), set(order))
        parameters = [f"{n}: Tensor" for n in inputs]
        methods.append(Method(name, parameters, tensors_type(len(results)), body))
        lines += function.text(done, start)
        lines.append(f"{', '.join(results)} = self.{name}({', '.join(inputs)})")
        done = stop
    lines += function.text(done, len(function.statements))
    if function.dtype_line and "dtype" not in _names(_parsed(lines), ast.Load):
        del lines[0]
    return [replace(forward, lines=lines), *methods]


class _Function:
    def __init__(self, lines: list[str]) -> None:
        self.lines = "\n".join(lines).split("\n")
        self.statements = _parsed(lines)
        self.ends = [0, *(statement.end_lineno or 0 for statement in self.statements)]
        self.dtype_line = [
            line for line in lines[:1] if re.match(r"dtype\b.*= self\.", line)
        ]
        self.live = [set[str]()]  # before each statement, and after the last
        for statement in reversed(self.statements):
            needed, assigned = _flow([statement])
            self.live.append(needed | (self.live[-1] - assigned))
        self.live.reverse()

    def text(self, start: int, stop: int) -> list[str]:
        return self.lines[self.ends[start] : self.ends[stop]]

    def ending(self, place: int, results: list[str]) -> list[str]:
        """A method's last statement and its `return`. A short `else` returns early."""
        last, lines = self.statements[place], self.text(place, place + 1)
        closing = f"return {', '.join(results)}"
        if isinstance(last, ast.If) and (other := _returned(last.orelse, results)):
            start = self.ends[place] + 1
            taken = lines[
                last.body[0].lineno
                - start : (last.body[-1].end_lineno or 0)
                - start
                + 1
            ]
            test = ast.unparse(as_test(last.test, negated=True))
            test = re.sub(r"^not (\w+\.shape\[\d\]) > 0$", r"\1 == 0", test)
            return [
                f"if {test}:",
                f"    {other}",
                *(line[4:] for line in taken),
                closing,
            ]
        return [line] if (line := _returned([last], results)) else [*lines, closing]

    def after_shared(self, start: int, stage: int, stop: int) -> int:
        """Past the first statements, where they make what later stages read too."""
        for place in range(start, stage):
            written = set(_names([self.statements[place]], ast.Store))
            changed = _names(self.statements[place + 1 : stop], ast.Store)
            is_dtype = place < len(self.dtype_line)
            if not is_dtype and not written.difference(changed) & self.live[stop]:
                return place
        return stage


def _returned(statements: Sequence[ast.stmt], results: list[str]) -> str | None:
    """One line in place of these, if they only assign each result and read no other."""
    values = [
        s.value
        for s in statements
        if isinstance(s, ast.Assign) and isinstance(s.targets[0], ast.Name)
    ]
    if _names(statements, ast.Store) != results or len(values) != len(statements):
        return None
    if not set(results[:-1]).isdisjoint(_names(values, ast.Load)):
        return None
    return f"return {', '.join(map(ast.unparse, values))}"


def _parsed(lines: Sequence[str]) -> list[ast.stmt]:
    return ast.parse("\n".join(lines)).body


def _names(trees: Iterable[ast.AST], use: type[ast.expr_context]) -> list[str]:
    names = (n for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, use)]


def _flow(statements: Sequence[ast.stmt]) -> tuple[set[str], set[str]]:
    """The names that may be read before they are assigned, and those that surely are assigned."""
    needed, assigned = set[str](), set[str]()
    for statement in statements:
        match statement:
            case ast.If(test, taken, other):
                (a, first), (b, second) = _flow(taken), _flow(other)
                reads, writes = {*_names([test], ast.Load), *a, *b}, first & second
            case ast.While(test, body):
                reads, writes = {*_names([test], ast.Load), *_flow(body)[0]}, set()
            case ast.For(target, items, body):
                inner = _flow(body)[0].difference(_names([target], ast.Store))
                reads, writes = {*_names([items], ast.Load), *inner}, set()
            case ast.AugAssign():
                reads, writes = set(_names([statement], ast.expr_context)), set()
            case _:
                reads = set(_names([statement], ast.Load))
                writes = set(_names([statement], ast.Store))
        needed |= reads - assigned
        assigned |= writes
    return needed, assigned


def _stage_name(statement: ast.stmt) -> str | None:
    """A long loop or branch is named for the first module that it calls."""
    length = (statement.end_lineno or 0) - statement.lineno
    for node in ast.walk(statement) if length >= SHORTEST_STAGE else ():
        match node:
            case ast.Call(ast.Attribute(ast.Name("self"), member)):
                return STAGE_PREFIX + member
    return None


def _unnumbered(lines: list[str], own: set[str], known: set[str]) -> list[str]:
    """`kept` for `kept2`, where the other is now in another method."""
    used = set(_names(_parsed(lines), ast.expr_context))
    for name in sorted(own):
        if (stem := name.rstrip("0123456789")) in known - used:
            used.add(stem)
            lines = [
                re.sub(rf"(?<![\w.'\"]){name}\b(?!=)", stem, line) for line in lines
            ]
    return lines
