"""Keras files, each loaded by the generation of Keras that wrote it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.limits import MOST_CONSTANT_BYTES
from tf2torch.contracts.options import Options
from tf2torch.sources.keras.compiled_network import read_file_training, tracer_for_file
from tf2torch.sources.keras.config import (
    BUILD_IT_YOURSELF,
    has_convolutions,
    refuse_too_large,
    restore_old_defaults,
)
from tf2torch.sources.keras.contents import Contents, check_weights_file, read_contents
from tf2torch.sources.keras.lambdas.layers import Lambdas
from tf2torch.sources.keras.layers import forget_recorded_modes
from tf2torch.sources.keras.needed_code import code_needed, refuse_code
from tf2torch.sources.keras.optimizer import arrange_slots
from tf2torch.sources.keras.tracing import (
    from_keras_model,
    plain_message,
    require_tensorflow_backend,
    version_numbers,
)
from tf2torch.sources.keras.vocabularies import vocabularies_within
from tf2torch.sources.keras.wiring import refuse_unconnected
from tf2torch.sources.model import TfModel
from tf2torch.sources.weights import attach_weights

_TOO_MANY_WEIGHTS = f"The Keras config declares more weights than its file holds, by over the limit of {MOST_CONSTANT_BYTES:,} bytes. Give its weights with --checkpoint."
_FORMATS = {
    ".h5": "Keras HDF5",
    ".keras": "Keras archive",
    ".json": "Keras architecture",
}


def from_keras_file(path: Path, options: Options) -> TfModel:
    contents = read_contents(path, options.training)
    refuse_too_large(contents.config)
    refuse_unconnected(contents.config)
    if not options.allow_code:
        refuse_code(contents.config, _package(contents))
    version = version_numbers(contents.version)
    lambdas = Lambdas(contents.version, {}, options.allow_code)
    package = _package(contents)
    with (
        warnings.catch_warnings(),
        lambdas.reading(package),
        vocabularies_within(package, path if path.is_dir() else path.parent),
    ):
        warnings.simplefilter("ignore")
        network = _build(path, contents, options)
        if (3,) <= version < (3, 16):
            forget_recorded_modes(network)
        tracer = (
            tracer_for_file(network, version, contents.training_config)
            if options.training and contents.training_config
            else None
        )
        model, trainable = from_keras_model(network, options.runs_code, tracer)
    model.notes += lambdas.notes()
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
        _check_against_keras(model, loaded)
    if options.checkpoint:
        attach_keras_weights(model, Path(options.checkpoint))
    elif contents.optimizer_state:
        orders = _optimizer_orders(model, path, trainable, contents.version)
        model.keras_optimizer = arrange_slots(model, orders, contents.optimizer_state)
    if tracer:
        read_file_training(model, tracer)
    return model


def attach_keras_weights(model: TfModel, path: Path) -> None:
    from tf2torch.templates.weights.keras_reading import read_keras

    attach_weights(
        model, functools.partial(read_keras, table=model.reader_table or {}), path
    )
    check_weights_file(path, has_convolutions(model.keras_config))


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


def _build(path: Path, contents: Contents, options: Options) -> Any:
    package = _package(contents)
    stored = contents.weight_bytes
    if options.checkpoint and Path(options.checkpoint).is_file():
        stored += Path(options.checkpoint).stat().st_size
    try:
        with tempfile.TemporaryDirectory() as folder, weights_capped(package, stored):
            # Keras goes by the extension, and reads "x.weights.h5" as another format.
            if not path.is_dir() and path.suffixes[-2:] != [contents.suffix]:
                path = Path(
                    shutil.copyfile(path, Path(folder, "model" + contents.suffix))
                )
            return _load(package, path, contents, safe_mode=not options.allow_code)
    except Exception as error:  # Keras raises many kinds, and with --allow-code any
        raise Refusal(
            _why_it_failed(error, package, contents, options.allow_code)
        ) from error


def _load(package: Any, path: Path, contents: Contents, safe_mode: bool) -> Any:
    is_keras_2 = package.__name__ == "tf_keras"
    if contents.suffix == ".json" and not is_keras_2:
        return package.saving.deserialize_keras_object(
            contents.config, safe_mode=safe_mode
        )
    if contents.suffix == ".keras" or not is_keras_2:
        return package.models.load_model(str(path), compile=False, safe_mode=safe_mode)
    restore_old_defaults(contents.config)
    network = package.models.model_from_config(contents.config)
    if contents.suffix == ".h5":
        network.load_weights(str(path))
    return network


@contextlib.contextmanager
def weights_capped(package: Any, stored_bytes: int) -> Iterator[None]:
    """Keras fills each weight that a config declares before it looks for its value."""
    add_weight = package.layers.Layer.add_weight
    signature = inspect.signature(add_weight)
    values_left = stored_bytes + MOST_CONSTANT_BYTES // 4

    def counted(*args: Any, **kwargs: Any) -> Any:
        nonlocal values_left
        given = signature.bind(*args, **kwargs).arguments
        shape = given.get("shape") or next(iter(given.get("args", ())), ())
        values_left -= math.prod(int(size or 1) for size in shape)
        if values_left < 0:
            raise Refusal(_TOO_MANY_WEIGHTS)
        return add_weight(*args, **kwargs)

    with mock.patch.object(package.layers.Layer, "add_weight", counted):
        yield


def _why_it_failed(
    error: BaseException, package: Any, contents: Contents, allow_code: bool
) -> str:
    if _TOO_MANY_WEIGHTS in str(error):  # Keras wraps what a layer raises
        return _TOO_MANY_WEIGHTS
    custom = re.findall(
        r"(?:Unknown [\w ]+: '?|Unknown \w+ function '|Could not locate \w+ '?)([\w<>.]+)",
        str(error),
    )[:1]
    # An unknown class can come to "is not callable" in Keras 2.
    if re.search("Unknown |Could not locate|is not callable", str(error)) and (
        needed := code_needed(contents.config, package, custom)
    ):
        return needed
    lines = plain_message(error).splitlines()
    cause = (
        " Code in a Keras file loads only in the version of Python that saved it."
        if allow_code
        else ""
    )
    return f"Keras cannot rebuild this file of Keras {contents.version}: {lines[-1 if len(lines[0]) > 500 else 0]:.500}{cause}\n{BUILD_IT_YOURSELF}"
