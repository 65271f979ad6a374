"""Respell a node that has a gradient of its own, so that autograd takes that gradient."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tf2torch.contracts.errors import Refusal
from tf2torch.frontend.lifter import Subject
from tf2torch.tfgraph.conds import Conds
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, ancestors, output_dtypes
from tf2torch.tfgraph.walks import original
from tf2torch.training.read.backward import Backward
from tf2torch.training.read.train_ops import TrainOp

# The ops that are linear, each with the operands that may hold the gradient.
_LINEAR = {
    **dict.fromkeys(("Identity", "Neg", "RealDiv", "Cast"), ((0,),)),
    **dict.fromkeys(("Select", "SelectV2"), ((1,), (2,), (1, 2))),
    **dict.fromkeys(("Add", "AddV2", "Sub"), ((0, 1),)),
    "Mul": ((0,), (1,)),
}


def with_custom_gradients(
    subject: Subject, backward: Backward, ops: Sequence[TrainOp]
) -> Subject:
    """`f(x)`, whose gradient is multiplied by `h`, becomes `f(x) + h * (x - x)`.

    Only the first `x` passes a gradient on.
    """
    nodes = dict(subject.nodes)
    behind = ancestors(nodes, (term.tensor.node for op in ops for term in op.terms))
    custom = [n for n in nodes.values() if n.name in behind and _is_custom(nodes, n)]
    for node in custom:
        mirrors = (
            [
                n
                for n, scope in backward.scopes.items()
                if scope == found.scope and backward.mirrored(n) == node.name
            ]
            for op in ops
            for found in op.passes
        )
        mirror = next(filter(None, mirrors), [])
        if len(node.inputs) != 1 + (node.op == "IdentityN"):
            raise _refusal(node, "it has several operands or results")
        if mirror and subject.conds.guards[node.name]:
            raise _refusal(node, "it lies in a branch")
        _respell(nodes, node, _factor(nodes, backward, node, mirror))
    return replace(subject, nodes=nodes, conds=Conds(nodes)) if custom else subject


def _is_custom(nodes: Nodes, node: TfNode) -> bool:
    kind = node.private_attr("_gradient_op_type")
    if not kind or kind.startswith("PartitionedCall"):
        return False
    # tf.nn.silu declares a gradient only to save memory.
    product = nodes[original(nodes, Tensor(node.name)).node]
    factors = [nodes[original(nodes, tensor).node].op for tensor in product.inputs]
    return not (
        node.op == "IdentityN" and (product.op, *factors[1:]) == ("Mul", "Sigmoid")
    )


def _refusal(node: TfNode, cause: str) -> Refusal:
    return Refusal(
        f"The custom gradient of {node.name!r} cannot be ported, as {cause}. Convert "
        "without --training."
    )


def _add(nodes: Nodes, owner: TfNode, op: str, *inputs: Tensor) -> Tensor:
    name, dtypes = f"{owner.name}/{op}_{len(nodes)}", output_dtypes(owner) or [
        "float32"
    ]
    nodes[name] = TfNode(name, op, list(inputs), made_attrs={"T": dtypes[0]})
    return Tensor(name)


def _factor(
    nodes: Nodes, backward: Backward, node: TfNode, mirror: Sequence[str]
) -> Tensor | None:
    """What the nodes `mirror` make of a gradient of ones. None if they pass it on."""
    if all(nodes[name].op in ("Identity", "NoOp") for name in mirror):
        return None
    ones = _add(nodes, node, "OnesLike", node.inputs[-1])
    copies: dict[str, Tensor] = {}
    carrying: list[str] = []
    for step in (nodes[name] for name in mirror):
        given = [
            t.node in backward.scopes and t.node not in mirror for t in step.inputs
        ]
        carriers = (
            i for i, t in enumerate(step.inputs) if given[i] or t.node in carrying
        )
        if (held := tuple(carriers)) and step.op not in ("ZerosLike", "Shape"):
            if held not in _LINEAR.get(step.op, ()):
                raise _refusal(node, f"{step.name!r} does more than scale each element")
            carrying.append(step.name)
        inputs = [
            ones if own else copies.get(t.node, t) for t, own in zip(step.inputs, given)
        ]
        copies[step.name] = Tensor(f"{node.name}/factor_{len(nodes)}")
        name = copies[step.name].node
        nodes[name] = replace(step, name=name, inputs=inputs, controls=[])
    if not carrying:
        raise _refusal(node, "it ignores the gradient that reaches it")
    return _add(nodes, node, "StopGradient", copies[carrying[-1]])


def _respell(nodes: Nodes, node: TfNode, factor: Tensor | None) -> None:
    x, y = node.inputs[-1], node.inputs[0]
    if node.op == "IdentityN":
        # Its users read its first operand directly, and only wait for it.
        for user in [n for n in nodes.values() if node.name in n.controls]:
            inputs = [Tensor(node.name) if t == y else t for t in user.inputs]
            nodes[user.name] = replace(user, inputs=inputs)
    else:
        y = Tensor(f"{node.name}/forward")
        nodes[y.node] = replace(node, name=y.node)
    zero = _add(nodes, node, "Sub", x, _add(nodes, node, "StopGradient", x))
    zero = _add(nodes, node, "Mul", factor, zero) if factor else zero
    total = _add(nodes, node, "AddV2", _add(nodes, node, "StopGradient", y), zero)
    nodes[node.name] = replace(nodes.pop(total.node), name=node.name)
