"""A constructor's parameter, and the type that its values need."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from tf2torch.emit.constructors import REQUIRED
from tf2torch.ir.op import Code
from tf2torch.ir.symbols import Atom, Expr, Setting

Column = dict[int, Any]  # an argument's value in each instance that has it
_WIDTH = re.compile(
    r".*(channels|features|_size|_dim|_shape|num_parameters)|groups|size\d"
)


@dataclass(eq=False)
class Parameter:
    origin: str  # the argument that first needed it
    values: Column
    default: Any = REQUIRED
    attribute: str = ""  # that first needed it
    name: str = ""

    @property
    def is_width(self) -> bool:
        return names_a_width(self.origin)

    @property
    def annotation(self) -> str:
        values = [
            *self.values.values(),
            *[self.default] * (self.default is not REQUIRED),
        ]
        return " | ".join(sorted(set(map(_type_text, values)), key=str.swapcase))


def names_a_width(argument: str) -> bool:
    return argument not in ("kernel_size", "row_size") and bool(
        _WIDTH.fullmatch(argument)
    )


def setting_type(setting: Atom | None) -> str:
    return (
        "bool"
        if isinstance(setting, Setting) and type(setting.default) is bool
        else "float"
    )


def _type_text(value: Any) -> str:
    if isinstance(value, tuple):
        return f"tuple[{', '.join(map(_type_text, value))}]"
    if isinstance(value, list):
        return f"list[{_type_text(value[0])}]" if value else "list[float]"
    if isinstance(value, Expr):
        return setting_type(value.atom)
    return {Code: "torch.dtype", type(None): "None"}.get(
        type(value), type(value).__name__
    )
