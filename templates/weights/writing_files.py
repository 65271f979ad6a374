"""What every writer needs: values that fit, and files that appear whole or not at all."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np


def fitted(key: str, saved: Mapping[str, Any], values: Mapping[str, Any]) -> Any:
    """The new value of a saved weight, in the saved dtype."""
    if key not in saved:
        raise ValueError(f"The source has no {key!r}. Give this network's own file.")
    old, new = saved[key], np.asarray(values[key])
    if old.shape != new.shape:
        raise ValueError(
            f"{key!r} is {list(old.shape)} in TensorFlow, not {list(new.shape)}. The layers must keep their sizes."
        )
    return new.astype(old.dtype)


@contextlib.contextmanager
def staging_folder(destination: Path) -> Iterator[Path]:
    """A folder whose entries move to `destination` at the end, replacing nothing."""
    destination.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination, prefix=".") as folder:
        yield Path(folder)
        entries = sorted(Path(folder).iterdir())
        for target in (destination / entry.name for entry in entries):
            if target.exists() or target.is_symlink():
                raise ValueError(f"{target} exists. Give another name.")
        for entry in entries:
            entry.rename(destination / entry.name)
