"""Cut a training graph down to what its steps run, and settle its races."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection

from tf2torch.contracts.errors import Unsupported
from tf2torch.contracts.verification import Unverifiable
from tf2torch.tfgraph.conds import Conds
from tf2torch.tfgraph.inline import to_graph_def
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, ancestors, output_dtypes
from tf2torch.tfgraph.signatures import check_signature
from tf2torch.tfgraph.traits import (
    FEEDERS,
    VARIABLES,
)
from tf2torch.tfgraph.walks import forward_order, needed_nodes, original
from tf2torch.verification import safety
from tf2torch.verification.cpu_forms import use_cpu_forms
from tf2torch.verification.pruning import inside_loops
from tf2torch.verification.trainer.chance import Chance
from tf2torch.verification.trainer.steps import Step, TrainingGraph, variable_writes

OWN = "tf2torch_training/"
# Ops with state that only backward passes use, and whose effects stay in the session.
BACKWARD_STATE = re.compile(r"Stack(Push|Pop|Close)?(V2)?|(Destroy)?TemporaryVariable")


class RunnableGraph:
    def __init__(self, graph: TrainingGraph) -> None:
        self._graph = graph
        self._library = {f.signature.name: f for f in graph.source.library.function}
        given = [*(t for step in graph.steps for t in step.fed), *graph.switches]
        # A switch that is a resource variable is assigned, and not fed.
        fed = [t for t in given if graph.nodes[t.node].op != "VarHandleOp"]
        self.placeholders = {t: f"{OWN}fed_{i}" for i, t in enumerate(fed)}
        self.nodes = self._cut_at_feeds()
        self._obstacles = self._find_obstacles()
        for node in self.nodes.values():
            node.controls = self._runnable_controls(node)
        self.steps = [self._runnable(step) for step in graph.steps]
        roots = [name for step in self.steps for name in step.roots]
        kept = ancestors(self.nodes, [*roots, *self.placeholders.values()])
        self.initialisers = self._initialisers(kept)
        kept |= ancestors(self.nodes, self.initialisers.values())
        self.nodes = {name: n for name, n in self.nodes.items() if name in kept}
        self.variables = [n for n, node in self.nodes.items() if node.op in VARIABLES]
        for step in self.steps:
            if not step.later:
                _read_before_writing(self.nodes, step, _shared(step, self.steps))
        self.chance = Chance.of(self.nodes)

    def graph_def(self) -> bytes:
        graph = to_graph_def(self.nodes)
        graph.versions.producer = self._graph.source.versions.producer
        for proto in graph.node:
            if proto.op in VARIABLES:
                # Old files leave out the shape, and new ones reuse shared names.
                proto.attr["shared_name"].s = proto.name.encode()
                proto.attr["container"].s = b""
                if proto.op == "Variable":
                    proto.op = "VariableV2"
                    proto.attr["shape"].shape.Clear()
                    proto.attr["shape"].shape.unknown_rank = True
        functions = safety.needed_functions(graph.node, self._library)
        graph.library.function.extend(functions.values())
        use_cpu_forms(graph)
        self.chance.draws.fix(graph)
        return bytes(graph.SerializeToString())

    def _cut_at_feeds(self) -> Nodes:
        """Copies of the nodes, which read shapeless placeholders for the fed tensors."""
        source, nodes = self._graph.nodes, {}
        fed = {tensor: Tensor(name) for tensor, name in self.placeholders.items()}
        for tensor, name in self.placeholders.items():
            dtypes = output_dtypes(source[tensor.node]) or []
            if tensor.port >= len(dtypes):
                raise Unverifiable(f"the graph gives {tensor} no dtype")
            attrs = {"dtype": dtypes[tensor.port]}
            nodes[name] = TfNode(name, "Placeholder", [], made_attrs=attrs)
        for name, node in source.items():
            is_fed_switch = node.op == "RefSwitch" and node.inputs[0] in fed
            nodes[name] = dataclasses.replace(
                node,
                op="Switch" if is_fed_switch else node.op,
                inputs=[fed.get(tensor, tensor) for tensor in node.inputs],
                controls=list(node.controls),
            )
        return nodes

    def _find_obstacles(self) -> dict[str, str]:
        """Why each node that must not or cannot run is so, by itself or by its operands."""
        steps, obstacles = self._graph.steps, {}
        roots = [name for step in steps for name in step.roots]
        roots += [name for name in self.nodes if name.endswith("/Assign")]
        readers: dict[str, list[str]] = {}
        for name in needed_nodes(self.nodes, roots, (), controls=True):
            for tensor in self.nodes[name].inputs:
                readers.setdefault(tensor.node, []).append(name)
            if why := self._objection(self.nodes[name]):
                obstacles[name] = why
        pending = list(obstacles)
        for name in pending:
            for reader in readers.get(name, ()):
                if reader not in obstacles:
                    obstacles[reader] = obstacles[name]
                    pending.append(reader)
        return obstacles

    def _objection(self, node: TfNode) -> str | None:
        if node.name.startswith(OWN) and node.proto is None:
            return None
        if node.op in FEEDERS:
            return f"the train op needs {node.name!r}, which the Trainer does not take"
        protos = [node.proto] if node.proto is not None else []
        if not safety.are_harmless(safety.needed_functions(protos, self._library)):
            return f"node {node.name!r} calls a function that could reach outside the graph"
        if not (BACKWARD_STATE.fullmatch(node.op) or safety.is_harmless(node.op)):
            return f"TensorFlow may not or cannot run {node.op} (node {node.name!r})"
        try:
            check_signature(node, self.nodes)
        except Unsupported as fault:
            return f"TensorFlow cannot run node {node.name!r}, as {fault}"
        return None

    def _runnable_controls(self, node: TfNode) -> list[str]:
        """An edge to a node that will not run gives way to that node's own edges."""
        if node.name in self._obstacles:
            return node.controls
        kept = [name for name in node.controls if name not in self._obstacles]
        if kept or node.inputs:
            return kept
        # With no edge left, the node would fall out of its loop or branch.
        behind = (n for name in node.controls for n in self.nodes[name].dependencies())
        return [name for name in behind if name not in self._obstacles]

    def _runnable(self, step: Step) -> Step:
        """The step without its side effects that cannot run, such as a metric's tally."""
        optional = set(step.writes) - step.training_writes
        for name in step.roots:
            if name in self._obstacles and name not in optional:
                raise Unverifiable(self._obstacles[name])
        writes = [name for name in step.writes if name not in self._obstacles]
        if left_out := [name for name in step.writes if name in self._obstacles]:
            self._graph.notes.append(
                f"The train op ran without {left_out[0]!r}: {self._obstacles[left_out[0]]}."
            )
        return dataclasses.replace(step, writes=writes)

    def _initialisers(self, kept: Collection[str]) -> dict[str, str]:
        """The node that fills each variable for which there is no saved value."""
        graph = self._graph
        return {
            name: assign
            for name, variable in graph.variables.items()
            if name in kept
            and variable.key not in graph.start
            and (assign := f"{name}/Assign") in self.nodes
            and assign not in self._obstacles
        }


def _shared(step: Step, steps: list[Step]) -> set[str]:
    """Its writes that another step makes too, without making all of them."""
    own = set(step.writes)
    others = [set(other.writes) for other in steps]
    return own & set[str]().union(*(other for other in others if not own <= other))


def _read_before_writing(nodes: Nodes, step: Step, left_alone: Collection[str]) -> None:
    """Hold back a step's updates until its loss and its gradients are computed.

    TensorFlow 1 leaves that order open, so a penalty may read a weight that has moved.
    """
    before = (n for name in step.training_writes for n in nodes[name].dependencies())
    loss = [step.loss.node] if step.loss else []
    early = ancestors(nodes, [*before, *loss]) - step.training_writes
    late = [name for name in step.writes if name not in early]
    guards, looping, after = Conds(nodes).guards, inside_loops(nodes), set(late)
    for node in forward_order(nodes):
        if not after.isdisjoint(node.dependencies()):
            after.add(node.name)
    inner = {name for name in nodes if guards[name]} | looping
    _hold_back_early_writes(nodes, step, early, inner.union(left_alone))
    operands = [tensor.node for name in late for tensor in nodes[name].inputs[1:]]
    awaited = [
        name
        for name in loss + operands
        if not (name in after or guards[name] or name in looping)
    ]
    barrier = f"{OWN}computed_{len(nodes)}"
    nodes[barrier] = TfNode(barrier, "NoOp", [], awaited)
    for name in late:
        if name not in looping and name not in left_alone:
            nodes[name].controls.append(barrier)


def _hold_back_early_writes(
    nodes: Nodes, step: Step, early: set[str], exempt: Collection[str]
) -> None:
    """A loss may wait for a target network's update, and read that network meanwhile."""
    written, after = variable_writes(nodes), set(step.writes)
    readers: dict[str, list[str]] = {}
    for node in forward_order(nodes):
        if not after.isdisjoint(node.dependencies()):
            after.add(node.name)
        if node.name in early and node.name not in after and node.name not in exempt:
            for tensor in node.inputs:
                readers.setdefault(original(nodes, tensor).node, []).append(node.name)
    for name in early.intersection(step.writes).difference(exempt):
        nodes[name].controls += readers.get(written[name], ())
