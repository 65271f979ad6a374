"""Keras files, each loaded by the generation of Keras that wrote it."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
import shutil
import tempfile
import warnings
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tf2torch.errors import Refusal
from tf2torch.limits import MOST_ARCHIVE_RATIO
from tf2torch.options import Options
from tf2torch.sources.keras_config import (
    BUILD_IT_YOURSELF,
    has_convolutions,
    refuse_code,
    restore_old_defaults,
)
from tf2torch.sources.keras_optimizer import arrange_slots
from tf2torch.sources.model import TfModel
from tf2torch.sources.tracing import from_keras_model, require_tensorflow_backend
from tf2torch.sources.weights import attach_weights


@dataclass
class _Contents:
    suffix: str  # that Keras expects of such a file
    version: str
    config: dict[str, Any]
    training_config: dict[str, Any] | None = None
    optimizer_state: list[Any] = field(default_factory=list)


def from_keras_file(path: Path, options: Options) -> TfModel:
    contents = _read_contents(path, options)
    if not options.allow_code:
        refuse_code(contents.config)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        network = _build(path, contents, options.allow_code)
        model, trainable = from_keras_model(network, autograph=options.allow_code)
    model.format = "Keras HDF5" if contents.suffix == ".h5" else "Keras archive"
    model.written_by, model.path = f"Keras {contents.version}", path
    model.files = tuple(sorted(path.iterdir())) if path.is_dir() else (path,)
    model.keras_config, model.keras_training_config = (
        contents.config,
        contents.training_config,
    )
    loaded = model.weights or {}
    attach_keras_weights(model, path)
    _check_against_keras(model, loaded)
    if options.checkpoint:
        attach_keras_weights(model, Path(options.checkpoint))
    else:
        model.keras_optimizer = arrange_slots(
            model, trainable, contents.optimizer_state
        )
    return model


def attach_keras_weights(model: TfModel, path: Path) -> None:
    from tf2torch.templates.weights.keras_reading import read_keras

    attach_weights(
        model, functools.partial(read_keras, table=model.reader_table or {}), path
    )
    for name, variable in model.variables.items():
        model.variables[name] = dataclasses.replace(
            variable, stored=variable.key in (model.weights or ())
        )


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


def _read_contents(path: Path, options: Options) -> _Contents:
    import h5py

    try:
        if not path.is_dir() and h5py.is_hdf5(path):
            return _read_hdf5(path, options.training)
        return _read_archive(path, options.training)
    except Refusal:
        raise
    except Exception as error:  # h5py, zipfile, zlib and json each have their own
        raise Refusal(
            f"{path} is a Keras file that is cut short or damaged ({error!s:.200}). Download or copy it again."
        ) from None


def _read_hdf5(path: Path, with_optimizer: bool) -> _Contents:
    import h5py

    from tf2torch.templates.weights.keras_reading import keras_names

    def text(name: str) -> str:
        value = file.attrs.get(name, "")
        return value.decode() if isinstance(value, bytes) else str(value)

    with h5py.File(path) as file:
        if not text("model_config"):
            raise Refusal(
                f"{path} is an HDF5 file with no network in it, as `save_weights` writes. {BUILD_IT_YOURSELF}"
            )
        _refuse_outside_data(path, file)
        contents = _Contents(
            ".h5",
            text("keras_version") or "1",
            json.loads(text("model_config")),
            json.loads(text("training_config") or "null"),
        )
        if text("backend") == "theano" and has_convolutions(contents.config):
            raise Refusal(
                f"{path} was trained on Theano, whose convolution kernels are flipped. Load and save it with Keras 2.2 on TensorFlow, which flips them back."
            )
        if with_optimizer and (group := file.get("optimizer_weights")):
            contents.optimizer_state = [
                group[name][...] for name in keras_names(group, "weight_names")
            ]
    return contents


def _read_archive(path: Path, with_optimizer: bool) -> _Contents:
    from tf2torch.templates.weights.keras_reading import open_keras_weights

    names = ("config.json", "metadata.json")
    if path.is_dir():
        config, metadata = (json.loads((path / name).read_bytes()) for name in names)
    else:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            if unpacked > max(MOST_ARCHIVE_RATIO * path.stat().st_size, 1 << 26):
                raise Refusal(
                    f"{path} would unpack to over {MOST_ARCHIVE_RATIO} times its size, which is the limit. Unpack it yourself, and give the folder."
                )
            config, metadata = (json.loads(archive.read(name)) for name in names)
    contents = _Contents(
        ".keras",
        str(metadata["keras_version"]),
        config,
        config.pop("compile_config", None) or None,
    )
    with open_keras_weights(path) as file:
        _refuse_outside_data(path, file)
        if with_optimizer and (group := file.get("optimizer/vars")):
            contents.optimizer_state = [group[str(i)][...] for i in range(len(group))]
    return contents


def _refuse_outside_data(path: Path, file: Any) -> None:
    """HDF5 can point at other files on this machine, and declare data that it lacks."""
    import h5py

    pending, seen = [file], set()
    while pending:
        group = pending.pop()
        for name in group:
            item = (
                group[name]
                if isinstance(group.get(name, getlink=True), h5py.HardLink)
                else None
            )
            if isinstance(item, h5py.Group):
                pending += [] if item in seen else [item]
                seen.add(item)
            elif (
                item is None
                or item.external
                or item.is_virtual
                or item.nbytes
                > max(MOST_ARCHIVE_RATIO * item.id.get_storage_size(), 1 << 26)
            ):
                raise Refusal(
                    f"{path} does not itself hold the data of {name!r:.200}, which Keras never writes so. Save the model again."
                )


def _build(path: Path, contents: _Contents, allow_code: bool) -> Any:
    if contents.version.startswith("3"):
        import keras as package

        require_tensorflow_backend()
    else:
        import tf_keras as package

    try:
        with tempfile.TemporaryDirectory() as folder:
            # Keras goes by the extension, and reads "x.weights.h5" as another format.
            if not path.is_dir() and path.suffixes[-2:] != [contents.suffix]:
                path = Path(
                    shutil.copyfile(path, Path(folder, "model" + contents.suffix))
                )
            if contents.version.startswith("3") or contents.suffix == ".keras":
                return package.models.load_model(
                    str(path), compile=False, safe_mode=not allow_code
                )
            restore_old_defaults(contents.config)
            network = package.models.model_from_config(contents.config)
            network.load_weights(str(path))
            return network
    except Exception as error:  # Keras raises many kinds, and with --allow-code any
        raise Refusal(_why_it_failed(error, contents.version, allow_code)) from None


def _why_it_failed(error: BaseException, version: str, allow_code: bool) -> str:
    custom = re.search(
        r"(?:Unknown [\w ]+: |Could not locate \w+ )'?([\w>.]+)", str(error)
    )
    if custom:
        return f"The Keras file needs the custom object {custom[1]!r}, whose code it does not hold. {BUILD_IT_YOURSELF}"
    lines = str(error).strip().splitlines() or [type(error).__name__]
    cause = (
        " Code in a Keras file loads only in the version of Python that saved it."
        if allow_code
        else ""
    )
    return f"Keras cannot rebuild this file of Keras {version}: {lines[-1 if len(lines[0]) > 500 else 0]:.500}{cause}\n{BUILD_IT_YOURSELF}"
