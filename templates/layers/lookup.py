"""A table from integers to numbers."""

import torch
from torch import Tensor, nn


class IntegerTable(nn.Module):
    """Gives the value of each key, or `default`. The keys are held in rising order."""

    def __init__(
        self, size: int, default: float, dtype: torch.dtype = torch.int64
    ) -> None:
        super().__init__()
        self.default = default
        self.keys = nn.Buffer(torch.zeros(size, dtype=torch.int64))
        self.values = nn.Buffer(torch.zeros(size, dtype=dtype))

    def forward(self, x: Tensor) -> Tensor:
        x = x.long().contiguous()
        places = torch.searchsorted(self.keys, x).clamp(max=self.keys.numel() - 1)
        return self.values[places].where(self.keys[places] == x, self.default)
