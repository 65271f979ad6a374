"""SavedModels, read from their protos: loading one would rebuild every function."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.options import Options
from tf2torch.sources.graphs.attribute_paths import attribute_paths
from tf2torch.sources.graphs.files import describe_meta_graph, new_model
from tf2torch.sources.graphs.running import saved_model_original
from tf2torch.sources.graphs.saved_keras import read_keras_metadata, read_saved_training
from tf2torch.sources.graphs.saved_objects import SavedObjects
from tf2torch.sources.graphs.saved_traces import (
    signature_from_traces,
    with_training_trace,
)
from tf2torch.sources.graphs.savers import node_of
from tf2torch.sources.graphs.training_graph import with_training_graph
from tf2torch.sources.model import Signature, TfModel, WeightFormat
from tf2torch.sources.weights import attach_weights
from tf2torch.tfgraph.traits import VARIABLES

_DEFAULT_SIGNATURES = ("serving_default", "default", "__call__")
# What TF-Agents, on-device training and Keras' `ExportArchive` call the one that predicts.
_PREDICTING = ("action", "infer", "predict", "inference", "prediction", "serve")


class SignatureNeeded(Refusal):
    """There are several signatures, and none is the default."""

    def __init__(self, message: str, keys: tuple[str, ...]) -> None:
        super().__init__(message)
        self.keys = keys


def from_saved_model(saved: Any, file: Path, options: Options) -> TfModel:
    from tf2torch.templates.weights.reading_graph import graph_in

    meta = _choose_meta_graph(saved, options.tags)
    model = new_model(
        meta.graph_def, "SavedModel", meta.meta_info_def.tensorflow_version, file
    )
    model.kind = "saved model"
    model.constants_in_file = graph_in(saved) is model.graph
    if any(node.op in VARIABLES for node in model.graph.node):
        _attach_variables(model, file.parent, options)
    describe_meta_graph(model, meta)
    objects = SavedObjects(meta.object_graph_def, model)
    model.variables = objects.named_variables()
    if objects.nodes:
        model.attribute_paths = attribute_paths(objects, model.variables)
    read_keras_metadata(model, objects, file.parent)
    _choose_signature(model, meta, objects, options)
    training_tags = set(meta.meta_info_def.tags) - {"serve"} | {"train"}
    for other in saved.meta_graphs:
        if (
            model.signature
            and other is not meta
            and set(other.meta_info_def.tags) == training_tags
        ):
            model.signature = with_training_graph(model, other, model.signature)
            break
    if objects.nodes and model.signature:
        model.original = saved_model_original(model, meta)
    if options.training and model.keras_training_config and model.signature:
        read_saved_training(model, objects)
    return model


def _choose_meta_graph(saved: Any, tags: tuple[str, ...] | None) -> Any:
    by_tags = {frozenset(m.meta_info_def.tags): m for m in reversed(saved.meta_graphs)}
    if tags is not None:
        wanted = [frozenset(filter(None, tags))]
    else:
        wanted = (
            list(by_tags) if len(by_tags) == 1 else [frozenset(["serve"]), frozenset()]
        )
    for candidate in wanted:
        if candidate in by_tags:
            return by_tags[candidate]
    offered = sorted(" ".join(map(repr, sorted(own))) or "''" for own in by_tags)
    raise Refusal(
        f"The SavedModel has no graph tagged {sorted(wanted[0])}. Choose one with --tags {', or --tags '.join(offered)}."
    )


def _attach_variables(model: TfModel, folder: Path, options: Options) -> None:
    from tf2torch.templates.weights.reading import (
        find_checkpoint,
        read_saved_model,
        saved_model_variables,
    )
    from tf2torch.templates.weights.writing import write_saved_model

    model.weight_format = WeightFormat(read_saved_model, write_saved_model)
    if options.no_weights:
        return
    try:
        prefix = find_checkpoint(saved_model_variables(options.checkpoint or folder))
    except ValueError as error:
        if options.checkpoint:
            raise Refusal(str(error)) from None
        model.weights_problem = (
            f"A SavedModel keeps them in {folder / 'variables'}: copy the whole folder."
        )
        return
    attach_weights(model, read_saved_model, prefix)


def _choose_signature(
    model: TfModel, meta: Any, objects: SavedObjects, options: Options
) -> None:
    declared = sorted(
        key for key in meta.signature_def if not key.startswith("__saved")
    )
    # An object that was saved with no signature still has the traces of its methods.
    keys = model.signature_keys = tuple(declared or objects.methods())
    key = options.signature or next((k for k in _DEFAULT_SIGNATURES if k in keys), None)
    if key is None and len(keys) == 1:
        key = keys[0]
    if key is None and (key := _predicting(keys)):
        model.notes.append(
            f"There is no default signature, so {key!r} was converted; --signature chooses another."
        )
    if key is None and not keys:
        if objects.nodes:
            raise Refusal(
                "The SavedModel holds variables but no traced function. Export it again with `tf.saved_model.save(model, path, signatures=...)`."
            )
        return
    choose = f"Choose one with --signature: {', '.join(map(repr, keys))}."
    if key is None:
        raise SignatureNeeded(
            f"The SavedModel has no default signature. {choose}", keys
        )
    if key not in keys:
        advice = choose if keys else "Leave --signature out."
        raise Refusal(f"The SavedModel has no signature {key!r}. {advice}")
    if objects.nodes:
        _drop_calls(
            model.graph,
            {
                node_of(info.name)
                for other in declared
                if other != key
                for info in meta.signature_def[other].outputs.values()
            },
        )
    if declared:
        signature = _declared_signature(model, key, meta.signature_def[key])
        model.signature = with_training_trace(model, objects, signature)
    else:
        model.signature = signature_from_traces(model, objects, key)


def _predicting(keys: tuple[str, ...]) -> str | None:
    """The key that is one of the usual words, or else the only one that holds one."""
    if exact := [word for word in _PREDICTING if word in keys]:
        return exact[0]
    holding = [key for key in keys if {*key.lower().split("_")} & {*_PREDICTING}]
    return holding[0] if len(holding) == 1 else None


def _drop_calls(graph: Any, names: set[str]) -> None:
    """Another signature repeats the network, and would take its nodes' names."""
    names = names - {node_of(name) for node in graph.node for name in node.input}
    for index in reversed(range(len(graph.node))):
        if graph.node[index].name in names and "f" in graph.node[index].attr:
            del graph.node[index]


def _declared_signature(model: TfModel, key: str, definition: Any) -> Signature:
    inputs, outputs = (
        {name: infos[name].name for name in sorted(infos) if infos[name].name}
        for infos in (definition.inputs, definition.outputs)
    )
    if left_out := {*definition.inputs, *definition.outputs} - {*inputs, *outputs}:
        model.notes.append(
            f"The signature's sparse or ragged tensors are left out: {sorted(left_out)}."
        )
    shapes = {
        name: tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)
        for name in inputs
        if definition.inputs[name].HasField("tensor_shape")
        and not (shape := definition.inputs[name].tensor_shape).unknown_rank
    }
    return Signature(key, inputs, outputs, input_shapes=shapes)
