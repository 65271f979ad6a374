"""Stock layers that narrow or round their float32 weights as they run."""

from typing import Any

import torch
import torch.nn.functional as F
from tf2torch.templates.layers.quantization import fake_quantize
from torch import Tensor, nn


class MixedLinear(nn.Linear):
    """Keeps float32 weights, and computes in its input's dtype."""

    def forward(self, x: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias.to(x.dtype)
        return F.linear(x, self.weight.to(x.dtype), bias)


class MixedConv1d(nn.Conv1d):
    """Keeps float32 weights, and computes in its input's dtype."""

    def forward(self, x: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias.to(x.dtype)
        return self._conv_forward(x, self.weight.to(x.dtype), bias)


class MixedConv2d(nn.Conv2d):
    """Keeps float32 weights, and computes in its input's dtype."""

    def forward(self, x: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias.to(x.dtype)
        return self._conv_forward(x, self.weight.to(x.dtype), bias)


class QuantizedLinear(nn.Linear):
    """Rounds its weight to even levels from `low` to `high`, and trains through that."""

    def __init__(self, *sizes: Any, bits: int, narrow: bool = False, **options: Any):
        super().__init__(*sizes, **options)
        self.bits, self.narrow = bits, narrow
        self.low = nn.Buffer(torch.tensor(-6.0))
        self.high = nn.Buffer(torch.tensor(6.0))

    def forward(self, x: Tensor) -> Tensor:
        weight = fake_quantize(self.weight, self.low, self.high, self.bits, self.narrow)
        return F.linear(x, weight.to(self.weight.dtype), self.bias)


class QuantizedConv2d(nn.Conv2d):
    """Rounds its weight to even levels from `low` to `high`, and trains through that."""

    def __init__(self, *sizes: Any, bits: int, narrow: bool = False, **options: Any):
        super().__init__(*sizes, **options)
        self.bits, self.narrow = bits, narrow
        self.low = nn.Buffer(torch.tensor(-6.0))
        self.high = nn.Buffer(torch.tensor(6.0))

    def forward(self, x: Tensor) -> Tensor:
        weight = fake_quantize(self.weight, self.low, self.high, self.bits, self.narrow)
        return self._conv_forward(x, weight.to(self.weight.dtype), self.bias)
