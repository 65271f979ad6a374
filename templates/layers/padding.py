"""Padding that F.pad has no mode for."""

import torch
import torch.nn.functional as F
from torch import Tensor


def pad_same(
    x: Tensor, window: list[int], stride: list[int], value: float = 0.0
) -> Tensor:
    """TensorFlow's SAME padding: an odd row or column goes after the image."""
    pads: list[int] = []
    for size, reach, step in zip(x.shape[2:], window, stride):
        total = max(reach - 1 - (size - 1) % step, 0)
        pads = [total // 2, total - total // 2] + pads
    return F.pad(x, pads, value=value)


def mirror_pad(x: Tensor, pads: list[int], repeat_edge: bool) -> Tensor:
    """Pad with a mirror image. The pairs run from the last axis, as in F.pad."""
    skip = 0 if repeat_edge else 1
    for index, (before, after) in enumerate(zip(pads[::2], pads[1::2])):
        dim = -1 - index
        head = x.narrow(dim, skip, before)
        tail = x.narrow(dim, x.shape[dim] - skip - after, after)
        x = torch.cat([head.flip(dim), x, tail.flip(dim)], dim)
    return x
