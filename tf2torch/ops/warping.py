"""Projective transforms of images, and reading them between their pixels."""

from __future__ import annotations

from dataclasses import dataclass

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Printer, Type
from tf2torch.ops.calls import calling
from tf2torch.ops.elementwise import cast
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import with_rank, with_shape
from tf2torch.ops.resizing import Resampling, image_size
from tf2torch.ops.values import scalar_in

_EDGES = ("CONSTANT", "NEAREST", "REFLECT", "WRAP")


@dataclass(frozen=True)
class Warp(Resampling):
    """Takes images, eight numbers for each or for all, and perhaps what fills the outside."""

    nearest: bool
    edge: str

    def jumps(self, node: Node) -> bool:
        return self.nearest

    def code(self, node: Node, p: Printer) -> str:
        x, transforms, *fill = node.inputs
        arguments = [p(x), p(transforms), p.sizes(self.sizes)]
        arguments += ["nearest=True"] * self.nearest
        arguments += [f"edge={self.edge!r}"] * (self.edge != "constant")
        arguments += [f"fill={p(value)}" for value in fill]
        return f"projective_transform({', '.join(arguments)})"


@dataclass(frozen=True)
class Rotate(Warp):
    """Takes images, and an angle for each."""

    input_names = ("", "angles")

    def code(self, node: Node, p: Printer) -> str:
        options = f"nearest={self.nearest}, edge={self.edge!r}"
        return f"rotate_images({', '.join(map(p, node.inputs))}, {options})"


@lifts(
    *(f"ImageProjectiveTransform{version}" for version in ("", "V2", "V3")),
    "Addons>ImageProjectiveTransformV2",
    attrs="dtype interpolation fill_mode",
    limits="As in TensorFlow, the gradient is the inverse warp, and reaches only the images.",
)
def lift_projective_transform(tf: TfOp) -> Value:
    x, transforms = with_rank(tf.inputs[0], 4), with_shape(tf.inputs[1], [None, 8])
    method, edge = tf.attrs["interpolation"], tf.attrs.get("fill_mode", "CONSTANT")
    if method not in ("NEAREST", "BILINEAR") or edge not in _EDGES:
        raise Unsupported(f"its interpolation is {method!r} and its fill mode {edge!r}")
    sizes = image_size(tf, 2) if len(tf.inputs) > 2 else x.dims[1:3]
    fill = [with_rank(value, 0) for value in tf.inputs[3:] if scalar_in(value) != 0]
    if x.dtype not in FLOATS:  # TensorFlow makes the fill an integer before it blends
        fill = [cast(cast(value, x.dtype), "float32") for value in fill]
    op = Warp(True, sizes, method == "NEAREST", edge.lower())
    images = x if x.dtype in FLOATS else cast(x, "float32")
    return cast(tf.add(op, images, transforms, *fill), x.dtype)


@lifts("Resampler", "Addons>Resampler", attrs="T")
def lift_resampler(tf: TfOp) -> list[Value]:
    images, points = with_rank(tf.inputs[0], 4), tf.inputs[1]
    points.node.require(points.dims[-1], 2)
    result = Type(images.dtype, (*points.dims[:-1], images.dims[3]))
    return calling("resample", [images, points], result)
