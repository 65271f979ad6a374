"""Turn a GraphDef into one flat graph with no functions, and back."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.limits import MOST_EDGES, MOST_NAME_LENGTH, MOST_NODES
from tf2torch.tfgraph.expansion import Expander
from tf2torch.tfgraph.function_library import BrokenFunction, Library
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, op_definition
from tf2torch.tfgraph.traits import BACK_EDGES, MERGES, SWITCHES

if TYPE_CHECKING:
    from tensorflow.core.framework.graph_pb2 import GraphDef


def flatten(
    graph_def: GraphDef, roots: Iterable[str] | None, keep_rest: bool = False
) -> Nodes:
    """The nodes that `roots` need, or all of them for None. Names do not depend on `roots`.

    A fault is refused only where it is needed. With `keep_rest`, the other nodes stay
    too, apart from those that depend on a fault.
    """
    if len(graph_def.node) > MOST_NODES:
        raise Refusal(
            f"The graph has {len(graph_def.node):,} nodes, past the limit of {MOST_NODES:,}. Export the inference path alone."
        )
    nodes, faults = _expand(graph_def)
    for node in nodes.values():
        for name in node.dependencies():
            if name not in nodes:
                faults.setdefault(
                    node.name, f"reads {name!r}, a node that the graph lacks"
                )
    needed = nodes.keys() if roots is None else _needed(nodes, roots)
    unsound = _unsound(nodes, faults)
    if not unsound.isdisjoint(needed):
        if not (broken := [name for name in faults if name in needed]):
            broken = [_on_a_cycle(nodes, unsound, min(unsound.intersection(needed)))]
        name = broken[0]
        fault = faults.get(name, "depends on itself: the graph has a cycle")
        raise Refusal(
            f"Node {name[:200]!r} {fault}. Export the model again, or choose --outputs that do not need this node."
        )
    if keep_rest:
        return {name: node for name, node in nodes.items() if name not in unsound}
    return {name: node for name, node in nodes.items() if name in needed}


def to_graph_def(nodes: Nodes, library: Any = None) -> GraphDef:
    """A graph that TensorFlow can run anywhere. Ops such as MapDataset need the `library`."""
    import tensorflow as tf

    graph = tf.compat.v1.GraphDef(library=library)
    for node in nodes.values():
        inputs = [str(tensor) if tensor.port else tensor.node for tensor in node.inputs]
        inputs += [f"^{name}" for name in dict.fromkeys(node.controls)]
        written = graph.node.add(name=node.name, op=node.op, input=inputs)
        for key, value in node.proto.attr.items() if node.proto is not None else ():
            if not key.startswith("_"):
                written.attr[key].CopyFrom(value)
        for key, value in node.made_attrs.items():
            written.attr[key].CopyFrom(_encode(node.op, key, value))
    return graph


def _encode(op: str, key: str, value: Any) -> Any:
    from tensorflow.python.framework.op_def_library import value_to_attr_value

    kind = next(attr.type for attr in op_definition(op).attr if attr.name == key)
    return value_to_attr_value(value, kind, key)


def _expand(graph_def: GraphDef) -> tuple[Nodes, dict[str, str]]:
    """Every node, and what is wrong with those that are broken."""
    library = Library(graph_def.library)
    protos = list(graph_def.node)
    expander = Expander(library, (proto.name for proto in protos))
    nodes, faults = expander.nodes, {}
    has_switches = any(proto.op in SWITCHES for proto in protos)
    node_count, edge_count = len(protos), 0
    for proto in protos:
        references = list(proto.input)
        inputs = [Tensor.parse(name) for name in references if name[:1] != "^"]
        controls = [name[1:] for name in references if name[:1] == "^"]
        node = TfNode(proto.name, proto.op, inputs, controls, proto)
        if node.name in nodes:
            faults[node.name] = "is defined twice"
        elif len(node.name) > MOST_NAME_LENGTH:
            faults[node.name] = (
                f"has a name past the limit of {MOST_NAME_LENGTH} characters"
            )
        elif node.op == "Placeholder" and inputs:
            faults[node.name] = "is a placeholder, yet has operands"
        elif library.is_call(node):
            before = len(nodes)
            try:
                more_nodes, more_edges, _ = library.inlined_size(node)
                if (
                    node_count + more_nodes > MOST_NODES
                    or edge_count + more_edges > MOST_EDGES
                ):
                    raise BrokenFunction(
                        f"takes the inlined graph past the limit of {MOST_NODES:,} nodes or {MOST_EDGES:,} edges"
                    )
                node_count, edge_count = (
                    node_count + more_nodes,
                    edge_count + more_edges,
                )
                expander.expand(node, None, has_switches)
            except BrokenFunction as error:
                faults[node.name] = str(error)
                while len(nodes) > before:
                    nodes.popitem()
        nodes.setdefault(node.name, node)
    _drop_unread(nodes, expander.scaffolding)
    return nodes, faults


def _drop_unread(nodes: Nodes, candidates: list[str]) -> None:
    """Remove such nodes as the pivot of a branch that needs none, last made first."""
    readers = dict.fromkeys(candidates, 0)
    for node in nodes.values() if candidates else ():
        for name in node.dependencies():
            if name in readers:
                readers[name] += 1
    for candidate in reversed(candidates):
        if candidate in nodes and not readers[candidate]:
            for name in nodes.pop(candidate).dependencies():
                if name in readers:
                    readers[name] -= 1


def _needed(nodes: Nodes, roots: Iterable[str]) -> set[str]:
    pending = list(roots)
    for root in pending:
        if root not in nodes:
            nearest = difflib.get_close_matches(root, list(nodes)[-20_000:], cutoff=0.5)
            hint = (
                f"The nearest are {', '.join(map(repr, nearest))}."
                if nearest
                else "`tf2torch inspect` lists the likely ones."
            )
            raise Refusal(f"The graph has no node {root!r}. {hint}")
    needed = set(pending)
    while pending:
        for name in nodes[pending.pop()].dependencies():
            if name not in needed and name in nodes:
                needed.add(name)
                pending.append(name)
    return needed


def _forward_dependencies(nodes: Nodes, node: TfNode) -> list[str]:
    names = [name for name in node.dependencies() if name in nodes]
    if node.op in MERGES:
        return [name for name in names if nodes[name].op not in BACK_EDGES]
    return names


def _unsound(nodes: Nodes, faults: Iterable[str]) -> set[str]:
    """The faulty nodes, those on a cycle, and all that depend on either."""
    readers: dict[str, list[str]] = {name: [] for name in nodes}
    waiting = {}
    for name, node in nodes.items():
        sources = _forward_dependencies(nodes, node)
        waiting[name] = len(sources)
        for source in sources:
            readers[source].append(name)
    ready = [name for name, count in waiting.items() if not count]
    while ready:
        for reader in readers[ready.pop()]:
            waiting[reader] -= 1
            if not waiting[reader]:
                ready.append(reader)
    unsound = {name for name, count in waiting.items() if count}.union(faults)
    if unsound:
        for name, node in nodes.items():
            for tensor in node.inputs:
                if tensor.node in nodes and nodes[tensor.node].op in BACK_EDGES:
                    readers[tensor.node].append(name)
    pending = list(unsound)
    while pending:
        for reader in readers[pending.pop()]:
            if reader not in unsound:
                unsound.add(reader)
                pending.append(reader)
    return unsound


def _on_a_cycle(nodes: Nodes, unsound: set[str], name: str) -> str:
    seen = set()
    while name not in seen:
        seen.add(name)
        name = next(n for n in nodes[name].dependencies() if n in unsound)
    return name
