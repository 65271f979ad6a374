"""Read TensorFlow's weights back out of the tensors that were made of them."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tf2torch.contracts.errors import Refusal
from tf2torch.migration.tables import Row, Source


class Recovered:
    """The elements of some weights, as far as they are known."""

    def __init__(self, are_slots: bool) -> None:
        # An optimiser's slots are moved as their weights are, but nothing is added to them.
        self._are_slots = are_slots
        self._values: dict[Source, NDArray[Any]] = {}
        self._known: dict[Source, NDArray[np.bool_]] = {}

    def learn(
        self, key: str, row: Row, tensor: torch.Tensor, fills_gaps: bool = False
    ) -> None:
        """Take the elements of one tensor; with `fills_gaps`, only those still unknown."""
        held = _widened(tensor)
        if not self._are_slots:
            zeros = {
                name: np.zeros(source.shape, held.dtype)
                for name, source in row.sources.items()
            }
            held = held - row.recipe.evaluate(zeros)
        unplaced = np.ones(held.shape, bool)
        for name, source in row.sources.items():
            numbers = _element_numbers(row, name)
            unplaced &= numbers == 0
            places, found = numbers[numbers > 0] - 1, held[numbers > 0]
            if source not in self._values:
                self._values[source] = np.zeros(source.shape, held.dtype)
                self._known[source] = np.zeros(source.shape, bool)
            values, known = self._values[source].flat, self._known[source].flat
            fresh = ~known[places]
            values[places[fresh]], known[places] = found[fresh], True
            if not (fills_gaps or np.array_equal(values[places], found, True)):
                raise Refusal(
                    f"{key} is one of several copies of {source.name!r}, which no longer agree, "
                    "and the new module holds it in another form. Make the copies equal first."
                )
        if held[unplaced].any() and not (fills_gaps or self._are_slots):
            raise Refusal(
                f"{key} has changed where the model has no weight, and the new module holds it "
                "in another form. Convert with the same flags as the old module."
            )

    def covers(self, row: Row) -> bool:
        """Whether every element that the row reads is known."""
        if not all(source in self._known for source in row.sources.values()):
            return False
        gaps = {name: ~self._known[source] for name, source in row.sources.items()}
        read = [row.recipe.rearranged(gaps)] if row.only_moves else gaps.values()
        return not any(gap.any() for gap in read)

    def make(self, row: Row, dtype: torch.dtype) -> torch.Tensor:
        arrays = {name: self._values[source] for name, source in row.sources.items()}
        if not row.only_moves and dtype != torch.float64:
            # TensorFlow's kernels want the precision of the recipe's own constants.
            arrays = {
                name: array.astype("float32") if array.dtype == "float64" else array
                for name, array in arrays.items()
            }
        make = row.recipe.rearranged if self._are_slots else row.recipe.evaluate
        return torch.from_numpy(np.array(make(arrays), order="C")).to(dtype)


def shape_of(row: Row) -> tuple[int, ...] | None:
    """The tensor's shape, where that can be told without its sources' values."""
    if not row.only_moves:
        return None
    blanks = {
        name: np.zeros(source.shape, np.int8) for name, source in row.sources.items()
    }
    return tuple(np.shape(row.recipe.rearranged(blanks)))


def _widened(tensor: torch.Tensor) -> NDArray[Any]:
    """In a type so wide that taking off a shift and adding it again changes nothing."""
    wide = torch.float64 if tensor.is_floating_point() else torch.int64
    return tensor.detach().to(torch.complex128 if tensor.is_complex() else wide).numpy()


def _element_numbers(row: Row, name: str) -> NDArray[np.int64]:
    """Which element of one source each of the tensor's is, from 1; or 0 for none."""
    numbers = {
        other: np.zeros(source.shape, np.int64) for other, source in row.sources.items()
    }
    numbers[name].flat[:] = np.arange(1, numbers[name].size + 1)
    return np.asarray(row.recipe.rearranged(numbers))
