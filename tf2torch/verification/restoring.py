"""Loading a checkpoint as TensorFlow does, without the converter's map of its keys."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.inline import to_graph_def
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, ancestors
from tf2torch.tfgraph.walks import original

PATH = "tf2torch_checkpoint"
RESTORES = ("RestoreV2", "RestoreSlice", "Restore")
BESIDE_RESTORES = ("Const", "Identity", "Reshape")


class Saver(NamedTuple):
    prefix: str
    graph: bytes  # which can read that checkpoint and no other file
    tensors: dict[str, str]  # what the file's saver assigns to each variable
    unsaved: dict[str, tuple[int, ...]]  # the other variables, which go by their names


def restoring_graph(
    nodes: Nodes, model: TfModel, variables: Collection[str]
) -> Saver | None:
    """The part of the file's saver that reads `variables`. `nodes` is the whole graph."""
    from tf2torch.templates.weights.reading import checkpoint_prefix

    if model.kind == "keras" or model.weights is None or model.weights_path is None:
        return None
    wanted = {name for name in variables if name in model.variables} - model.averaged
    restore_op = model.restore_op or "save/restore_all"
    kept = {PATH: TfNode(PATH, "Placeholder", [], made_attrs={"dtype": "string"})}
    tensors = {}
    for name in sorted(ancestors(nodes, {restore_op} & nodes.keys())):
        node = nodes[name]
        if node.op in ("Assign", "AssignVariableOp") and len(node.inputs) == 2:
            variable = original(nodes, node.inputs[0]).node
            if variable in wanted and _copy_reading(nodes, node.inputs[1], kept):
                tensors[variable] = str(node.inputs[1])
    graph = to_graph_def(kept)
    unsaved = {name: model.variables[name].shape for name in wanted - tensors.keys()}
    prefix = str(checkpoint_prefix(model.weights_path.absolute()))
    if not Path(f"{prefix}.index").exists() and not Path(prefix).exists():
        prefix += "-?????-of-?????"  # the shards of a V1 checkpoint
    return Saver(prefix, graph.SerializeToString(), tensors, unsaved)


def _copy_reading(nodes: Nodes, value: Tensor, kept: Nodes) -> bool:
    """Add the nodes that give a value, if all that they do is read the checkpoint."""
    found: Nodes = {}
    pending = [value.node]
    for name in pending:
        if name in kept or name in found:
            continue
        node = nodes[name]
        if node.op not in RESTORES + BESIDE_RESTORES:
            return False
        inputs = (
            [Tensor(PATH), *node.inputs[1:]] if node.op in RESTORES else node.inputs
        )
        found[name] = dataclasses.replace(node, inputs=inputs, controls=[])
        pending += [tensor.node for tensor in inputs]
    kept |= found
    return True


def restored_values(saver: Saver) -> dict[str, NDArray[Any]]:
    """By variable node. This runs in the reference process."""
    import tensorflow as tf

    v1, values = tf.compat.v1, {}
    if saver.unsaved:
        reader = v1.train.NewCheckpointReader(saver.prefix)
        shapes = reader.get_variable_to_shape_map()
        for name, shape in saver.unsaved.items():
            if shapes.get(name) == list(shape):
                values[name] = reader.get_tensor(name)
    config = v1.ConfigProto(device_count={"GPU": 0})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    # Another network's checkpoint, or one without the optimiser, lacks some of its keys.
    with (
        contextlib.suppress(tf.errors.OpError),
        v1.Session(graph=tf.Graph(), config=config) as session,
    ):
        v1.import_graph_def(v1.GraphDef.FromString(saver.graph), name="")
        if saver.tensors:
            values |= session.run(saver.tensors, {f"{PATH}:0": saver.prefix})
    return values
