"""Pools with TensorFlow's padding, regions and indices."""

import math

import torch
import torch.nn.functional as F
from tf2torch.templates.layers.padding import pad_same
from torch import Tensor, nn


class MaxPool1dSame(nn.MaxPool1d):
    kernel_size: tuple[int]
    stride: tuple[int]

    def forward(self, x: Tensor) -> Tensor:
        x = pad_same(x, list(self.kernel_size), list(self.stride), -math.inf)
        return F.max_pool1d(x, self.kernel_size, self.stride)


class MaxPool2dSame(nn.MaxPool2d):
    kernel_size: tuple[int, int]
    stride: tuple[int, int]

    def forward(self, x: Tensor) -> Tensor:
        x = pad_same(x, list(self.kernel_size), list(self.stride), -math.inf)
        return F.max_pool2d(x, self.kernel_size, self.stride)


class MaxPool3dSame(nn.MaxPool3d):
    kernel_size: tuple[int, int, int]
    stride: tuple[int, int, int]

    def forward(self, x: Tensor) -> Tensor:
        x = pad_same(x, list(self.kernel_size), list(self.stride), -math.inf)
        return F.max_pool3d(x, self.kernel_size, self.stride)


class AvgPool1dSame(nn.AvgPool1d):
    """TensorFlow's SAME padding, which does not count toward the average."""

    kernel_size: tuple[int]
    stride: tuple[int]

    def forward(self, x: Tensor) -> Tensor:
        window, stride = list(self.kernel_size), list(self.stride)
        real = pad_same(torch.ones_like(x[:1, :1]), window, stride)
        sums = F.avg_pool1d(pad_same(x, window, stride), window, stride)
        return sums / F.avg_pool1d(real, window, stride)


class AvgPool2dSame(nn.AvgPool2d):
    """TensorFlow's SAME padding, which does not count toward the average."""

    kernel_size: tuple[int, int]
    stride: tuple[int, int]

    def forward(self, x: Tensor) -> Tensor:
        window, stride = list(self.kernel_size), list(self.stride)
        real = pad_same(torch.ones_like(x[:1, :1]), window, stride)
        sums = F.avg_pool2d(pad_same(x, window, stride), window, stride)
        return sums / F.avg_pool2d(real, window, stride)


class AvgPool3dSame(nn.AvgPool3d):
    """TensorFlow's SAME padding, which does not count toward the average."""

    kernel_size: tuple[int, int, int]
    stride: tuple[int, int, int]

    def forward(self, x: Tensor) -> Tensor:
        window, stride = list(self.kernel_size), list(self.stride)
        real = pad_same(torch.ones_like(x[:1, :1]), window, stride)
        sums = F.avg_pool3d(pad_same(x, window, stride), window, stride)
        return sums / F.avg_pool3d(real, window, stride)


def max_pool_with_argmax(
    x: Tensor,
    window: list[int],
    stride: list[int],
    same: bool,
    across_batch: bool,
) -> tuple[Tensor, Tensor]:
    """The maxima, and their flat indices in TensorFlow's channels-last tensor."""
    batch, channels, height, width = x.shape
    count = batch if across_batch else 1
    places = torch.arange(count * height * width * channels, device=x.device)
    places = places.view(count, height, width, channels).permute(0, 3, 1, 2)
    if same:
        x, places = pad_same(x, window, stride, -math.inf), pad_same(
            places, window, stride
        )
    y, indices = F.max_pool2d(x, window, stride, return_indices=True)
    found = places.flatten(2).expand(batch, -1, -1).gather(2, indices.flatten(2))
    return y, found.view(y.shape)


def max_unpool(
    x: Tensor,
    values: Tensor,
    window: list[int],
    stride: list[int],
    same: bool = False,
) -> Tensor:
    """Zeros like `x`, with each of `values` added at the maximum of its window of `x`."""
    _, places = max_pool_with_argmax(x, window, stride, same, across_batch=False)
    zeros = values.new_zeros(x.shape).flatten(2)
    pixels = places.flatten(2) // x.shape[1]
    return zeros.scatter_add(2, pixels, values.flatten(2)).view(x.shape)


def fractional_max_pool(
    x: Tensor, rows: list[int], columns: list[int], overlap: int
) -> Tensor:
    """The maximum of each cell of an uneven grid."""
    x = torch.stack(
        [
            x[..., columns[i] : columns[i + 1] + overlap].max(3)[0]
            for i in range(len(columns) - 1)
        ],
        3,
    )
    return torch.stack(
        [
            x[:, :, rows[i] : rows[i + 1] + overlap].max(2)[0]
            for i in range(len(rows) - 1)
        ],
        2,
    )
