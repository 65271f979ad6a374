"""Apply a table of recipes, from TensorFlow to PyTorch and back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import torch
from tf2torch.templates.weights.recipes import Arrays, Recipe


def to_tensor(value: Any) -> torch.Tensor:
    array = np.array(value, order="C")
    if array.dtype.name == "bfloat16":  # which torch cannot take from NumPy
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_torch(table: Mapping[str, Recipe], source: Arrays) -> dict[str, torch.Tensor]:
    return {key: to_tensor(recipe.evaluate(source)) for key, recipe in table.items()}


def save_state(state: dict[str, torch.Tensor], path: Path) -> None:
    # Written through Python, so that a full disk raises an OSError that says so.
    with path.open("wb") as file:
        if path.suffix == ".safetensors":
            from safetensors.torch import save

            file.write(save(state))
        else:
            torch.save(state, file)


def load_state(path: Path) -> dict[str, torch.Tensor]:
    if path.suffix == ".safetensors":
        from safetensors.torch import load_file

        return load_file(path)
    return dict(torch.load(path, map_location="cpu", weights_only=True))


def to_tensorflow(
    table: Mapping[str, Recipe], state: Mapping[str, torch.Tensor], source: Arrays
) -> dict[str, Any]:
    """TensorFlow's weights with the values of `state`, or an error if they cannot be."""
    if differing := sorted(table.keys() ^ state.keys()):
        raise ValueError(f"The state_dict is of another network: see {differing[:5]}.")
    arrays: dict[str, Any] = {}
    for key, recipe in table.items():
        if key.endswith("num_batches_tracked"):
            continue
        names, wanted = recipe.names, state[key].detach().double().numpy()
        arrays |= {name: np.array(source[name]) for name in names if name not in arrays}
        if wanted.shape != np.shape(recipe.evaluate(arrays)):
            raise ValueError(
                f"{key} has shape {wanted.shape}, which the graph's has not."
            )
        added = recipe.evaluate({name: np.zeros_like(arrays[name]) for name in names})
        for name in names:
            # Moving element numbers shows where each element came from; 0 is for none.
            numbers = {other: np.zeros(arrays[other].shape, int) for other in names}
            numbers[name].flat[:] = np.arange(1, arrays[name].size + 1)
            places = recipe.rearranged(numbers)
            arrays[name].flat[places[places > 0] - 1] = (wanted - added)[places > 0]
        made = tf.cast(recipe.evaluate(arrays), tf.float64).numpy()
        if not np.allclose(made, wanted, atol=1e-6, equal_nan=True):
            raise ValueError(
                f"{key} has changed, and TensorFlow has no variable for it."
            )
    return arrays
