"""Give a Sequential that was saved without its input the one that its weights imply."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tf2torch.sources.keras.config import entries

_INPUT_KEYS = {"batch_input_shape", "build_input_shape"}
_SHAPELESS = ("Dropout", "Activation", "GaussianNoise", "Masking", "Flatten")
# How many free axes follow the batch. The first weight's last axis but one gives the rest.
_FREE_AXES = {"Dense": 0, "Conv1D": 1, "Conv2D": 2, "Conv3D": 3}
_FREE_AXES |= dict.fromkeys(("LSTM", "GRU", "SimpleRNN", "Bidirectional"), 1)


def add_missing_input(config: dict[str, Any], weights: Path) -> list[str]:
    """Change `config` in place, and return a note if it did."""
    settings = config.get("config")
    if config["class_name"] != "Sequential" or not isinstance(settings, dict):
        return []
    if any(entry.get(key) for entry in entries(settings) for key in _INPUT_KEYS):
        return []
    if not (shape := _implied_shape(settings["layers"], weights)):
        return []
    dtype = "float32" if shape[-1] else "int32"
    own = {"name": "input", "batch_input_shape": shape, "dtype": dtype}
    settings["layers"].insert(0, {"class_name": "InputLayer", "config": own})
    return [
        f"The file does not record its input, so that is taken to be {shape}, as its first weights imply."
    ]


def _implied_shape(layers: list[Any], weights: Path) -> list[int | None] | None:
    import h5py

    from tf2torch.templates.weights.keras_reading import is_hdf5, keras_groups

    first = next((x for x in layers if x["class_name"] not in _SHAPELESS), None)
    if first is None or first["config"].get("data_format") == "channels_first":
        return None
    if first["class_name"] == "Embedding":
        return [None, None]
    if first["class_name"] not in _FREE_AXES or first["config"].get("groups", 1) != 1:
        return None
    if not is_hdf5(weights):
        return None
    with h5py.File(weights) as file:
        groups = keras_groups(file.get("model_weights", file))
        if not groups:
            return None
        width = next(iter(groups[0].values())).shape[-2]
    return [None, *[None] * _FREE_AXES[first["class_name"]], width]
