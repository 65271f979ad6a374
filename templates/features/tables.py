"""Read net_vocabularies.json, and look things up in its tables."""

import itertools
import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from tf2torch.templates.features.strings import Strings
from torch import Tensor


def read_vocabularies(
    path: str | Path, kinds: Mapping[str, tuple[Any, type]]
) -> list[Any]:
    """The named tables, each checked against the types of its keys and its values.

    A table with keys of None is a plain list.
    """

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(table := dict(pairs)) < len(pairs):
            ((twice, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise ValueError(f"it lists {twice!r} twice")
        return table

    def checked(name: str, key: Any, value: type) -> Any:
        table = tables.get(name) if isinstance(tables, dict) else None
        if not isinstance(table, dict if key else list):
            kind = "table" if key else "list"
            raise ValueError(f"it has no {kind} {name!r}")  # noqa: TRY004
        for place, item in (
            table.items() if isinstance(table, dict) else enumerate(table)
        ):
            if type(item) is not value and (type(item), value) != (int, float):
                raise ValueError(
                    f"{name}[{place!r}] is {item!r}, and no {value.__name__}"
                )
        return {int(k): table[k] for k in table} if key is int else table

    try:
        tables = json.loads(Path(path).read_bytes(), object_pairs_hook=unique)
        return [checked(name, *types) for name, types in kinds.items()]
    except ValueError as error:
        raise ValueError(f"Cannot read {path}, as UTF-8 JSON: {error}.") from None


def look_up(
    keys: Strings | Tensor,
    table: Mapping[Any, float],
    default: Any,
    dtype: torch.dtype = torch.int64,
) -> Tensor:
    items = keys.items if isinstance(keys, Strings) else keys.flatten().tolist()
    found = list(map(table.get, items, itertools.repeat(default)))
    return torch.tensor(found, dtype=dtype).reshape(keys.shape)


def known_ids(ids: Tensor, words: Strings, vocabulary: str) -> Tensor:
    """For a model that has no id for unknown words. TensorFlow fails on one too."""
    if (ids == -1).any():
        word = words.items[ids.flatten().tolist().index(-1)]
        raise ValueError(
            f"{word!r} is not in the vocabulary {vocabulary!r}, "
            "and the model has no id for unknown words."
        )
    return ids


def look_up_strings(
    keys: Strings | Tensor, table: Mapping[Any, str], default: str
) -> Strings:
    items = keys.items if isinstance(keys, Strings) else keys.flatten().tolist()
    return Strings([table.get(item, default) for item in items], keys.shape)
