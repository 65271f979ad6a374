"""Images read at computed positions, which are in pixels."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from tf2torch.templates.layers.arithmetic import at_least_float32
from torch import Tensor


def read_pixels(images: Tensor, y: Tensor, x: Tensor, fill: Tensor | float) -> Tensor:
    """[N, C, H, W] at whole positions [N or 1, P], as [N, C, P]. `fill` lies outside."""
    batch, channels, height, width = images.shape
    inside = ((y >= 0) & (y < height) & (x >= 0) & (x < width))[:, None]
    places = torch.where(inside, (y.long() * width + x.long())[:, None], 0)
    pixels = images.flatten(2).gather(2, places.expand(batch, channels, -1))
    return torch.where(inside, pixels, fill)


def blend_pixels(images: Tensor, y: Tensor, x: Tensor, fill: Tensor | float) -> Tensor:
    """`read_pixels` between the pixels, bilinearly."""
    top, left = y.floor(), x.floor()
    upper, lower = (
        (left + 1 - x)[:, None] * read_pixels(images, row, left, fill)
        + (x - left)[:, None] * read_pixels(images, row, left + 1, fill)
        for row in (top, top + 1)
    )
    return (top + 1 - y)[:, None] * upper + (y - top)[:, None] * lower


def resample(images: Tensor, points: Tensor) -> Tensor:
    """Channels-last images at [N, ..., 2] points, each (x, y). Zeros lie outside."""
    x, y = at_least_float32(points).flatten(1, -2).unbind(2)
    found = blend_pixels(images.movedim(3, 1), y, x, 0).mT
    return found.reshape(*points.shape[:-1], images.shape[3]).to(images.dtype)


def onto_axis(at: Tensor, length: int, edge: str) -> Tensor:
    """Positions beyond an axis, moved onto it as TensorFlow's fill modes move them."""
    if edge == "reflect":
        at = at % (2 * length)
        at = torch.where(at >= length, 2 * length - 1 - at, at)
    elif edge == "wrap":
        turns = (at / at.new_full((), max(length - 1, 1))).trunc()
        inner = torch.where(at < 0, at - length * (turns - 1), at)
        at = torch.where(at > length - 1, at - length * turns, inner)
    return at if edge == "constant" else at.clamp(0, length - 1)


def warp(
    images: Tensor,
    transforms: Tensor,
    size: Sequence[int],
    nearest: bool,
    edge: str,
    fill: Tensor | float,
) -> Tensor:
    places = torch.arange(size[0] * size[1], device=images.device)
    rows, columns = places // size[1], places % size[1]
    a, b, c, d, e, f, g, h = transforms[:, :, None].unbind(1)
    depth = g * columns + h * rows + 1
    x = onto_axis((a * columns + b * rows + c) / depth, images.shape[3], edge)
    y = onto_axis((d * columns + e * rows + f) / depth, images.shape[2], edge)
    if nearest:  # halves go away from zero
        y, x = (at.trunc() + (at.frac() * 2).trunc() for at in (y, x))
    found = (read_pixels if nearest else blend_pixels)(images, y, x, fill)
    found = torch.where(depth[:, None] == 0, fill, found)
    return torch.unflatten(found, 2, tuple(size)).to(images.dtype)


class ProjectiveWarp(torch.autograd.Function):
    """TensorFlow's gradient is not the derivative: it warps by the inverse transforms."""

    @staticmethod
    def forward(
        ctx: Any,
        images: Tensor,
        transforms: Tensor,
        size: Sequence[int],
        nearest: bool,
        edge: str,
        fill: Tensor | float,
    ) -> Tensor:
        ctx.save_for_backward(transforms)
        ctx.options = images.shape[2:], nearest, edge
        return warp(images, transforms, size, nearest, edge, fill)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        matrices = F.pad(ctx.saved_tensors[0], (0, 1), value=1).view(-1, 3, 3)
        inverse = matrices.inverse().flatten(1)
        size, nearest, edge = ctx.options
        back = warp(gradient, inverse[:, :8] / inverse[:, 8:], size, nearest, edge, 0)
        return back, None, None, None, None, None


def projective_transform(
    images: Tensor,
    transforms: Tensor,
    size: Sequence[int],
    nearest: bool = False,
    edge: str = "constant",
    fill: Tensor | float = 0,
) -> Tensor:
    """Each transform is a 3x3 matrix, less its last 1, from the output's (x, y) to the input's."""
    transforms = at_least_float32(transforms.detach())
    warped: Tensor = ProjectiveWarp.apply(images, transforms, size, nearest, edge, fill)  # type: ignore[no-untyped-call]
    return warped


def rotate_images(images: Tensor, angles: Tensor, nearest: bool, edge: str) -> Tensor:
    """Turn each image about its centre, by an angle in radians."""
    height, width = images.shape[2:]
    x, y, cos, sin = (width - 1) / 2, (height - 1) / 2, angles.cos(), angles.sin()
    rows = [cos, -sin, x - x * cos + y * sin, sin, cos, y - x * sin - y * cos]
    transforms = F.pad(torch.stack(rows, dim=1), (0, 2))
    return projective_transform(images, transforms, (height, width), nearest, edge)
