"""How a source lets verification run the model as its users do.

Nothing here may go through the converter's own reading of the file, or a fault in that
reading would be on both sides of the comparison.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Results:
    outputs: list[Arrays]  # of each call, by the signature's keys
    # The weights that the calls changed, by their keys. None if it cannot tell.
    changed: Arrays | None = None


class Runnable(Protocol):
    def __call__(self, calls: Sequence[Arrays], training: bool) -> Results:
        """Start from the stored weights, and take inputs by the signature's keys."""


@dataclass(frozen=True)
class Setup:
    """What verification hands to `Original.load`."""

    # Rewrites a GraphDef in place, so that it reaches nothing outside itself and draws
    # the numbers that the module is given. Call it on any graph before that is loaded,
    # with the names of the functions that will be called.
    tame: Callable[[Any, Collection[str]], None]
    weights: Arrays = field(default_factory=dict)  # for a model in memory that has none


@dataclass(frozen=True)
class Original:
    """A source with no Original is run as its `graph`, restored by its own saver."""

    title: str  # completes "verified against", as in "the Keras model"
    load: Callable[[Setup], Runnable]  # pickled to the child process, unless in memory
    # A Python object runs in this process, on inputs that its graph has run on safely.
    in_memory: bool = False
    is_traced: bool = False  # in memory, and so with random ops that cannot be replaced


@contextlib.contextmanager
def put_back(variables: Iterable[Any]) -> Iterator[None]:
    """Give TensorFlow's variables their present values again at the end."""
    before = [(variable, variable.read_value()) for variable in variables]
    try:
        yield
    finally:
        for variable, value in before:
            variable.assign(value)
