"""Convolutions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tf2torch.errors import Unsupported
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Layer, Printer, Type
from tf2torch.ir.symbols import Expr
from tf2torch.ops import windows
from tf2torch.ops.axes import Spatial
from tf2torch.ops.linear import weight_and_bias
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import reshape, transpose, with_rank
from tf2torch.ops.windows import Padding, collapsed


def kernel_shape(weight: Value) -> tuple[int, ...]:
    if weight.static_shape is None:
        raise Unsupported("the shape of its filter is computed at run time")
    return weight.static_shape


def channels_to_front(weight: Value) -> Value:
    """A TensorFlow filter [*kernel, a, b] as PyTorch's [b, a, *kernel]."""
    rank = weight.rank
    return transpose(weight, [rank - 1, rank - 2, *range(rank - 2)])


@dataclass(frozen=True)
class Conv(Spatial):
    """Takes x, a weight of shape [out, in / groups, *kernel], and perhaps a bias."""

    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: Padding
    groups: int = 1

    def extent(self, node: Node) -> tuple[int, ...]:
        return windows.extents(kernel_shape(node.inputs[1])[2:], self.dilation)

    def infer(self, node: Node) -> Type:
        x, weight = node.inputs[:2]
        batch, channels, sizes = self.split(x)
        node.require(channels, weight.dims[1] * self.groups)
        result = windows.output_sizes(
            sizes, self.extent(node), self.stride, self.padding
        )
        return Type(x.dtype, self.join(batch, weight.dims[0], result))

    def _stock_padding(self, node: Node) -> Any:
        """The `padding` argument that is exact, if there is one."""
        # An even extent at stride 1 also fits padding="same", which warns and cannot export.
        sizes = node.inputs[0].dims[2:]
        pads = windows.fixed_pads(sizes, self.extent(node), self.stride, self.padding)
        if pads is None or any(before != after for before, after in pads):
            return None
        return collapsed([before for before, _ in pads])

    def _options(self, node: Node) -> dict[str, Any]:
        return {
            "stride": collapsed(self.stride),
            "padding": self._stock_padding(node) or 0,
            "dilation": collapsed(self.dilation),
            "groups": self.groups,
        }

    def _padded_input(self, node: Node, p: Printer) -> str:
        x = p(node.inputs[0])
        if self._stock_padding(node) is not None:
            return x
        if self.padding == "same":
            return f"pad_same({x}, {self.extent(node)}, {self.stride})"
        return f"F.pad({x}, {windows.last_axis_first(self.padding)})"

    def layer(self, node: Node) -> Layer | None:
        if (parameters := weight_and_bias(node)) is None:
            return None
        outputs, inputs, *kernel = parameters["weight"].shape
        pads_itself = self.padding == "same" and self._stock_padding(node) is None
        kind = f"Conv{len(kernel)}dSame" if pads_itself else f"nn.Conv{len(kernel)}d"
        arguments = {
            "in_channels": inputs * self.groups,
            "out_channels": outputs,
            "kernel_size": collapsed(kernel),
            **self._options(node),
            "bias": "bias" in parameters,
        }
        return Layer(kind, "conv", arguments, parameters)

    def call(self, node: Node, p: Printer, layer: str) -> str:
        x = p(node.inputs[0]) if self.padding == "same" else self._padded_input(node, p)
        return f"{layer}({x})"

    def code(self, node: Node, p: Printer) -> str:
        defaults = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
        options = [
            f"{k}={v}" for k, v in self._options(node).items() if v != defaults[k]
        ]
        arguments = [self._padded_input(node, p), *map(p, node.inputs[1:]), *options]
        return f"F.conv{len(self.stride)}d({', '.join(arguments)})"


@lifts(
    "Conv2D",
    "Conv3D",
    "DepthwiseConv2dNative",
    attrs="strides dilations padding explicit_paddings data_format use_cudnn_on_gpu",
)
def lift_conv(tf: TfOp) -> Value:
    rank = len(tf.attrs["strides"])
    x, weight = (with_rank(value, rank) for value in tf.inputs[:2])
    *kernel, inputs, outputs = kernel_shape(weight)
    channels_last = windows.is_channels_last(tf)
    channels = x.dims[-1 if channels_last else 1]
    groups = 1 if isinstance(channels, Expr) else max(channels // inputs, 1)
    if tf.op == "DepthwiseConv2dNative":
        weight, groups = reshape(weight, (*kernel, 1, inputs * outputs)), inputs
    conv = Conv(
        channels_last,
        windows.spatial_part(tf, tf.attrs["strides"], 1),
        windows.spatial_part(tf, tf.attrs["dilations"], 1),
        windows.padding_of(tf, rank - 2),
        groups,
    )
    return tf.add(conv, x, channels_to_front(weight))
