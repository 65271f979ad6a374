"""Read any kind of source into a TfModel."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.options import Options
from tf2torch.sources.graphs.files import from_graph_def, from_meta_graph
from tf2torch.sources.graphs.optimised_sizes import optimise_sizes
from tf2torch.sources.graphs.saved_model import from_saved_model
from tf2torch.sources.keras.files import from_keras_file
from tf2torch.sources.keras.tracing import (
    from_built_keras_model,
    from_concrete_function,
)
from tf2torch.sources.keras.weights import attach_keras_weights
from tf2torch.sources.model import TfModel
from tf2torch.sources.recognise import locate
from tf2torch.sources.tables import graph_tables
from tf2torch.sources.tfjs.files import from_tfjs
from tf2torch.sources.tflite.files import from_tflite
from tf2torch.sources.train_step import from_train_step, is_train_step
from tf2torch.sources.variables import choose_shadows


def load_model(source: object, options: Options) -> TfModel:
    """`source` is a path, a GraphDef, a concrete function or a Keras model."""
    try:
        if isinstance(source, str | os.PathLike):
            model = _from_path(Path(source), options)
        else:
            model = _from_memory(source, options)
    except OSError as error:
        raise Refusal(
            f"Cannot read {error.filename or source}: {error.strerror or error}."
        ) from None
    chooses = options.tags is not None or (options.signature and model.kind != "tflite")
    if model.kind != "saved model" and chooses:
        raise Refusal(
            f"--signature and --tags choose a part of a SavedModel, and this is a {model.format}. Leave them out, and choose with --outputs."
        )
    if model.kind in ("graph", "saved model", "function"):
        optimise_sizes(model)
    model.tables = graph_tables(model.graph, model.path, model.weights) | model.tables
    if options.no_weights:
        model.weights = None
    else:
        choose_shadows(model, options.ema)
    for name, variable in model.variables.items():
        stored = variable.key in (model.weights or ())
        model.variables[name] = dataclasses.replace(variable, stored=stored)
    return model


def _from_path(path: Path, options: Options) -> TfModel:
    from tf2torch.templates.weights.reading_graph import parse_graph_file

    located = locate(path)
    if located.kind == "tflite":
        return from_tflite(located.file, options)
    if located.kind == "tfjs":
        return from_tfjs(located.file, options)
    if located.kind == "keras":
        return from_keras_file(located.file, options)
    try:
        message = parse_graph_file(located.file)
    except ValueError as error:
        raise Refusal(f"{error}\nDownload or copy it again.") from None
    if message.DESCRIPTOR.name == "SavedModel":
        return from_saved_model(message, located.file, options)
    read = from_graph_def if message.DESCRIPTOR.name == "GraphDef" else from_meta_graph
    model = read(message, located.file, located.checkpoint, options)
    named = Path(options.checkpoint or path).name
    found = model.weights_path.name.removesuffix(".index") if model.weights_path else ""
    if not named.startswith(found):
        model.notes.append(
            f"The weights are those of {found}; --checkpoint chooses others."
        )
    return model


def _from_memory(source: Any, options: Options) -> TfModel:
    import tensorflow as tf

    if isinstance(source, tf.compat.v1.GraphDef):
        return from_graph_def(source, None, None, options)
    if isinstance(source, tf.compat.v1.MetaGraphDef):
        return from_meta_graph(source, None, None, options)
    if is_train_step(source, options):
        return from_train_step(source, options)
    if isinstance(source, tf.types.experimental.ConcreteFunction):
        if options.checkpoint:
            raise Refusal(
                "A concrete function brings its own weights. Restore the checkpoint into its variables, and leave `checkpoint` out."
            )
        return from_concrete_function(source)
    if hasattr(source, "save_weights") and hasattr(source, "layers"):
        model = from_built_keras_model(source, options)
        if options.checkpoint:
            attach_keras_weights(model, Path(options.checkpoint))
        return model
    raise Refusal(
        f"Cannot convert a {type(source).__name__}. Give a path, a Keras model, a GraphDef (`graph.as_graph_def()`) or a concrete function (`function.get_concrete_function(...)`)."
    )
