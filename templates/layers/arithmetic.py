"""Elementwise functions that PyTorch lacks."""

import torch
from torch import Tensor


def divide_no_nan(x: Tensor, y: Tensor) -> Tensor:
    """`x / y`, but 0, with no gradient, where `y` is 0."""
    return torch.where(y == 0, 0, x / torch.where(y == 0, 1, y))


def multiply_no_nan(x: Tensor, y: Tensor) -> Tensor:
    """`x * y`, but 0 where `y` is 0, even if `x` is infinite or NaN."""
    return torch.where((y == 0) & ~x.isfinite(), 0, x) * y
