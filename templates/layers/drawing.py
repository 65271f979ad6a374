"""Draws from distributions whose parameters are tensors."""

import torch
from torch import Tensor


def draw_gamma(shape: Tensor) -> Tensor:
    """At scale 1. As in TensorFlow, the gradient reaches the shape parameter."""
    return torch.distributions.Gamma(shape, torch.ones_like(shape)).rsample()


def draw_truncated_normal(
    mean: Tensor, std: Tensor, low: Tensor, high: Tensor
) -> Tensor:
    """By the inverse of the distribution function, on the side where that is precise."""
    side = torch.where(low + high > 2 * mean, -1, 1)
    a, b = ((side * (end - mean) / std).double() for end in (low, high))
    a, b = torch.special.log_ndtr(a).exp(), torch.special.log_ndtr(b).exp()
    normal: Tensor = torch.special.ndtri(a.lerp(b, torch.rand_like(a)))
    return (mean + std * side * normal.to(mean.dtype)).clamp(low, high).detach()
