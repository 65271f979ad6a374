"""Instance norm whose gradient is right for every memory layout, and which takes one pixel."""

import torch
from torch import Tensor, nn


class InstanceNorm1d(nn.InstanceNorm1d):
    def forward(self, x: Tensor) -> Tensor:
        # F.instance_norm gets a channels-last gradient wrong at batch size 1.
        return torch.group_norm(x, self.num_features, self.weight, self.bias, self.eps)


class InstanceNorm2d(nn.InstanceNorm2d):
    def forward(self, x: Tensor) -> Tensor:
        # F.instance_norm gets a channels-last gradient wrong at batch size 1.
        return torch.group_norm(x, self.num_features, self.weight, self.bias, self.eps)


class InstanceNorm3d(nn.InstanceNorm3d):
    def forward(self, x: Tensor) -> Tensor:
        # F.instance_norm gets a channels-last gradient wrong at batch size 1.
        return torch.group_norm(x, self.num_features, self.weight, self.bias, self.eps)
