"""Elementwise functions that PyTorch lacks."""

import torch
import torch.nn.functional as F
from torch import Tensor


def divide_no_nan(x: Tensor, y: Tensor) -> Tensor:
    """`x / y`, but 0, with no gradient, where `y` is 0."""
    return torch.where(y == 0, 0, x / torch.where(y == 0, 1, y))


def multiply_no_nan(x: Tensor, y: Tensor) -> Tensor:
    """`x * y`, but 0 where `y` is 0, even if `x` is infinite or NaN."""
    return torch.where((y == 0) & ~x.isfinite(), 0, x) * y


def divide_exactly(x: Tensor, number: float) -> Tensor:
    """`x / number`, which a GPU computes through a reciprocal that can be one bit off."""
    return x / x.new_full((), number)


def keras_hard_sigmoid(x: Tensor) -> Tensor:
    """Keras 2's has a slope of 1/5, where PyTorch's has 1/6."""
    return F.hardsigmoid(x * (6 / 5))


def at_least_float32(x: Tensor) -> Tensor:
    """Undo what autocast did to `x`, for code that 16 bits are too few for."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
