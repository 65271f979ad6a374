"""The pruned graph that TensorFlow runs as the reference."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable
from itertools import chain
from typing import Any

from tf2torch.contracts.errors import Refusal, Unsupported
from tf2torch.contracts.record import Record
from tf2torch.contracts.verification import Unverifiable
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.inline import flatten, to_graph_def
from tf2torch.tfgraph.nodes import (
    Nodes,
    Tensor,
    TfNode,
    ancestors,
    consumers,
    output_dtypes,
)
from tf2torch.tfgraph.signatures import check_signature
from tf2torch.tfgraph.traits import (
    ENTERS,
    EXITS,
    PLACEHOLDERS,
    VARIABLES,
    writes_variable,
)
from tf2torch.tfgraph.walks import behind_calls, bypass_calls, original
from tf2torch.verification import safety
from tf2torch.verification.dropout import neutralise_dropout
from tf2torch.verification.moving_statistics import use_moving_statistics

FED = "tf2torch_fed/"
ORIGINAL = "tf2torch_original/"


class ReferenceGraph:
    """The flat graph, which has the inner tensors, beside the file's own nodes.

    The two share their weights and inputs. Where the file calls no function they are one.
    """

    def __init__(
        self, model: TfModel, record: Record, modes: Collection[bool], updates: bool
    ) -> None:
        """`modes` holds True for train mode. With `updates`, that moves the statistics."""
        self.model = model
        self._library = {f.signature.name: f for f in model.graph.library.function}
        declared = [Tensor.parse(port.graph_tensor) for port in record.outputs]
        self._declared = {
            m: _training_outputs(model, declared) if m else declared for m in modes
        }
        self.targets = {
            m: record.state + (record.updates if m and updates else []) for m in modes
        }
        dtypes = {Tensor.parse(port.graph_tensor): port.dtype for port in record.inputs}
        switches = [*record.training_flags, *record.dropout_feeds, *record.fixed]
        fed = dict.fromkeys([*dtypes, *map(Tensor.parse, switches)])
        targets = [Tensor(name) for each in self.targets.values() for name in each]

        flat = flatten(model.graph, [], keep_rest=True)
        for name, _ in (*declared, *targets, *fed):
            if name not in flat:
                raise Refusal(
                    f"The module was converted from another graph: this one has no node {name!r}. Give the source that it came from."
                )
        # A switch that is a resource variable is assigned, and not fed.
        self.placeholders = {
            tensor: _placeholder(index, flat, tensor, dtypes.get(tensor))
            for index, tensor in enumerate(fed)
            if flat[tensor.node].op != "VarHandleOp"
        }
        bypass_calls(flat, fed)
        self.outputs = {
            mode: [behind_calls(flat, tensor, fed) for tensor in tensors]
            for mode, tensors in self._declared.items()
        }
        self._rewired = record.modes == "training" and False in modes
        if self._rewired:
            use_moving_statistics(
                flat, record.updates, [t.node for t in self.outputs[False]]
            )
        self.nodes = self._pruned(flat, chain(*self.outputs.values(), targets))
        self.masks = neutralise_dropout(self.nodes)
        self._originals: Nodes = {}
        self.original_modes = {mode for mode in modes if self._add_originals(mode)}
        self.in_loops = self._inside_loops()

    def name(self, tensor: Tensor) -> Tensor:
        """What a tensor of the flat graph is called in `graph_def`."""
        return (
            Tensor(self.placeholders[tensor].name)
            if tensor in self.placeholders
            else tensor
        )

    def output_names(self, training: bool, own: bool) -> list[str]:
        tensors = map(self.name, (self._declared if own else self.outputs)[training])
        return [
            f"{ORIGINAL if own and t.node in self._originals else ''}{t}"
            for t in tensors
        ]

    def original_targets(self, training: bool) -> list[str]:
        names = self.targets[training]
        return [ORIGINAL + name for name in names if name in self._originals]

    def upstream(self, training: bool) -> set[str]:
        """The nodes that run for the outputs of one mode."""
        names = [self.name(each).node for each in self.outputs[training]]
        return ancestors(self.nodes, names)

    def downstream(self, names: Iterable[str]) -> set[str]:
        """These nodes, and all that read their values."""
        return _descendants(self.nodes, names)

    def variables(self) -> list[str]:
        return [name for name, node in self.nodes.items() if node.op in VARIABLES]

    def written_variables(self) -> list[str]:
        written = {
            original(self.nodes, node.inputs[0]).node
            for node in self.nodes.values()
            if node.inputs and writes_variable(node.op)
        }
        return [name for name in self.variables() if name in written]

    def graph_def(self) -> bytes:
        def rename(name: str) -> str:
            return ORIGINAL + name if name in self._originals else name

        nodes = dict(self.nodes)
        for node in self._originals.values():
            nodes[rename(node.name)] = dataclasses.replace(
                node,
                name=rename(node.name),
                inputs=[Tensor(rename(name), port) for name, port in node.inputs],
                controls=[rename(name) for name in node.controls],
            )
        graph = to_graph_def(nodes)
        graph.versions.producer = self.model.graph.versions.producer
        for proto in graph.node:
            if proto.op in VARIABLES:
                self._restate_variable(proto)
        for function in safety.needed_functions(graph.node, self._library).values():
            copy = graph.library.function.add()
            copy.CopyFrom(function)
            for proto in copy.node_def:
                proto.device = ""
                for key in ("_class", "_output_shapes"):
                    proto.attr.pop(key, None)
        return bytes(graph.SerializeToString())

    def _restate_variable(self, proto: Any) -> None:
        """Old files leave out the shape, and new ones reuse shared names."""
        proto.attr["shared_name"].s = proto.name.encode()
        proto.attr["container"].s = b""
        if proto.op == "Variable":
            proto.op = "VariableV2"
        if variable := self.model.variables.get(proto.name):
            shape = proto.attr["shape"].shape
            if proto.op == "VariableV2" and not shape.dim and variable.shape:
                shape.unknown_rank = True

    def _pruned(self, nodes: Nodes, roots: Iterable[Tensor]) -> Nodes:
        """Copies of what `roots` need, cut at the fed tensors and with no side effects."""
        fed = {tensor: Tensor(node.name) for tensor, node in self.placeholders.items()}
        cut = {node.name: node for node in self.placeholders.values()}
        required = [fed.get(tensor, tensor).node for tensor in roots]
        pending = list(required)
        while pending:
            if (name := pending.pop()) not in cut:
                node = nodes[name]
                inputs = [fed.get(tensor, tensor) for tensor in node.inputs]
                controls = [each for each in node.controls if each in nodes]
                op = (
                    "Switch"
                    if node.op == "RefSwitch" and node.inputs[0] in fed
                    else node.op
                )
                cut[name] = dataclasses.replace(
                    node, op=op, inputs=inputs, controls=controls
                )
                pending += cut[name].dependencies()
        barred = {
            name: why
            for name, node in cut.items()
            if (why := self._objection(node, cut))
        }
        unrunnable = _descendants(cut, barred)
        if not unrunnable.isdisjoint(required):
            needed = ancestors(cut, required, controls=False)
            raise Unverifiable(
                next(why for name, why in barred.items() if name in needed)
            )
        for node in cut.values():
            node.controls = self._runnable_controls(cut, node, unrunnable)
        kept = ancestors(cut, [*required, *(each.node for each in fed.values())])
        return {name: node for name, node in cut.items() if name in kept}

    @staticmethod
    def _runnable_controls(
        nodes: Nodes, node: TfNode, unrunnable: set[str]
    ) -> list[str]:
        """An edge to a node that will not run gives way to that node's own edges."""
        if node.name in unrunnable:
            return node.controls
        kept = [name for name in node.controls if name not in unrunnable]
        if kept or node.inputs:
            return kept
        # With no edge left, the node would fall out of its loop or branch.
        dropped = [nodes[name] for name in node.controls]
        return [
            n for each in dropped for n in each.dependencies() if n not in unrunnable
        ]

    def _objection(self, node: TfNode, nodes: Nodes) -> str | None:
        """Why a node must not, or cannot, run."""
        if node.op in PLACEHOLDERS and node.proto is not None:
            return f"the graph needs {node.name!r}, which is not an input of the module"
        protos = [node.proto] if node.proto is not None else []
        if not safety.are_harmless(safety.needed_functions(protos, self._library)):
            return f"node {node.name!r} calls a function that could reach outside the graph"
        if node.op not in self._library and not safety.is_harmless(node.op):
            return f"TensorFlow may not or cannot run {node.op} (node {node.name!r})"
        try:
            check_signature(node, nodes)
        except Unsupported as fault:
            return f"TensorFlow cannot run node {node.name!r}, as {fault}"
        return None

    def _inside_loops(self) -> set[str]:
        """The nodes that run once for each step, whose values cannot be fetched."""
        readers: dict[str, list[str]] = {name: [] for name in self.nodes}
        for node in self.nodes.values():
            for name in node.dependencies():
                readers[name].append(node.name)
        depths = {
            name: 0 for name, node in self.nodes.items() if not any(node.dependencies())
        }
        pending = list(depths)
        while pending:
            name = pending.pop()
            for reader in readers[name]:
                if reader not in depths:
                    op = self.nodes[reader].op
                    depths[reader] = depths[name] + (op in ENTERS) - (op in EXITS)
                    pending.append(reader)
        return {name for name, depth in depths.items() if depth}

    def _add_originals(self, training: bool) -> bool:
        """Add the file's own nodes for one mode, unless that mode needs the flat ones."""
        upstream = self.upstream(training)
        if all(self.nodes[name].function is None for name in upstream):
            return False
        if self._rewired or any(mask.node in upstream for mask in self.masks):
            return False
        nodes = {proto.name: _parsed(proto) for proto in self.model.graph.node}
        targets = [
            Tensor(name) for name in self.targets[training] if name not in upstream
        ]
        roots = [*self._declared[training], *targets]
        if any(name not in nodes for name, _ in (*roots, *self.placeholders)):
            return False
        try:
            pruned = self._pruned(nodes, roots)
        except (Unverifiable, KeyError):
            return False
        # A call can be handed variables that the pruned flat graph never reads.
        self.nodes |= {n: node for n, node in pruned.items() if node.op in VARIABLES}
        self._originals |= {
            name: node
            for name, node in pruned.items()
            if name not in self.nodes or any(node.dependencies())
        }
        return True


def _training_outputs(model: TfModel, outputs: list[Tensor]) -> list[Tensor]:
    signature = model.signature
    if signature is None or not signature.training_outputs:
        return outputs
    twins = {
        Tensor.parse(signature.outputs[key]): Tensor.parse(name)
        for key, name in signature.training_outputs.items()
    }
    return [twins.get(tensor, tensor) for tensor in outputs]


def _placeholder(
    index: int, nodes: Nodes, tensor: Tensor, declared: str | None
) -> TfNode:
    """It has no shape, since the module may take sizes that the file rules out."""
    dtypes = output_dtypes(nodes[tensor.node]) or []
    dtype = dtypes[tensor.port] if tensor.port < len(dtypes) else declared
    if dtype in (None, "invalid"):
        raise Unverifiable(f"the graph gives {tensor} no dtype")
    return TfNode(f"{FED}{index}", "Placeholder", [], made_attrs={"dtype": dtype})


def _parsed(proto: Any) -> TfNode:
    inputs = [Tensor.parse(name) for name in proto.input if name[:1] != "^"]
    controls = [name[1:] for name in proto.input if name[:1] == "^"]
    return TfNode(proto.name, proto.op, inputs, controls, proto)


def _descendants(nodes: Nodes, names: Iterable[str]) -> set[str]:
    seen = set(names)
    users = consumers(nodes) if seen else {}
    pending = list(seen)
    while pending:
        for user in users[pending.pop()]:
            if user.name not in seen:
                seen.add(user.name)
                pending.append(user.name)
    return seen
