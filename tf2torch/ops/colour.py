"""Colour spaces, and adjustments of hue, saturation and contrast."""

from __future__ import annotations

from dataclasses import dataclass

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Printer, Type
from tf2torch.ops.axes import AlongAxes, dim_argument
from tf2torch.ops.elementwise import cast, pointwise
from tf2torch.ops.reductions import reduce
from tf2torch.ops.registry import TfOp, lifts, positive_axis


@dataclass(frozen=True)
class Recolour(AlongAxes):
    """Takes images with three channels along `axis`, and perhaps an amount."""

    function: str
    axis: int

    def infer(self, node: Node) -> Type:
        x = node.inputs[0]
        if x.shape is not None:
            node.require(x.shape[self.axis], 3)
        return x.type

    def code(self, node: Node, p: Printer) -> str:
        x, *amounts = node.inputs
        arguments = ", ".join([p(x), *map(p, amounts)])
        return f"{self.function}({arguments}, dim={dim_argument(self.axis, x)})"


_FUNCTIONS = {
    "RGBToHSV": "rgb_to_hsv",
    "HSVToRGB": "hsv_to_rgb",
    "AdjustHue": "adjust_hue",
    "AdjustSaturation": "adjust_saturation",
}


@lifts(
    *_FUNCTIONS, limits="Gradients pass through, also where TensorFlow defines none."
)
def lift_recolour(tf: TfOp) -> Value:
    op = Recolour(_FUNCTIONS[tf.op], positive_axis(-1, tf.inputs[0]))
    return tf.add(op, *tf.inputs)


@lifts("AdjustContrastv2")
def lift_contrast(tf: TfOp) -> Value:
    x, factor = tf.inputs
    mean = reduce("mean", x, [-3, -2], keepdim=True)
    spread = pointwise("mul", pointwise("sub", x, mean), cast(factor, x.dtype))
    return pointwise("add", spread, mean)
