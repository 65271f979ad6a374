"""Convolutions whose kernel's size, or number of groups, is known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Printer, Type
from tf2torch.ir.symbols import Dim, Shape, ceil_divide, maximum
from tf2torch.ops import windows
from tf2torch.ops.axes import Spatial
from tf2torch.ops.padding import pad
from tf2torch.ops.registry import TfOp


@dataclass(frozen=True)
class UnpaddedConv(Spatial):
    """Takes x, and a weight in torch's layout."""

    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: Dim
    transposed: bool

    multiplies_matrices = True

    def extents(self, weight: Value) -> list[Dim]:
        return [(n - 1) * gap + 1 for n, gap in zip(weight.dims[2:], self.dilation)]

    def infer(self, node: Node) -> Type:
        x, weight = node.inputs
        batch, channels, sizes = self.split(x)
        axes = zip(sizes, self.extents(weight), self.stride)
        first, second = weight.dims[0], weight.dims[1] * self.groups
        node.require(channels, first if self.transposed else second)
        if self.transposed:
            shape = self.join(batch, second, [(n - 1) * s + k for n, k, s in axes])
        else:
            shape = self.join(batch, first, [(n - k) // s + 1 for n, k, s in axes])
        return Type(x.dtype, shape)

    def code(self, node: Node, p: Printer) -> str:
        options = {
            "stride": windows.collapsed(self.stride),
            "dilation": windows.collapsed(self.dilation),
            "groups": self.groups,
        }
        keywords = [f"{name}={p(n)}" for name, n in options.items() if n != 1]
        name = f"F.conv{'_transpose' * self.transposed}{len(self.stride)}d"
        return f"{name}({', '.join([*map(p, node.inputs), *keywords])})"


def convolve_at_any_size(
    tf: TfOp, x: Value, weight: Value, groups: Dim, sizes: Shape | None = None
) -> Value:
    """What the attributes of `tf` describe. With the output's `sizes`, its transpose."""
    op = UnpaddedConv(
        windows.is_channels_last(tf),
        windows.steps(tf, tf.attrs["strides"]),
        windows.steps(tf, tf.attrs.get("dilations") or [1] * x.rank),
        groups,
        sizes is not None,
    )
    padding = windows.padding_of(tf, x.rank - 2)
    pads: Sequence[tuple[Dim, Dim]]
    if padding == "same":
        axes = zip(sizes or op.split(x)[2], op.extents(weight), op.stride)
        totals = [maximum((ceil_divide(n, s) - 1) * s + k - n, 0) for n, k, s in axes]
        pads = [(total // 2, total - total // 2) for total in totals]
    else:
        pads = padding

    def padded(y: Value, pairs: Sequence[tuple[Dim, Dim]]) -> Value:
        before = [(0, 0)] * (1 if op.channels_last else 2)
        return pad(y, [*before, *pairs, *[(0, 0)] * op.channels_last])

    if sizes is None:
        return tf.add(op, padded(x, pads), weight)
    y = tf.add(op, x, weight)
    # A negative amount crops.
    ends = zip(pads, sizes, op.split(y)[2])
    return padded(y, [(-first, size + first - full) for (first, _), size, full in ends])
