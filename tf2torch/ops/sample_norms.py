"""Norms whose statistics come from each sample alone. The patterns make them."""

from __future__ import annotations

from dataclasses import dataclass

from tf2torch.ir.graph import Node
from tf2torch.ir.op import Layer, Op, Printer, Type
from tf2torch.ir.weights import Weight
from tf2torch.ops.axes import AlongAxes, Elementwise, Spatial, dim_argument
from tf2torch.ops.normalization import affine_parameters, is_absent, own_weight


def _parameters_if_any(node: Node) -> dict[str, Weight]:
    _, gamma, beta = node.inputs
    return {} if is_absent(gamma, 1) and is_absent(beta, 0) else affine_parameters(node)


@dataclass(frozen=True)
class LayerNorm(Op):
    """Takes x, gamma and beta, and normalises the last axes, which those two span."""

    epsilon: float

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def layer(self, node: Node) -> Layer:
        _, gamma, beta = node.inputs
        parameters = _parameters_if_any(node)
        shape = gamma.static_shape or ()
        arguments = {
            "normalized_shape": shape[0] if len(shape) == 1 else shape,
            "eps": self.epsilon,
            "elementwise_affine": bool(parameters),
        }
        if parameters and is_absent(beta, 0):
            del parameters["bias"]
            arguments["bias"] = False
        return Layer("nn.LayerNorm", "norm", arguments, parameters)


@dataclass(frozen=True)
class GroupNorm(Spatial):
    """Takes x, gamma and beta. With a group for each channel it is instance norm."""

    epsilon: float
    groups: int

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def wants_channels_first(self, node: Node) -> bool:
        return False

    def layer(self, node: Node) -> Layer:
        x, gamma, _ = node.inputs
        parameters, channels = _parameters_if_any(node), gamma.dims[0]
        kind = "nn.GroupNorm"
        sizes = {"num_groups": self.groups, "num_channels": channels}
        if self.groups == channels and 3 <= x.rank <= 5:
            kind, sizes = f"InstanceNorm{x.rank - 2}d", {"num_features": channels}
        arguments = {**sizes, "eps": self.epsilon, "affine": bool(parameters)}
        return Layer(kind, "norm", arguments, parameters)


@dataclass(frozen=True)
class RmsNorm(Op):
    """Takes x and gamma, and normalises the last axis."""

    epsilon: float

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def layer(self, node: Node) -> Layer:
        gamma = own_weight(node, 1)
        arguments = {"normalized_shape": gamma.size, "eps": self.epsilon}
        return Layer("nn.RMSNorm", "norm", arguments, {"weight": gamma})


@dataclass(frozen=True)
class UnitLength(AlongAxes):
    """Divides by the Euclidean norm, or by `least_norm` if that is larger."""

    axis: int
    least_norm: float

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def code(self, node: Node, p: Printer) -> str:
        (x,) = node.inputs
        options = f"dim={dim_argument(self.axis, x)}, eps={p(self.least_norm)}"
        return f"F.normalize({p(x)}, {options})"


@dataclass(frozen=True)
class UnitNorm(Elementwise):
    """The same, with all the elements taken as one vector, in any order."""

    least_norm: float

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def code(self, node: Node, p: Printer) -> str:
        return f"normalize_all({p(node.inputs[0])}, eps={p(self.least_norm)})"
