"""Mend the reads of resource variables that freezing turned into constants.

TensorFlow 1's `convert_variables_to_constants` rewrote a read only where it took the variable
directly. One inside a loop or a cond, or an embedding lookup, still asks for a variable, and
TensorFlow itself cannot load the result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.traits import PASS_ON

_RESOURCE = 20  # in TensorFlow's numbering of dtypes


def mend_frozen_reads(model: TfModel) -> None:
    """The model gets a copy of its graph if anything changes, since that may be the user's."""
    if not any(_stale_readers(model.graph)):
        return
    original, model.graph = model.graph, type(model.graph)()
    model.graph.CopyFrom(original)
    for node, dtype in list(_stale_readers(model.graph)):
        if node.op == "ResourceGather":
            node.op, node.attr["Tparams"].type = "Gather", dtype
        else:
            node.op = "Identity" if node.op == "ReadVariableOp" else node.op
            node.attr["T"].type = dtype
        for name in {"dtype", "batch_dims"}.intersection(node.attr):
            del node.attr[name]
    model.notes.append(
        "TensorFlow cannot load this graph, as freezing left it reading constants as variables. "
        "Those reads were mended, and the check is against the mended graph."
    )


def _stale_readers(graph: Any) -> Iterator[tuple[Any, int]]:
    """Each node that takes a constant for a variable, with the constant's dtype."""
    readers = defaultdict(list)
    for node in graph.node:
        if node.input and _takes_variable(node):
            readers[node.input[0].partition(":")[0]].append(node)
    pending = [
        (node.name, node.attr["dtype"].type)
        for node in graph.node
        if node.name in readers and node.op == "Const" and "dtype" in node.attr
    ]
    for name, dtype in pending:
        for node in readers.pop(name, ()):
            yield node, dtype
            if node.op in PASS_ON:
                pending.append((node.name, dtype))


def _takes_variable(node: Any) -> bool:
    if node.op in PASS_ON:
        return "T" in node.attr and node.attr["T"].type == _RESOURCE
    is_batched = "batch_dims" in node.attr and node.attr["batch_dims"].i
    return node.op == "ReadVariableOp" or (
        node.op == "ResourceGather" and not is_batched
    )
