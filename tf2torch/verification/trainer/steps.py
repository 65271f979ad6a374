"""TensorFlow's training steps, as a flat graph and what to feed, fetch and run in it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from tf2torch.contracts.record import Port
from tf2torch.sources.model import Variable
from tf2torch.sources.tables import Table
from tf2torch.tfgraph.nodes import Nodes, Tensor
from tf2torch.tfgraph.traits import VARIABLES, is_optimiser_step, writes_variable
from tf2torch.tfgraph.walks import original
from tf2torch.verification.restoring import Saver

Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Step:
    """What TensorFlow does for one call of a Trainer's method."""

    method: str
    ports: list[Port]  # the method's arguments
    fed: list[Tensor]  # where each of them goes
    loss: Tensor | None  # None where no tensor of the graph holds it
    writes: list[str]  # the nodes that change variables
    training_writes: set[str]  # those of them that follow a gradient
    # Where gradients are accumulated: the writes that run apart afterwards, in turn.
    later: list[list[str]] = field(default_factory=list)

    @property
    def roots(self) -> list[str]:
        loss = [self.loss.node] if self.loss else []
        return [*loss, *self.writes, *(name for run in self.later for name in run)]


@dataclass
class TrainingGraph:
    nodes: Nodes
    source: Any  # the GraphDef that they come from, for its functions and its version
    steps: list[Step]
    variables: dict[str, Variable]  # by node
    start: Arrays  # by key. A variable that it lacks starts as its initialiser says.
    saver: Saver | None = None  # the file's own, which takes precedence over `start`
    switches: dict[Tensor, Any] = field(default_factory=dict)  # fed at every step
    # Variable nodes that start each step afresh, as the sum behind a mean loss does.
    tallies: list[str] = field(default_factory=list)
    # Train ops that no step stands for, each by one of its nodes.
    missed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tables: dict[str, Table] = field(default_factory=dict)  # by node
    claimed: set[str] = field(
        default_factory=set
    )  # variables that the Trainer must keep


def optimiser_operands(nodes: Nodes) -> set[str]:
    """The variables that ops such as ApplyAdam are handed to change beside the weight."""
    operands = (
        original(nodes, tensor).node
        for node in nodes.values()
        if is_optimiser_step(node.op)
        for tensor in node.inputs[1:]
    )
    return {name for name in operands if nodes[name].op in VARIABLES}


def variable_writes(nodes: Nodes) -> dict[str, str]:
    """Each node that changes a variable, with that variable's node."""
    found = {}
    for name, node in nodes.items():
        if not (node.inputs and writes_variable(node.op)):
            continue
        target = nodes[original(nodes, node.inputs[0]).node]
        # A write to a reference variable gives that variable, which may be written again.
        while target.inputs and writes_variable(target.op):
            target = nodes[original(nodes, target.inputs[0]).node]
        if target.op in VARIABLES:
            found[name] = target.name
    return found
