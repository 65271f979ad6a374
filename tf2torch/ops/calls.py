"""The op for a function that no pattern and no pass needs to see into."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ir.symbols import Dim

_INPUT_NAMES = {"gaussian_window": ("heights", "centres", "widths", "positions")}


@dataclass(frozen=True)
class FunctionCall(Op):
    """Calls a function of templates/layers, in TensorFlow's axis order. See `calling`."""

    function: str
    types: tuple[Type, ...]
    options: tuple[tuple[str, Any], ...]
    limits: tuple[Dim | None, ...]
    reads_data: bool

    @property
    def data_dependent(self) -> bool:
        return self.reads_data

    @property
    def input_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return _INPUT_NAMES.get(self.function, ())

    def infer(self, node: Node) -> Sequence[Type]:
        return self.types

    def index_limit(self, node: Node, position: int) -> Dim | None:
        return self.limits[position]

    def code(self, node: Node, p: Printer) -> str:
        keywords = [f"{name}={p(value)}" for name, value in self.options]
        return f"{self.function}({', '.join([*map(p, node.inputs), *keywords])})"


def calling(
    function: str,
    inputs: Sequence[Value],
    *types: Type,
    limits: Mapping[int, Dim] | None = None,
    reads_data: bool = False,
    **options: Any,
) -> list[Value]:
    """The results, of these types, of `function(*inputs, **options)`.

    An option that is None or False is left to the function's default. `limits` bounds the
    inputs that hold indices, by position. `reads_data` is `Op.data_dependent`.
    """
    given = tuple(
        (k, v) for k, v in options.items() if v is not None and v is not False
    )
    bounds = tuple((limits or {}).get(position) for position in range(len(inputs)))
    op = FunctionCall(function, types, given, bounds, reads_data)
    return inputs[0].node.graph.add_node(op, *inputs).outputs
