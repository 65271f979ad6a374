"""Read and write weights that Keras 1, Theano or cuDNN arranged in their own way."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tf2torch.templates.weights.keras_reading import (
    keras_groups,
    open_keras_weights,
    read_keras,
)
from tf2torch.templates.weights.keras_writing import write_keras
from tf2torch.templates.weights.lazy import LazyArrays


def saved_on_theano(file: Any) -> bool:
    """Keras 1 records no backend, but TensorFlow ends the name of each variable in ":0"."""
    root = file.get("model_weights", file)
    attributes = {**root.attrs, **file.attrs}
    if "backend" in attributes:
        return attributes["backend"] in ("theano", b"theano")
    names = [name for group in keras_groups(root) or () for name in group]
    is_keras_1 = str(np.asarray(attributes.get("keras_version", "1"), str)) < "2"
    return is_keras_1 and bool(names) and not any(":" in name for name in names)


def rearranged(parts: list[Any], steps: list[Any]) -> Any:
    """Join the stored parts of a weight, and apply each NumPy function to them in turn."""
    value = np.concatenate(parts, axis=-1)
    for function, argument in steps:
        value = getattr(np, function)(value, argument)
    return np.ascontiguousarray(value)


def read_old_keras(path: str | Path, table: Mapping[str, Any]) -> Mapping[str, Any]:
    """Like `read_keras`. `table["rearranged"]` has the parts and steps of some weights."""
    stored, plans = read_keras(path, table), table["rearranged"]
    if any(stored[key].shape != tuple(own) for key, own in table["shapes"].items()):
        raise ValueError(
            f"{path} arranges its weights in another way than the converted model did. Convert again with --checkpoint {path}."
        )
    with open_keras_weights(Path(path)) as file:
        if table.get("on_theano") not in (None, saved_on_theano(file)):
            raise ValueError(
                f"Of {path} and the converted model, only one is from Theano, which convolves in another way. Convert again with --checkpoint {path}."
            )

    def read(key: str) -> Any:
        parts, steps = plans.get(key, (None, None))
        return rearranged([stored[p] for p in parts], steps) if parts else stored[key]

    used = {part for parts, _ in plans.values() for part in parts}
    return LazyArrays([*(key for key in stored if key not in used), *plans], read)


def write_old_keras(
    source: str | Path,
    values: Mapping[str, Any],
    out: str | Path,
    table: Mapping[str, Any],
) -> None:
    """Like `write_keras`, and with each weight arranged as `source` has it."""
    read_old_keras(source, table)
    stored, plans = read_keras(source, table), table["rearranged"]
    result = {key: values[key] for key in values if key not in plans}
    for key in values.keys() & plans.keys():
        parts, steps = plans[key]
        joined = np.concatenate([stored[part] for part in parts], axis=-1)
        # Moving each value's number shows where the value came from. Of cuDNN's two
        # biases, which are summed, each gets half.
        moves = [step for step in steps if step[0] != "sum"]
        places = rearranged([np.arange(joined.size).reshape(joined.shape)], moves)
        joined.flat[places] = np.broadcast_to(
            values[key] / (1 if moves == steps else 2), places.shape
        )
        result |= dict(zip(parts, np.split(joined, len(parts), axis=-1)))
    write_keras(source, result, out, table)
