"""Write the lines of one function from its steps."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from tf2torch.emit.branches import WIDEST_LINE, write_branch
from tf2torch.emit.expressions import Expressions
from tf2torch.emit.idioms import simplified
from tf2torch.emit.liveness import Liveness
from tf2torch.emit.loops import LoopWriter
from tf2torch.emit.named_sizes import with_named_sizes
from tf2torch.emit.names import all_global_names, global_names
from tf2torch.emit.precision import NARROWED
from tf2torch.emit.printer import ANY_FLOAT, DEVICE, FLOAT, Part, Printed, print_steps
from tf2torch.emit.rolling import rolled
from tf2torch.emit.structure import Block, Structure
from tf2torch.emit.trees import (
    assign,
    assignments,
    call,
    lines_of,
    names_in,
    parse,
    substituted,
    together,
    variable,
)
from tf2torch.emit.variables import Locals
from tf2torch.ir.graph import Return, Value
from tf2torch.modules.steps import Repeat, Step
from tf2torch.ops.control import Select, Store
from tf2torch.ops.recurrent import Recurrent
from tf2torch.patterns.plain.gates import GATES

# Values with these hints are never given a scratch name.
ROLES = frozenset({"h", "c", "new_h", "new_c", "dropout_mask", *GATES.values()})
OF_ONE_CLASS = ("class_boxes", "class_scores")  # beside the boxes and scores of all


@dataclass(frozen=True)
class Context:
    """What a function needs to know of the module around it."""

    member: Callable[[Step], str]  # the attribute that a step uses, as source
    hint: Callable[[Step, Value], str]  # a name for a value that lives on
    arguments: Mapping[Value, str]
    results: Mapping[Value, str] = field(default_factory=dict)
    result_class: str = ""  # wraps several results
    some_weight: str | None = None  # a float32 tensor of the module, as source


def is_opaque(weight: str) -> bool:
    """Type checkers see through neither a container's items nor nn.LSTM's attributes."""
    return bool(re.search(r"\[|_l\d+(_reverse)?\b", weight))


def function_lines(steps: list[Step], context: Context) -> list[str]:
    return written(polished(print_steps(steps, context.member), {}), context)[0]


def polished(steps: list[Printed], hints: Mapping[Value, str]) -> list[Printed]:
    """The same computation with idioms, loops for its repeats, and named sizes."""
    return with_named_sizes(rolled(_with_gates_in_order(simplified(steps)), hints))


def _with_gates_in_order(steps: list[Printed]) -> list[Printed]:
    """Each gate right after the cut that gives its share."""
    gates = {
        step.needs[0]: step
        for step in steps
        if len(step.needs) == 1 == len(step.results)
        and GATES.get(step.needs[0].hint) == step.results[0].hint
    }
    ordered = (each for s in steps for each in (s, *map(gates.get, s.results)) if each)
    return list(dict.fromkeys(ordered))


def written(
    steps: list[Printed], context: Context
) -> tuple[list[str], Mapping[Value, str]]:
    """The lines, and the variable that each value has in them."""
    # An argument keeps its name, so a helper of that name goes by an alias.
    hidden = (all_global_names() - global_names()) & set(context.arguments.values())
    helpers = {name: variable(f"{name}_") for name in hidden}
    for step in steps if helpers else ():
        step.parts = [
            Part(substituted(p.tree, helpers), p.operands) for p in step.parts
        ]
    structure = Structure(steps)
    writer = Writer(structure, context, context.arguments)
    lines = writer.lines()
    if all(len(line) <= WIDEST_LINE for line in lines):
        return lines, writer.variables.names
    # What is inlined decides the names, and the names decide what fits on a line.
    writer = Writer(structure, context, writer.variables.names)
    return writer.lines(), writer.variables.names


class Writer:
    def __init__(
        self, structure: Structure, context: Context, likely_names: Mapping[Value, str]
    ) -> None:
        self.context, self.structure = context, structure
        self.dtype = self._module_dtype()
        # It is read once, before an activation can take the name of its tensor.
        reads = sum(
            p.names.count(FLOAT) for step in structure.steps for p in step.parts
        )
        is_inline = bool(context.some_weight) and not is_opaque(self.dtype or "")
        self.names_dtype = bool(self.dtype) and reads > is_inline
        self.names_dtype &= "dtype" not in context.arguments.values()
        spelled = "dtype" if self.names_dtype else self.dtype or "x.dtype"
        self.expressions = Expressions(structure, likely_names, spelled)
        self.liveness = Liveness(structure.top, self.expressions)
        self.last_use = self.liveness.last_use
        self.variables = Locals(
            self.liveness.defined_at,
            self.last_use,
            context.results,
            [context.result_class, "dtype"],
        )
        for value, name in context.arguments.items():
            self.variables.bind(value, name)
        self.reserved: dict[str, int] = {}  # by open loops, until these lines
        self.successors: dict[Value, Value] = {}  # the variable that each goes into
        self._in_loop = False

    def _module_dtype(self) -> str | None:
        """A dtype that follows `.double()` and ignores autocast. None if any will do."""
        source, steps = self.context.some_weight, self.structure.steps
        if source is None and any(isinstance(step.op, NARROWED) for step in steps):
            arguments = self.context.arguments.items()
            source = next((n for v, n in arguments if v.dtype == "float32"), None)
        return source and f"{source}.dtype"

    def lines(self) -> list[str]:
        first = f"dtype = {self.dtype}"
        if is_opaque(self.dtype or ""):
            first = f"dtype: torch.dtype = {self.dtype}  # type: ignore"
        return [first] * self.names_dtype + lines_of(self.block(self.structure.top))

    def block(self, block: Block) -> list[ast.stmt]:
        lines = []
        for statement in self.liveness.shown(block):
            step, line = statement.steps[0], self.liveness.spans[statement][0]
            if statement.is_loop:
                lines += LoopWriter(self, statement).lines()
            elif isinstance(step.op, Select):
                lines += write_branch(self, statement)
            elif isinstance(step.op, Repeat):
                lines += self._repeat(step, line)
            elif step.is_exact:
                device = self._like(step.parts[0], line)[DEVICE]
                off = ast.withitem(
                    parse(f"torch.autocast({device}.type, enabled=False)")
                )
                lines.append(ast.With([off], [self._plain(step, line)]))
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

    def tree(self, part: Part, line: int) -> ast.expr:
        """A part with names for its operands, and for its dtype and device."""

        tree = self.expressions.tree(part, self.variables.names)
        if {FLOAT, ANY_FLOAT, DEVICE}.isdisjoint(names := names_in(tree)):
            return tree
        like = self._like(part, line, ANY_FLOAT in names)
        return substituted(tree, {name: parse(text) for name, text in like.items()})

    def _like(self, part: Part, line: int, is_zeros: bool = False) -> dict[str, str]:
        """The dtype and the device of a tensor that is at hand."""
        leaves, names = list(self.expressions.leaves(part)), self.variables.names
        tensors = [
            v for v in (*leaves, *self.variables.bound.values()) if v.kind == "tensor"
        ]
        # In a loop, a name that is done with may hold something else by now.
        since = line if self._in_loop else 0
        lasting = (
            v for v in tensors if v in leaves or self.last_use.get(v, 0) >= since
        )
        floats = [names[v] for v in lasting if v.dtype == "float32"]
        floats += filter(None, [self.context.some_weight])
        anywhere = [*floats, *(names[value] for value in tensors)]
        at_hand = f"{floats[0]}.dtype" if floats else "torch.float32"
        if is_zeros:
            anywhere = floats[:1] or anywhere  # which gives `x.new_zeros`
        given = {names[v] for v in (*leaves, *self.context.arguments) if v in names}
        nearest = min(anywhere, key=lambda n: len(n) - 12 * (n in given), default=None)
        return {
            ANY_FLOAT: at_hand,
            FLOAT: "dtype" if self.names_dtype else self.dtype or at_hand,
            DEVICE: f"{nearest}.device" if nearest else "None",
        }

    def name(self, step: Printed, value: Value, line: int) -> str:
        carried = self.successors.get(value)
        if carried and self.last_use.get(carried, 0) <= line:
            name = self.variables.names[carried]
            return self.variables.bind(value, name, self.reserved[name])
        parts = map(self.expressions.leaves, step.parts)
        hint = value.hint or self.context.hint(step, value)
        if hint in OF_ONE_CLASS:
            return self.variables.choose(value, line, [], hint)
        is_main = isinstance(step.op, Recurrent) or (not step.op and hint == "hidden")
        alone = len(step.results) == 1 or (is_main and not value.index)
        alone &= value.hint not in ROLES
        return self.variables.assign(value, line, itertools.chain(*parts), hint, alone)

    def _plain(self, step: Printed, line: int) -> ast.stmt:
        trees = [self.tree(part, line) for part in step.parts]
        if isinstance(step.op, Return):
            wrapper = self.context.result_class
            return ast.Return(call(wrapper, *trees) if wrapper else together(trees))
        if isinstance(step.op, Store):
            return assign(step.attribute, trees[0])
        targets = [
            self.name(step, value, line) if value in self.last_use else "_"
            for value in step.results
        ]
        if isinstance(step.op, Recurrent):
            targets = step.op.nested(targets)
        return assign(", ".join(targets), trees[0])

    def _repeat(self, step: Printed, line: int) -> list[ast.stmt]:
        first, *others = (self.tree(part, line) for part in step.parts)
        (source,), (result, *lists) = step.parts[0].reads, step.results
        shared = any(source in part.reads for part in step.parts[1:])
        name = self.variables.names.get(source)
        if name and not shared and self.variables.is_free(name, result, line):
            self.variables.bind(result, name)
        else:
            # The other arguments are read on every pass, so their names are not free.
            hint = self.context.hint(step, result)
            read = map(self.expressions.leaves, step.parts[1:])
            taken = {self.variables.names[value] for value in itertools.chain(*read)}
            is_free = "x" not in taken and self.variables.is_free("x", result, line)
            name = self.variables.choose(
                result, line if is_free else line - 1, ["x", "y"], hint
            )
        targets, starts, appends = [name], assignments([name], [first]), []
        for items in lists:
            stem = self.context.hint(step, items) if items in self.last_use else None
            # Taken a line early, since what this line reads is read on every pass.
            item = stem and self.variables.choose(
                Value(items.node, 0, result.type), line - 1, [], stem, line + 1
            )
            targets.append(item or "_")
            if item:
                kept = self.variables.choose(items, line - 1, [], f"all_{item}")
                starts.append(assign(kept, parse("[]")))
                appends.append(ast.Expr(call(f"{kept}.append", variable(item))))
        body = [
            assign(", ".join(targets), call("layer", variable(name), *others)),
            *appends,
        ]
        return [*starts, ast.For(variable("layer"), parse(step.attribute), body, [])]
