"""Convolutions with TensorFlow's padding."""

import torch
import torch.nn.functional as F
from tf2torch.templates.layers.padding import pad_same
from torch import Tensor, nn


class Conv1dSame(nn.Conv1d):
    def forward(self, x: Tensor) -> Tensor:
        window = [(k - 1) * d + 1 for k, d in zip(self.kernel_size, self.dilation)]
        x = pad_same(x, window, list(self.stride))
        return F.conv1d(
            x, self.weight, self.bias, self.stride, 0, self.dilation, self.groups
        )


class CausalConv1d(nn.Conv1d):
    """Pads the start alone, so that no output sees a later input."""

    def forward(self, x: Tensor) -> Tensor:
        x = F.pad(x, ((self.kernel_size[0] - 1) * self.dilation[0], 0))
        return F.conv1d(
            x, self.weight, self.bias, self.stride, 0, self.dilation, self.groups
        )


class Conv2dSame(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        window = [(k - 1) * d + 1 for k, d in zip(self.kernel_size, self.dilation)]
        x = pad_same(x, window, list(self.stride))
        return F.conv2d(
            x, self.weight, self.bias, self.stride, 0, self.dilation, self.groups
        )


class Conv3dSame(nn.Conv3d):
    def forward(self, x: Tensor) -> Tensor:
        window = [(k - 1) * d + 1 for k, d in zip(self.kernel_size, self.dilation)]
        x = pad_same(x, window, list(self.stride))
        return F.conv3d(
            x, self.weight, self.bias, self.stride, 0, self.dilation, self.groups
        )


class ConvTranspose1dSame(nn.ConvTranspose1d):
    """Crops the output to `stride` times the input, as TensorFlow does."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        options = self.stride, self.padding, self.output_padding, self.groups
        y = F.conv_transpose1d(x, self.weight, self.bias, *options, self.dilation)  # type: ignore[arg-type]
        return y[..., : x.shape[2] * self.stride[0]]


class ConvTranspose2dSame(nn.ConvTranspose2d):
    """Crops the output to `stride` times the input, as TensorFlow does."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        options = self.stride, self.padding, self.output_padding, self.groups
        y = F.conv_transpose2d(x, self.weight, self.bias, *options, self.dilation)  # type: ignore[arg-type]
        return y[..., : x.shape[2] * self.stride[0], : x.shape[3] * self.stride[1]]


class ConvTranspose3dSame(nn.ConvTranspose3d):
    """Crops the output to `stride` times the input, as TensorFlow does."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        options = self.stride, self.padding, self.output_padding, self.groups
        y = F.conv_transpose3d(x, self.weight, self.bias, *options, self.dilation)  # type: ignore[arg-type]
        depth, height = x.shape[2] * self.stride[0], x.shape[3] * self.stride[1]
        width = x.shape[4] * self.stride[2]
        return y[..., :depth, :height, :width]


def crop_center(x: Tensor, sizes: list[int]) -> Tensor:
    """Undo TensorFlow's SAME padding, which puts an odd row or column last."""
    for dim, size in enumerate(sizes, 2):
        x = x.narrow(dim, (x.shape[dim] - size) // 2, size)
    return x


def crop_like(x: Tensor, other: Tensor) -> Tensor:
    """The middle of `x`, as large as `other` along each spatial axis."""
    for dim in range(2, x.dim()):
        x = x.narrow(dim, (x.shape[dim] - other.shape[dim]) // 2, other.shape[dim])
    return x


class ConcatConv2d(nn.Conv2d):
    """A 1x1 convolution of several tensors' channels, summed without joining them."""

    def forward(self, parts: list[Tensor]) -> Tensor:  # type: ignore[override]
        weights = torch.split(
            self.weight.flatten(1), [part.shape[1] for part in parts], 1
        )
        y = F.linear(parts[0].movedim(1, 3), weights[0], self.bias)
        for part, weight in zip(parts[1:], weights[1:]):
            # Autocast leaves the operands of an in-place op as they are.
            pixels = part.movedim(1, 3).flatten(0, 2).to(y.dtype)
            y.view(-1, self.out_channels).addmm_(pixels, weight.T.to(y.dtype))
        return y.movedim(3, 1)
