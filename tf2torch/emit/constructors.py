"""The expressions that construct layers and tensors."""

from __future__ import annotations

import functools
import importlib
import inspect
import itertools
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tf2torch.emit.definitions import definitions
from tf2torch.emit.printer import literal
from tf2torch.ir.dtypes import FLOATS, python_number
from tf2torch.ir.op import Code, Layer
from tf2torch.ir.symbols import Expr, Setting
from tf2torch.modules.members import is_literal
from tf2torch.modules.steps import Member

REQUIRED = inspect.Parameter.empty
SHORTEST_COMPREHENSION = 3
LONGEST_PROGRESSION = 64
LONGEST_TUPLE = 8
# At zero, these would make a module that is not yet loaded give NaN, or raise.
_FACTORS = ("scale", "std", "anchor_heights", "anchor_widths")
# These take *args, and document the parameters of their base class.
_RECURRENT = {"nn.LSTM", "nn.GRU", "nn.RNN"}

_SELF_EVIDENT = re.compile(
    r"(?!start|stop|count|scale|stride|anchors|num_anchors|grid|row).*"
)


@functools.cache
def signature(kind: str) -> dict[str, Any]:
    """The parameters of a layer's class, each with its default or REQUIRED."""
    from torch import nn

    if kind in _RECURRENT:
        defaults = _defaults(nn.RNNBase) | {"nonlinearity": "tanh"}
        return {name: value for name, value in defaults.items() if name != "mode"}
    if kind.startswith("nn."):
        return _defaults(getattr(nn, kind[3:]))
    layer = getattr(importlib.import_module(definitions()[kind].module), kind)
    if "options" not in (own := _defaults(layer)):
        return own
    # It passes the rest on to its base class, and takes its own by keyword.
    return _defaults(layer.__base__) | {
        k: None if v is REQUIRED else v for k, v in own.items()
    }


def _defaults(layer: type) -> dict[str, Any]:
    return {name: p.default for name, p in inspect.signature(layer).parameters.items()}


def layer_arguments(layer: Layer) -> dict[str, Any]:
    arguments = dict(layer.arguments)
    dtypes = {w.dtype for w in layer.parameters.values() if w.dtype in FLOATS} - {
        "float32"
    }
    if dtypes:
        arguments["dtype"] = Code(f"torch.{min(dtypes)}")
    return arguments


def argument_text(value: Any) -> str:
    if isinstance(value, Expr):
        assert isinstance(value.atom, Setting)
        return value.atom.name
    return literal(value)


@dataclass(frozen=True)
class Construct:
    """A call that makes an attribute."""

    kind: str  # a class; or, for a tensor, source with a field for each argument
    role: str
    defaults: Mapping[str, Any]
    arguments: Mapping[str, Any]
    children: Sequence[Construct] = ()  # of a container
    is_tensor: bool = False

    def outline(self) -> Hashable:
        return self.kind, tuple(child.outline() for child in self.children)

    def text(self) -> str:
        if self.is_tensor:
            return self.kind.format(
                **{k: argument_text(v) for k, v in self.arguments.items()}
            )
        if self.children:
            return self._container_text()
        names = list(self.defaults)
        given = {
            k: v
            for k, v in self.arguments.items()
            if v != self.defaults.get(k, REQUIRED)
        }
        if (
            list(given) == names[:1]
            and self.kind.startswith("nn.")
            and "inplace" not in given
        ):
            return f"{self.kind}({argument_text(*given.values())})"
        required = [
            name for name in names if name in given and self.defaults[name] is REQUIRED
        ]
        if self.role == "block":  # a bare bound or factor would say nothing
            required = list(itertools.takewhile(_SELF_EVIDENT.fullmatch, required))
        texts = [argument_text(given[name]) for name in required]
        texts += [
            f"{k}={argument_text(v)}" for k, v in given.items() if k not in required
        ]
        return f"{self.kind}({', '.join(texts)})"

    def _container_text(self) -> str:
        if self.kind == "nn.ModuleList" and (listed := _over_a_tuple(self.children)):
            return f"{self.kind}({listed})"
        runs, done = [], 0  # each a comprehension, or else one item
        while done < len(self.children):
            count, formula = _progression(self.children, done)
            if count < SHORTEST_COMPREHENSION:
                count, formula = 1, self.children[done]
            counter = "_" if formula == self.children[done] else "i"
            loop = f"[{formula.text()} for {counter} in range({count})]"
            runs.append(("*", loop) if count > 1 else ("", formula.text()))
            done += count
        items = ", ".join(star + text for star, text in runs)
        if self.kind == "nn.ModuleList":
            items = runs[0][1] if len(runs) == 1 and runs[0][0] else f"[{items}]"
        return f"{self.kind}({items})"


def _over_a_tuple(items: Sequence[Construct]) -> str | None:
    """A comprehension, where the items differ in one argument and follow no formula."""
    first = items[0]
    if len({item.outline() for item in items}) > 1 or first.children or first.is_tensor:
        return None
    columns = {
        name: [item.arguments.get(name) for item in items] for name in first.arguments
    }
    varying = [
        name for name, values in columns.items() if values.count(values[0]) < len(items)
    ]
    is_irregular = len(items) > SHORTEST_COMPREHENSION and _progression(items, 0)[0] < 2
    if len(varying) != 1 or not is_irregular or len(items) > LONGEST_TUPLE:
        return None
    (name,) = varying
    if not all(type(value) is int for value in columns[name]):
        return None
    formula = replace(first, arguments={**first.arguments, name: Code("n")})
    return f"[{formula.text()} for n in {tuple(columns[name])}]"


def _progression(children: Sequence[Construct], start: int) -> tuple[int, Construct]:
    """How many items from `start` follow one formula in `i`, and that formula."""
    first = children[start]
    items = children[start : start + LONGEST_PROGRESSION]
    following = (children[index] for index in range(start, len(children)))
    count = sum(1 for _ in itertools.takewhile(first.__eq__, following))
    is_short = len(items) <= SHORTEST_COMPREHENSION
    if count > 1 or is_short or items[1].outline() != first.outline():
        return count, first
    rules: dict[str, tuple[str, Callable[[int], int]]] = {}
    for name, a in first.arguments.items():
        b, c = (item.arguments.get(name) for item in items[1:3])
        if a != b and type(a) is type(b) is int:
            line = range(a, a + (b - a) * len(items), b - a)
            rules[name] = f"{a} + {b - a} * i", line.__getitem__
            if (b, c) == (2 * a, 4 * a):
                rules[name] = "2**i" if a == 1 else f"{a} * 2**i", a.__lshift__

    def fits(index: int) -> bool:
        values = {name: rule(index) for name, (_, rule) in rules.items()}
        return items[index] == replace(first, arguments={**first.arguments, **values})

    count = sum(1 for _ in itertools.takewhile(fits, range(len(items))))
    formulas = {name: Code(text) for name, (text, _) in rules.items()}
    # Three items can fall in line by chance.
    return count if count > SHORTEST_COMPREHENSION else 1, replace(
        first, arguments={**first.arguments, **formulas}
    )


def construct_of(member: Member) -> Construct:
    if layer := member.layer:
        return Construct(
            layer.kind, member.role, signature(layer.kind), layer_arguments(layer)
        )
    form, arguments = tensor_arguments(member)
    return Construct(form, member.role, {}, arguments, is_tensor=True)


def tensor_arguments(member: Member) -> tuple[str, dict[str, Any]]:
    """The source of a tensor attribute, with a field for each argument."""
    weight = member.tensor
    assert weight is not None
    dtype = "" if weight.dtype == "float32" else f", dtype=torch.{weight.dtype}"
    sizes = {f"size{axis}": size for axis, size in enumerate(weight.shape)}
    shape = ", ".join(f"{{{name}}}" for name in sizes) or "()"
    if not is_literal(member):
        holder = "Parameter" if weight.trainable and not member.is_state else "Buffer"
        is_factor = member.is_keyed and weight.is_constant and member.role in _FACTORS
        fill = "ones" if is_factor else "zeros"
        return f"nn.{holder}(torch.{fill}({shape}{dtype}))", sizes
    unsaved = "" if member.is_keyed else ", persistent=False"
    if weight.step == "full":
        tensor = (
            f"torch.full(({shape}{',' * (len(sizes) == 1)}), {{fill}}{dtype})"
            if sizes
            else f"torch.tensor({{fill}}{dtype})"
        )
        return f"nn.Buffer({tensor}{unsaved})", {
            **sizes,
            "fill": weight.arguments[0],
        }
    array = weight.array()
    assert array is not None
    is_padded = 1 in weight.shape and len(weight.shape) > 1
    numbers = np.array([python_number(element) for element in array.flat], object)
    values = numbers.tolist() if is_padded else numbers.reshape(weight.shape).tolist()
    view = (
        f".view{weight.shape}"
        if is_padded or (array.size == 0 and array.ndim > 1)
        else ""
    )
    return f"nn.Buffer(torch.tensor({{values}}{dtype}){view}{unsaved})", {
        "values": values
    }
