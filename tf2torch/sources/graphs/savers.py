"""Find the names under which a graph's savers keep its variables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_RESTORES = ("RestoreV2", "RestoreSlice", "Restore")
_ASSIGNS = ("Assign", "AssignVariableOp")


@dataclass(frozen=True)
class SavedName:
    """A checkpoint key, and for a partitioned variable the part of it."""

    key: str
    offset: tuple[int, ...] | None = None
    whole_shape: tuple[int, ...] | None = None


def node_of(reference: str) -> str:
    """The node that an input such as "^a", "a:1" or "a:output:1" names."""
    return reference.lstrip("^").partition(":")[0]


def saved_names(graph: Any, restore_op: str) -> dict[str, list[SavedName]]:
    """Each variable node's names, those of the saver that owns `restore_op` first."""
    found: dict[str, list[SavedName]] = defaultdict(list)
    scope = restore_op.rpartition("/")[0] + "/"
    restored = _restored({node.name: node for node in graph.node})
    for _, variable, name in sorted(restored, key=lambda r: not r[0].startswith(scope)):
        found[variable].append(name)
    # TensorFlow 2 restores inside a function, which takes the variables as arguments.
    functions = {f.signature.name: f for f in graph.library.function}
    for call in graph.node:
        if (
            call.name == restore_op
            and "f" in call.attr
            and (function := functions.get(call.attr["f"].func.name))
        ):
            given = dict(
                zip((a.name for a in function.signature.input_arg), call.input)
            )
            for _, argument, name in _restored({n.name: n for n in function.node_def}):
                if argument in given:
                    found[node_of(given[argument])].insert(0, name)
    return found


def object_graph(weights: Mapping[str, Any]) -> Sequence[Any]:
    """The objects of a TensorFlow 2 checkpoint; none for one that is keyed by name."""
    from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

    if OBJECT_GRAPH_KEY not in weights:
        return ()
    objects: Sequence[Any] = TrackableObjectGraph.FromString(
        weights[OBJECT_GRAPH_KEY].item()
    ).nodes
    return objects


def _restored(nodes: dict[str, Any]) -> Iterator[tuple[str, str, SavedName]]:
    """The assigning node, the variable and its saved name, for each restore."""
    for assign in nodes.values():
        if assign.op not in _ASSIGNS or len(assign.input) < 2:
            continue
        reference = assign.input[1]
        source = nodes.get(node_of(reference))
        for _ in range(4):  # savers put an Identity or two, or a Reshape, in between
            if (
                source is not None
                and source.op in ("Identity", "Reshape")
                and source.input
            ):
                reference = source.input[0]
                source = nodes.get(node_of(reference))
        # Warm starting restores too, but from another network's checkpoint.
        if (
            source is None
            or source.op not in _RESTORES
            or "checkpoint_initializer" in source.name
        ):
            continue
        last = reference.rpartition(":")[2]
        port = int(last) if ":" in reference and last.isdecimal() else 0
        key, part = (_string(nodes, source, operand, port) for operand in (1, 2))
        if key:
            yield assign.name, node_of(assign.input[0]), _saved_name(key, part)


def _string(nodes: dict[str, Any], restore: Any, operand: int, index: int) -> str:
    inputs = restore.input
    constant = nodes.get(node_of(inputs[operand])) if operand < len(inputs) else None
    if constant is None or "value" not in constant.attr:
        return ""
    values = constant.attr["value"].tensor.string_val
    return values[index].decode(errors="replace") if index < len(values) else ""


def _saved_name(key: str, part: str) -> SavedName:
    """`part` reads "10 4 5,5:0,4": the whole shape, then each axis' start and length."""
    if not part:
        return SavedName(key)
    *whole, extents = part.split(" ")
    starts = ["0" if e == "-" else e.partition(",")[0] for e in extents.split(":")]
    if len(starts) != len(whole) or not all(map(str.isdecimal, starts + whole)):
        return SavedName(key)
    return SavedName(key, tuple(map(int, starts)), tuple(map(int, whole)))
