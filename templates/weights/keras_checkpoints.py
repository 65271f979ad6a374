"""Read and write a Keras model's weights in a checkpoint of TensorFlow's own format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tf2torch.templates.weights.lazy import LazyArrays
from tf2torch.templates.weights.reading import read_saved_model
from tf2torch.templates.weights.writing import write_saved_model


def read_layers_checkpoint(
    path: str | Path, table: Mapping[str, Any]
) -> Mapping[str, Any]:
    """`table["keys"]` has the checkpoint's key for each weight."""
    saved, state = read_saved_model(path), table.get("zeros", {})
    keys = {name: key for name, key in table["keys"].items() if key in saved}
    return LazyArrays(
        [*keys, *state],
        lambda name: saved[keys[name]] if name in keys else np.zeros(*state[name]),
    )


def write_layers_checkpoint(
    source: str | Path,
    values: Mapping[str, Any],
    out: str | Path,
    table: Mapping[str, Any],
) -> None:
    keys = table["keys"]
    write_saved_model(source, {keys[n]: values[n] for n in values if n in keys}, out)
