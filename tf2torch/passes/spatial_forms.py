"""Paddings, crops and heads as the authored style has them, once maps are channels first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Layer, Op, Printer, Type
from tf2torch.ir.symbols import Dim
from tf2torch.ops.calls import calling
from tf2torch.ops.convolution import Conv
from tf2torch.ops.joining import Concat
from tf2torch.ops.padding import Pad
from tf2torch.ops.pooling import Pool
from tf2torch.ops.reshaping import Reshape, Transpose
from tf2torch.ops.slicing import WHOLE, Slice, Span
from tf2torch.ops.windows import unpadded

FEWEST_SHIFTS = 4


@dataclass(frozen=True)
class SameConv(Conv):
    """Pads itself, even where a stock layer's padding would do."""

    def _stock_padding(self, node: Node) -> None:
        return None


@dataclass(frozen=True)
class CausalConv(Conv):
    """Its layer adds the padding, so it is no operand of the call."""

    def layer(self, node: Node) -> Layer:
        layer = super().layer(node)
        assert layer is not None
        return replace(layer, kind="CausalConv1d")

    def call(self, node: Node, p: Printer, layer: str) -> str:
        return f"{layer}({p(node.inputs[0])})"


@dataclass(frozen=True)
class SamePool(Pool):
    def _stock_options(self, sizes: Sequence[Dim]) -> None:
        return None


@dataclass(frozen=True)
class PixelRows(Reshape):
    """Takes a channels-first map, and cuts each pixel's channels into rows."""

    def code(self, node: Node, p: Printer) -> str:
        return f"pixels_to_rows({p(node.inputs[0])}, {p(self.shape[2])})"


@dataclass(frozen=True)
class CropLike(Op):
    """Takes a channels-first map, and the map whose sizes it is cut to."""

    def infer(self, node: Node) -> Type:
        x, model = node.inputs
        return Type(x.dtype, (*x.dims[:2], *model.dims[2:]))

    def code(self, node: Node, p: Printer) -> str:
        x, model = map(p, node.inputs)
        return f"crop_like({x}, {model})"


def make_spatial_forms(graph: Graph) -> None:
    for node in graph.nodes():
        if node in graph.members and isinstance(node.op, Conv):
            _take_in_padding(node)
            _make_causal(node)
        elif node in graph.members and isinstance(node.op, Concat):
            _crop_to_its_partner(node)
            _single_pixels_as_rows(node)
            _join_shifted_copies(node)
        elif node in graph.members and type(node.op) is Reshape:
            _pixels_as_rows(node)
    graph.sweep()
    _pad_alike(graph)


def _take_in_padding(node: Node) -> None:
    """Where a transpose, which is gone by now, stood between the two."""
    op, (x, *weights) = node.op, node.inputs
    pad = x.made_by(Pad)
    if (
        type(op) is not Conv
        or op.channels_last
        or op.padding != unpadded(len(op.stride))
    ):
        return
    if pad and pad == Pad(((0, 0), (0, 0), *pad.pads[2:])):
        amounts = tuple(
            (a, a) for a, b in pad.pads[2:] if a == b and isinstance(a, int) and a >= 0
        )
        if len(amounts) == len(op.stride):
            node.op = replace(op, padding=amounts)
            node.graph.set_inputs(node, [*x.node.inputs, *weights])


def _join_shifted_copies(join: Node) -> None:
    """As in a delay line, or a stack of a spectrum's harmonics."""
    sources, shifts = zip(*map(_shift_of, join.inputs))
    if (
        len(set(sources)) == 1
        and len(set(shifts)) >= FEWEST_SHIFTS
        and isinstance(join.op, Concat)
    ):
        join.graph.naming = join.name
        (joined,) = calling(
            "join_shifted",
            sources[:1],
            join.output.type,
            shifts=shifts,
            dim=join.op.axis,
        )
        join.graph.replace(join.output, joined)


def _shift_of(y: Value) -> tuple[Value, int]:
    """What it is a copy of, and by how much that is moved towards the last axis' start."""
    pad = y.made_by(Pad)
    cut = y.node.inputs[0].made_by(Slice) if pad else None
    if not (pad and cut and pad == Pad(((0, 0),) * (y.rank - 1) + pad.pads[-1:])):
        return y, 0
    (x,), (before, after) = y.node.inputs[0].node.inputs, pad.pads[-1]
    *others, span = cut.entries
    is_plain = (
        x.shape == y.shape
        and isinstance(x.dims[-1], int)
        and others == [WHOLE] * (y.rank - 1)
    )
    is_plain &= isinstance(span, Span) and (span.start or 0, span.step) == (after, 1)
    shift = after - before
    return (
        (x, shift)
        if is_plain and 0 in (before, after) and isinstance(shift, int)
        else (y, 0)
    )


def _make_causal(node: Node) -> None:
    op = node.op
    if type(op) is Conv and op.layer(node) and op.padding_mode == "zeros":
        reach, *others = op.extent(node)
        if not others and reach > 1 and op.padding == ((reach - 1, 0),):
            node.op = CausalConv(**vars(op))


def _pad_alike(graph: Graph) -> None:
    """Where some strided SAME layers must pad themselves, all do, and need no flag."""
    strided: dict[type[Op], list[Node]] = {Conv: [], Pool: []}
    for node in graph.nodes():
        op = node.op
        if type(op) is Conv and op.padding == "same" and max(op.kernel(node)) > 1:
            strided[Conv] += [node] * (max(op.stride) > 1)
        elif type(op) is Pool and op.same:
            strided[Pool] += [node] * (max(op.stride) > 1)
    for kind, same in ((Conv, SameConv), (Pool, SamePool)):
        layers = (node.op.layer(node) for node in strided[kind])
        if any(layer and layer.kind.endswith("Same") for layer in layers):
            for node in strided[kind]:
                node.op = same(**vars(node.op))


def _pixels_as_rows(node: Node) -> None:
    """A detector's head gives the numbers of several boxes at each pixel."""
    (x,), shape = node.inputs, node.output.dims
    if x.node.op != Transpose((0, 2, 3, 1)) or len(x.users) > 1 or len(shape) != 3:
        return
    depth, size = x.dims[3], shape[2]
    if shape[0] != x.dims[0] or not (isinstance(depth, int) and isinstance(size, int)):
        return
    if (
        0 < size < depth
        and not depth % size
        and isinstance(x.node.inputs[0].node.op, Conv)
    ):
        node.op = PixelRows(shape)
        node.graph.set_inputs(node, x.node.inputs)


def _single_pixels_as_rows(join: Node) -> None:
    """The last head's map may be one pixel, which needs no permute, but is no other class."""
    nodes = [part.node for part in join.inputs]
    for node in nodes if any(isinstance(n.op, PixelRows) for n in nodes) else ():
        if type(node.op) is Reshape and node.output.rank == 3:
            shape = node.inputs[0].shape or ()
            if shape[2:] == (1, 1) and shape[0] == node.output.dims[0]:
                node.op = PixelRows(node.output.dims)


def _crop_to_its_partner(join: Node) -> None:
    """A U-Net cuts the middle out of one of the two maps that it joins."""
    if (
        join.op != Concat(1)
        or len(join.inputs) != 2
        or len(join.output.shape or ()) < 3
    ):
        return
    for cut, other in (join.inputs, join.inputs[::-1]):
        entries = op.entries if (op := cut.made_by(Slice)) else ()
        if entries[:2] != (WHOLE, WHOLE) or len(entries) != cut.rank or cut is other:
            continue
        if len(cut.users) > 1:  # the partner may be made from it
            continue
        (x,) = cut.node.inputs
        axes = zip(entries[2:], x.dims[2:], cut.dims[2:])
        if cut.dims[2:] == other.dims[2:] and all(
            isinstance(e, Span) and (e.start or 0, e.step) == ((n - m) // 2, 1)
            for e, n, m in axes
        ):
            join.graph.naming = cut.node.name
            join.graph.replace(cut, join.graph.add(CropLike(), x, other))
            return
