"""Orders and ranks, with TensorFlow's rules for ties."""

import torch
from torch import Tensor


def top_k(x: Tensor, k: int, dim: int) -> tuple[Tensor, Tensor]:
    """torch.topk, with equal values in the order of their indices."""
    values, indices = x.sort(dim=dim, descending=True, stable=True)
    return values.narrow(dim, 0, k), indices.narrow(dim, 0, k)


def in_top_k(scores: Tensor, targets: Tensor, k: int) -> Tensor:
    """Whether fewer than `k` classes beat each target, all scores being finite."""
    known = targets.long().clamp(0, scores.shape[1] - 1)
    better = (scores > scores.gather(1, known[:, None])).sum(dim=1)
    return (better < k) & (known == targets) & scores.isfinite().all(dim=1)


def unique_in_order(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """torch.unique's values, inverse and counts, in order of first appearance."""
    _, inverse, counts = torch.unique(x, return_inverse=True, return_counts=True)
    first, order = inverse.argsort(stable=True)[counts.cumsum(0) - counts].sort()
    return x[first], order.argsort()[inverse], counts[order]
