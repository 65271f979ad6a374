"""The ops on strings, and what their functions share."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ops.registry import LiftT, Registration, Registry
from tf2torch.tfgraph.nodes import op_definition

# The dtype of a `Strings` object. The module's own ops refuse the dtype "string".
TEXT = "text"
_lifts: dict[str, tuple[Any, str]] = {}


def text_op(op: str) -> str:
    """What an op is called where it works on strings."""
    return op if ">" in op else f"text>{op}"


def lifts_text(*ops: str, attrs: str = "") -> Callable[[LiftT], LiftT]:
    """Register a function that honours, or refuses, each attribute that TensorFlow defines.

    `attrs` names those of an op that a rewrite has made.
    """

    def register(lift: LiftT) -> LiftT:
        _lifts.update(dict.fromkeys(ops, (lift, attrs)))
        return lift

    return register


@functools.cache
def text_ops() -> Registry:
    for module in ("moving", "strings", "ids"):
        importlib.import_module(f"tf2torch.features.ops.{module}")
    ops = {}
    # Not when they register, since an import must not load TensorFlow.
    for op, (lift, attrs) in _lifts.items():
        defined = getattr(op_definition(op), "attr", ())
        known = frozenset({"Tout", *attrs.split(), *(each.name for each in defined)})
        ops[text_op(op)] = Registration(lift, known, "", lift.__module__)
    return ops


@dataclass(frozen=True)
class Spelled(Op):
    """An expression of its inputs and then of its literals, which stand for the `{}`."""

    form: str
    literals: tuple[Any, ...]
    types: tuple[Type, ...]

    def infer(self, node: Node) -> tuple[Type, ...]:
        return self.types

    def code(self, node: Node, p: Printer) -> str:
        return self.form.format(*map(p, (*node.inputs, *self.literals)))


@dataclass(frozen=True)
class Texts(Op):
    """A few constant strings."""

    items: tuple[str, ...]
    shape: tuple[int, ...]

    def infer(self, node: Node) -> Type:
        return Type(TEXT, self.shape)

    def code(self, node: Node, p: Printer) -> str:
        shape = "" if len(self.shape) == 1 else f", {p(self.shape)}"
        return f"Strings({p(list(self.items))}{shape})"


def spelled(form: str, result: Type, *operands: Any, hint: str = "") -> Value:
    """Operands that are no values are printed as literals, and so stay data."""
    return spelled_many(form, [result], *operands, hints=[hint])[0]


def spelled_many(
    form: str, types: list[Type], *operands: Any, hints: list[str]
) -> list[Value]:
    values = [x for x in operands if isinstance(x, Value)]
    literals = tuple(x for x in operands if not isinstance(x, Value))
    numbers = iter(range(len(values))), iter(range(len(values), len(operands)))
    fields = [f"{{{next(numbers[not isinstance(x, Value)])}}}" for x in operands]
    op = Spelled(form.format(*fields), literals, tuple(types))
    results = values[0].node.graph.add_node(op, *values).outputs
    for value, hint in zip(results, hints):
        value.hint = hint
    return results


def text_in(value: Value) -> str | None:
    """The string that a constant scalar holds."""
    op = value.made_by(Texts)
    return op.items[0] if op and not op.shape else None


def constant_text(value: Value, what: str) -> str:
    if (text := text_in(value)) is None:
        raise Unsupported(f"its {what} must be one constant string")
    return text


def or_text(value: Value) -> Value | str:
    """A constant scalar as a plain `str`, for a function that takes either."""
    text = text_in(value)
    return value if text is None else text
