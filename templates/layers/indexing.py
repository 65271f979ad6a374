"""Ways to pick and to place elements that take more than one line of PyTorch."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def reverse_sequences(
    x: Tensor, lengths: Tensor, time_dim: int, batch_dim: int
) -> Tensor:
    """Reverse the first `lengths[i]` steps of sequence i, and leave its padding."""
    x = x.movedim((batch_dim, time_dim), (0, 1))
    steps = torch.arange(x.shape[1], device=x.device)
    order = torch.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps)
    rows = torch.arange(x.shape[0], device=x.device)
    return x[rows[:, None], order].movedim((0, 1), (batch_dim, time_dim))


def to_one_hot(indices: Tensor, classes: int) -> Tensor:
    """Unlike F.one_hot, it takes an index that is out of range, and marks no class."""
    return indices.unsqueeze(-1) == torch.arange(classes, device=indices.device)


def select_slices(x: Tensor, dim: int, indices: Tensor) -> Tensor:
    """index_select, but as in TensorFlow any index will do where the slices are empty."""
    shape = list(x.shape)
    shape[dim] = len(indices)
    return (
        x.reshape(shape)
        if 0 in x.shape and 0 in shape
        else x.index_select(dim, indices)
    )


def gather_batched(x: Tensor, indices: Tensor, dim: int, batch_dims: int) -> Tensor:
    """Index `dim` of `x`, each item of the leading `batch_dims` by its own indices."""
    shape = x.shape[:dim] + indices.shape[batch_dims:] + x.shape[dim + 1 :]
    index = indices.long().reshape(
        *indices.shape[:batch_dims],
        *[1] * (dim - batch_dims),
        indices.shape[batch_dims:].numel(),
        *[1] * (x.dim() - dim - 1),
    )
    return x.gather(dim, index.expand(*x.shape[:dim], -1, *x.shape[dim + 1 :])).reshape(
        shape
    )


def reduce_segments(
    x: Tensor, segments: Tensor, count: int, method: str, empty: float = 0
) -> Tensor:
    """Reduce the rows of each segment. Rows of segments out of range are dropped."""
    x = x.reshape(segments.numel(), *x.shape[segments.dim() :])
    rows = (
        torch.where((segments < 0) | (segments >= count), count, segments)
        .flatten()
        .long()
    )
    if x.is_floating_point():  # autocast may have narrowed its range
        empty = min(max(empty, torch.finfo(x.dtype).min), torch.finfo(x.dtype).max)
    start = x.new_full((count + 1, *x.shape[1:]), empty)
    if x.is_floating_point():  # or a start that ties would take a share of the gradient
        start = start.index_fill(0, rows, math.nan)
    index = rows.reshape(-1, *[1] * (x.dim() - 1)).expand_as(x)
    return start.scatter_reduce(0, index, x, method, include_self=False)[:count]


def reduce_at(x: Tensor, indices: Tensor, updates: Tensor, method: str) -> Tensor:
    """index_put for a reduction. The last axis of `indices` holds coordinates."""
    depth = indices.shape[-1]
    rows = x.flatten(0, depth - 1)
    places = torch.arange(len(rows), device=x.device).view(x.shape[:depth])
    updates = updates.to(x.dtype).expand(indices.shape[:-1] + x.shape[depth:])
    updates = updates.reshape(indices.shape[:-1].numel(), *x.shape[depth:])
    index = places[indices.unbind(-1)].reshape(-1, *[1] * (rows.dim() - 1))
    return rows.scatter_reduce(0, index.expand_as(updates), updates, method).view(
        x.shape
    )


def shift_in(x: Tensor, first: float, dim: int) -> Tensor:
    """Move everything one step along `dim`, and begin with `first`."""
    start = torch.full_like(x.sum(dim, keepdim=True), first)
    return torch.cat([start, x], dim).narrow(dim, 0, x.shape[dim])


def extreme(
    function: Callable[..., Tensor], x: Tensor, empty: float, **options: Any
) -> Tensor:
    """torch.amax or torch.amin, which gives `empty` where there is nothing to compare."""
    if x.numel():
        return function(x, **options)
    return torch.full_like(x.sum(**options), empty, dtype=x.dtype)
