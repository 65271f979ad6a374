"""Pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Layer, Printer, Type
from tf2torch.ir.symbols import Dim
from tf2torch.ops import windows
from tf2torch.ops.axes import Spatial
from tf2torch.ops.elementwise import cast
from tf2torch.ops.padding import pad
from tf2torch.ops.reductions import reduce
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import reshape, with_rank
from tf2torch.ops.values import constant
from tf2torch.ops.windows import collapsed

MOST_PIXELS = 2**26  # of the blank image that a fractional pool is tried on


@dataclass(frozen=True)
class Windowed(Spatial):
    """Gives one value for each window of each channel."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    same: bool

    def infer(self, node: Node) -> Type | Sequence[Type]:
        return self.pooled(node.inputs[0])

    def pooled(self, x: Value) -> Type:
        batch, channels, sizes = self.split(x)
        padding: windows.Padding = "same" if self.same else windows.unpadded(len(sizes))
        result = windows.output_sizes(sizes, self.kernel, self.stride, padding)
        return Type(x.dtype, self.join(batch, channels, result))


@dataclass(frozen=True)
class Pool(Windowed):
    method: Literal["Max", "Avg"]

    def _stock_options(self, sizes: Sequence[Dim]) -> dict[str, Any] | None:
        """The arguments that make the stock layer exact, if any do."""
        if not self.same:
            return {}
        axes = list(zip(sizes, self.kernel, self.stride))
        # nn.AvgPool3d refuses an input that is smaller than its window, padded or not.
        if (self.method, len(axes)) == ("Avg", 3) and not all(
            isinstance(size, int) and size >= reach for size, reach, _ in axes
        ):
            return None
        for ceil_mode in (False, True):
            pads = [_stock_padding(*axis, ceil_mode) for axis in axes]
            if None not in pads:
                options = {"padding": collapsed(pads), "ceil_mode": ceil_mode}
                skips_padding = self.method == "Avg" and any(pads)
                return options | ({"count_include_pad": False} if skips_padding else {})
        return None

    def layer(self, node: Node) -> Layer:
        name = f"{self.method}Pool{len(self.kernel)}d"
        options = self._stock_options(node.inputs[0].dims[2:])
        arguments: dict[str, Any] = {"kernel_size": self.kernel}
        if self.stride != self.kernel:
            arguments["stride"] = self.stride
        if options is None:
            return Layer(f"{name}Same", "pool", arguments)
        arguments = {key: collapsed(value) for key, value in arguments.items()}
        return Layer(f"nn.{name}", "pool", arguments | options)


def _stock_padding(size: Dim, kernel: int, stride: int, ceil_mode: bool) -> int | None:
    """The `padding` that gives SAME's windows on one axis, whatever a free size is."""
    found = set()
    for length in windows.telling_sizes(size, stride):
        padding = windows.same_total(length, kernel, stride) // 2
        assert isinstance(padding, int)
        last = (length + 2 * padding - kernel + (stride - 1) * ceil_mode) // stride
        last -= last * stride >= length + padding  # no window starts in the padding
        found.add(padding if last == (length - 1) // stride else None)
    return found.pop() if len(found) == 1 else None


@lifts(
    *("MaxPool", "MaxPoolV2", "MaxPool3D", "AvgPool", "AvgPool3D"),
    attrs="ksize strides padding explicit_paddings data_format",
    limits=f"The window and the strides are constant. {windows.SAME_IN_3D} It then also "
    "gives every tied maximum the whole gradient, which here only the first gets.",
)
def lift_pool(tf: TfOp) -> Value:
    if tf.op == "MaxPoolV2":
        kernel, stride = tf.ints(1, "window"), tf.ints(2, "strides")
    else:
        kernel, stride = tuple(tf.attrs["ksize"]), tuple(tf.attrs["strides"])
    x = with_rank(tf.inputs[0], len(kernel))
    channels_last = windows.is_channels_last(tf)
    method: Literal["Max", "Avg"] = "Max" if tf.op.startswith("Max") else "Avg"
    pools_channels = channels_last and kernel == stride == (1, 1, 1, kernel[-1])
    if method == "Max" and pools_channels and kernel[-1] > 1:
        return reduce("amax", reshape(x, (*x.dims[:3], -1, kernel[-1])), [4])
    # Integers have no -inf to pad with, and torch's 3-D average has no half precision.
    if x.dtype not in FLOATS:
        x = cast(x, "float64")
    elif tf.op == "AvgPool3D" and x.dtype.endswith("16"):
        x = cast(x, "float32")
    if tf.attrs["padding"] == "EXPLICIT":
        flat = tf.attrs["explicit_paddings"]
        x = pad(x, list(zip(flat[::2], flat[1::2])), value=-math.inf)
    pool = Pool(
        channels_last,
        windows.steps(tf, kernel),
        windows.steps(tf, stride),
        tf.attrs["padding"] == "SAME",
        method,
    )
    return cast(tf.add(pool, x), tf.dtypes[0])


@dataclass(frozen=True)
class MaxPoolWithArgmax(Windowed):
    across_batch: bool

    def infer(self, node: Node) -> list[Type]:
        maxima = self.pooled(node.inputs[0])
        return [maxima, Type("int64", maxima.shape)]

    def code(self, node: Node, p: Printer) -> str:
        return (
            f"max_pool_with_argmax({p(node.inputs[0])}, {self.kernel}, {self.stride}, "
            f"same={self.same}, across_batch={self.across_batch})"
        )


@lifts("MaxPoolWithArgmax", attrs="ksize strides padding include_batch_in_index")
def lift_max_pool_with_argmax(tf: TfOp) -> list[Value]:
    pool = MaxPoolWithArgmax(
        True,
        windows.steps(tf, tf.attrs["ksize"]),
        windows.steps(tf, tf.attrs["strides"]),
        tf.attrs["padding"] == "SAME",
        tf.attrs["include_batch_in_index"],
    )
    x = with_rank(tf.inputs[0], 4)
    x = x if x.dtype in FLOATS else cast(x, "float64")
    return list(map(cast, tf.graph.add_node(pool, x).outputs, tf.dtypes))


@dataclass(frozen=True)
class FractionalMaxPool(Spatial):
    bounds: tuple[tuple[int, ...], ...]  # of the cells, along each spatial axis
    overlapping: bool

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        batch, channels, _ = self.split(x)
        sizes = [len(bounds) - 1 for bounds in self.bounds]
        return Type(x.dtype, self.join(batch, channels, sizes))

    def code(self, node: Node, p: Printer) -> str:
        rows, columns = self.bounds
        return (
            f"fractional_max_pool({p(node.inputs[0])}, {rows}, {columns}, "
            f"overlap={int(self.overlapping)})"
        )


@lifts(
    "FractionalMaxPool",
    attrs="pooling_ratio pseudo_random overlapping deterministic seed seed2",
    limits="It has a seed, and its input has a fixed height and width.",
)
def lift_fractional_max_pool(tf: TfOp) -> list[Value]:
    x = with_rank(tf.inputs[0], 4)
    windows.spatial_part(tf, tf.attrs["pooling_ratio"], 1)
    if not tf.attrs["deterministic"] or tf.attrs["seed"] == tf.attrs["seed2"] == 0:
        raise Unsupported("it has no seed, so its regions differ from run to run")
    height, width = x.dims[1:3]
    if not isinstance(height, int) or not isinstance(width, int):
        raise Unsupported(
            "its regions depend on the image size, which --inputs 'NAME[1,H,W,C]' can fix"
        )
    # The regions come from TensorFlow's own random generator.
    fits = height * width <= MOST_PIXELS
    results = fits and tf.evaluate([np.zeros((1, height, width, 1), x.dtype)])
    if not results:
        raise Unsupported(
            f"TensorFlow cannot pool {height}x{width} pixels by its ratio"
        )
    bounds = tuple(tuple(array.tolist()) for array in results[1:])
    y = tf.add(FractionalMaxPool(True, bounds, tf.attrs["overlapping"]), x)
    return [y, *(constant(tf.graph, array, "int64") for array in results[1:])]
