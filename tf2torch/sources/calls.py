"""Add placeholders and function calls to a GraphDef."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any


class GraphBuilder:
    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self._taken = {node.name for node in graph.node}

    def add(self, name: str, op: str, inputs: Sequence[str] = ()) -> Any:
        """A new NodeDef, under the nearest name that is legal and free."""
        name = unique(legal_name(name), self._taken)
        return self.graph.node.add(name=name, op=op, input=inputs)

    def holder(self, name: str, op: str, spec: Any) -> str:
        """A Placeholder or a VarHandleOp, with the dtype and shape of `spec`."""
        node = self.add(name, op)
        node.attr["dtype"].type = spec.dtype.as_datatype_enum
        node.attr["shape"].shape.CopyFrom(spec.shape.as_proto())
        if op == "VarHandleOp":
            node.attr["shared_name"].s = node.name.encode()
        return str(node.name)

    def call(self, function: Any, inputs: Sequence[str], scope: str = "") -> list[str]:
        """The outputs of a call of the FunctionDef, whose nodes will lie under `scope`."""
        signature = function.signature
        node = self.add(
            scope + "StatefulPartitionedCall", "StatefulPartitionedCall", inputs
        )
        node.attr["f"].func.name = signature.name
        node.attr["Tin"].list.type[:] = [a.type for a in signature.input_arg]
        node.attr["Tout"].list.type[:] = [a.type for a in signature.output_arg]
        return [f"{node.name}:{port}" for port in range(len(signature.output_arg))]


def legal_name(name: str) -> str:
    """The nearest name that TensorFlow takes for a node or a scope."""
    return re.sub(r"[^A-Za-z0-9_./-]", "_", name).lstrip("_/-") or "unnamed"


def unique(name: str, taken: set[str]) -> str:
    """The name, numbered as Keras and TensorFlow do if it is taken. It is then taken."""
    candidate, number = name, 0
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    taken.add(candidate)
    return candidate


def flatten_with_names(structure: Any, stem: str) -> list[tuple[str, Any]]:
    """The leaves in TensorFlow's order, named as Keras does: by key, or `stem_1` on."""
    from tensorflow.python.util import nest

    named, taken = [], set[str]()
    for path, leaf in nest.flatten_with_tuple_paths(structure):
        parts = [str(part + 1 if isinstance(part, int) else part) for part in path]
        keyed = path and not isinstance(path[0], int)
        named.append(
            (unique("_".join(parts if keyed else [stem, *parts]), taken), leaf)
        )
    return named
