"""The resizes that F.interpolate has no mode for."""

from collections.abc import Callable

import torch
from tf2torch.templates.layers.arithmetic import at_least_float32
from torch import Tensor


def resize_step(length: int, new_length: int, align_corners: bool) -> float:
    """How many input pixels lie between two output pixels."""
    if align_corners and new_length > 1:
        return (length - 1) / (new_length - 1)
    return length / new_length


def resize_bilinear_legacy(x: Tensor, size: list[int]) -> Tensor:
    """TensorFlow 1's default, which lines up only the top left pixels."""
    for dim, length in enumerate(size, 2):
        source = torch.arange(length, device=x.device) * (x.shape[dim] / length)
        low = source.long()
        high = (low + 1).clamp(max=x.shape[dim] - 1)
        share = (source - low).to(x.dtype).view([-1] + [1] * (3 - dim))
        x = x.index_select(dim, low).lerp(x.index_select(dim, high), share)
    return x


def resize_nearest(
    x: Tensor,
    size: list[int],
    align_corners: bool = False,
    half_pixel: bool = False,
) -> Tensor:
    for dim, length in enumerate(size, 2):
        source = torch.arange(length, device=x.device) + 0.5 * int(half_pixel)
        source = source * resize_step(x.shape[dim], length, align_corners)
        index = (source + 0.5 * int(align_corners)).long().clamp(max=x.shape[dim] - 1)
        x = x.index_select(dim, index)
    return x


def cubic_kernel(distance: Tensor, a: float = -0.5) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return torch.where(distance < 1, near, far) * (distance < 2)


def resize_bicubic(
    x: Tensor,
    size: list[int],
    align_corners: bool = False,
    half_pixel: bool = False,
) -> Tensor:
    """TensorFlow's bicubic resize, which rounds positions to 1/1024 of a pixel."""
    for dim, length in enumerate(size, 2):
        source = torch.arange(length, device=x.device)[:, None] + 0.5 * int(half_pixel)
        source = source * resize_step(x.shape[dim], length, align_corners)
        source = source - 0.5 * int(half_pixel)
        taps = source.floor().long() + torch.arange(-1, 3, device=x.device)
        distance = (taps - (source * 1024).round() / 1024).abs().to(x.dtype)
        weights = cubic_kernel(distance, -0.5 if half_pixel else -0.75)
        inside = taps.clamp(0, x.shape[dim] - 1)
        if half_pixel:
            weights = weights * (taps == inside)
            weights = weights / weights.sum(1, keepdim=True)
        x = torch.unflatten(x.index_select(dim, inside.flatten()), dim, (length, 4))
        x = (x * weights.view([length, 4] + [1] * (3 - dim))).sum(dim + 1)
    return x


def resize_area(x: Tensor, size: list[int], align_corners: bool = False) -> Tensor:
    """Average the input pixels by how much of each an output pixel covers."""
    for dim, length in enumerate(size, 2):
        step = resize_step(x.shape[dim], length, align_corners)
        edges = torch.arange(length + 1, device=x.device)[:, None] * step
        covered = (edges - torch.arange(x.shape[dim], device=x.device)).clamp(min=0)
        # The last pixel stands for everything beyond it.
        covered = torch.cat([covered[:, :-1].clamp(max=1), covered[:, -1:]], 1)
        weights = (covered.diff(dim=0) / step).to(x.dtype)
        x = weights @ x if dim == 2 else x @ weights.T
    return x


def box_kernel(distance: Tensor) -> Tensor:
    return (1 + (0.5 - distance).sign()) / 2


def triangle_kernel(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def gaussian_kernel(distance: Tensor) -> Tensor:
    return (-2 * distance**2).exp() * (distance < 1.5)


def lanczos_kernel(distance: Tensor, radius: int) -> Tensor:
    return distance.sinc() * (distance / radius).sinc() * (distance < radius)


def mitchell_kernel(distance: Tensor) -> Tensor:
    near = (7 / 6 * distance - 2) * distance**2 + 8 / 9
    far = ((2 - 7 / 18 * distance) * distance - 10 / 3) * distance + 16 / 9
    return torch.where(distance < 1, near, far) * (distance < 2)


def scale_and_translate(
    x: Tensor,
    size: list[int],
    scale: Tensor,
    shift: Tensor,
    kernel: Callable[[Tensor], Tensor],
    antialias: bool,
) -> Tensor:
    """Resample with a kernel, which `antialias` widens as the image shrinks."""
    for dim, length in enumerate(size, 2):
        step = 1 / at_least_float32(scale)[dim - 2].detach()
        source = (torch.arange(length, device=x.device)[:, None] + 0.5) * step
        source = source - step * shift[dim - 2].detach()
        distance = (torch.arange(x.shape[dim], device=x.device) + 0.5 - source).abs()
        weights = kernel(distance * (1 / step.clamp(min=1)) if antialias else distance)
        total = weights.sum(1, keepdim=True)
        is_used = (source >= 0) & (source <= x.shape[dim]) & (total != 0)
        weights = torch.where(is_used, weights / total, 0).to(x.dtype)
        x = weights @ x if dim == 2 else x @ weights.T
    return x
