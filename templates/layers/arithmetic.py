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


def leaky_relu_by_abs(x: Tensor, slope: float) -> Tensor:
    """F.leaky_relu, except that its gradient at 0 is the mean of the two slopes."""
    return (1 + slope) / 2 * x + (1 - slope) / 2 * x.abs()


def normalize_all(x: Tensor, eps: float) -> Tensor:
    """Scale the whole batch, as one vector, to length 1."""
    return F.normalize(x.flatten(), dim=0, eps=eps).reshape_as(x)


def from_polar(magnitude: Tensor, angle: Tensor) -> Tensor:
    """torch.polar, whose gradient is wrong where the magnitude is 0 or less."""
    return magnitude * (1j * at_least_float32(angle)).exp()


def at_least_float32(x: Tensor) -> Tensor:
    """Undo what autocast did to `x`, for code that 16 bits are too few for."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def join_shifted(x: Tensor, shifts: list[int], dim: int) -> Tensor:
    """Join copies of `x`, each moved left by one of the shifts and filled up with zeros."""
    return torch.cat([F.pad(x, (-shift, shift)) for shift in shifts], dim=dim)
