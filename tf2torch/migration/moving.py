"""Find each new key's value among the tensors that are stored under the old keys."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from tf2torch.contracts.errors import Refusal
from tf2torch.migration.inversion import Recovered, shape_of
from tf2torch.migration.tables import Row, Table
from tf2torch.templates.weights.transfer import to_tensor


class Mover:
    """Moves tensors between two tables, and remembers where each came from."""

    def __init__(self, old: Table, new: Table) -> None:
        self.old, self.new = old, new
        self.origins: dict[str, list[str]] = {}  # old keys, by new key
        self.not_tuned: dict[str, None] = {}  # new keys that keep converted values
        self._check_one_model()

    def weights(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        self._check_shapes(state)
        moved = {}
        for key, row in self.new.rows.items():
            tensor = self._moved(key, state, are_slots=False)
            if tensor is None and not row.sources:
                tensor = to_tensor(row.recipe.evaluate({}))
            elif tensor is None and key in self.new.converted:
                tensor, self.not_tuned[key] = self.new.converted[key].clone(), None
            if tensor is not None:
                moved[key] = tensor
        self._check_no_change_is_lost(state)
        return moved

    def slots(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """One of an optimiser's slots, for each parameter that has it."""
        self._check_shapes(state)
        moved = {key: self._moved(key, state, are_slots=True) for key in self.new.rows}
        return {key: tensor for key, tensor in moved.items() if tensor is not None}

    def counterparts(self, key: str, among: Collection[str]) -> list[str]:
        """The old keys that hold what a new key holds."""
        return [other for other in self._holders(self.new.rows[key]) if other in among]

    def _moved(
        self, key: str, state: Mapping[str, Tensor], are_slots: bool
    ) -> Tensor | None:
        row = self.new.rows[key]
        if (twin := self._twin(key, state)) is not None:
            self.origins[key] = [twin]
            return state[twin].detach().clone(memory_format=torch.contiguous_format)
        holders = self.counterparts(key, state)
        if not holders:
            return None
        recovered = Recovered(are_slots)
        for other in holders:
            if self.old.rows[other].only_moves:
                recovered.learn(other, self.old.rows[other], state[other])
        if not recovered.covers(row):
            self._check_invertible(key, holders)
            if are_slots:
                return None
            self._complete(key, recovered)
        if are_slots and not row.only_moves:
            raise Refusal(
                f"{key} is computed from the weights that were trained, so it cannot take their "
                "optimiser's state. Convert the new module without --for-inference."
            )
        self.origins[key] = holders
        dtypes = [state[other].dtype for other in holders]
        return recovered.make(row, max(dtypes, key=lambda t: t.is_floating_point))

    def _holders(self, row: Row) -> list[str]:
        """The old keys that are made of any of a new row's sources."""
        keys = (k for s in row.sources.values() for k in self.old.holders.get(s, ()))
        return list(dict.fromkeys(keys))

    def _twin(self, key: str, state: Mapping[str, Tensor]) -> str | None:
        """The old key that holds the very same tensor."""
        row = self.new.rows[key]
        olds = self.old.by_formula.get(row.formula, [])
        news = self.new.by_formula[row.formula]
        if not row.sources and (beside := self._twins_in_the_same_layer(key)):
            olds, news = beside, [key]
        if len(olds) == len(news):
            olds = [olds[news.index(key)]]
        elif not row.sources:
            return None
        olds = [other for other in olds if other in state]
        agree = olds and all(state[olds[0]].equal(state[other]) for other in olds[1:])
        return olds[0] if agree else None

    def _twins_in_the_same_layer(self, key: str) -> list[str]:
        """A batch counter or a filled-in bias is known only by the weights beside it."""
        leaf, formula = key.rpartition(".")[2], self.new.rows[key].formula
        layers = (
            other.rpartition(".")[0]
            for sibling in self.new.siblings(key)
            for other in self._holders(self.new.rows[sibling])
        )
        keys = (f"{layer}.{leaf}" for layer in dict.fromkeys(layers))
        return [
            other
            for other in keys
            if other in self.old.rows and self.old.rows[other].formula == formula
        ][:1]

    def _complete(self, key: str, recovered: Recovered) -> None:
        """Fill in, from the new conversion's own weights, what the old one did not hold."""
        row = self.new.rows[key]
        if not (row.only_moves and key in self.new.converted):
            raise Refusal(
                f"{key} is made of weights of which {self.old.module} holds only some. Convert "
                "the new module with the same --inputs and --outputs as the old one."
            )
        recovered.learn(key, row, self.new.converted[key], fills_gaps=True)
        self.not_tuned[key] = None

    def _check_invertible(self, key: str, holders: list[str]) -> None:
        for other in holders:
            if not (row := self.old.rows[other]).only_moves:
                names = ", ".join(source.name for source in row.sources.values())
                raise Refusal(
                    f"{other} was computed from {names}, and that cannot be inverted to give {key}. "
                    "Migrate the weights of a module that was converted without --for-inference, "
                    "or convert both modules with the same flags."
                )

    def _check_one_model(self) -> None:
        shapes = {source.name: source.shape for source in self.old.holders}
        shared = [source for source in self.new.holders if source.name in shapes]
        clashes = [source for source in shared if source not in self.old.holders]
        if clashes or (self.old.holders and not shared):
            cause = (
                f"{clashes[0].name!r} has shape {shapes[clashes[0].name]} in one and {clashes[0].shape} in the other"
                if clashes
                else "they have no TensorFlow weight in common"
            )
            raise Refusal(
                f"{self.old.module} and {self.new.module} are not conversions of one model: {cause}. "
                "Convert both from the same file."
            )

    def _check_shapes(self, state: Mapping[str, Tensor]) -> None:
        for key, tensor in state.items():
            if (shape := shape_of(self.old.rows[key])) not in (None, tensor.shape):
                raise Refusal(
                    f"{key} has shape {tuple(tensor.shape)}, and {shape} in {self.old.module}. "
                    "Name first the module that these weights belong to."
                )

    def _check_no_change_is_lost(self, state: Mapping[str, Tensor]) -> None:
        """A tensor that TensorFlow lacked, such as a batch norm's scale, may have been trained."""
        used = {other for others in self.origins.values() for other in others}
        for key, tensor in state.items():
            row = self.old.rows[key]
            if row.sources or key in used or not tensor.is_floating_point():
                continue
            filled_in = to_tensor(row.recipe.evaluate({})).to(tensor.dtype)
            if used.intersection(self.old.siblings(key)) and not tensor.equal(
                filled_in
            ):
                raise Refusal(
                    f"{key} has changed, the model has no weight for it, and {self.new.module} has "
                    "no place for it. Convert with the same flags as the old module."
                )
