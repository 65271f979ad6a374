"""Read the weights of a TensorFlow.js model."""

import json
import math
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from tf2torch.templates.weights.lazy import LazyArrays


def tfjs_document(path: str | Path) -> tuple[Path, dict[str, Any]]:
    """The model.json that a path names or holds, and what it says.

    Before version 1.0 the graph was a .pb file, and its weights were listed beside it.
    """
    file = Path(path, "model.json") if Path(path).is_dir() else Path(path)
    old = file.with_name("weights_manifest.json")
    if old.is_file() and (file.suffix == ".pb" or not file.exists()):
        file = old
    try:
        document = json.loads(file.read_bytes())
        return file, {"weightsManifest": document} if file == old else dict(document)
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{file} is cut short or damaged ({error}).") from None


def tfjs_shard(folder: Path, name: str) -> Path:
    place = PureWindowsPath(name)  # which takes either slash
    if place.anchor or ".." in place.parts or "://" in name:
        raise ValueError(f"The shard {name!r:.200} lies outside the model's folder.")
    if not (shard := folder.joinpath(*place.parts)).is_file():
        raise ValueError(f"The shard {name!r:.200} is missing from {folder}.")
    return shard


def tfjs_array(data: bytes, start: int, entry: Mapping[str, Any]) -> tuple[Any, int]:
    """One weight as it is stored, and where the next starts."""
    shape, dtype = entry["shape"], entry.get("quantization", entry)["dtype"]
    if min(shape, default=0) < 0 or (count := math.prod(shape)) > len(data) - start:
        raise EOFError
    if dtype == "string":  # each after its length
        texts = []
        for _ in range(count):
            end = start + 4 + int.from_bytes(data[start : start + 4], "little")
            if end > len(data):
                raise EOFError
            texts.append(data[start + 4 : end])
            start = end
        return np.array(texts, object).reshape(shape), start
    if dtype not in (
        "float32",
        "float16",
        "int32",
        "uint16",
        "uint8",
        "bool",
        "complex64",
    ):
        raise TypeError(f"the dtype {dtype!r}")
    if (end := start + count * np.dtype(dtype).itemsize) > len(data):
        raise EOFError
    return np.frombuffer(data, dtype, count, start).reshape(shape), end


def tfjs_values(stored: Any, entry: Mapping[str, Any]) -> Any:
    if "quantization" not in entry:
        return stored
    if stored.dtype != np.float16:
        grid = entry["quantization"]
        stored = stored * float(grid["scale"]) + float(grid["min"])
    if entry["dtype"] == "int32":
        return np.asarray(np.floor(stored + 0.5), np.int32)
    return np.asarray(stored, np.float32)


def tfjs_weights(file: Path, manifest: Any) -> dict[str, Any]:
    """The weights of a group lie end to end, across its shards."""
    weights, seen = {}, set[Path]()
    for group in manifest:
        shards = [tfjs_shard(file.parent, name) for name in group["paths"]]
        if len(seen) + len(shards) != len(seen := seen | set(shards)):
            raise ValueError(f"{file} lists a shard twice.")
        data, start = b"".join(shard.read_bytes() for shard in shards), 0
        names = f"{', '.join(shard.name for shard in shards):.200}"
        try:
            for entry in group["weights"]:
                stored, start = tfjs_array(data, start, entry)
                weights[str(entry["name"])] = tfjs_values(stored, entry)
        except EOFError:
            what = "a Git LFS pointer" if b"git-lfs" in data[:50] else "cut short"
            raise ValueError(
                f"The weight {entry['name']!r:.200} runs past the end of {names}, which may be {what}."
            ) from None
        if start != len(data):
            raise ValueError(
                f"{file} lists {start:,} bytes of weights in {names}, which holds {len(data):,}."
            )
    return weights


def tfjs_lookup(
    weights: Mapping[str, Any], table: Mapping[str, Any]
) -> Mapping[str, Any]:
    """`table` gives each key's name in the model, or the shape and dtype of its zeros."""

    def read(key: str) -> Any:
        name = table[key]
        return weights[name] if isinstance(name, str) else np.zeros(*name)

    known = (
        k for k, name in table.items() if name in weights or isinstance(name, tuple)
    )
    return LazyArrays(known, read)


def read_tfjs(path: str | Path, table: Mapping[str, Any]) -> Mapping[str, Any]:
    """The weights of a model.json or its folder."""
    file, document = tfjs_document(path)
    try:
        weights = tfjs_weights(file, document.get("weightsManifest") or ())
    except (TypeError, LookupError, AttributeError, OverflowError) as error:
        raise ValueError(
            f"{file} has a damaged list of weights ({error!r:.200})."
        ) from None
    return tfjs_lookup(weights, table)
