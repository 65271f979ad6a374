"""What attention needs besides the stock function."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def masked_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, **options: Any
) -> Tensor:
    """`bias` is 0 where a key is seen. A query that sees none takes the mean of all values."""
    sees = (bias == 0).any(dim=-1, keepdim=True)
    query, bias = torch.where(sees, query, 0), torch.where(sees, bias, 0)
    return F.scaled_dot_product_attention(query, key, value, bias, **options)


def apply_rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn each pair of features, one from each half, by its position's angle."""
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat([-second, first], dim=-1) * sin


def gaussian_window(
    heights: Tensor, centres: Tensor, widths: Tensor, positions: Tensor
) -> Tensor:
    """How much each position is attended to: a sum of bell curves."""
    distances = (centres.unsqueeze(-1) - positions).square()
    curves = heights.unsqueeze(-1) * (-distances / widths.unsqueeze(-1)).exp()
    return curves.sum(dim=1)
