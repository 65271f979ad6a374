"""Transposed convolutions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Layer, Overwrite, Printer, Type
from tf2torch.ir.symbols import Dim, Shape
from tf2torch.ops import windows
from tf2torch.ops.computed_kernels import convolve_at_any_size
from tf2torch.ops.convolution import (
    CONV_ATTRS,
    Convolution,
    has_fixed_kernel,
    torch_filter,
)
from tf2torch.ops.linear import weight_and_bias
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import with_rank
from tf2torch.ops.windows import collapsed


@dataclass(frozen=True)
class _Form:
    """What torch's layer is given, and how its result is then cut to size."""

    padding: list[int]
    output_padding: list[int]
    starts: list[Dim] | None = None  # of the part that is kept; None for all of it
    takes_size: bool = False  # whether `output_size` does it, with no cut


@dataclass(frozen=True)
class ConvTranspose(Convolution):
    """Takes x, a weight of shape [in, out / groups, *kernel], and perhaps a bias."""

    sizes: Shape  # of the output

    result_overwrite = Overwrite.IN_INFERENCE

    def infer(self, node: Node) -> Type:
        x, weight = node.inputs[:2]
        batch, channels, sizes = self.split(x)
        node.require(channels, weight.dims[0])
        needed = windows.output_sizes(
            self.sizes, self.extent(node), self.stride, self.padding
        )
        for pair in zip(sizes, needed):
            node.require(*pair)
        return Type(x.dtype, self.join(batch, weight.dims[1] * self.groups, self.sizes))

    def crops(self, node: Node) -> list[tuple[Dim, Dim]]:
        """How much to cut off each end of the unpadded result. Negative adds zeros."""
        crops = []
        axes = zip(
            self.split(node.inputs[0])[2], self.sizes, self.extent(node), self.stride
        )
        for axis, (length, size, reach, step) in enumerate(axes):
            if self.padding != "same":
                before: Dim = self.padding[axis][0]
            else:
                before = 0 if reach <= 2 else windows.same_total(size, reach, step) // 2
            crops.append((before, (length - 1) * step + reach - before - size))
        return crops

    def multiplies_sizes(self, node: Node) -> bool:
        lengths = self.split(node.inputs[0])[2]
        return self.sizes == tuple(n * step for n, step in zip(lengths, self.stride))

    def _form(self, node: Node) -> _Form:
        crops, none = self.crops(node), [0] * len(self.stride)
        fixed = [(a, b) for a, b in crops if isinstance(a, int) and isinstance(b, int)]
        if len(fixed) == len(crops):
            is_exact = all(before >= after for before, after in fixed)
            added = [max(before - after, 0) for before, after in fixed]
            if all(extra < step for extra, step in zip(added, self.stride)):
                padding = [before for before, _ in fixed]
                return _Form(padding, added, None if is_exact else [*none])
        # SAME's result is never longer than the stride times the input.
        axes = zip(self.extent(node), self.stride)
        spare = [max(s - k, 0) if self.padding == "same" else s - 1 for k, s in axes]
        is_valid = self.padding == windows.unpadded(len(crops))
        return _Form(none, spare, [before for before, _ in crops], is_valid)

    def _options(self, form: _Form) -> dict[str, Any]:
        return {
            "stride": collapsed(self.stride),
            "padding": collapsed(form.padding),
            "output_padding": collapsed(form.output_padding),
            "groups": self.groups,
            "dilation": collapsed(self.dilation),
        }

    def _crops_itself(self, node: Node, form: _Form) -> bool:
        return form.starts == [0] * len(self.stride) and self.multiplies_sizes(node)

    def _cut(self, node: Node, p: Printer, form: _Form, y: str) -> str:
        if form.starts is None:
            return y
        if self.padding == "same" and any(form.starts) and not any(form.output_padding):
            return f"crop_center({y}, {p.sizes(self.sizes)})"
        spans = [
            f"{p(start) if start else ''}:{p(start + size)}"
            for start, size in zip(form.starts, self.sizes)
        ]
        return f"{y}[..., {', '.join(spans)}]"

    def layer(self, node: Node) -> Layer | None:
        if (parameters := weight_and_bias(node)) is None:
            return None
        inputs, outputs, *kernel = parameters["weight"].shape
        form, name = self._form(node), f"ConvTranspose{len(kernel)}d"
        arguments = {
            "in_channels": inputs,
            "out_channels": outputs * self.groups,
            "kernel_size": collapsed(kernel),
            **self._options(form),
            **({"output_padding": 0} if form.takes_size else {}),
            "bias": "bias" in parameters,
        }
        kind = f"{name}Same" if self._crops_itself(node, form) else f"nn.{name}"
        return Layer(kind, "upconv", arguments, parameters)

    def call(self, node: Node, p: Printer, layer: str) -> str:
        x, form = p(node.inputs[0]), self._form(node)
        if form.takes_size:
            return f"{layer}({x}, output_size={p(list(self.sizes))})"
        y = f"{layer}({x})"
        return y if self._crops_itself(node, form) else self._cut(node, p, form, y)

    def code(self, node: Node, p: Printer) -> str:
        form = self._form(node)
        arguments = [*map(p, node.inputs), *self.keywords(self._options(form))]
        y = f"F.conv_transpose{len(self.stride)}d({', '.join(arguments)})"
        return self._cut(node, p, form, y)


@lifts(
    *("Conv2DBackpropInput", "Conv3DBackpropInputV2"),
    "DepthwiseConv2dNativeBackpropInput",
    attrs=CONV_ATTRS,
)
def lift_conv_transpose(tf: TfOp) -> Value:
    rank = len(tf.attrs["strides"])
    weight, x = (with_rank(value, rank) for value in tf.inputs[1:])
    channels_last, sizes = windows.is_channels_last(tf), tf.sizes(0, rank)
    channels = weight.dims[-2]
    if len(sizes) == rank:
        channels = sizes[-1 if channels_last else 1]
        sizes = sizes[1:-1] if channels_last else sizes[2:]
    if len(sizes) != rank - 2:
        raise Unsupported("its output shape does not fit its rank")
    weight, groups = torch_filter(tf, weight, channels)
    if not isinstance(groups, int) or not has_fixed_kernel(weight):
        return convolve_at_any_size(tf, x, weight, groups, sizes)
    conv = ConvTranspose(
        channels_last,
        windows.steps(tf, tf.attrs["strides"]),
        windows.steps(tf, tf.attrs["dilations"]),
        windows.padding_of(tf, rank - 2),
        groups,
        sizes,
    )
    return tf.add(conv, x, weight)
