"""Read the weights in Keras' files, of any generation, with h5py alone."""

import io
import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import ml_dtypes
import numpy as np
from tf2torch.templates.weights.lazy import LazyArrays


def is_hdf5(path: Path | str) -> bool:
    """h5py also finds one inside an archive, if it happens to begin at a power of two."""
    if not h5py.is_hdf5(path):
        return False
    with open(path, "rb") as file:
        return file.read(2) != b"PK"


def joined_shards(index: Path) -> Any:
    """One file in memory, with the weights of each shard that a .weights.json lists."""
    listed = json.loads(index.read_bytes())["weight_map"].values()
    names = {name for own in listed for name in np.atleast_1d(own)}
    joined = h5py.File(io.BytesIO(), "w")
    for name in sorted(names):
        with h5py.File(index.with_name(Path(name).name)) as shard:
            for path in saved_paths(shard).values():
                if isinstance(shard[path], h5py.Dataset):
                    shard.copy(path, joined, path)
    joined.flush()
    return joined


def open_keras_weights(path: Path) -> Any:
    """The HDF5 file itself, the one inside a .keras archive or folder, or its shards."""
    try:
        if path.is_dir():
            index = path / "model.weights.json"
            path = index if index.is_file() else path / "model.weights.h5"
        if path.suffix == ".json":
            return joined_shards(path)
        if is_hdf5(path):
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


def keras_groups(root: Any) -> list[dict[str, Any]] | None:
    """The datasets of each layer that has any, in a file that lists its layers."""
    if "layer_names" not in root.attrs and "layer_names0" not in root.attrs:
        return None
    names = [*keras_names(root, "layer_names"), "top_level_model_weights"]
    groups = [root[name] for name in dict.fromkeys(names) if name in root]
    found = [{n: each[n] for n in keras_names(each, "weight_names")} for each in groups]
    return [group for group in found if group]


def spelled_alike(path: str) -> str:
    """Windows joined paths with backslashes, and releases differ in leading underscores."""
    return re.sub(r"[/\\]+_*", "/", f"/{path}")


def saved_paths(file: Any) -> dict[str, str]:
    """Each path of a .weights.h5 file, under the one that Keras would give it today."""
    paths: list[str] = []
    file.visit(paths.append)
    # Keras 2.13 kept layers under this name, and counted those with weights twice.
    old = "layer_checkpoint_dependencies"
    layer = re.compile(rf"(?<=/){old}/(\w+?)(?:_(\d+))?(?=/|$)")
    numbers: dict[tuple[str, str], set[int]] = {}
    for path in map(spelled_alike, paths):
        for found in layer.finditer(path):
            kind = path[: found.start()], found[1]
            numbers.setdefault(kind, set()).add(int(found[2] or 0))
    ranks = {
        kind: {number: rank for rank, number in enumerate(sorted(own))}
        for kind, own in numbers.items()
    }

    def renumbered(found: re.Match[str]) -> str:
        rank = ranks[found.string[: found.start()], found[1]][int(found[2] or 0)]
        return f"layers/{found[1]}" + (f"_{rank}" if rank else "")

    return {layer.sub(renumbered, spelled_alike(path)): path for path in paths}


def keras_datasets(file: Any, layers: list[dict[str, str]]) -> dict[str, Any]:
    """Each weight's dataset: by the order of the layers in an .h5, else by its path."""
    groups = keras_groups(file.get("model_weights", file))
    if groups is None:
        saved = saved_paths(file)
        places = {key: spelled_alike(at) for own in layers for key, at in own.items()}
        return {key: file[saved[at]] for key, at in places.items() if at in saved}
    counts = list(map(len, groups))
    if counts != [len(layer) for layer in layers]:
        raise ValueError(
            f"{file.filename} is another network's: it has {sum(counts)} weights in {len(counts)} layers, not {sum(map(len, layers))} in {len(layers)}."
        )
    found: dict[str, Any] = {}
    for group, layer in zip(groups, layers):
        stored = list(group)
        # Freezing reorders the weights of a nested model, so matching names win.
        by_name = {tuple(n.split(":")[0].split("/")[-2:]): n for n in stored}
        wanted = [tuple(key.split("/")[-2:]) for key in layer]
        if sorted(wanted) == sorted(by_name):
            stored = [by_name[name] for name in wanted]
        found |= {key: group[name] for key, name in zip(layer, stored)}
    return found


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
