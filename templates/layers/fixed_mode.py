"""Normalisation and dropout that ignore `.train()` and `.eval()`."""

import torch.nn.functional as F
from torch import Tensor, nn


class FrozenBatchNorm1d(nn.BatchNorm1d):
    """Uses its moving statistics in training too."""

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_var
        return F.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)


class FrozenBatchNorm2d(nn.BatchNorm2d):
    """Uses its moving statistics in training too."""

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_var
        return F.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)


class FrozenBatchNorm3d(nn.BatchNorm3d):
    """Uses its moving statistics in training too."""

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_var
        return F.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)


class AlwaysDropout(nn.Dropout):
    """Drops in eval mode too, as the graph does."""

    def forward(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.p, training=True)
