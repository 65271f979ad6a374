"""What `--for-inference` folds into the weights of a layer."""

from __future__ import annotations

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.weights import Weight
from tf2torch.ops.convolution import Convolution, channel_axis
from tf2torch.ops.linear import weight_and_bias
from tf2torch.ops.normalization import BatchNorm
from tf2torch.ops.transposed_convolution import ConvTranspose
from tf2torch.ops.values import stored
from tf2torch.passes import inference_forms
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
    y, root = m["layer"], m.root
    if (vector := _per_channel(m, y, channel_axis(y.node))) is None:
        return None
    if root.is_a("mul", "div"):
        return _with_affine(y, vector if root.is_a("mul") else vector**-1, None)
    return _with_affine(y, None, vector if root.is_a("add") else vector * -1)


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
    vector = vector if m["scaled"].is_a("mul") else vector**-1
    kernel = parameters["weight"] * _along(vector, 1, parameters["weight"])
    return _rebuilt(node, m["x"], kernel, parameters.get("bias"))


def fold_for_inference(graph: Graph) -> None:
    apply_rules(
        graph, [normalised_layer, scaled_or_shifted_layer, layer_of_scaled_input]
    )
    apply_rules(graph, inference_forms.RULES)
