"""Image resizes, under TensorFlow's three coordinate conventions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Printer, Type
from tf2torch.ir.symbols import Shape
from tf2torch.ops.axes import AlongAxes, Spatial
from tf2torch.ops.elementwise import cast
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import with_rank
from tf2torch.ops.windows import collapsed

Convention: TypeAlias = Literal["legacy", "align_corners", "half_pixel"]

# Past this factor, round-off can make F.interpolate take the pixel before.
MOST_EXACT_FACTOR = 8
# The cases in which F.interpolate is exact.
_INTERPOLATE_OPTIONS = {
    ("nearest", "legacy"): "",
    ("nearest", "half_pixel"): ", mode='nearest-exact'",
    ("bilinear", "align_corners"): ", mode='bilinear', align_corners=True",
    ("bilinear", "half_pixel"): ", mode='bilinear'",
}
_METHODS = {
    "ResizeBilinear": "bilinear",
    "ResizeNearestNeighbor": "nearest",
    "ResizeBicubic": "bicubic",
    "ResizeArea": "area",
}
_KERNELS = {
    "box": "box_kernel",
    "triangle": "triangle_kernel",
    "gaussian": "gaussian_kernel",
    "keyscubic": "cubic_kernel",
    "mitchellcubic": "mitchell_kernel",
    **{f"lanczos{n}": f"partial(lanczos_kernel, radius={n})" for n in (1, 3, 5)},
}


@dataclass(frozen=True)
class Resampling(Spatial):
    sizes: Shape  # of the output

    def infer(self, node: Node) -> Type:
        x = node.inputs[0]
        batch, channels, _ = self.split(x)
        return Type(x.dtype, self.join(batch, channels, self.sizes))


@dataclass(frozen=True)
class Resize(Resampling):
    method: str
    convention: Convention

    def _whole_factors(self, x: Value) -> tuple[int, ...] | None:
        pairs = list(zip(self.sizes, x.dims[2:]))
        ratios = [new // old for new, old in pairs if old != 0 and new % old == 0]
        factors = tuple(ratio for ratio in ratios if isinstance(ratio, int))
        return factors if len(factors) == len(pairs) else None

    def code(self, node: Node, p: Printer) -> str:
        (x,) = node.inputs
        factors, convention = self._whole_factors(x), self.convention
        repeats = factors and max(factors) <= MOST_EXACT_FACTOR
        if repeats and (self.method, convention) == ("nearest", "half_pixel"):
            convention = "legacy"
        options = _INTERPOLATE_OPTIONS.get((self.method, convention))
        # F.interpolate takes few integer types, and places other floats' pixels apart.
        if options is not None and x.dtype == "float32":
            if factors is None:
                return f"F.interpolate({p(x)}, {p.sizes(self.sizes)}{options})"
            return f"F.interpolate({p(x)}, scale_factor={collapsed(factors)}{options})"
        name = "bilinear_legacy" if self.method == "bilinear" else self.method
        flag = "" if convention == "legacy" else f", {convention}=True"
        return f"resize_{name}({p(x)}, {p.sizes(self.sizes)}{flag})"


def image_size(tf: TfOp, position: int) -> Shape:
    """An input that holds a height and a width."""
    sizes = tf.sizes(position, 2)
    if len(sizes) != 2 or any(isinstance(size, int) and size < 1 for size in sizes):
        raise Unsupported("its size is not a positive height and width")
    return sizes


def resize(x: Value, sizes: Shape, method: str, convention: Convention) -> Value:
    """Resize channels-last images. All but the nearest give float32."""
    x = with_rank(x, 4)
    x = x if method == "nearest" else cast(x, "float32")
    return x.node.graph.add(Resize(True, sizes, method, convention), x)


@lifts(*_METHODS, attrs="align_corners half_pixel_centers")
def lift_resize(tf: TfOp) -> Value:
    convention: Convention = "align_corners" if tf.attrs["align_corners"] else "legacy"
    if tf.attrs.get("half_pixel_centers"):
        if convention != "legacy":
            raise Unsupported("it sets both align_corners and half_pixel_centers")
        convention = "half_pixel"
    return resize(tf.inputs[0], image_size(tf, 1), _METHODS[tf.op], convention)


@dataclass(frozen=True)
class RepeatElements(AlongAxes):
    counts: tuple[int, ...]  # for each axis
    axis_fields = ()
    per_axis_fields = ("counts",)

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        return Type(x.dtype, tuple(n * count for n, count in zip(x.dims, self.counts)))

    def code(self, node: Node, p: Printer) -> str:
        (x,), factors = node.inputs, self.counts[2:]
        is_spatial = self.counts[:2] == (1, 1) and 1 <= len(factors) <= 3
        if is_spatial and x.dtype == "float32" and max(factors) <= MOST_EXACT_FACTOR:
            return f"F.interpolate({p(x)}, scale_factor={collapsed(factors)})"
        return p(x) + "".join(
            f".repeat_interleave({count}, dim={axis})"
            for axis, count in enumerate(self.counts)
            if count != 1
        )


@dataclass(frozen=True)
class ScaleAndTranslate(Resampling):
    """Takes images, then the scale and the shift of their two axes."""

    kernel: str
    antialias: bool

    def jumps(self, node: Node) -> bool:
        return True

    def code(self, node: Node, p: Printer) -> str:
        x, scale, shift = map(p, node.inputs)
        return (
            f"scale_and_translate({x}, {p.sizes(self.sizes)}, {scale}, {shift}, "
            f"{_KERNELS[self.kernel]}, antialias={self.antialias})"
        )


@lifts("ScaleAndTranslate", attrs="kernel_type antialias")
def lift_scale_and_translate(tf: TfOp) -> Value:
    if (kernel := tf.attrs["kernel_type"].lower()) not in _KERNELS:
        raise Unsupported(f"its kernel {kernel!r} is unknown")
    x = cast(with_rank(tf.inputs[0], 4), "float32")
    op = ScaleAndTranslate(True, image_size(tf, 1), kernel, tf.attrs["antialias"])
    return tf.add(op, x, *tf.inputs[2:])
