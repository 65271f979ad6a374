"""Lists that are written out of order, or only in part."""

import torch
from torch import Tensor

# Holds the place of a list's item until it is written.
UNWRITTEN = torch.empty(0)


def with_item(items: list[Tensor], index: int, item: Tensor) -> list[Tensor]:
    """A copy of the list with one item set, and longer if need be."""
    gap = [UNWRITTEN] * (index - len(items))
    return [*items[:index], *gap, item, *items[index + 1 :]]


def or_blank(item: Tensor, blank: Tensor) -> Tensor:
    return blank if item is UNWRITTEN else item


def stack_items(items: list[Tensor], blank: Tensor) -> Tensor:
    """Like torch.stack, but the list may be empty, and unwritten items are zeros."""
    blank = next((torch.zeros_like(x) for x in items if x is not UNWRITTEN), blank)
    if not items:
        return blank.new_zeros(0, *blank.shape)
    return torch.stack([or_blank(item, blank) for item in items])


def stack_or_empty(items: list[Tensor], blank: Tensor) -> Tensor:
    """torch.stack, or no rows shaped like `blank` if the loop never ran."""
    return torch.stack(items) if items else blank.new_zeros(0, *blank.shape)
