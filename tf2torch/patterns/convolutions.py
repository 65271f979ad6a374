"""Fold the other spellings of convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tf2torch.ir.graph import Value
from tf2torch.ir.symbols import Dim
from tf2torch.ops import windows
from tf2torch.ops.blocks import BatchToSpace, SpaceToBatch
from tf2torch.ops.convolution import Conv, Convolution
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.padding import Pad
from tf2torch.ops.reshaping import Reshape, Transpose, reshape, transpose
from tf2torch.ops.transposed_convolution import ConvTranspose
from tf2torch.ops.values import Stored, scalar_in
from tf2torch.patterns import unit_axes, upsampling
from tf2torch.patterns.matcher import Match, call, rule, var

x, w = var("x"), var("w")


def _spatial_pads(
    conv: Convolution, pairs: Sequence[tuple[Dim, Dim]]
) -> windows.Pads | None:
    """Pairs for the axes after the batch, if they are fixed and leave the channels alone."""
    fixed = [(a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int)]
    if len(fixed) < len(pairs) or fixed.pop(-1 if conv.channels_last else 0) != (0, 0):
        return None
    return tuple(fixed) if min(map(min, fixed)) >= 0 else None


def _padded_conv(m: Match, conv: Conv, pads: windows.Pads) -> Value:
    """Add `conv` with these pads, called SAME where they are that at the input's size."""
    extent, sizes = conv.extent(m["conv"].node), conv.split(m["x"])[2]
    is_same = pads == windows.fixed_pads(sizes, extent, conv.stride, "same")
    m.graph.naming = m["conv"].node.name
    padding: windows.Padding = (
        "same" if is_same and conv.padding_mode == "zeros" else pads
    )
    return m.graph.add(replace(conv, padding=padding), m["x"], m["w"])


def _is_unpadded(value: Value) -> bool:
    conv = value.made_by(Convolution)
    assert conv is not None
    sizes, extent = conv.split(value.node.inputs[0])[2], conv.extent(value.node)
    pads = windows.fixed_pads(sizes, extent, conv.stride, conv.padding)
    return pads == windows.unpadded(len(extent))


@rule(
    call("Conv", call("Pad", x).named("pad"), w).named("conv").where(_is_unpadded),
    shared=True,
)
def padded_convolution(m: Match) -> Value | None:
    conv, pad = m.op("conv", Conv), m.op("pad", Pad)
    pads = _spatial_pads(conv, pad.pads[1:])
    if pads is None or pad.pads[0] != (0, 0) or pad.value:
        return None
    if pad.mode == "constant":
        return _padded_conv(m, conv, pads)
    if any(before != after for before, after in pads):
        return None
    if pad.mode == "reflect":
        return _padded_conv(m, replace(conv, padding_mode="reflect"), pads)
    is_edge = max(map(max, pads)) == 1
    return (
        _padded_conv(m, replace(conv, padding_mode="replicate"), pads)
        if is_edge
        else None
    )


_split = call("SpaceToBatch", x).named("split")
_in_batches = call("Conv", _split, w) | call("ConvTranspose", _split, w)


@rule(call("BatchToSpace", _in_batches.named("conv")).named("joined"), shared=True)
def dilated_convolution(m: Match) -> Value | None:
    conv, split = m.op("conv", Convolution), m.op("split", SpaceToBatch)
    joined = m.op("joined", BatchToSpace)
    block = [step for step in split.block if isinstance(step, int)]
    if (
        not joined.block == split.block == tuple(block)
        or block.pop(-1 if conv.channels_last else 0) != 1
    ):
        return None
    # What was padded only to fill the last block is cropped off again.
    sign = 1 if isinstance(conv, Conv) else -1
    margins = zip(split.margins, joined.margins)
    pairs = [(sign * (a - c), sign * (b - d)) for (a, b), (c, d) in margins]
    pads = _spatial_pads(conv, pairs)
    is_plain = set(conv.stride) == {1} and _is_unpadded(m["conv"])
    if pads is None or not is_plain or len(m["conv"].users) > 1:
        return None
    dilation = tuple(gap * step for gap, step in zip(conv.dilation, block))
    if isinstance(conv, Conv):
        return _padded_conv(m, replace(conv, dilation=dilation), pads)
    sizes = conv.split(m.root)[2]
    op = ConvTranspose(
        conv.channels_last, conv.stride, dilation, pads, conv.groups, sizes
    )
    m.graph.naming = m["conv"].node.name
    return m.graph.add(op, m["x"], m["w"])


@rule(call("Conv", x, var("filter")).named("conv"))
def scaled_filter(m: Match) -> Value | None:
    """Scale the input and not the filter, which the layer can then own."""
    views, scaled = [], m["filter"]
    while isinstance(scaled.node.op, Reshape | Transpose):
        views.append(scaled.node.op)
        scaled = scaled.node.inputs[0]
    if not scaled.is_a("mul"):
        return None
    kernel, factor = sorted(scaled.node.inputs, key=lambda v: v.shape == ())
    if not kernel.made_by(Stored) or scalar_in(factor) is None:
        return None
    for view in reversed(views):
        kernel = (
            reshape(kernel, view.shape)
            if isinstance(view, Reshape)
            else transpose(kernel, view.order)
        )
    return m.graph.add(m.op("conv", Conv), pointwise("mul", m["x"], factor), kernel)


RULES = [
    *upsampling.RULES,
    *unit_axes.RULES,
    dilated_convolution,
    padded_convolution,
    scaled_filter,
]
