"""Functions of a detector's boxes, which only patterns make."""

from __future__ import annotations

from dataclasses import dataclass

from tf2torch.ir.graph import Node
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ir.symbols import Number
from tf2torch.ops.axes import broadcast

_INPUTS = {
    "clip_boxes": ("boxes",),
    "scale_boxes": ("boxes",),
    "square_boxes": ("boxes",),
    "box_areas": ("boxes",),
    "regress_boxes": ("boxes", "deltas"),
    "apply_deltas": ("deltas", "anchors"),
    "grid_anchors": ("ys", "xs", "heights", "widths"),
}


@dataclass(frozen=True)
class OnBoxes(Op, variants=_INPUTS):
    """Its kind is a function in templates/layers/boxes.py, whose last arguments are numbers."""

    function: str
    numbers: tuple[Number, ...] = ()

    @property
    def kind(self) -> str:
        return self.function

    @property
    def input_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return _INPUTS[self.function]

    def infer(self, node: Node) -> Type:
        first = node.inputs[0]
        if self.is_a("grid_anchors"):
            rows, columns, sizes, _ = (x.dims[0] for x in node.inputs)
            return Type(first.dtype, (rows * columns * sizes, 4))
        if self.is_a("box_areas"):
            return Type(first.dtype, first.dims[:-1])
        return Type(first.dtype, broadcast(node, *(x.shape for x in node.inputs)))

    def code(self, node: Node, p: Printer) -> str:
        numbers = list(map(p, self.numbers))
        if self.is_a("apply_deltas"):
            numbers = [f"scales={p(list(self.numbers))}"]
        elif self.is_a("square_boxes"):
            numbers = [f"margin={numbers[0]}"]
        return f"{self.function}({', '.join([*map(p, node.inputs), *numbers])})"
