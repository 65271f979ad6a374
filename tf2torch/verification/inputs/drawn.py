"""An input whose values only its own graph can suggest."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.contracts.record import Port

# Takes a shape, and whether the values may be ones that the model has not seen.
Draw = Callable[[tuple[int, ...], bool, np.random.Generator], NDArray[Any]]


@dataclass(frozen=True)
class DrawnPort(Port):
    draw: Draw | None = field(default=None, compare=False)
    # Makes the input from all the arrays of --data, given that file's name.
    assemble: Callable[[Mapping[str, Any], str], NDArray[Any]] | None = field(
        default=None, compare=False
    )


def as_bytes(array: NDArray[Any]) -> NDArray[Any]:
    """Strings as TensorFlow is fed them."""
    items = [
        item if isinstance(item, bytes) else item.encode(errors="surrogateescape")
        for item in array.ravel().tolist()
    ]
    return np.array(items, object).reshape(array.shape)
