"""What models for TensorFlow Lite and MediaPipe do in ops of their own."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from tf2torch.templates.layers.detection import non_max_suppression
from torch import Tensor, nn


class Quantizer(nn.Module):
    """Rounds to the values of an integer tensor. Gradients pass within its range."""

    def __init__(self, dtype: torch.dtype, rounds: bool) -> None:
        super().__init__()
        self.lowest, self.highest = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        self.rounds = rounds
        self.scale = nn.Buffer(torch.tensor(1.0))
        self.zero_point = nn.Buffer(torch.tensor(0.0))

    def forward(self, x: Tensor) -> Tensor:
        low, high = self.lowest - self.zero_point, self.highest - self.zero_point
        x = x.clamp(low * self.scale, high * self.scale)
        if not self.rounds:
            return x
        return (x.detach() / self.scale).round() * self.scale + (x - x.detach())


class PaddingShortcut(nn.Module):
    """Fits its input to a block's result: max-pools it, and adds channels of zeros."""

    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.added, self.stride = out_channels - in_channels, stride

    def forward(self, x: Tensor) -> Tensor:
        if self.stride > 1:
            x = F.max_pool2d(x, self.stride)
        return F.pad(x, (0, 0, 0, 0, 0, self.added))


def max_pool_with_places(x: Tensor, window: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Each window's maximum, and its place in the window. MediaPipe adds 0.1 to that."""
    x_width = x.shape[-1]
    maxima, indices = F.max_pool2d(x, window, return_indices=True)
    rows, columns = indices // x_width % window[0], indices % x_width % window[1]
    return maxima, (rows * window[1] + columns + 0.1).to(x.dtype)


def unpool_to_places(x: Tensor, places: Tensor, window: tuple[int, int]) -> Tensor:
    """Put each value at its place in a window of zeros."""
    count = window[0] * window[1]
    every_place = torch.arange(count, device=x.device).view(count, 1, 1)
    spread = torch.where(places.long()[:, :, None] == every_place, x[:, :, None], 0)
    size = x.shape[2] * window[0], x.shape[3] * window[1]
    return F.fold(spread.flatten(1, 2).flatten(2), size, window, stride=window)


def decode_boxes(offsets: Tensor, anchors: Tensor, scales: Sequence[float]) -> Tensor:
    """Corners (y1, x1, y2, x2), from offsets to anchors that are (y, x, height, width)."""
    shift, growth = (offsets[..., :4] / offsets.new_tensor(scales)).chunk(2, -1)
    centre = shift * anchors[:, 2:] + anchors[:, :2]
    half = growth.exp() * anchors[:, 2:] / 2
    return torch.cat([centre - half, centre + half], -1)


def best_detections(
    boxes: Tensor,
    scores: Tensor,
    limit: int,
    min_score: float,
    max_overlap: float,
    labels: int = 1,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each image's boxes, classes, scores and count. A box competes by its best score.

    It takes a row for each of its `labels` best classes. Unused rows hold zeros.
    """
    scores, classes = scores.sort(descending=True, stable=True)
    scores, classes = scores[..., :labels, None], classes[..., :labels, None]
    boxes = boxes[:, :, None].expand(-1, -1, scores.shape[2], -1)
    tables, counts = [], []
    for rows in torch.cat([boxes, classes, scores], -1):
        rows = rows[rows[:, 0, 5] >= min_score]
        rows = rows[
            non_max_suppression(rows[:, 0, :4], rows[:, 0, 5], limit, max_overlap)
        ]
        unused = (0, 0, 0, labels - rows.shape[1], 0, limit - len(rows))
        tables.append(F.pad(rows, unused).flatten(0, 1))
        counts.append(len(rows))
    found = torch.stack(tables)
    return found[..., :4], found[..., 4], found[..., 5], found.new_tensor(counts)


def best_detections_by_class(
    boxes: Tensor,
    scores: Tensor,
    limit: int,
    min_score: float,
    max_overlap: float,
    class_limit: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each image's boxes, classes, scores and count. Only boxes of one class compete."""
    tables, counts = [], []
    for located, rated in zip(boxes, scores):
        parts = []
        for label, score in enumerate(rated.T):
            rows = torch.column_stack([located, torch.full_like(score, label), score])
            rows = rows[score >= min_score]
            kept = non_max_suppression(
                rows[:, :4], rows[:, 5], class_limit, max_overlap
            )
            parts.append(rows[kept])
        rows = torch.cat(parts)
        rows = rows[rows[:, 5].argsort(descending=True, stable=True)[:limit]]
        tables.append(F.pad(rows, (0, 0, 0, limit - len(rows))))
        counts.append(len(rows))
    found = torch.stack(tables)
    return found[..., :4], found[..., 4], found[..., 5], found.new_tensor(counts)
