"""Ops that move blocks of pixels into the channels or the batch, and back."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Overwrite, Printer, Type
from tf2torch.ir.symbols import Dim, product
from tf2torch.ops import windows
from tf2torch.ops.axes import Spatial
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.padding import Margins, margins, pad
from tf2torch.ops.reductions import reduce
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import reshape, with_rank


def _divided(node: Node, size: Dim, parts: Dim) -> Dim:
    node.require(size, size // parts * parts)
    return size // parts


@dataclass(frozen=True)
class PixelBlocks(Spatial):
    block: int
    # Whether the deep side has torch's order: by channel, then by place in the block.
    channel_major: bool = False

    def wants_channels_first(self, node: Node) -> bool:
        return False


@dataclass(frozen=True)
class DepthToSpace(PixelBlocks):

    result_overwrite = Overwrite.IN_INFERENCE

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        batch, channels, sizes = self.split(x)
        channels = _divided(node, channels, self.block**2)
        return Type(
            x.dtype, self.join(batch, channels, [n * self.block for n in sizes])
        )

    def code(self, node: Node, p: Printer) -> str:
        is_stock = self.channel_major or node.output.dims[1] == 1
        function = "F.pixel_shuffle" if is_stock else "depth_to_space"
        return f"{function}({p(node.inputs[0])}, {self.block})"


@dataclass(frozen=True)
class SpaceToDepth(PixelBlocks):
    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        batch, channels, sizes = self.split(x)
        smaller = [_divided(node, size, self.block) for size in sizes]
        return Type(x.dtype, self.join(batch, channels * self.block**2, smaller))

    def code(self, node: Node, p: Printer) -> str:
        is_stock = self.channel_major or node.inputs[0].dims[1] == 1
        function = "F.pixel_unshuffle" if is_stock else "space_to_depth"
        return f"{function}({p(node.inputs[0])}, {self.block})"


@lifts("DepthToSpace", "SpaceToDepth", attrs="block_size data_format")
def lift_pixel_blocks(tf: TfOp) -> Value:
    kind = DepthToSpace if tf.op == "DepthToSpace" else SpaceToDepth
    op = kind(windows.is_channels_last(tf), tf.attrs["block_size"])
    return tf.add(op, with_rank(tf.inputs[0], 4))


@dataclass(frozen=True)
class BatchBlocks(Op):
    # One entry for each axis after the batch.
    block: tuple[Dim, ...]
    margins: Margins

    def _amounts(self, p: Printer, sign: int) -> str | None:
        pairs = [(sign * before, sign * after) for before, after in self.margins]
        amounts = windows.last_axis_first(pairs)
        return p(amounts) if any(amounts) else None


@dataclass(frozen=True)
class SpaceToBatch(BatchBlocks):
    """Pads by its margins first."""

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        axes = zip(x.dims[1:], self.margins, self.block)
        sizes = [_divided(node, n + a + b, step) for n, (a, b), step in axes]
        return Type(x.dtype, (x.dims[0] * product(self.block), *sizes))

    def code(self, node: Node, p: Printer) -> str:
        x, amounts = p(node.inputs[0]), self._amounts(p, 1)
        return f"space_to_batch({f'F.pad({x}, {amounts})' if amounts else x}, {p(self.block)})"


@dataclass(frozen=True)
class BatchToSpace(BatchBlocks):
    """Crops by its margins last."""

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        axes = zip(x.dims[1:], self.margins, self.block)
        sizes = [n * step - a - b for n, (a, b), step in axes]
        return Type(x.dtype, (_divided(node, x.dims[0], product(self.block)), *sizes))

    def code(self, node: Node, p: Printer) -> str:
        y = f"batch_to_space({p(node.inputs[0])}, {p(self.block)})"
        return f"F.pad({y}, {amounts})" if (amounts := self._amounts(p, -1)) else y


@lifts(
    *("SpaceToBatchND", "BatchToSpaceND", "SpaceToBatch", "BatchToSpace"),
    attrs="block_size",
)
def lift_batch_blocks(tf: TfOp) -> Value:
    x = tf.inputs[0]
    if tf.op.endswith("ND"):
        block = tf.sizes(1)
        pairs = margins(tf, 2, len(block))
    else:
        block, pairs = (tf.attrs["block_size"],) * 2, margins(tf, 1, 2)
    # A tensor of unknown rank is taken for images, as the convolution will require.
    rank = len(block) + 2 if x.shape is None else x.rank
    if (
        any(isinstance(n, int) and n < 1 for n in block)
        or not len(pairs) == len(block) < rank
    ):
        raise Unsupported("its block shape does not fit its input")
    rest = rank - 1 - len(block)
    kind = SpaceToBatch if tf.op.startswith("Space") else BatchToSpace
    op = kind(block + (1,) * rest, pairs + windows.unpadded(rest))
    return tf.add(op, with_rank(x, rank))


@dataclass(frozen=True)
class Patches(Op):
    extent: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        batch, *sizes, channels = x.dims
        counts = windows.output_sizes(
            sizes, self.extent, self.stride, windows.unpadded(2)
        )
        for reach, gap in zip(self.extent, self.dilation):
            channels *= (reach - 1) // gap + 1
        return Type(x.dtype, (batch, *counts, channels))

    def code(self, node: Node, p: Printer) -> str:
        options = f"{self.extent}, {self.stride}, {self.dilation}"
        return f"extract_patches({p(node.inputs[0])}, {options})"


def _patches(tf: TfOp, kernel: tuple[int, ...], fill: float) -> Value:
    x = with_rank(tf.inputs[0], 4)
    stride, dilation = (
        windows.steps(tf, tf.attrs[key]) for key in ("strides", "rates")
    )
    extent = windows.extents(kernel, dilation)
    if tf.attrs["padding"] == "SAME":
        totals = [
            windows.same_total(*axis) for axis in zip(x.dims[1:3], extent, stride)
        ]
        x = pad(
            x, [(0, 0), *((t // 2, t - t // 2) for t in totals), (0, 0)], value=fill
        )
    return tf.add(Patches(extent, stride, dilation), x)


@lifts("ExtractImagePatches", attrs="ksizes strides rates padding")
def lift_patches(tf: TfOp) -> Value:
    return _patches(tf, windows.steps(tf, tf.attrs["ksizes"]), 0)


@lifts(
    "Dilation2D",
    attrs="strides rates padding",
    limits="It takes floats, and a filter of fixed shape. Ties share their gradient.",
)
def lift_dilation(tf: TfOp) -> Value:
    weight = with_rank(tf.inputs[1], 3)
    if weight.static_shape is None or "float" not in weight.dtype:
        raise Unsupported("its filter has no fixed shape, or holds no floats")
    height, width, channels = weight.static_shape
    patches = _patches(tf, (height, width), -math.inf)
    window = (height * width, channels)
    patches = reshape(patches, (*patches.dims[:3], *window))
    return reduce("amax", pointwise("add", patches, reshape(weight, window)), [3])
