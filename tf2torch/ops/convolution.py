"""Convolutions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Layer, Overwrite, Printer, Type
from tf2torch.ir.symbols import Dim, product
from tf2torch.ops import windows
from tf2torch.ops.axes import Spatial
from tf2torch.ops.computed_kernels import convolve_at_any_size
from tf2torch.ops.linear import weight_and_bias
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import reshape, transpose, with_rank
from tf2torch.ops.windows import Padding, collapsed

CONV_ATTRS = "strides dilations padding explicit_paddings data_format use_cudnn_on_gpu"


@dataclass(frozen=True)
class Convolution(Spatial):
    """What plain and transposed convolutions share. The second input is the weight."""

    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: Padding
    groups: int

    multiplies_matrices = True

    def kernel(self, node: Node) -> tuple[int, ...]:
        return tuple(n for n in node.inputs[1].dims[2:] if isinstance(n, int))

    def extent(self, node: Node) -> tuple[int, ...]:
        return windows.extents(self.kernel(node), self.dilation)

    @staticmethod
    def keywords(options: Mapping[str, Any]) -> list[str]:
        """The options of a functional call, without its defaults."""
        return [
            f"{name}={value}"
            for name, value in options.items()
            if value != (0 if name.endswith("padding") else 1)
        ]


@dataclass(frozen=True)
class Conv(Convolution):
    """Takes x, a weight of shape [out, in / groups, *kernel], and perhaps a bias."""

    # Other than zeros only for a layer whose padding is the same on both sides.
    padding_mode: Literal["zeros", "reflect", "replicate"] = "zeros"

    result_overwrite = Overwrite.ALWAYS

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
            "padding_mode": self.padding_mode,
        }
        return Layer(kind, "conv", arguments, parameters)

    def call(self, node: Node, p: Printer, layer: str) -> str:
        x = p(node.inputs[0]) if self.padding == "same" else self._padded_input(node, p)
        return f"{layer}({x})"

    def code(self, node: Node, p: Printer) -> str:
        x, options = self._padded_input(node, p), self._options(node)
        if self.padding_mode != "zeros":
            assert self.padding != "same"
            amounts = windows.last_axis_first(self.padding)
            x, options["padding"] = f"F.pad({x}, {amounts}, {self.padding_mode!r})", 0
        arguments = [x, *map(p, node.inputs[1:]), *self.keywords(options)]
        return f"F.conv{len(self.stride)}d({', '.join(arguments)})"


def channel_axis(node: Node) -> int:
    """Where a convolution, a norm or a dense layer has its channels."""
    is_first = isinstance(node.op, Spatial) and not node.op.channels_last
    return 1 if is_first else node.output.rank - 1


def torch_filter(tf: TfOp, weight: Value, channels: Dim) -> tuple[Value, Dim]:
    """A filter [*kernel, in, out] over `channels` as [out, in, *kernel], and its groups."""
    if weight.dtype not in FLOATS:
        raise Unsupported(f"it convolves {weight.dtype} values")
    *kernel, inputs, outputs = weight.dims
    groups = channels // inputs
    if "Depthwise" in tf.op:
        groups, outputs = inputs, inputs * outputs
        weight = reshape(weight, (*kernel, 1, outputs))
    elif not isinstance(groups, int):
        groups = 1
    elif groups < 1 or channels != groups * inputs or outputs % groups != 0:
        raise Unsupported(f"its filter does not fit {channels} channels")
    rank = weight.rank
    return transpose(weight, [rank - 1, rank - 2, *range(rank - 2)]), groups


def has_fixed_kernel(weight: Value) -> bool:
    return all(isinstance(size, int) for size in weight.dims[2:])


def convolve(tf: TfOp, x: Value, weight: Value) -> Value:
    """The convolution that the attributes of `tf` describe."""
    rank = len(tf.attrs["strides"])
    x, channels_last = with_rank(x, rank), windows.is_channels_last(tf)
    channels = x.dims[-1 if channels_last else 1]
    weight, groups = torch_filter(tf, with_rank(weight, rank), channels)
    if not isinstance(groups, int) or not has_fixed_kernel(weight):
        return convolve_at_any_size(tf, x, weight, groups)
    conv = Conv(
        channels_last,
        windows.steps(tf, tf.attrs["strides"]),
        windows.steps(tf, tf.attrs.get("dilations") or [1] * rank),
        windows.padding_of(tf, rank - 2),
        groups,
    )
    return tf.add(conv, x, weight)


@lifts(
    *("Conv2D", "Conv3D", "DepthwiseConv2dNative"),
    attrs=CONV_ATTRS,
    limits=windows.SAME_IN_3D,
)
def lift_conv(tf: TfOp) -> Value:
    return convolve(tf, *tf.inputs)


@lifts("Conv", attrs=f"{CONV_ATTRS} batch_dims groups")
def lift_conv_of_any_rank(tf: TfOp) -> Value:
    (x, weight), count = tf.inputs, tf.attrs["batch_dims"]
    if count == 1:
        return convolve(tf, x, weight)
    batch = x.dims[:count]
    y = convolve(tf, reshape(x, (product(batch), *x.dims[count:])), weight)
    return reshape(y, (*batch, *y.dims[1:]))
