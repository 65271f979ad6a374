"""A checkpoint that was saved without some variables that do not train."""

from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tf2torch.templates.weights.reading import find_checkpoint, read_checkpoint
from tf2torch.templates.weights.writing import write_checkpoint


def read_with_unsaved(path: str | Path, table: Mapping[str, Any]) -> Mapping[str, Any]:
    """`table` gives the shape, initial value and dtype of each variable that may be absent."""
    saved: Any = read_checkpoint(find_checkpoint(path))
    initial = {key: np.full(*how) for key, how in table.items() if key not in saved}
    return ChainMap(initial, saved)


def write_without_unsaved(
    source: str | Path,
    values: Mapping[str, Any],
    out: str | Path,
    table: Mapping[str, Any],
) -> None:
    """The graph's own saver would not load the variables that it does not save."""
    saved = read_checkpoint(find_checkpoint(source))
    kept = {k: value for k, value in values.items() if k in saved or k not in table}
    write_checkpoint(source, kept, out)
