"""Read the weights in Keras' files, of any generation, with h5py alone."""

import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import ml_dtypes
import numpy as np
from tf2torch.templates.weights.lazy import LazyArrays


def open_keras_weights(path: Path) -> Any:
    """The HDF5 file itself, or the one inside a .keras archive or folder."""
    try:
        if path.is_dir():
            return h5py.File(path / "model.weights.h5")
        if h5py.is_hdf5(path):
            return h5py.File(path)
        with zipfile.ZipFile(path) as archive:
            return h5py.File(io.BytesIO(archive.read("model.weights.h5")))
    except Exception as error:
        raise ValueError(
            f"{path} is not a whole .h5 or .keras file ({error})."
        ) from error


def keras_names(group: Any, attribute: str) -> list[str]:
    """A list of names in an .h5 file. Keras splits a long one over several attributes."""
    parts = [key for key in group.attrs if re.fullmatch(attribute + r"\d*", key)]
    parts.sort(key=lambda key: (len(key), key))
    names = [name for key in parts for name in group.attrs[key]]
    return [name.decode() if isinstance(name, bytes) else name for name in names]


def keras_datasets(file: Any, layers: list[dict[str, str]]) -> dict[str, Any]:
    """Each weight's dataset: by the order of the layers in an .h5, else by its path."""
    root = file.get("model_weights", file)
    found: dict[str, Any] = {}
    if "layer_names" in root.attrs or "layer_names0" in root.attrs:
        names = [*keras_names(root, "layer_names"), "top_level_model_weights"]
        groups = [root[name] for name in names if name in root]
        groups = [group for group in groups if keras_names(group, "weight_names")]
        counts = [len(keras_names(group, "weight_names")) for group in groups]
        if counts != [len(layer) for layer in layers]:
            raise ValueError(
                f"{file.filename} is another network's: it has {sum(counts)} weights in {len(counts)} layers, not {sum(map(len, layers))} in {len(layers)}."
            )
        for group, layer in zip(groups, layers):
            stored = keras_names(group, "weight_names")
            # Freezing reorders the weights of a nested model, so matching names win.
            by_name = {tuple(n.split(":")[0].split("/")[-2:]): n for n in stored}
            wanted = [tuple(key.split("/")[-2:]) for key in layer]
            if sorted(wanted) == sorted(by_name):
                stored = [by_name[name] for name in wanted]
            found |= {key: group[name] for key, name in zip(layer, stored)}
        return found

    def spelled_alike(path: str) -> str:
        return re.sub(
            r"[/\\]_*", "/", path.replace("_layer_checkpoint_dependencies", "layers")
        )

    paths: list[str] = []
    file.visit(paths.append)
    saved = {spelled_alike(path): path for path in paths}
    places = {key: spelled_alike(at) for layer in layers for key, at in layer.items()}
    return {key: file[saved[at]] for key, at in places.items() if at in saved}


def read_keras(path: str | Path, table: Mapping[str, Any]) -> Mapping[str, Any]:
    """The weights in an .h5, .weights.h5 or .keras file of the model that `table` lists."""
    state = table.get("zeros", {})  # which Keras does not save

    def read(key: str) -> Any:
        if key in state:
            return np.zeros(*state[key])
        try:
            value = np.asarray(datasets[key])
        except OSError as error:
            raise ValueError(f"{path} is damaged at {key!r} ({error}).") from None
        return value.view(ml_dtypes.bfloat16) if value.dtype.kind == "V" else value

    try:
        datasets = keras_datasets(open_keras_weights(Path(path)), table["layers"])
    except (KeyError, OSError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged ({error}).") from None
    return LazyArrays([*datasets, *state], read)
