"""What `--for-inference` computes ahead of time, or with fewer temporaries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Layer, Order, Placement, Printer, Type
from tf2torch.ir.weights import Weight
from tf2torch.ops import windows
from tf2torch.ops.axes import Spatial
from tf2torch.ops.convolution import Conv, Convolution, channel_axis
from tf2torch.ops.joining import Concat
from tf2torch.ops.linear import weight_and_bias
from tf2torch.ops.normalization import BatchNorm
from tf2torch.ops.transposed_convolution import ConvTranspose
from tf2torch.ops.values import stored
from tf2torch.patterns.matcher import Match, apply_rules, call, rule, var, weight

MOST_STEPS = 60  # of a weight's recipe, which the weight script prints


def _takes_folds(y: Value) -> bool:
    """Whether a layer's weights are stored, in a type in which folding loses nothing."""
    parameters = weight_and_bias(y.node)
    return (
        parameters is not None
        and y.dtype in ("float32", "float64")
        and sum(w.step_count for w in parameters.values()) < MOST_STEPS
    )


_any_layer = call("Conv") | call("ConvTranspose") | call("Linear")
layer, constant = _any_layer.named("layer").where(_takes_folds), weight("constant")


def _per_channel(m: Match, like: Value, axis: int) -> Weight | None:
    """The constant as a vector, of one number or of one for each channel of `like`."""
    data = m["constant"].weight
    assert data is not None
    if like.shape is None or len(data.shape) > like.rank:
        return None
    dims = (1,) * (like.rank - len(data.shape)) + data.shape
    fits = data.size == dims[axis] and dims[axis] in (1, like.dims[axis])
    return data.reshape(data.size) if fits else None


def _along(vector: Weight, axis: int, kernel: Weight) -> Weight:
    return vector.reshape(vector.size, *[1] * (len(kernel.shape) - 1 - axis))


def _rebuilt(node: Node, x: Value, kernel: Weight, bias: Weight | None) -> Value:
    node.graph.naming = node.name
    weights = [stored(node.graph, w) for w in (kernel, bias) if w is not None]
    return node.graph.add(node.op, x, *weights)


def _with_affine(y: Value, scale: Weight | None, shift: Weight | None) -> Value | None:
    """The layer that gives `y * scale + shift`."""
    node, parameters = y.node, weight_and_bias(y.node)
    assert parameters is not None
    kernel, bias = parameters["weight"], parameters.get("bias")
    if scale is not None:
        axis = 0
        if isinstance(node.op, ConvTranspose):
            if node.op.groups > 1:
                return None
            axis = 1
        kernel = kernel * _along(scale, axis, kernel)
        bias = bias and bias * scale
    if shift is not None:
        channels = y.dims[channel_axis(node)]
        assert isinstance(channels, int)
        if bias is None and shift.size != channels:
            bias = Weight.full((channels,), 0, y.dtype)
        bias = shift if bias is None else bias + shift
    return _rebuilt(node, node.inputs[0], kernel, bias)


@rule(call("BatchNorm", layer, weight("gamma"), weight("beta")).named("norm"))
def normalised_layer(m: Match) -> Value | None:
    norm, y = m.op("norm", BatchNorm), m["layer"]
    gamma, beta = m["gamma"].weight, m["beta"].weight
    if norm.mode != "moving" or channel_axis(m.root.node) != channel_axis(y.node):
        return None
    assert norm.moving and gamma and beta
    mean, variance = norm.moving
    scale = gamma * (variance + norm.epsilon) ** -0.5
    return _with_affine(y, scale, beta - mean * scale)


@rule(layer * constant | layer / constant | layer + constant | layer - constant)
def scaled_or_shifted_layer(m: Match) -> Value | None:
    y, kind = m["layer"], m.root.node.op.kind
    if (vector := _per_channel(m, y, channel_axis(y.node))) is None:
        return None
    if kind in ("mul", "div"):
        return _with_affine(y, vector if kind == "mul" else vector**-1, None)
    return _with_affine(y, None, vector if kind == "add" else vector * -1)


_scaled = (var("x") * constant | var("x") / constant).named("scaled")


@rule(
    (
        call("Conv", _scaled, var("w"))
        | call("Conv", _scaled, var("w"), var("b"))
        | call("Linear", _scaled, var("w"))
        | call("Linear", _scaled, var("w"), var("b"))
    ).where(_takes_folds)
)
def layer_of_scaled_input(m: Match) -> Value | None:
    node, parameters = m.root.node, weight_and_bias(m.root.node)
    vector = _per_channel(m, m["x"], channel_axis(node))
    if vector is None or parameters is None or m["x"].shape != m["scaled"].shape:
        return None
    if isinstance(node.op, Convolution) and node.op.groups > 1 and vector.size > 1:
        return None
    vector = vector if m["scaled"].node.op.kind == "mul" else vector**-1
    kernel = parameters["weight"] * _along(vector, 1, parameters["weight"])
    return _rebuilt(node, m["x"], kernel, parameters.get("bias"))


@dataclass(frozen=True)
class ConcatConv(Spatial):
    """A 1x1 convolution of its inputs' channels, which it never joins."""

    weight: Weight
    bias: Weight | None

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


def fold_for_inference(graph: Graph) -> None:
    apply_rules(
        graph, [normalised_layer, scaled_or_shifted_layer, layer_of_scaled_input]
    )
    apply_rules(graph, [convolution_of_concat])
