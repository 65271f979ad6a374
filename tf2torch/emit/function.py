"""Write the lines of one function from its steps."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from tf2torch.emit.branches import WIDEST_LINE, branch_lines
from tf2torch.emit.expressions import Expressions, tidy
from tf2torch.emit.lines import assignments, indented, with_new_methods
from tf2torch.emit.liveness import Liveness
from tf2torch.emit.loops import LoopWriter
from tf2torch.emit.steps import DEVICE, FLOAT, Repeat, Step
from tf2torch.emit.structure import Block, Structure
from tf2torch.emit.variables import Locals
from tf2torch.ir.graph import Return, Value
from tf2torch.ops.control import Select, Store
from tf2torch.ops.recurrent import Recurrent

# Values with these hints are never given a scratch name.
ROLES = frozenset({"h", "c", "new_h", "new_c", "dropout_mask"})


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
    structure = Structure(steps)
    writer = Writer(structure, context, context.arguments)
    lines = writer.block(structure.top)
    if all(len(line) <= WIDEST_LINE for line in lines):
        return lines
    # What is inlined decides the names, and the names decide what fits on a line.
    return Writer(structure, context, writer.variables.names).block(structure.top)


class Writer:
    def __init__(
        self, structure: Structure, context: Context, likely_names: Mapping[Value, str]
    ) -> None:
        self.context = context
        floats = (n for v, n in context.arguments.items() if v.dtype == "float32")
        dtype = f"{next(floats, context.some_weight)}.dtype"
        self.expressions = Expressions(structure, context.member, likely_names, dtype)
        self.liveness = Liveness(structure.top, self.expressions)
        self.last_use = self.liveness.last_use
        self.variables = Locals(
            self.liveness.defined_at,
            self.last_use,
            context.results,
            [context.result_class],
        )
        for value, name in context.arguments.items():
            self.variables.bind(value, name)
        self.reserved: dict[str, int] = {}  # by open loops, until these lines
        self.successors: dict[Value, Value] = {}  # the variable that each goes into
        self._in_loop = False

    def block(self, block: Block) -> list[str]:
        lines = []
        for statement in self.liveness.shown(block):
            step, line = statement.steps[0], self.liveness.spans[statement][0]
            if statement.is_loop:
                lines += LoopWriter(self, statement).lines()
            elif isinstance(step.op, Select):
                lines += branch_lines(self, statement)
            elif isinstance(step.op, Repeat):
                lines += self._repeat(step, line)
            else:
                lines.append(self._plain(step, line))
        return lines

    @contextmanager
    def sometimes(self) -> Iterator[None]:
        """Around lines that may not run, so that nothing relies on what they assign."""
        before = dict(self.variables.bound)
        yield
        after = self.variables.bound
        self.variables.bound = {n: v for n, v in before.items() if after.get(n) is v}

    @contextmanager
    def repeating(self) -> Iterator[None]:
        """Around lines that may run after the lines below them."""
        was_in_loop, self._in_loop = self._in_loop, True
        yield
        self._in_loop = was_in_loop

    def text(self, step: Step, part: str, line: int) -> str:
        text = self.expressions.text(step, part, self.variables.names.__getitem__)
        if DEVICE in text or FLOAT in text:
            leaves = list(self.expressions.leaves(step, part))
            tensors = [
                value
                for value in (*leaves, *self.variables.bound.values())
                if value.kind == "tensor"
            ]
            # In a loop, a name that is done with may hold something else by now.
            lasting = [
                value
                for value in tensors
                if not self._in_loop
                or value in leaves
                or self.last_use.get(value, 0) >= line
            ]
            floats = [self.variables.names[v] for v in lasting if v.dtype == "float32"]
            floats += filter(None, [self.context.some_weight])
            anywhere = [*floats, *(self.variables.names[value] for value in tensors)]
            dtype = f"{floats[0]}.dtype" if floats else "torch.float32"
            text = text.replace(FLOAT, dtype)
            text = text.replace(DEVICE, f"{anywhere[0]}.device" if anywhere else "None")
            text = with_new_methods(text)
        return tidy(text)

    def name(self, step: Step, value: Value, line: int) -> str:
        variable = self.successors.get(value)
        if variable and self.last_use.get(variable, 0) <= line:
            name = self.variables.names[variable]
            return self.variables.bind(value, name, self.reserved[name])
        parts = (self.expressions.leaves(step, part) for part in step.parts)
        hint = self.context.hint(step, value)
        alone = len(step.results) == 1 or (
            isinstance(step.op, Recurrent) and not value.index
        )
        alone &= value.hint not in ROLES
        return self.variables.assign(value, line, itertools.chain(*parts), hint, alone)

    def _plain(self, step: Step, line: int) -> str:
        texts = [self.text(step, part, line) for part in step.parts]
        if isinstance(step.op, Return):
            joined, wrapper = ", ".join(texts), self.context.result_class
            return f"return {wrapper}({joined})" if wrapper else f"return {joined}"
        if isinstance(step.op, Store):
            return f"{self.context.member(step)} = {texts[0]}"
        targets = [
            self.name(step, value, line) if value in self.last_use else "_"
            for value in step.results
        ]
        if isinstance(step.op, Recurrent):
            targets = step.op.nested(targets)
        return f"{', '.join(targets)} = {texts[0]}"

    def _repeat(self, step: Step, line: int) -> list[str]:
        first, *others = (self.text(step, part, line) for part in step.parts)
        (source,), (result,) = step.reads(step.parts[0]), step.results
        shared = any(source in step.reads(part) for part in step.parts[1:])
        name = self.variables.names.get(source)
        if name and not shared and self.variables.is_free(name, result, line):
            self.variables.bind(result, name)
        else:
            # The other arguments are read on every pass, so their names are not free.
            hint = self.context.hint(step, result)
            read = (self.expressions.leaves(step, part) for part in step.parts[1:])
            taken = {self.variables.names[value] for value in itertools.chain(*read)}
            is_free = "x" not in taken and self.variables.is_free("x", result, line)
            name = self.variables.choose(
                result, line if is_free else line - 1, ["x", "y"], hint
            )
        call = f"{name} = layer({', '.join([name, *others])})"
        loop = [f"for layer in {self.context.member(step)}:", *indented([call])]
        return assignments([name], [first]) + loop
