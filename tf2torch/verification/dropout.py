"""Finding dropout among TensorFlow's nodes, and making it drop nothing."""

from __future__ import annotations

from dataclasses import dataclass

from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, consumers
from tf2torch.tfgraph.traits import UNIFORM_DRAWS

ADD = ("Add", "AddV2")
DIVIDE = ("RealDiv", "Div")
APPLY = ("Mul", "Select", "SelectV2", *DIVIDE)
FED_RATE = 0.25  # for a file that takes its rate from a placeholder
LEAST_NOISE = 2**-7  # which even bfloat16 can take from 1
PASSES_ON = ("Identity", "Cast", "Enter", "Switch")
LONGEST_SPELLING = 32  # nodes between a rate and its use


@dataclass(frozen=True)
class Mask:
    noise: str  # the random node
    node: str  # the node that gives the mask
    rate: float | None  # None where a placeholder or a computation gives it
    test: str  # the node where the noise meets the threshold
    threshold: Tensor
    is_keep: bool  # whether the threshold is the share that is kept, or the rate
    keeps_high: bool  # whether high noise keeps a value, or low noise
    uses: tuple[str, ...]


def find_masks(nodes: Nodes) -> list[Mask]:
    noises = [node for node in nodes.values() if node.op in UNIFORM_DRAWS]
    users = consumers(nodes) if noises else {}
    masks = []
    for noise in noises:
        uniform = noise
        # TensorFlow 1 stretches the noise to [0, 1) with a Mul and an Add.
        for ops in (("Mul",), ADD):
            following = users[uniform.name]
            if len(following) == 1 and _is_idle(nodes, following[0], ops, uniform):
                uniform = following[0]
        if len(users[uniform.name]) == 1:
            mask = _mask(nodes, users, noise, uniform)
            masks += [mask] if mask else []
    return masks


def keeping_noise(masks: list[Mask]) -> float | None:
    """A value of the noise at which all of these keep, if there is one."""
    lows = [m.rate or 0.5 for m in masks if m.keeps_high]
    highs = [1 - (m.rate or 0.5) for m in masks if not m.keeps_high]
    if lows and highs:
        return (max(lows) + min(highs)) / 2 if max(lows) < min(highs) else None
    return 1 - LEAST_NOISE if lows else LEAST_NOISE if highs else None


def neutralise(nodes: Nodes, mask: Mask) -> None:
    """Make a mask keep everything, and undo the scaling that goes with it."""
    test, threshold = nodes[mask.test], mask.threshold

    def add(op: str, *inputs: Tensor, **attrs: str) -> Tensor:
        name = f"{test.name}/neutral_{len(nodes)}"
        nodes[name] = TfNode(name, op, list(inputs), made_attrs=attrs)
        return Tensor(name)

    dtype = test.attrs["T"]
    one = add("OnesLike", threshold, T=dtype)
    keep = threshold if mask.is_keep else add("Sub", one, threshold, T=dtype)
    keeps_all = one if mask.is_keep else add("Neg", one, T=dtype)
    test.inputs = [keeps_all if each == threshold else each for each in test.inputs]
    for use in (nodes[name] for name in mask.uses):
        factor = add("Cast", keep, SrcT=dtype, DstT=use.attrs["T"])
        port = 0 if use.op in DIVIDE else 1
        use.inputs[port] = add("Mul", use.inputs[port], factor, T=use.attrs["T"])


def _is_idle(nodes: Nodes, node: TfNode, ops: tuple[str, ...], value: TfNode) -> bool:
    return node.op in ops and _scalar(nodes, _other(node, value)) == (node.op == "Mul")


def _other(node: TfNode, operand: TfNode) -> Tensor:
    return node.inputs[node.inputs[0].node == operand.name]


def _mask(
    nodes: Nodes, users: dict[str, list[TfNode]], noise: TfNode, uniform: TfNode
) -> Mask | None:
    test = mask = users[uniform.name][0]
    if test.op in ADD and [user.op for user in users[test.name]] == ["Floor"]:
        mask, is_keep = users[test.name][0], True
    elif test.op in ("Greater", "GreaterEqual", "Less", "LessEqual"):
        is_keep = test.op.startswith("Less") == (test.inputs[0].node == uniform.name)
    else:
        return None
    while [user.op for user in users[mask.name]] in (["Cast"], ["BroadcastTo"]):
        mask = users[mask.name][0]
    uses = users[mask.name]
    if not uses or any(use.op not in APPLY for use in uses):
        return None
    threshold = _other(test, uniform)
    value = _scalar(nodes, threshold)
    rate = 1 - value if is_keep and value is not None else value
    keeps_high = test.op in ADD or not is_keep
    names = tuple(use.name for use in uses)
    return Mask(
        noise.name, mask.name, rate, test.name, threshold, is_keep, keeps_high, names
    )


def _scalar(nodes: Nodes, tensor: Tensor, depth: int = 0) -> float | None:
    """The value of a rate that is spelled with constants alone."""
    import tensorflow as tf

    node = nodes[tensor.node]
    if depth > LONGEST_SPELLING:
        return None
    if node.op in PASSES_ON:
        return _scalar(nodes, node.inputs[0], depth + 1)
    if node.op == "IdentityN":
        return _scalar(nodes, node.inputs[tensor.port], depth + 1)
    if node.op == "Sub":
        first, second = (_scalar(nodes, each, depth + 8) for each in node.inputs)
        return None if first is None or second is None else first - second
    if node.op == "Const" and not node.attrs["value"].tensor_shape.dim:
        return float(tf.make_ndarray(node.attrs["value"]))
    return None
