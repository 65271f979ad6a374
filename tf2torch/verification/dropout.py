"""Finding dropout among TensorFlow's nodes, and making it drop nothing."""

from __future__ import annotations

from dataclasses import dataclass

from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, consumers
from tf2torch.tfgraph.traits import UNIFORM_DRAWS

ADD = ("Add", "AddV2")
PASSES_ON = ("Identity", "Cast", "Enter", "Switch")
LONGEST_SPELLING = 32  # nodes between a rate and its use


@dataclass(frozen=True)
class Mask:
    noise: str  # the random node
    node: str  # the node that gives the mask
    rate: float | None  # None where a placeholder or a computation gives it


def neutralise_dropout(nodes: Nodes) -> list[Mask]:
    """Make each mask keep everything, and undo the scaling that goes with it."""
    users = consumers(nodes)
    masks = []
    for noise in [node for node in nodes.values() if node.op in UNIFORM_DRAWS]:
        uniform = noise
        # TensorFlow 1 stretches the noise to [0, 1) with a Mul and an Add.
        for ops in (("Mul",), ADD):
            following = users[uniform.name]
            if len(following) == 1 and _is_idle(nodes, following[0], ops, uniform):
                uniform = following[0]
        if len(users[uniform.name]) == 1:
            mask = _neutralise(nodes, users, noise, uniform)
            masks += [mask] if mask else []
    return masks


def _is_idle(nodes: Nodes, node: TfNode, ops: tuple[str, ...], value: TfNode) -> bool:
    return node.op in ops and _scalar(nodes, _other(node, value)) == (node.op == "Mul")


def _other(node: TfNode, operand: TfNode) -> Tensor:
    return node.inputs[node.inputs[0].node == operand.name]


def _neutralise(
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
    if not uses or any(use.op not in ("Mul", "Select", "SelectV2") for use in uses):
        return None

    def add(op: str, *inputs: Tensor, **attrs: str) -> Tensor:
        name = f"{test.name}/neutral_{len(nodes)}"
        nodes[name] = TfNode(name, op, list(inputs), made_attrs=attrs)
        return Tensor(name)

    threshold, dtype = _other(test, uniform), test.attrs["T"]
    one = add("OnesLike", threshold, T=dtype)
    keep = threshold if is_keep else add("Sub", one, threshold, T=dtype)
    keeps_all = one if is_keep else add("Neg", one, T=dtype)
    test.inputs = [keeps_all if each == threshold else each for each in test.inputs]
    for use in uses:
        factor = add("Cast", keep, SrcT=dtype, DstT=use.attrs["T"])
        use.inputs[1] = add("Mul", use.inputs[1], factor, T=use.attrs["T"])
    value = _scalar(nodes, threshold)
    rate = 1 - value if is_keep and value is not None else value
    return Mask(noise.name, mask.name, rate)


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
