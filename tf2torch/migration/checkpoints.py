"""Find the state_dicts and Trainer states in what a user saved, and move each."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from tf2torch.contracts.errors import Refusal
from tf2torch.migration.inversion import shape_of
from tf2torch.migration.moving import Mover

# What DistributedDataParallel and torch.compile put before every key.
_WRAPPERS = re.compile(r"^(?:module\.|_orig_mod\.)+")


class Checkpoint:
    """Whatever is stored by the old module's keys is moved, and the rest is kept as it is."""

    def __init__(self, saved: Mapping[Any, Any], mover: Mover) -> None:
        self._mover = mover
        self.read: dict[str, None] = {}  # the old keys that it holds
        self.foreign: list[str] = []  # what cannot be carried over
        self.missing: dict[str, None] = {}  # new keys that a state_dict now lacks
        self.moved = self._visit(saved, "")
        if not self.read and "slots" not in saved:
            raise Refusal(
                f"It holds none of the keys of {mover.old.module}, such as "
                f"{next(iter(mover.old.rows), 'weight')!r}. Name first the module that it was saved from."
            )

    def _visit(self, item: Any, path: str) -> Any:
        if type(item) in (list, tuple):
            return type(item)(self._visit(each, path) for each in item)
        if not isinstance(item, Mapping):
            return item
        named = {self._old_key(key): value for key, value in item.items()}
        own = {key: named[key] for key in named if key in self._mover.old.rows}
        if own and all(isinstance(value, Tensor) for value in own.values()):
            moved: dict[Any, Any] = self._state_dict(own)
        elif own and all(isinstance(value, Mapping) for value in own.values()):
            moved = self._slots(own)
        else:
            return self._other(item, path)
        self.read |= dict.fromkeys(own)
        self.foreign += [f"{path}{key}" for key in named if key not in own]
        return moved

    def _old_key(self, key: Any) -> Any:
        is_known = not isinstance(key, str) or key in self._mover.old.rows
        return key if is_known else _WRAPPERS.sub("", key)

    def _other(self, item: Mapping[Any, Any], path: str) -> dict[Any, Any]:
        kept = {}
        for key, value in item.items():
            # torch.optim stores its state by position, which says nothing of the weights.
            if isinstance(value, Mapping) and "param_groups" in value:
                self.foreign.append(f"{path}{key}")
            else:
                kept[key] = self._visit(value, f"{path}{key}/")
        return kept

    def _state_dict(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        moved = self._mover.weights(state)
        self.missing |= {key: None for key in self._mover.new.rows if key not in moved}
        return moved

    def _slots(self, slots: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Slots with their parameter's shape move as it does. Counters go along unchanged."""
        shaped: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, own in slots.items():
            shape = shape_of(self._mover.old.rows[key])
            for name, value in own.items():
                if isinstance(value, Tensor) and (value.ndim or value.shape == shape):
                    shaped[name][key] = value
        moved: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, tensors in shaped.items():
            for key, tensor in self._mover.slots(tensors).items():
                moved[key][name] = tensor
        for key in self._mover.new.rows:
            first = next(iter(self._mover.counterparts(key, slots)), None)
            for name, value in slots[first].items() if first else ():
                if first not in shaped.get(name, ()):
                    is_tensor = isinstance(value, Tensor)
                    moved[key][name] = value.clone() if is_tensor else value
        return dict(moved)
