"""Attention under a mask that replaces scores, where the stock function adds to them."""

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
