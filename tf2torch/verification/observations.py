"""What one side gave in one trial, keyed so that the two sides line up."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tf2torch.contracts.verification import Quantity
from tf2torch.verification.measure import Observed

Inputs = list[NDArray[Any]]  # in the order of `forward`, and TensorFlow's layout
Cotangents = list[NDArray[Any] | None]  # a weighting of each float output


class Key(NamedTuple):
    subject: Quantity
    name: str
    tensor: str = ""
    call: int = 0


class LayerCall(NamedTuple):
    """A row of a weight script's LAYERS."""

    path: str
    tensor: str | None
    permutation: list[int] | None


class Drawn(NamedTuple):
    """One draw of random numbers, on either side."""

    kind: str  # "dropout", or one of `draws.KINDS`
    name: str  # of the layer, or of TensorFlow's node
    size: int | None  # None inside a loop of TensorFlow's
    rate: float | None = None  # of dropout, where it is known


@dataclass(frozen=True)
class Trial:
    """Inputs for a freshly loaded model: one set, or several in turn for one with state."""

    calls: list[Inputs]
    training: bool


@dataclass
class Observations:
    values: dict[Key, Observed] = field(default_factory=dict)
    # Second readings that are right too, by a known difference between the libraries.
    alternatives: dict[Key, Observed] = field(default_factory=dict)
    starts: dict[Key, Observed] = field(default_factory=dict)  # of those statistics
    # By statistic, for each call of its layer: how far that update can shift another.
    races: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    frozen: set[str] = field(default_factory=set)  # parameters that take no gradient
    drawn: list[Drawn] = field(default_factory=list)  # in the first call
    unshared: bool = False  # whether it drew numbers that TensorFlow was not given
    moved: list[str] = field(default_factory=list)  # float buffers that changed
    overwritten: list[str] = field(default_factory=list)  # arguments that changed
