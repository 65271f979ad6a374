"""Convolutions with TensorFlow's padding."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn


def pad_same(
    x: Tensor, window: Sequence[int], stride: Sequence[int], value: float = 0
) -> Tensor:
    """TensorFlow's SAME padding: an odd row or column goes after the image."""
    pads: list[int] = []
    for size, reach, step in zip(x.shape[2:], window, stride):
        total = max(reach - 1 - (size - 1) % step, 0)
        pads = [total // 2, total - total // 2, *pads]
    return F.pad(x, pads, value=value)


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


def conv_transpose_to_size(
    conv: nn.ConvTranspose1d | nn.ConvTranspose2d | nn.ConvTranspose3d,
    x: Tensor,
    starts: Sequence[int],
    sizes: Sequence[int],
) -> Tensor:
    """Cut the given sizes out of a transposed convolution's result."""
    # One more row of zeros, so that the result is never too short.
    y = conv(F.pad(x, (0, 1) * len(sizes)))
    for dim, (start, size) in enumerate(zip(starts, sizes), 2):
        y = y.narrow(dim, start, size)
    return y
