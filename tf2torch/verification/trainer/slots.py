"""Line a Trainer's slots up with TensorFlow's variables, by how they behave.

No name says which variable a slot stands for: that would be the converter's own reading.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tf2torch.verification.trainer.steps import Arrays
from tf2torch.verification.trainer.tensorflow_run import sampled_places

if TYPE_CHECKING:
    from tf2torch.templates.weights.recipes import Recipe


class SlotKey(NamedTuple):
    path: str  # in the Trainer's state
    weight: str  # the state_dict key that it belongs to
    source: str  # the key of the TensorFlow variable that these elements come from
    is_part: bool  # whether the weight holds other variables too


def slot_tensors(
    state: Any, weights: Collection[str], path: str = "", owner: str | None = None
) -> Iterator[tuple[str, str, torch.Tensor]]:
    """The float tensors that lie under the name of a weight, each with that name."""
    if isinstance(state, Mapping):
        for name, inner in state.items():
            if (
                owner is None or name != "step"
            ):  # PyTorch's optimisers count in a tensor
                found = owner or (name if path and name in weights else None)
                yield from slot_tensors(inner, weights, f"{path}/{name}", found)
    elif owner and isinstance(state, torch.Tensor) and state.is_floating_point():
        yield path[1:], owner, state


class Places(NamedTuple):
    """Where a weight holds the elements that are followed of one variable."""

    shape: tuple[int, ...]  # of the variable
    in_weight: NDArray[Any]
    in_sample: NDArray[Any]


class SlotPlaces:
    def __init__(self, recipes: Mapping[str, Recipe], weights: Arrays) -> None:
        self._recipes, self._weights = recipes, weights
        self._found: dict[str, dict[str, Places]] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}

    def of(self, weight: str) -> dict[str, Places]:
        if weight not in self._found:
            self._found[weight] = {}
            with contextlib.suppress(ValueError):  # weights folded into one another
                self._found[weight] = self._trace(weight)
        return self._found[weight]

    def folded(self, weight: str) -> NDArray[Any]:
        """What a weight holds besides its variables, such as a forget bias."""
        recipe = self._recipes[weight]
        zeros = {key: np.zeros_like(self._weights[key]) for key in recipe.names}
        return np.asarray(recipe.evaluate(zeros))

    def sampled(
        self, weight: str, slot: NDArray[Any]
    ) -> Iterator[tuple[str, NDArray[Any]]]:
        for source, places in self.of(weight).items():
            if slot.shape == self._shapes[weight] and places.in_weight.size:
                yield source, slot.ravel()[places.in_weight]

    def _trace(self, weight: str) -> dict[str, Places]:
        """Moving numbered elements shows where each of them goes; 0 is for none."""
        recipe, found = self._recipes[weight], {}
        shapes = {key: np.shape(self._weights[key]) for key in recipe.names}
        for source, shape in shapes.items():
            marks = {key: np.zeros(own, np.int16) for key, own in shapes.items()}
            places = sampled_places(marks[source].size)
            marks[source].flat[places] = np.arange(1, len(places) + 1)
            moved = np.asarray(recipe.rearranged(marks))
            self._shapes[weight] = moved.shape
            in_weight = np.flatnonzero(moved)
            found[source] = Places(shape, in_weight, moved.ravel()[in_weight] - 1)
        return found


def best_fit(got: NDArray[Any], candidates: NDArray[Any]) -> tuple[int, NDArray[Any]]:
    """The candidate that is nearest to `got` up to a factor and an offset, so adjusted.

    PyTorch's momentum leaves the rate out, for one, and its Adagrad sum may hold epsilon.
    """
    ours = (got - got.mean()).ravel()
    theirs = candidates.reshape(len(candidates), -1)
    theirs = theirs - theirs.mean(axis=1, keepdims=True)
    along, sizes = theirs @ ours, np.einsum("ij,ij->i", theirs, theirs)
    factors = np.divide(along, sizes, out=np.zeros_like(along), where=sizes > 0)
    residuals = np.linalg.norm(theirs * factors[:, None] - ours, axis=1)
    best = int(np.argmin(np.nan_to_num(residuals, nan=np.inf)))
    return best, (theirs[best] * factors[best]).reshape(got.shape) + got.mean()
