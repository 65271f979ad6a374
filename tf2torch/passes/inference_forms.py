"""The forms of layers that run faster on a CPU, for `--for-inference`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Layer, Order, Overwrite, Placement, Printer, Type
from tf2torch.ir.weights import Weight
from tf2torch.ops import windows
from tf2torch.ops.axes import Spatial, dim_argument
from tf2torch.ops.blocks import DepthToSpace
from tf2torch.ops.convolution import Conv, channel_axis
from tf2torch.ops.joining import Concat
from tf2torch.ops.linear import weight_and_bias
from tf2torch.ops.reductions import Reduce
from tf2torch.ops.slicing import WHOLE, Span, sliced
from tf2torch.ops.transposed_convolution import ConvTranspose
from tf2torch.ops.values import stored
from tf2torch.patterns.matcher import Match, call, rule, var

# Below this side, the border that a sub-pixel convolution adds costs more than it saves.
LEAST_SUB_PIXEL_SIDE = 8


@dataclass(frozen=True)
class ConcatConv(Spatial):
    """A 1x1 convolution of its inputs' channels, which it never joins."""

    weight: Weight
    bias: Weight | None

    result_overwrite = Overwrite.IN_INFERENCE
    multiplies_matrices = True

    def infer(self, node: Node) -> Type:
        batch, _, sizes = self.split(node.inputs[0])
        return Type(self.weight.dtype, self.join(batch, self.weight.shape[0], sizes))

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        first = super().place(node, held)
        return replace(first, inputs=[*first.inputs] * len(node.inputs))

    def layer(self, node: Node) -> Layer:
        outputs, inputs, *_ = self.weight.shape
        parameters = {"weight": self.weight} | (
            {"bias": self.bias} if self.bias else {}
        )
        arguments = {"in_channels": inputs, "out_channels": outputs, "kernel_size": 1}
        return Layer(
            "ConcatConv2d",
            "conv",
            {**arguments, "bias": "bias" in parameters},
            parameters,
        )

    def call(self, node: Node, p: Printer, layer: str) -> str:
        return f"{layer}({p(node.inputs)})"


_joined = call("Concat").named("joined")


@rule(call("Conv", _joined, var("w")) | call("Conv", _joined, var("w"), var("b")))
def convolution_of_concat(m: Match) -> Value | None:
    node, conv = m.root.node, m.root.made_by(Conv)
    parameters = weight_and_bias(node)
    if conv is None or parameters is None or conv.groups > 1:
        return None
    is_plain = conv.padding in ("same", windows.unpadded(2))
    if not is_plain or not conv.kernel(node) == conv.stride == (1, 1):
        return None
    if m.op("joined", Concat).axis != channel_axis(node):
        return None
    op = ConcatConv(conv.channels_last, parameters["weight"], parameters.get("bias"))
    return m.graph.add(op, *m["joined"].node.inputs)


@rule(call("ConvTranspose"))
def sub_pixel_convolution(m: Match) -> Value | None:
    """Compute each place within a stride as a channel, and shuffle them into pixels."""
    node, op = m.root.node, m.root.made_by(ConvTranspose)
    parameters, x = weight_and_bias(node), node.inputs[0]
    if op is None or parameters is None or (op.groups, op.dilation) != (1, (1, 1)):
        return None
    step, sides = op.stride[0], op.split(x)[2]
    is_small = any(isinstance(n, int) and n < LEAST_SUB_PIXEL_SIDE for n in sides)
    if step == 1 or op.stride[1] != step or is_small:
        return None
    inputs, outputs, *kernel = parameters["weight"].shape
    spare = [-size % step for size in kernel]
    spans = []
    for (before, after), extra in zip(op.crops(node), spare):
        if not (isinstance(before, int) and isinstance(after, int)) or after < -extra:
            return None
        spans.append(Span(before, -(after + extra) or None))
    rows, columns = ((size + extra) // step for size, extra in zip(kernel, spare))
    weight = parameters["weight"].pad((0, 0), (0, 0), *((0, extra) for extra in spare))
    weight = weight.reshape(inputs, outputs, rows, step, columns, step).flip(2, 4)
    weights = [
        weight.permute(1, 3, 5, 0, 2, 4).reshape(
            outputs * step**2, inputs, rows, columns
        )
    ]
    if bias := parameters.get("bias"):
        ones = Weight.full((step**2,), 1, bias.dtype)
        weights.append((bias.reshape(outputs, 1) * ones).reshape(outputs * step**2))
    padding = ((rows - 1,) * 2, (columns - 1,) * 2)
    conv = Conv(op.channels_last, (1, 1), (1, 1), padding, 1)
    y = m.graph.add(conv, x, *(stored(m.graph, w) for w in weights))
    y = m.graph.add(DepthToSpace(op.channels_last, step, channel_major=True), y)
    return sliced(y, [WHOLE] * (1 if op.channels_last else 2) + spans)


@dataclass(frozen=True)
class IndexOfExtreme(Reduce):
    """argmax or argmin, whose own kernels are slow across a feature map's channels."""

    @property
    def kind(self) -> str:
        return type(self).__name__

    def code(self, node: Node, p: Printer) -> str:
        (x,), (axis,) = node.inputs, self.axes
        method = self.method.removeprefix("arg")
        return f"{p(x)}.{method}(dim={dim_argument(axis, x)}).indices"


@rule(call("argmax") | call("argmin"))
def index_of_extreme(m: Match) -> Value | None:
    op, (x,) = m.root.made_by(Reduce), m.root.node.inputs
    if op is None or op.keepdim or len(x.shape or ()) < 3:
        return None
    return m.graph.add(IndexOfExtreme(op.method, op.axes), x)


RULES = [convolution_of_concat, sub_pixel_convolution, index_of_extreme]
