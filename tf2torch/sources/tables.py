"""The lookup tables of a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Entries = tuple[NDArray[Any], NDArray[Any]]  # keys and values; strings are bytes


@dataclass(frozen=True)
class Table:
    """What one table node of the graph holds."""

    read: Callable[[], Entries]  # raises Refusal
    # What the weight script needs to find it in a later file. None if it cannot.
    place: Any = None
