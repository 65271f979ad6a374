"""Ops whose axes or strides are known only as the model runs."""

import torch
from torch import Tensor


def reduce_along(x: Tensor, axes: Tensor, method: str, keepdim: bool = False) -> Tensor:
    for dim in sorted(
        {axis % x.dim() for axis in axes.flatten().tolist()}, reverse=True
    ):
        x = getattr(x, method)(dim, keepdim=keepdim).to(x.dtype)
    return x


def permute_by(x: Tensor, order: Tensor) -> Tensor:
    return x.permute(order.tolist())


def take_steps(
    x: Tensor, dim: int, step: int, start: int | None = None, stop: int | None = None
) -> Tensor:
    """`start:stop:step` along `dim`, where the step may be negative."""
    places = range(x.shape[dim])[start:stop:step]
    return x.index_select(dim, torch.tensor(places, dtype=torch.long, device=x.device))
