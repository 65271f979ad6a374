"""What Keras 2 records in a SavedModel about its layers and their training."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tf2torch.sources.graphs.saved_keras_outputs import (
    add_layer_loss,
    add_masks,
    keras_outputs,
)
from tf2torch.sources.graphs.saved_objects import SavedObjects
from tf2torch.sources.keras.compiled import Compiled, SavedOptimizer, Spec, unported
from tf2torch.sources.keras.compiled_losses import (
    ambiguous_losses,
    built,
    name_loss_outputs,
    needs_code,
    output_losses,
    registered,
    with_schedule,
)
from tf2torch.sources.keras.config import entries
from tf2torch.sources.keras.optimizer import arrange_slots, read_optimizer
from tf2torch.sources.keras.origins import read_origin
from tf2torch.sources.keras.tracing import version_numbers
from tf2torch.sources.model import TfModel

# The slots of the legacy optimisers, in the order that each of them makes its own.
_SLOT_ORDER = (
    *("m", "v", "vhat", "rms", "momentum", "mg"),
    *("accumulator", "linear", "accum_grad", "accum_var"),
)
_STRUCTURAL = ("Functional", "Sequential", "Model", "TFOpLambda", "SlicingOpLambda")


def read_keras_metadata(model: TfModel, objects: SavedObjects, folder: Path) -> None:
    """Keras 2 describes each layer in its object or, from 2.5, in a file beside it."""
    from google.protobuf.message import DecodeError

    texts = {n: saved.user_object.metadata for n, saved in enumerate(objects.nodes)}
    try:
        if not texts.get(0) and (file := folder / "keras_metadata.pb").is_file():
            from tf_keras.protobuf.saved_metadata_pb2 import SavedMetadata

            listed = SavedMetadata.FromString(file.read_bytes()).nodes
            texts |= {n.node_id: n.metadata for n in listed if n.node_id in texts}
        parse = functools.partial(json.loads, object_hook=_plain_tuple)
        layers = {n: parse(text) for n, text in texts.items() if text}
    except (DecodeError, ValueError, RecursionError):
        model.notes.append("The Keras metadata is damaged, and was not used.")
        return
    layers = {
        n: x for n, x in layers.items() if isinstance(x, dict) and "class_name" in x
    }
    if root := layers.get(0):
        model.keras_config = {
            key: root.get(key, {}) for key in ("class_name", "config")
        }
        model.keras_training_config = root.get("training_config")
        model.keras_version = version_numbers(str(root.get("keras_version", "2.3")))
    for number, layer in layers.items():
        settings = layer["config"] if isinstance(layer.get("config"), dict) else {}
        for name, child in objects.children(number).items():
            if variable := model.variables.get(objects.graph_nodes.get(child, "")):
                origin = read_origin(settings.get, name)
                model.keras_origins.setdefault(variable.key, origin)


def _plain_tuple(value: dict[str, Any]) -> Any:
    return value.get("items") if value.get("class_name") == "__tuple__" else value


def read_saved_training(model: TfModel, objects: SavedObjects) -> None:
    """For a compiled model whose signature has been chosen."""
    config = model.keras_training_config or {}
    if model.weights is not None:
        model.keras_optimizer = _optimizer_state(model, objects)
    losses = output_losses(model, config.get("loss"), keras_outputs(model, objects))
    knows_masks = add_masks(model)
    add_layer_loss(model, objects)
    losses, layer_loss = name_loss_outputs(model, losses)
    model.compiled = Compiled(
        losses,
        with_schedule(model, read_optimizer(config)),
        *_penalties(model, objects),
        layer_loss,
        knows_masks=knows_masks,
        differences=[
            *_unseen_code(model),
            *ambiguous_losses(model, config.get("loss")),
        ],
    )


def _optimizer_state(model: TfModel, objects: SavedObjects) -> SavedOptimizer | None:
    if (optimizer := objects.child("optimizer")) is None:
        return None
    own = objects.children(optimizer)
    if "iter" in own:  # a legacy optimiser, whose slots name their variables
        slots: dict[str, tuple[Any, ...]] = {}
        named = objects.nodes[optimizer].slot_variables
        for slot in sorted(named, key=lambda s: _slot_position(s.slot_name)):
            owner = objects.graph_nodes.get(slot.original_variable_node_id, "")
            if (value := objects.value(slot.slot_variable_node_id)) is not None:
                slots[owner] = (*slots.get(owner, ()), value)
        state = SavedOptimizer(int(objects.value(own["iter"]) or 0), slots)
    else:
        values = map(objects.value, objects.children(own.get("_variables")).values())
        lists = own.get("_trainable_variables"), objects.child("trainable_variables")
        orders = [objects.listed_nodes(number) for number in lists]
        orders = [*filter(None, orders), objects.in_layer_order()]
        saved = [value for value in values if value is not None]
        if (arranged := arrange_slots(model, orders, saved)) is None:
            return None
        state = arranged
    rate = objects.value(own.get("learning_rate", own.get("_learning_rate")))
    scaling = objects.children(own.get("loss_scale"))
    scale, steps = (
        objects.value(scaling.get(name))
        for name in ("current_loss_scale", "good_steps")
    )
    return replace(
        state,
        learning_rate=None if rate is None else float(rate),
        loss_scale=None if scale is None else (float(scale), int(steps or 0)),
    )


def _slot_position(name: str) -> int:
    return _SLOT_ORDER.index(name) if name in _SLOT_ORDER else len(_SLOT_ORDER)


def _penalties(
    model: TfModel, objects: SavedObjects
) -> tuple[Callable[[], list[Any]], Mapping[str, Any]]:
    """The file holds a trace of each, unless it was saved with `save_traces=False`."""
    import tensorflow as tf

    stand_ins: dict[str, Any] = {}

    def stand_in(node: str) -> Any:
        if (held := model.variables.get(node)) is None:
            raise unported("a regulariser that reads a constant of the file")
        if held.key not in stand_ins:
            stand_ins[held.key] = tf.Variable(tf.zeros(held.shape, held.dtype))
        return stand_ins[held.key]

    if objects.child("regularization_losses") is not None:
        functions = {f.signature.name: f for f in model.graph.library.function}
        calls = [
            functools.partial(_inlined, functions[name], list(map(stand_in, captured)))
            for name, captured in objects.regularisers()
        ]
    else:
        origins = model.keras_origins
        calls = [
            functools.partial(_regulariser(spec), stand_in(node))
            for node, variable in model.variables.items()
            if variable.key in origins and (spec := origins[variable.key].regularizer)
        ]
    return lambda: [call() for call in calls], stand_ins


def _inlined(function: Any, variables: list[Any]) -> Any:
    import tensorflow as tf
    from tensorflow.python.framework.function_def_to_graph import (
        function_def_to_graph_def,
    )

    graph, names = function_def_to_graph_def(function)
    arguments = (argument.name for argument in function.signature.input_arg)
    handles = {name: tf.identity(v.handle) for name, v in zip(arguments, variables)}
    result = names[function.ret[function.signature.output_arg[0].name]]
    return tf.graph_util.import_graph_def(graph, handles, [result], "penalty")[0]


def _regulariser(spec: Spec) -> Any:
    import tf_keras

    found = registered(tf_keras, spec)
    if not (found or spec.is_custom):
        found = getattr(tf_keras.regularizers, spec.name, None)
    if not callable(found):
        raise needs_code("regulariser", spec)
    return built(found, spec)


def _unseen_code(model: TfModel) -> list[str]:
    """The file does not show a custom class's `train_step`, or its weights' constraints."""
    import tf_keras

    config = model.keras_config or {}
    inner = (layer for entry in entries(config) for layer in entry.get("layers") or ())
    kinds = {str(x.get("class_name")) for x in (config, *inner) if isinstance(x, dict)}
    custom = kinds - {
        *dir(tf_keras.layers),
        *_STRUCTURAL,
        "TensorFlowOpLayer",
        "AddLoss",
    }
    difference = f"Any `train_step` or weight constraint in the code of {', '.join(sorted(custom))} is not ported."
    return [difference] * bool(custom)
