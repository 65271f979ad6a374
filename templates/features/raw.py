"""Check the raw features that a user gives, and bring them into one form."""

from collections.abc import Sequence
from typing import Any

import torch
from tf2torch.templates.features.strings import Strings, from_utf8
from torch import Tensor


def plain_value(value: Any) -> Any:
    """Arrays, tensors and pandas columns become lists."""
    return value.tolist() if hasattr(value, "tolist") else value


def flat_items(
    value: Any, name: str, wanted: Sequence[int | None]
) -> tuple[list[Any], list[int]]:
    """The items of nested lists, and their shape. A last axis of one may be left out."""
    items, shape = [plain_value(value)], []
    while any(isinstance(item, list | tuple) for item in items):
        sizes = {len(item) if isinstance(item, list | tuple) else -1 for item in items}
        if len(sizes) > 1:
            raise ValueError(f"The rows of feature {name!r} differ in length.")
        shape.append(sizes.pop())
        items = [plain_value(item) for row in items for item in row]
    given = list(shape)
    if shape == [0]:
        shape += [size or 0 for size in wanted[1:]]
    elif shape and len(shape) + 1 == len(wanted):
        shape.append(1)
    fits = all(size in (None, own) for size, own in zip(wanted, shape))
    if len(shape) != len(wanted) or not fits:
        raise ValueError(
            f"Feature {name!r} takes the shape {list(wanted)}, where None is any size, "
            f"and not {given}."
        )
    return items, shape


def read_strings(value: Any, name: str, shape: Sequence[int | None]) -> Strings:
    items, sizes = flat_items(value, name, shape)
    items = [from_utf8(item) if isinstance(item, bytes) else item for item in items]
    if wrong := [item for item in items if not isinstance(item, str)]:
        raise TypeError(f"Feature {name!r} takes strings, and not {wrong[0]!r}.")
    return Strings(items, sizes)


def read_numbers(
    value: Any, name: str, shape: Sequence[int | None], dtype: torch.dtype
) -> Tensor:
    is_array = hasattr(value, "__array__") and not isinstance(value, Tensor)
    if is_array and (array := value.__array__()).dtype.kind in "fib":
        value = torch.from_numpy(array.copy())
    if isinstance(value, Tensor) and (dtype.is_floating_point or value.dtype == dtype):
        x = value[..., None] if 0 < value.dim() == len(shape) - 1 else value
        fits = all(size in (None, own) for size, own in zip(shape, x.shape))
        if fits and x.dim() == len(shape):
            return x.to("cpu", dtype)
    items, sizes = flat_items(value, name, shape)
    kind = "numbers" if dtype.is_floating_point else "whole numbers"
    for item in items:
        is_whole = isinstance(item, int | float) and item % 1 == 0
        if not (is_whole or (isinstance(item, float) and dtype.is_floating_point)):
            raise TypeError(f"Feature {name!r} takes {kind}, and not {item!r}.")
    try:
        return torch.tensor(items, dtype=dtype).reshape(sizes)
    except (RuntimeError, ValueError, OverflowError):
        raise ValueError(f"A value of feature {name!r} is past {dtype}.") from None


def listed_rows(value: Any) -> list[list[Any]]:
    """A lone value is a row of one, and None an empty row."""
    rows: list[Any] = [[] if row is None else plain_value(row) for row in value]
    return [list(row) if isinstance(row, list | tuple) else [row] for row in rows]


def even_rows(value: Any, padding: Any, drop: Any = None) -> Any:
    """Uneven rows, padded to the longest. Items that equal `drop` are taken out first."""
    if not isinstance(value := plain_value(value), list | tuple):
        return value
    rows = listed_rows(value)
    if drop is not None:
        rows = [[x for x in row if x not in (drop, b"")] for row in rows]
    width = max(map(len, rows), default=0)
    return [row + [padding] * (width - len(row)) for row in rows]


def count_examples(**features: Any) -> int:
    """How many rows the features have. One that is None is left to its default."""
    counts = {}
    for name, value in features.items():
        if isinstance(value := plain_value(value), list | tuple):
            counts[name] = len(value)
        elif value is not None:
            raise TypeError(
                f"Feature {name!r} takes a list, with a row for each example."
            )
    if len(set(counts.values())) != 1:
        raise ValueError(f"The features need one number of rows, and have {counts}.")
    return max(counts.values())


def with_default(value: Any, default: Any, examples: int) -> list[Any]:
    """A feature that is None, or a row that is None or empty, takes the default."""
    rows = listed_rows([None] * examples if value is None else plain_value(value))
    if isinstance(default, list):
        return [row or default for row in rows]
    return [row[0] if len(row) == 1 else row or default for row in rows]
