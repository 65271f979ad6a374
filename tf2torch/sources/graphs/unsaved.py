"""Give initial values to the variables that do not train and that a checkpoint lacks.

`Saver(tf.trainable_variables())` leaves out batch norm's moving statistics. Whoever restores
such a checkpoint runs the initialisers first, and so has these values too.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from typing import Any

from tf2torch.sources.model import TfModel, WeightFormat
from tf2torch.sources.weights import attach_weights
from tf2torch.tfgraph.inline import flatten
from tf2torch.tfgraph.nodes import Nodes
from tf2torch.tfgraph.traits import PASS_ON, writes_variable
from tf2torch.tfgraph.walks import original

_MOST_VALUES = 1 << 20
_BOOKKEEPING = PASS_ON | {
    "ReadVariableOp",
    "IsVariableInitialized",
    "VarIsInitializedOp",
}


def initialise_unsaved(model: TfModel) -> None:
    from tf2torch.templates.weights.unsaved import (
        read_with_unsaved,
        write_without_unsaved,
    )

    # Those of layers whose own weights are missing are of no use.
    scopes = {_scope(n) for n, v in model.variables.items() if v.trainable and v.stored}
    absent = {
        name: variable
        for name, variable in model.variables.items()
        if not (variable.stored or variable.trainable or variable.offset)
        and variable.shape
        and _scope(name) in scopes
    }
    if not absent or model.weights_path is None:
        return
    nodes = flatten(model.graph, (), keep_rest=True)
    values = _initial_values(nodes)
    read = _read_variables(nodes)
    known = {n: v for n, v in absent.items() if n in values and n in read}
    known = {n: v for n, v in known.items() if 0 < math.prod(v.shape) <= _MOST_VALUES}
    if not (table := {v.key: (v.shape, values[n], v.dtype) for n, v in known.items()}):
        return
    reader = functools.partial(read_with_unsaved, table=table)
    attach_weights(model, reader, model.weights_path)
    model.weight_format = WeightFormat(read_with_unsaved, write_without_unsaved, table)
    model.variables |= {
        n: dataclasses.replace(v, stored=True) for n, v in known.items()
    }
    model.notes.append(
        f"Warning: the checkpoint lacks {len(table)} variables that do not train, such as "
        f"{next(iter(known))}. They have their initial values, as in TensorFlow."
    )


def _scope(name: str) -> str:
    return name.rpartition("/")[0]


def _initial_values(nodes: Nodes) -> dict[str, Any]:
    """The number that each variable's first assignment fills it with, if it does."""
    import tensorflow as tf

    found: dict[str, Any] = {}
    for node in nodes.values():
        if node.op not in ("Assign", "AssignVariableOp") or len(node.inputs) != 2:
            continue
        target, source = (nodes[original(nodes, t).node] for t in node.inputs)
        if source.op == "Fill" and source.inputs:
            source = nodes[original(nodes, source.inputs[-1]).node]
        value = source.attrs.get("value") if source.op == "Const" else None
        numbers = set()
        if value is not None and source.attrs.get("dtype") in ("float32", "float64"):
            sizes = (dim.size for dim in value.tensor_shape.dim)
            if 0 < math.prod(sizes) <= _MOST_VALUES:
                with contextlib.suppress(ValueError, TypeError):
                    numbers = set(tf.make_ndarray(value).ravel().tolist())
        found.setdefault(target.name, numbers.pop() if len(numbers) == 1 else None)
    return {name: n for name, n in found.items() if n is not None and math.isfinite(n)}


def _read_variables(nodes: Nodes) -> set[str]:
    """Those that some op computes with, unlike an optimiser's slots."""
    return {
        original(nodes, tensor, ("ReadVariableOp",)).node
        for node in nodes.values()
        if not (writes_variable(node.op) or node.op in _BOOKKEEPING)
        for tensor in node.inputs
    }
