"""Arithmetic on a detector's boxes, each given as (y1, x1, y2, x2)."""

import torch
import torch.nn.functional as F
from torch import Tensor


def pixels_to_rows(x: Tensor, size: int) -> Tensor:
    """A head's channels as a row of `size` numbers for each box at each pixel."""
    return torch.unflatten(x.permute(0, 2, 3, 1).flatten(1), 1, (-1, size))


def grid_anchors(ys: Tensor, xs: Tensor, heights: Tensor, widths: Tensor) -> Tensor:
    """A box of each size around each point of a grid, row by row."""
    centres = torch.cartesian_prod(ys, xs).unsqueeze(1)
    halves = 0.5 * torch.stack([heights, widths], dim=1)
    return torch.cat([centres - halves, centres + halves], dim=-1).flatten(0, 1)


def apply_deltas(deltas: Tensor, anchors: Tensor, scales: list[float]) -> Tensor:
    """Move and stretch anchors by (dy, dx, dh, dw), as Faster R-CNN does."""
    deltas = deltas / torch.tensor(scales, dtype=anchors.dtype, device=anchors.device)
    sides = anchors[..., 2:] - anchors[..., :2]
    centres = deltas[..., :2] * sides + (anchors[..., :2] + sides / 2)
    halves = deltas[..., 2:].exp() * sides / 2
    return torch.cat([centres - halves, centres + halves], dim=-1)


def clip_boxes(boxes: Tensor, height: float, width: float) -> Tensor:
    """Move the corners that lie outside an image onto its edges."""
    ys, xs = boxes[..., 0::2].clamp(0, height), boxes[..., 1::2].clamp(0, width)
    return torch.stack([ys, xs], dim=-1).flatten(-2)


def scale_boxes(boxes: Tensor, y_scale: float, x_scale: float) -> Tensor:
    ys, xs = boxes[..., 0::2] * y_scale, boxes[..., 1::2] * x_scale
    return torch.stack([ys, xs], dim=-1).flatten(-2)


def box_areas(boxes: Tensor) -> Tensor:
    y1, x1, y2, x2 = boxes.unbind(-1)
    return (y2 - y1) * (x2 - x1)


def regress_boxes(boxes: Tensor, deltas: Tensor) -> Tensor:
    """Move each edge by a share of the box's height or width."""
    sides = boxes[:, 2:] - boxes[:, :2]
    return boxes + torch.cat([sides, sides], dim=1) * deltas


def square_boxes(boxes: Tensor, margin: float) -> Tensor:
    """Stretch each box's shorter side to the longer one, about its centre."""
    sides = boxes[..., 2:] - boxes[..., :2] + margin
    growth = (sides.amax(dim=-1, keepdim=True) - sides) / 2
    return boxes + torch.cat([-growth, growth], dim=-1)


def pad_or_clip(x: Tensor, length: int, fill: float = 0.0) -> Tensor:
    """The first `length` rows, with rows of `fill` where there are fewer."""
    x = x[:length]
    return F.pad(x, [0, 0] * (x.dim() - 1) + [0, length - x.shape[0]], value=fill)
