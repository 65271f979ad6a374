"""Transposed convolutions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Layer, Printer, Type
from tf2torch.ir.symbols import Dim, Shape
from tf2torch.ops import windows
from tf2torch.ops.axes import Spatial
from tf2torch.ops.convolution import channels_to_front, kernel_shape
from tf2torch.ops.linear import weight_and_bias
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import with_rank
from tf2torch.ops.windows import Padding, collapsed


@dataclass(frozen=True)
class ConvTranspose(Spatial):
    """Takes x, a weight of shape [in, out, *kernel], and perhaps a bias."""

    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: Padding
    sizes: Shape  # of the output

    def extent(self, node: Node) -> tuple[int, ...]:
        return windows.extents(kernel_shape(node.inputs[1])[2:], self.dilation)

    def infer(self, node: Node) -> Type:
        x, weight = node.inputs[:2]
        batch, channels, sizes = self.split(x)
        node.require(channels, weight.dims[0])
        needed = windows.output_sizes(
            self.sizes, self.extent(node), self.stride, self.padding
        )
        for pair in zip(sizes, needed):
            node.require(*pair)
        return Type(x.dtype, self.join(batch, weight.dims[1], self.sizes))

    def _crops(self, node: Node) -> list[tuple[Dim, Dim]]:
        """How much to cut off each end of the unpadded result. Negative adds zeros."""
        crops = []
        for axis, reach in enumerate(self.extent(node)):
            size, step = self.sizes[axis], self.stride[axis]
            if self.padding == "same":
                before = windows.same_total(size, reach, step) // 2
            else:
                before = self.padding[axis][0]
            full = (node.inputs[0].dims[2 + axis] - 1) * step + reach
            crops.append((before, full - before - size))
        return crops

    def _form(self, node: Node) -> tuple[str, dict[str, Any]]:
        """Which class is exact, as a suffix, and its options."""
        options: dict[str, Any] = {"stride": collapsed(self.stride)}
        options["dilation"] = collapsed(self.dilation)
        crops = self._crops(node)
        fixed = [(a, b) for a, b in crops if isinstance(a, int) and isinstance(b, int)]
        if len(fixed) < len(crops):
            return "Sized", options
        options["padding"] = collapsed([a for a, _ in fixed])
        options["output_padding"] = collapsed([max(a - b, 0) for a, b in fixed])
        if all(0 <= a - b < step for (a, b), step in zip(fixed, self.stride)):
            return "", options
        scaled = tuple(
            n * step for n, step in zip(node.inputs[0].dims[2:], self.stride)
        )
        if scaled == self.sizes:
            return "Same", options
        return "Sized", {key: options[key] for key in ("stride", "dilation")}

    def layer(self, node: Node) -> Layer | None:
        if (parameters := weight_and_bias(node)) is None:
            return None
        inputs, outputs, *kernel = parameters["weight"].shape
        suffix, options = self._form(node)
        name = f"ConvTranspose{len(kernel)}d"
        arguments = {
            "in_channels": inputs,
            "out_channels": outputs,
            "kernel_size": collapsed(kernel),
            **options,
            "bias": "bias" in parameters,
        }
        kind = f"{name}Same" if suffix == "Same" else f"nn.{name}"
        return Layer(kind, "upconv", arguments, parameters)

    def _cropping(self, node: Node, p: Printer) -> str:
        starts = [before for before, _ in self._crops(node)]
        return f"{p(tuple(starts))}, {p(self.sizes)}"

    def call(self, node: Node, p: Printer, layer: str) -> str:
        x = p(node.inputs[0])
        if self._form(node)[0] == "Sized":
            return f"conv_transpose_to_size({layer}, {x}, {self._cropping(node, p)})"
        return f"{layer}({x})"

    def code(self, node: Node, p: Printer) -> str:
        x, weight, *bias = node.inputs
        options = (
            f"stride={collapsed(self.stride)}, dilation={collapsed(self.dilation)}"
        )
        full = f"F.conv_transpose{len(self.stride)}d({p(x)}, {p(weight)}, {options})"
        crops = [(-before, -after) for before, after in self._crops(node)]
        cropped = f"F.pad({full}, {p(windows.last_axis_first(crops))})"
        shape = (-1, *[1] * len(self.stride))
        return f"{cropped} + {p(bias[0])}.reshape{shape}" if bias else cropped


@lifts(
    "Conv2DBackpropInput",
    "Conv3DBackpropInputV2",
    attrs="strides dilations padding explicit_paddings data_format use_cudnn_on_gpu",
)
def lift_conv_transpose(tf: TfOp) -> Value:
    rank = len(tf.attrs["strides"])
    weight, x = (with_rank(value, rank) for value in tf.inputs[1:])
    channels_last, sizes = windows.is_channels_last(tf), tf.sizes(0)
    if len(sizes) == rank:
        sizes = sizes[1:-1] if channels_last else sizes[2:]
    conv = ConvTranspose(
        channels_last,
        windows.spatial_part(tf, tf.attrs["strides"], 1),
        windows.spatial_part(tf, tf.attrs["dilations"], 1),
        windows.padding_of(tf, rank - 2),
        sizes,
    )
    return tf.add(conv, x, channels_to_front(weight))
