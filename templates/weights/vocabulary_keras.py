"""Read the vocabularies of a Keras file's lookup layers, without Keras."""

import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from tf2torch.templates.weights.keras_reading import is_hdf5
from tf2torch.templates.weights.vocabulary_graphs import file_within


def lookup_layers(config: Any) -> list[dict[str, Any]]:
    """The settings of each layer that has a vocabulary, in the order of the config."""
    found, pending = [], [config]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += reversed(item)
        elif isinstance(item, dict):
            kinds = ("TextVectorization", "StringLookup", "IntegerLookup")
            if item.get("class_name") in kinds:
                found.append(item["config"])
            else:
                pending += reversed(item.values())
    return found


def keras_vocabularies(source: Path) -> Callable[[Any], Any]:
    """Finds the entries at each place of a .keras or .h5 file."""

    def member(name: str) -> bytes | None:
        if source.is_dir():
            return (source / name).read_bytes() if (source / name).is_file() else None
        with zipfile.ZipFile(source) as archive:
            return archive.read(name) if name in archive.namelist() else None

    if is_plain := is_hdf5(source):
        with h5py.File(source) as file:
            config = file.attrs.get("model_config")
    else:
        config = member("config.json")
    layers = lookup_layers(json.loads(config or "null"))

    def find(place: Mapping[str, Any]) -> Any:
        if place.get("layer", len(layers)) >= len(layers):
            return None
        words = layers[place["layer"]].get("vocabulary")
        if isinstance(words, dict):  # an array
            words = words["config"]["value"]
        elif isinstance(words, str):
            words = file_within(source.parent, words).read_bytes().splitlines()
        elif words is None:
            if (text := None if is_plain else member(place["asset"])) is None:
                return None
            words = text.splitlines()
        words = [x if isinstance(x, bytes) else str(x).encode() for x in words]
        special = [word.encode() for word in place["special"]]
        words = words[len(special) :] if words[: len(special)] == special else words
        tokens = np.array([*map(int, words)] if place["integers"] else words, object)
        tokens = tokens.astype("int64") if place["integers"] else tokens
        ids = np.arange(len(tokens)) + len(special)
        return (ids, tokens) if place["inverts"] else (tokens, ids)

    return find
