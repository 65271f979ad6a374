"""Convolutions with TensorFlow's padding."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from tf2torch.templates.layers.padding import pad_same
from torch import Tensor, nn


class Conv1dSame(nn.Conv1d):
    def forward(self, x: Tensor) -> Tensor:
        window = [(k - 1) * d + 1 for k, d in zip(self.kernel_size, self.dilation)]
        return super().forward(pad_same(x, window, self.stride))


class Conv2dSame(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        window = [(k - 1) * d + 1 for k, d in zip(self.kernel_size, self.dilation)]
        return super().forward(pad_same(x, window, self.stride))


class Conv3dSame(nn.Conv3d):
    def forward(self, x: Tensor) -> Tensor:
        window = [(k - 1) * d + 1 for k, d in zip(self.kernel_size, self.dilation)]
        return super().forward(pad_same(x, window, self.stride))


class ConvTranspose1dSame(nn.ConvTranspose1d):
    """Crops the output to `stride` times the input, as TensorFlow does."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x)[..., : x.shape[2] * self.stride[0]]


class ConvTranspose2dSame(nn.ConvTranspose2d):
    """Crops the output to `stride` times the input, as TensorFlow does."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        height, width = (size * step for size, step in zip(x.shape[2:], self.stride))
        return super().forward(x)[..., :height, :width]


class ConvTranspose3dSame(nn.ConvTranspose3d):
    """Crops the output to `stride` times the input, as TensorFlow does."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        depth, height, width = (n * step for n, step in zip(x.shape[2:], self.stride))
        return super().forward(x)[..., :depth, :height, :width]


def crop_center(x: Tensor, sizes: Sequence[int]) -> Tensor:
    """Undo TensorFlow's SAME padding, which puts an odd row or column last."""
    for dim, size in enumerate(sizes, 2):
        x = x.narrow(dim, (x.shape[dim] - size) // 2, size)
    return x


class ConcatConv2d(nn.Conv2d):
    """A 1x1 convolution of several tensors' channels, summed without joining them."""

    def forward(self, parts: Sequence[Tensor]) -> Tensor:  # type: ignore[override]
        weights = torch.split(
            self.weight.flatten(1), [part.shape[1] for part in parts], 1
        )
        y = F.linear(parts[0].movedim(1, 3), weights[0], self.bias)
        for part, weight in zip(parts[1:], weights[1:]):
            # Autocast leaves the operands of an in-place op as they are.
            pixels = part.movedim(1, 3).flatten(0, 2).to(y.dtype)
            y.view(-1, self.out_channels).addmm_(pixels, weight.T.to(y.dtype))
        return y.movedim(3, 1)
