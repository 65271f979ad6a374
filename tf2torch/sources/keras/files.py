"""Keras files, each loaded by the generation of Keras that wrote it."""

from __future__ import annotations

import re
import warnings
from pathlib import Path
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.options import Options
from tf2torch.sources.keras.beside import paired
from tf2torch.sources.keras.compiled_network import read_file_training, tracer_for_file
from tf2torch.sources.keras.config import (
    refuse_too_large,
)
from tf2torch.sources.keras.contents import Contents, read_contents
from tf2torch.sources.keras.layers import forget_recorded_modes
from tf2torch.sources.keras.loading import build_network
from tf2torch.sources.keras.needed_code import refuse_code
from tf2torch.sources.keras.optimizer import arrange_slots
from tf2torch.sources.keras.repairs import repair
from tf2torch.sources.keras.tracing import (
    from_keras_model,
    require_tensorflow_backend,
    version_numbers,
)
from tf2torch.sources.keras.vocabularies import vocabularies_within
from tf2torch.sources.keras.weights import (
    attach_keras_weights,
    give_to_keras,
    refuse_rearranged_slots,
)
from tf2torch.sources.keras.wiring import refuse_unconnected
from tf2torch.sources.model import TfModel
from tf2torch.sources.own.code import given_names

_FORMATS = {
    ".h5": "Keras HDF5",
    ".keras": "Keras archive",
    ".json": "Keras architecture",
}


def from_keras_file(path: Path, options: Options) -> TfModel:
    from tf2torch.sources.keras.lambdas.layers import Lambdas

    path, options, notes = paired(path, options)
    contents = read_contents(path, options.training, options.checkpoint)
    refuse_too_large(contents.config)
    notes += repair(path, contents, _package(contents), options)
    refuse_unconnected(contents.config)
    if not options.allow_code:
        refuse_code(contents.config, _package(contents))
    version = version_numbers(contents.version)
    lambdas = Lambdas(contents.version, given_names(), options.allow_code)
    package = _package(contents)
    with (
        warnings.catch_warnings(),
        lambdas.reading(package),
        vocabularies_within(package, path if path.is_dir() else path.parent),
    ):
        warnings.simplefilter("ignore")
        network = build_network(package, path, contents, options)
        if (3,) <= version < (3, 16):
            forget_recorded_modes(network)
        tracer = (
            tracer_for_file(network, version, contents.training_config)
            if options.training and contents.training_config
            else None
        )
        model, trainable = from_keras_model(network, options.runs_code, tracer)
    model.notes += notes + lambdas.notes()
    model.format = _FORMATS[contents.suffix]
    model.written_by, model.path = f"Keras {contents.version}", path
    model.keras_version = version
    model.files = tuple(sorted(path.iterdir())) if path.is_dir() else (path,)
    model.keras_config, model.keras_training_config = (
        contents.config,
        contents.training_config,
    )
    loaded, model.weights = model.weights, None
    if contents.suffix != ".json":
        attach_keras_weights(model, path)
        if contents.writer.is_read_by_keras:
            _check_against_keras(model, loaded)
        else:
            give_to_keras(model)
    if options.checkpoint:
        attach_keras_weights(model, Path(options.checkpoint))
    elif contents.optimizer_state:
        refuse_rearranged_slots(model)
        orders = _optimizer_orders(model, path, trainable, contents.version)
        model.keras_optimizer = arrange_slots(model, orders, contents.optimizer_state)
    if tracer:
        read_file_training(model, tracer)
    return model


def _optimizer_orders(
    model: TfModel, path: Path, trainable: list[str], version: str
) -> list[list[str]]:
    """The first releases of Keras 2 sorted the weights by name for the optimiser."""
    from tf2torch.templates.weights.keras_reading import (
        keras_datasets,
        open_keras_weights,
    )

    if not (early := re.fullmatch(r"2\.0\.([0-7])(-tf)?", version)):
        return [trainable]
    with open_keras_weights(path) as file:
        datasets = keras_datasets(file, (model.reader_table or {})["layers"])
        # A dataset lies at /model_weights/LAYER/NAME.
        names = {key: saved.name.split("/", 3)[-1] for key, saved in datasets.items()}
    by_name = sorted(trainable, key=lambda node: names[model.variables[node].key])
    return [by_name, trainable] if int(early[1]) <= 5 else [trainable, by_name]


def _check_against_keras(model: TfModel, loaded: Any) -> None:
    """The weight script reads the file without Keras, and must get what Keras got."""
    weights = model.weights or {}
    for key, value in loaded.items():
        if (
            key not in weights
            or weights[key].astype(value.dtype).tobytes() != value.tobytes()
        ):
            raise Refusal(
                f"Keras changes the weight {key!r} as it loads this file, so the weight script could not read it. Load the model in Keras, save it again, and convert that file."
            )


def _package(contents: Contents) -> Any:
    if contents.version.startswith("3"):
        import keras as package

        require_tensorflow_backend()
    else:
        import tf_keras as package
    return package
