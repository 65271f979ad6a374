"""Write each module's class."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tf2torch.emit.constructors import (
    argument_text,
    call_text,
    layer_arguments,
    signature,
    tensor_arguments,
)
from tf2torch.emit.expressions import tidy
from tf2torch.emit.function import Context, function_lines
from tf2torch.emit.members import Entry, entries, walk
from tf2torch.emit.names import snake_case
from tf2torch.emit.steps import Body, Member, Step
from tf2torch.ir.graph import Value
from tf2torch.ir.symbols import TRAINING_SYMBOL, Setting
from tf2torch.ir.weights import Weight


@dataclass(frozen=True)
class Method:
    name: str
    parameters: list[str]
    returns: str
    lines: list[str]


@dataclass(frozen=True)
class Class:
    name: str
    methods: list[Method]
    base: str = "nn.Module"


def root_class(
    name: str,
    body: Body,
    arguments: Mapping[Value, str],
    results: Sequence[tuple[Value, str]],
    result_class: str,
) -> Class:
    stored = entries(body)
    nodes = (step.node for step in body.steps if step.node)
    symbols = {
        s
        for node in nodes
        for x in (node, *(v.node for v in node.inputs))
        for e in x.op.exprs()
        for s in e.symbols
    }
    settings = sorted(
        s for s in symbols if isinstance(s, Setting) and s is not TRAINING_SYMBOL
    )
    floats = (f"self.{e.key}" for e in stored if e.weight.dtype == "float32")
    context = Context(
        lambda step: f"self.{step.member.name}" if step.member else "",
        value_hint,
        arguments,
        dict(results) if result_class else {},
        result_class,
        next(floats, None),
    )
    forward = function_lines(body.steps, context)
    lines = ["super().__init__()"]
    lines += [
        f"self.{s.name} = {s.name}"
        for s in settings
        if any(f"self.{s.name}" in line for line in forward)
    ]
    lines += [_assignment(member) for member in body.members]
    lines += _tying(stored) + _freezing(body, stored)
    methods = [
        Method(
            "__init__",
            [f"{s.name}: float = {s.default}" for s in settings],
            "None",
            lines,
        ),
        Method(
            "forward",
            [f"{name}: Tensor" for name in arguments.values()],
            result_class or "Tensor",
            forward,
        ),
    ]
    if state := [path for path, member in walk(body) if member.is_state]:
        resets = [f"self.{path} = torch.zeros_like(self.{path})" for path in state]
        methods.append(Method("reset_state", [], "None", resets))
    return Class(name, methods)


def value_hint(step: Step, value: Value) -> str:
    if value.kind == "list":
        return "outputs"
    if value.kind == "number":
        return (
            "flag"
            if value.dtype == "bool"
            else "count" if value.dtype.startswith("int") else "number"
        )
    if step.member and step.member.name:
        return step.member.name
    return snake_case(step.op.kind if step.op else "x")


def _assignment(member: Member) -> str:
    if layer := member.layer:
        text = call_text(layer.kind, signature(layer.kind), layer_arguments(layer))
    else:
        form, arguments = tensor_arguments(member)
        text = form.format(
            **{key: argument_text(value) for key, value in arguments.items()}
        )
    return f"self.{member.name}{': Tensor' * member.is_state} = {tidy(text)}"


def _tying(stored: Sequence[Entry]) -> list[str]:
    """One TensorFlow variable in two places stays one parameter."""
    first: dict[Weight, Entry] = {}
    lines = []
    for entry in sorted(stored, key=lambda entry: entry.member.layer is None):
        if entry.trainable and entry.weight.sources:
            owner = first.setdefault(entry.weight, entry)
            lines += [f"self.{entry.key} = self.{owner.key}"] * (owner is not entry)
    return lines


def _freezing(body: Body, stored: Sequence[Entry]) -> list[str]:
    return [
        f"self.{e.key}.requires_grad_(False)"
        for e in stored
        if e.is_parameter and not e.trainable
    ]
