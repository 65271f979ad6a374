"""Have Keras build a file's model, and load the weights that it can read itself."""

from __future__ import annotations

import contextlib
import copy
import glob
import importlib
import inspect
import json
import math
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.limits import MOST_CONSTANT_BYTES
from tf2torch.contracts.options import Options
from tf2torch.sources.keras.config import BUILD_IT_YOURSELF
from tf2torch.sources.keras.contents import Contents
from tf2torch.sources.keras.needed_code import code_needed
from tf2torch.sources.keras.old.configs import layers_in, restore_old_behaviour
from tf2torch.sources.keras.tracing import plain_message

_TOO_MANY_WEIGHTS = f"The Keras config declares more weights than its file holds, by over the limit of {MOST_CONSTANT_BYTES:,} bytes. Give its weights with --checkpoint."


def build_network(
    package: Any, path: Path, contents: Contents, options: Options
) -> Any:
    stored = contents.weight_bytes
    if options.checkpoint:
        given = Path(options.checkpoint)
        # The shards of a checkpoint or of a .weights.json share the start of its name.
        shards = given.parent.glob(glob.escape(given.name.partition(".")[0]) + "*")
        files = given.rglob("*") if given.is_dir() else shards
        stored += sum(file.stat().st_size for file in files if file.is_file())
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
    config = copy.deepcopy(contents.config)
    if contents.suffix == ".keras":
        with _given_config(package, config), _paths_as_saved(package, path):
            return package.models.load_model(
                str(path), compile=False, safe_mode=safe_mode
            )
    if package.__name__ == "tf_keras":
        network = _from_keras_2_config(config, contents)
    elif contents.suffix == ".json":
        network = package.saving.deserialize_keras_object(config, safe_mode=safe_mode)
    else:
        network = _from_keras_3_hdf5_config(config, safe_mode)
    if contents.suffix == ".h5" and contents.writer.is_read_by_keras:
        network.load_weights(str(path))
    return network


def _from_keras_2_config(config: dict[str, Any], contents: Contents) -> Any:
    import tf_keras
    from tf_keras.src.saving.legacy.saved_model import json_utils

    from tf2torch.sources.keras.old.layers import OLD_LAYERS

    # Keras' own decoder restores tuples, shapes and `...`.
    decoded = json_utils.decode(json.dumps(config))
    with tf_keras.utils.custom_object_scope(OLD_LAYERS):
        network = tf_keras.models.model_from_config(decoded)
    restore_old_behaviour(network, config, contents.writer)
    return network


def _from_keras_3_hdf5_config(config: dict[str, Any], safe_mode: bool) -> Any:
    from keras.src.legacy.saving import json_utils, saving_options, saving_utils
    from keras.src.saving.serialization_lib import SafeModeScope

    # A call's arguments are decoded later, by a reader that fails on what this one gives.
    for layer in layers_in(config):
        layer["config"] = json_utils.decode(json.dumps(layer["config"]))
    with (
        SafeModeScope(safe_mode),
        saving_options.keras_option_scope(use_legacy_config=True),
    ):
        return saving_utils.model_from_config(config)


def _saving_library(package: Any) -> Any:
    return importlib.import_module(f"{package.__name__}.src.saving.saving_lib")


def _given_config(package: Any, config: dict[str, Any]) -> Any:
    """Keras would read an archive's config for itself, and miss the repairs."""
    library = _saving_library(package)
    build = library.deserialize_keras_object
    return mock.patch.object(
        library,
        "deserialize_keras_object",
        lambda _, *args, **kwargs: build(config, *args, **kwargs),
    )


@contextlib.contextmanager
def _paths_as_saved(package: Any, archive: Path) -> Iterator[None]:
    """Let Keras find what another release, or Windows, kept under another spelling."""
    from tf2torch.templates.weights.keras_reading import (
        open_keras_weights,
        saved_paths,
        spelled_alike,
    )

    with open_keras_weights(archive) as file:
        spellings = saved_paths(file)
    library = _saving_library(package)
    weights, assets = library.H5IOStore.get, library.DiskIOStore.get

    def saved(path: str) -> str:
        found = path and spellings.get(spelled_alike(f"{path}/vars"))
        return found[: -len("/vars")] if found else path

    def get_weights(store: Any, path: str) -> Any:
        return weights(store, saved(path))

    def get_assets(store: Any, path: str) -> Any:
        return assets(store, saved(path).replace("\\", "/").lstrip("/"))

    with (
        mock.patch.object(library.H5IOStore, "get", get_weights),
        mock.patch.object(library.DiskIOStore, "get", get_assets),
    ):
        yield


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
