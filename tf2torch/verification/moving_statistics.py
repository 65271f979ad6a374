"""Giving a training-only graph an inference mode, for a module that has no other."""

from __future__ import annotations

from collections.abc import Iterable

from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, ancestors, consumers
from tf2torch.tfgraph.traits import VARIABLES
from tf2torch.tfgraph.walks import original

# The ops between a batch's statistic and the assignment of its moving average.
AVERAGING = ("Identity", "Cast", "Squeeze", "Reshape", "Sub", "Mul", "Add", "AddV2")


def use_moving_statistics(
    nodes: Nodes, updates: Iterable[str], outputs: Iterable[str]
) -> None:
    """Put the variable that each update moves in place of the statistic that moves it."""
    users = consumers(nodes)
    forward = ancestors(nodes, outputs, controls=False)
    found = [(nodes[name], _statistic(nodes, nodes[name], forward)) for name in updates]
    for update, statistic in found:
        variable = nodes[original(nodes, update.inputs[0]).node]
        if statistic is None or variable.op not in VARIABLES:
            continue
        dtype, value = variable.attrs["dtype"], Tensor(variable.name)
        if variable.op == "VarHandleOp":
            value = _add(nodes, update, "ReadVariableOp", value, dtype=dtype)
        source = nodes[statistic.node]
        if not source.op.startswith("FusedBatchNorm"):
            shape = _add(nodes, update, "Shape", statistic, T=dtype)
            value = _add(nodes, update, "Reshape", value, shape, T=dtype)
            for user in users[source.name]:
                user.inputs = [
                    value if each == statistic else each for each in user.inputs
                ]
        elif statistic.port in (1, 2):
            source.inputs[statistic.port + 2] = value
            source.made_attrs = {"is_training": False, "exponential_avg_factor": 1.0}
    # Updates that hang on control edges would move the variables that are now read.
    moving = {update.name for update, _ in found}
    for node in nodes.values():
        node.controls = [name for name in node.controls if name not in moving]


def _statistic(nodes: Nodes, update: TfNode, forward: set[str]) -> Tensor | None:
    """The nearest computed value behind an assignment that the outputs use too."""
    pending = update.inputs[1:]
    seen = set(pending)
    for tensor in pending:
        node = nodes[tensor.node]
        stored = not nodes[original(nodes, tensor, ("ReadVariableOp",)).node].inputs
        if node.name in forward and not stored:
            return tensor
        if node.op in AVERAGING:
            pending += [each for each in node.inputs if each not in seen]
            seen.update(node.inputs)
    return None


def _add(
    nodes: Nodes, beside: TfNode, op: str, *inputs: Tensor, **attrs: str
) -> Tensor:
    name = f"{beside.name}/inference_{op}"
    nodes[name] = TfNode(name, op, list(inputs), made_attrs=attrs)
    return Tensor(name)
