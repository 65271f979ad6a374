"""Ways to pick and to place elements that take more than one line of PyTorch."""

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
