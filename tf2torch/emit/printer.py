"""Turn steps into expression trees. An op spells its own, which is parsed once."""

from __future__ import annotations

import ast
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tf2torch.emit.numbers import formula_for
from tf2torch.emit.precision import is_counted, products_of_counts
from tf2torch.emit.trees import names_in, parse, substituted, variable
from tf2torch.ir.graph import Return, Value
from tf2torch.ir.op import Code
from tf2torch.ir.symbols import FUNCTIONS, Dim, Expr, Setting
from tf2torch.modules.blocks import is_pointwise, is_sum
from tf2torch.modules.sizes import Formula, formula
from tf2torch.modules.steps import Repeat, Step
from tf2torch.ops.control import Element, LoopEnd, LoopStart, Select, Store
from tf2torch.ops.creation import Fill
from tf2torch.ops.values import scalar_in

# Variables that stand in a tree until its function's names are chosen. All other
# names are ASCII, so none can be taken for one of these.
MARK = "\u01c2"
DEVICE = f"{MARK}device"
FLOAT = f"{MARK}float"  # the module's dtype, which autocast leaves alone
ANY_FLOAT = f"{MARK}any_float"  # that of a tensor at hand, which serves for zeros


class Part:
    """An expression, and the value for which each operand's variable in it stands."""

    def __init__(self, tree: ast.expr, operands: Sequence[Value]) -> None:
        self.tree, self.operands = tree, operands
        self.values = {f"{MARK}{i}": value for i, value in enumerate(operands)}
        self.names = names_in(tree)
        self.reads = [self.values[name] for name in self.names if name in self.values]


class Parts:
    """Makes parts out of pieces of others, by giving every value one variable."""

    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._values: dict[str, Value] = {}

    def read(self, value: Value) -> ast.expr:
        name = self._names.setdefault(value, f"{MARK}value{len(self._names)}")
        self._values[name] = value
        return variable(name)

    def tree(self, part: Part, instead: Mapping[Value, ast.expr]) -> ast.expr:
        trees = {
            name: instead.get(v) or self.read(v) for name, v in part.values.items()
        }
        return substituted(part.tree, trees)

    def part(self, tree: ast.expr) -> Part:
        names = dict.fromkeys(name for name in names_in(tree) if name in self._values)
        trees = {name: variable(f"{MARK}{i}") for i, name in enumerate(names)}
        return Part(substituted(tree, trees), [self._values[name] for name in names])


@dataclass(eq=False)
class Printed(Step):
    # One expression; or those of an `if`, a loop or a `return`.
    parts: list[Part] = field(default_factory=list)
    attribute: str = ""  # its member, as source
    is_exact: bool = False  # whether autocast must leave it alone

    @property
    def needs(self) -> list[Value]:
        """What it reads, and for a loop's element the start of that loop."""
        start = (
            self.node.inputs[1:] if self.node and isinstance(self.op, Element) else []
        )
        return [*(value for part in self.parts for value in part.reads), *start]


def print_steps(steps: Sequence[Step], member: Callable[[Step], str]) -> list[Printed]:
    """`member` gives the source of the attribute that a step uses."""
    made = {value: index for index, step in enumerate(steps) for value in step.results}
    uses = Counter(value for step in steps for value in step.operands)
    printed, exact = [], products_of_counts(steps)
    for step in steps:
        attribute = member(step) if step.member else ""
        if is_sum(step):
            main, skip = step.operands
            if (
                uses[skip] > 1
                and not skip.weight
                and made.get(skip, -1) < made.get(main, -1)
            ):
                step = replace(step, operands=[skip, main])  # x + f(x)
        printed.append(print_step(step, attribute))
        printed[-1].is_exact = step in exact
    return printed


def print_step(step: Step, attribute: str) -> Printed:
    p = _NodePrinter(step)
    texts = p.texts(attribute)
    operands = [*step.operands, *list(p.positions)[len(step.operands) :]]
    parts = [Part(parse(text), operands) for text in texts]
    return Printed(**vars(step), parts=parts, attribute=attribute)


def literal(item: Any) -> str:
    """A Python value as source that is safe inside any expression."""
    if isinstance(item, Code):
        return item.text
    if isinstance(item, tuple | list):
        return _sequence(item, [literal(each) for each in item])
    text = ascii(item)
    if isinstance(item, float) and not math.isfinite(item):
        text = "-" * (item < 0) + f"math.{abs(item)}"
    return f"({text})" if text.startswith("-") else text


def _sequence(like: tuple[Any, ...] | list[Any], items: list[str]) -> str:
    inner = ", ".join(items)
    if isinstance(like, list):
        return f"[{inner}]"
    return f"({inner}{',' * (len(items) == 1)})"


class _NodePrinter:
    """The Printer that ops are given."""

    device = DEVICE

    def __init__(self, step: Step) -> None:
        self.step = step
        self.positions = {value: i for i, value in enumerate(step.originals)}

    def texts(self, attribute: str) -> list[str]:
        op, node, member = self.step.op, self.step.node, self.step.member
        if op is None or isinstance(op, Return | Repeat | LoopStart | LoopEnd):
            operands = [f"{MARK}{slot.position}" for slot in self.step.outline]
            return operands if op else [f"{attribute}({', '.join(operands)})"]
        assert node is not None
        if isinstance(op, Store):
            return [f"{self(node.inputs[0])}.detach().clone()"]
        if isinstance(op, Select):
            return [self(op.condition), *map(self, node.inputs)]
        if member:
            return [op.call(node, self, attribute) if member.layer else attribute]
        is_like = is_pointwise(op, "ones_like", "zeros_like")
        if is_like and node.output.dtype == "float32" and is_counted(node):
            return [f"({op.code(node, self)}).to({FLOAT})"]
        return [op.code(node, self)]

    def __call__(self, item: Any) -> str:
        if isinstance(item, Value):
            if item not in self.positions and (number := scalar_in(item)) is not None:
                return f"torch.tensor({self(number)}, {self.factory(item.dtype)})"
            return f"{MARK}{self.positions.setdefault(item, len(self.positions))}"
        if isinstance(item, Expr):
            return self._text(self._formula(item))
        if isinstance(item, tuple | list):
            return _sequence(item, [self(each) for each in item])
        return literal(item)

    def sizes(self, sizes: Sequence[Dim]) -> str:
        match formulas := [self._formula(size) for size in sizes]:
            case [("size", x, start), _, *_] if formulas == [
                ("size", x, axis) for axis in range(start, x.rank)
            ]:
                return f"{self(x)}.shape{f'[{start}:]' * bool(start)}"
        return self(tuple(sizes))

    def scalar(self, value: Value) -> str:
        number = scalar_in(value)
        is_rounded = isinstance(number, float) and value.dtype == "float32"
        if is_rounded and (text := formula_for(number)):  # type: ignore[arg-type]
            return text
        if isinstance(number, float) and number.is_integer() and abs(number) < 1e4:
            number = int(number)
        return self(value if number is None else number)

    def dtype(self, dtype: str) -> str:
        node = self.step.node
        if dtype != "float32":
            return f"torch.{dtype}"
        is_zeros = node and isinstance(node.op, Fill) and scalar_in(node.inputs[0]) == 0
        return ANY_FLOAT if node and is_zeros and not is_counted(node) else FLOAT

    def factory(self, dtype: str) -> str:
        return f"dtype={self.dtype(dtype)}, device={DEVICE}"

    def _formula(self, size: Dim) -> Formula:
        assert self.step.node is not None
        return formula(size, self.step.node, self.step.size_sources.get)

    def _text(self, item: Formula) -> str:
        match item:
            case ("size", x, axis):
                return f"{self(x)}.shape[{axis}]"
            case (function, *arguments):
                form = "-{}" if function == "negative" else FUNCTIONS[function][1]
                return f"({form.format(*map(self._text, arguments))})"
        return f"self.{item.name}" if isinstance(item, Setting) else self(item)
