"""Describe a graph's variable nodes, and tie each to its key in the weights."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.graphs.savers import SavedName, node_of, object_graph, saved_names
from tf2torch.sources.model import TfModel, Variable
from tf2torch.tfgraph.gradients import gradient_nodes
from tf2torch.tfgraph.traits import (
    PASS_ON,
    VARIABLES,
    is_optimiser_step,
    writes_variable,
)

_SHADOW = "/ExponentialMovingAverage"
Shapes = dict[str, tuple[int, ...]]


def describe_variables(
    model: TfModel,
    restore_op: str = "save/restore_all",
    parts: Mapping[str, SavedName] | None = None,
) -> dict[str, Variable]:
    """`parts` are the partitioned variables that the collections declare."""
    nodes = [node for node in model.graph.node if node.op in VARIABLES]
    if not nodes:
        return {}
    weights = model.weights or {}
    by_saver = saved_names(model.graph, restore_op)
    by_full_name = {
        attribute.full_name: SavedName(attribute.checkpoint_key)
        for saved in object_graph(weights)
        for attribute in saved.attributes
        if attribute.full_name
    }
    trainable: Collection[str]
    if "variables" in model.collections or "trainable_variables" in model.collections:
        trainable = set(model.collections.get("trainable_variables", ()))
    else:
        trainable = _trainable_by_structure(model.graph, {node.name for node in nodes})
    initial = _initial_shapes(model.graph)
    variables = {}
    for node in nodes:
        own = (parts or {}).get(node.name, SavedName(node.name))
        names = [*by_saver.get(node.name, ()), own, by_full_name.get(node.name, own)]
        name = next((name for name in names if name.key in weights), names[0])
        dtype = _dtype(node)
        variables[node.name] = Variable(
            key=name.key,
            label=node.name,
            shape=_shape(node, name, weights, initial),
            dtype=dtype,
            trainable=node.name in trainable and "float" in dtype,
            stored=name.key in weights,
            offset=name.offset,
            whole_shape=name.whole_shape,
        )
    return variables


def choose_shadows(model: TfModel, wanted: bool) -> None:
    """Point variables at their moving averages for --ema, or note that they have some."""
    owners = {variable.key: variable.key for variable in model.variables.values()}
    owners |= {name: v.key for name, v in model.variables.items() if v.offset is None}
    shadows: dict[str, str] = {}
    for key in sorted((k for k in model.weights or () if k.endswith(_SHADOW)), key=len):
        tails = _tails(key.removesuffix(_SHADOW))
        if owner := next((tail for tail in tails if tail in owners), None):
            shadows.setdefault(owners[owner], key)
    if wanted and not shadows:
        raise Refusal(
            "--ema was given, but the weights hold no ExponentialMovingAverage shadow of any variable. Leave the flag out."
        )
    if wanted:
        model.averaged = frozenset(
            n for n, v in model.variables.items() if v.key in shadows
        )
        model.variables = {
            name: (
                dataclasses.replace(v, key=shadows[v.key], stored=True)
                if v.key in shadows
                else v
            )
            for name, v in model.variables.items()
        }
        model.notes.append(f"Loaded the moving averages of {len(shadows)} variables.")
    elif shadows:
        model.notes.append(
            f"The checkpoint also holds moving averages of {len(shadows)} variables; --ema loads those instead."
        )


def _dtype(node: Any) -> str:
    import tensorflow as tf

    try:
        return str(tf.as_dtype(node.attr["dtype"].type).base_dtype.name)
    except TypeError:
        return "invalid"


def _shape(
    node: Any, name: SavedName, weights: Mapping[str, Any], initial: Shapes
) -> tuple[int, ...]:
    declared = node.attr["shape"].shape
    shape = tuple(dim.size for dim in declared.dim)
    # The legacy op writes an unknown shape as it does a scalar's.
    unknown = (
        declared.unknown_rank or -1 in shape or (node.op == "Variable" and not shape)
    )
    if unknown and name.key in weights:
        return tuple(weights[name.key].shape)
    return initial.get(node.name, shape) if unknown else shape


def _initial_shapes(graph: Any) -> Shapes:
    """What the first assignment to each variable records, where that is a whole shape."""
    shapes: Shapes = {}
    for node in graph.node:
        if node.op == "Assign" and node.input and "_output_shapes" in node.attr:
            for recorded in node.attr["_output_shapes"].list.shape:
                sizes = tuple(dim.size for dim in recorded.dim)
                if not recorded.unknown_rank and -1 not in sizes:
                    shapes.setdefault(node.input[0], sizes)
    return shapes


def _trainable_by_structure(graph: Any, variables: set[str]) -> set[str]:
    """What the optimiser updates or, with no optimiser, all that nothing else updates."""
    readers = defaultdict(list)
    for node in graph.node:
        for position, reference in enumerate(node.input):
            if not reference.startswith("^"):
                readers[node_of(reference)].append((node, position))
    from_gradients = set(gradient_nodes(graph.node))
    pending = list(from_gradients)
    while pending:
        for reader, _ in readers[pending.pop()]:
            if reader.name not in from_gradients:
                from_gradients.add(reader.name)
                pending.append(reader.name)

    optimised, updated = set(), set()
    aliases = [(name, name) for name in variables]
    seen = set(variables)
    while aliases:
        alias, variable = aliases.pop()
        for node in (reader for reader, position in readers[alias] if position == 0):
            if node.op in PASS_ON and node.name not in seen:
                seen.add(node.name)
                aliases.append((node.name, variable))
            elif is_optimiser_step(node.op):
                optimised.add(variable)
            elif writes_variable(node.op):
                if node.name in from_gradients:
                    optimised.add(variable)
                elif node.op.startswith(("AssignAdd", "AssignSub")):
                    updated.add(variable)
    # Adam's sparse update takes a table's gradient only through its slots, as `table/Adam`.
    owners = {tail for slot in optimised for tail in _tails(slot.rpartition("/")[0])}
    return optimised | (updated & owners) or variables - updated


def _tails(name: str) -> list[str]:
    """A shadow or a slot that is made inside a variable scope carries that scope in front."""
    scopes = name.split("/")
    return ["/".join(scopes[start:]) for start in range(len(scopes))]
