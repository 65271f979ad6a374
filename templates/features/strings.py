"""A tensor of strings, and the ways to rearrange one."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


class Strings:
    """A tensor of strings: its items in row order, and its shape."""

    def __init__(self, items: list[str], shape: Sequence[int] | None = None) -> None:
        self.items = items
        self.shape = torch.Size([len(items)] if shape is None else shape)

    def map(self, function: Callable[[str], str]) -> "Strings":
        return Strings(list(map(function, self.items)), self.shape)

    def numbers(
        self, function: Callable[[str], Any], dtype: torch.dtype = torch.int64
    ) -> Tensor:
        found = list(map(function, self.items))
        return torch.tensor(found, dtype=dtype).reshape(self.shape)

    def equals(self, text: str) -> Tensor:
        return self.numbers(text.__eq__, torch.bool)

    def reshape(self, *shape: int) -> "Strings":
        return Strings(self.items, self.places().reshape(shape).shape)

    def places(self) -> Tensor:
        """Each item's position. Rearrange these with torch, and pass them to `take`."""
        return torch.arange(len(self.items)).reshape(self.shape)

    def take(self, places: Tensor) -> "Strings":
        return Strings([self.items[i] for i in places.flatten().tolist()], places.shape)


# TensorFlow's strings are bytes. Those that are no UTF-8 are held as lone surrogates.
def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def from_utf8(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def pooled_strings(*parts: Strings | str) -> tuple[Any, ...]:
    """The items of all the parts, and then the places of each part among them."""
    items: list[str] = []
    places = []
    for part in parts:
        part = Strings([part], ()) if isinstance(part, str) else part
        places.append(part.places() + len(items))
        items += part.items
    return Strings(items), *places


def aligned_strings(*parts: Strings | str) -> list[Strings]:
    """The parts, broadcast to one shape."""
    pool, *places = pooled_strings(*parts)
    return [pool.take(each) for each in torch.broadcast_tensors(*places)]  # type: ignore[no-untyped-call]


def same_strings(a: Strings, b: Strings) -> Tensor:
    a, b = aligned_strings(a, b)
    same = [left == right for left, right in zip(a.items, b.items)]
    return torch.tensor(same, dtype=torch.bool).reshape(a.shape)


def strings_in_order(text: Strings) -> tuple[Strings, Tensor]:
    """Each distinct string as it first appears, and each item's index among them."""
    index: dict[str, int] = {}
    places = text.numbers(lambda item: index.setdefault(item, len(index)))
    return Strings(list(index)), places


def string_lists(text: Strings) -> Any:
    """As nested lists of str."""
    nested: list[Any] = text.items
    for axis in reversed(range(len(text.shape))):
        size, count = text.shape[axis], math.prod(text.shape[:axis])
        nested = [nested[row * size : (row + 1) * size] for row in range(count)]
    return nested[0]


def joined_rows(rows: Sequence[list[str]]) -> tuple[Strings, Tensor]:
    """The items of all rows in turn, and how many each row has."""
    lengths = torch.tensor([len(row) for row in rows], dtype=torch.int64)
    return Strings(list(itertools.chain.from_iterable(rows))), lengths


def cut_rows(items: list[Any], lengths: Tensor) -> list[list[Any]]:
    ends = lengths.cumsum(0).tolist()
    return [items[start:end] for start, end in zip([0, *ends], ends)]


def pad_strings(
    words: Strings, lengths: Tensor, fill: str, width: int | None = None
) -> Strings:
    """Rows of these lengths, cut or filled to `width`, or else to the longest."""
    rows = cut_rows(words.items, lengths)
    width = max(map(len, rows), default=0) if width is None else width
    items = [item for row in rows for item in (row + [fill] * width)[:width]]
    return Strings(items, (len(rows), width))
