"""Normalisation and dropout that ignore `.train()` and `.eval()`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def with_moving_statistics(
    bn: nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d, x: Tensor
) -> Tensor:
    mean, variance = bn.running_mean, bn.running_var
    return F.batch_norm(x, mean, variance, bn.weight, bn.bias, eps=bn.eps)


def normalize_batch(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    # F.batch_norm refuses a batch with one value in each channel. TensorFlow does not.
    cudnn = torch.backends.cudnn.enabled
    return torch.batch_norm(x, weight, bias, None, None, True, 0.0, eps, cudnn)


def with_batch_statistics(
    bn: nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d, x: Tensor
) -> Tensor:
    return normalize_batch(x, bn.weight, bn.bias, bn.eps)


class AlwaysBatchNorm1d(nn.BatchNorm1d):
    """Uses the batch's statistics in eval mode too."""

    def forward(self, x: Tensor) -> Tensor:
        return normalize_batch(x, self.weight, self.bias, self.eps)


class AlwaysBatchNorm2d(nn.BatchNorm2d):
    """Uses the batch's statistics in eval mode too."""

    def forward(self, x: Tensor) -> Tensor:
        return normalize_batch(x, self.weight, self.bias, self.eps)


class AlwaysBatchNorm3d(nn.BatchNorm3d):
    """Uses the batch's statistics in eval mode too."""

    def forward(self, x: Tensor) -> Tensor:
        return normalize_batch(x, self.weight, self.bias, self.eps)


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
