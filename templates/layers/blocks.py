"""Moves between space and the channels or the batch, in TensorFlow's order."""

import torch
import torch.nn.functional as F
from torch import Tensor


def depth_to_space(x: Tensor, block: int) -> Tensor:
    """F.pixel_shuffle for channels ordered by their place in the block first."""
    x = torch.unflatten(x, 1, (block * block, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, block)


def space_to_depth(x: Tensor, block: int) -> Tensor:
    """F.pixel_unshuffle, with channels ordered by their place in the block first."""
    x = F.pixel_unshuffle(x, block)
    return torch.unflatten(x, 1, (-1, block * block)).transpose(1, 2).flatten(1, 2)


def space_to_batch(x: Tensor, block: list[int]) -> Tensor:
    for dim in range(len(block), 0, -1):
        x = (
            torch.unflatten(x, dim, (-1, block[dim - 1]))
            .movedim(dim + 1, 0)
            .flatten(0, 1)
        )
    return x


def batch_to_space(x: Tensor, block: list[int]) -> Tensor:
    for dim, step in enumerate(block, 1):
        x = torch.unflatten(x, 0, (step, -1)).movedim(0, dim + 1).flatten(dim, dim + 1)
    return x


def extract_patches(
    x: Tensor, window: list[int], stride: list[int], dilation: list[int]
) -> Tensor:
    """The patches of channels-last images, each flattened by row, column and channel."""
    x = x.unfold(1, window[0], stride[0]).unfold(2, window[1], stride[1])
    return x[..., :: dilation[0], :: dilation[1]].movedim(3, 5).flatten(3)
