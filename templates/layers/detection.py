"""Boxes, each given as (y1, x1, y2, x2)."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from tf2torch.templates.layers.arithmetic import at_least_float32, divide_exactly
from torch import Tensor


def box_samples(start: Tensor, stop: Tensor, count: int, length: int) -> Tensor:
    """Evenly spaced pixel positions along one axis of each box."""
    if count == 1:
        return (start + stop)[:, None] / 2 * (length - 1)
    step = divide_exactly((stop - start)[:, None] * (length - 1), count - 1)
    return (
        start[:, None] * (length - 1) + torch.arange(count, device=step.device) * step
    )


def crop_and_resize(
    images: Tensor,
    boxes: Tensor,
    image_indices: Tensor,
    size: Sequence[int],
    nearest: bool = False,
    fill: float = 0,
) -> Tensor:
    """Resample boxes, given as fractions of channels-last images, to one size."""
    images, boxes = at_least_float32(images), at_least_float32(boxes)
    _, height, width, _ = images.shape
    y = box_samples(boxes[:, 0], boxes[:, 2], size[0], height)[:, :, None]
    x = box_samples(boxes[:, 1], boxes[:, 3], size[1], width)[:, None, :]
    inside = (y >= 0) & (y <= height - 1) & (x >= 0) & (x <= width - 1)

    def at(rows: Tensor, columns: Tensor) -> Tensor:
        rows = rows.long().clamp(0, height - 1)
        columns = columns.long().clamp(0, width - 1)
        return images[image_indices[:, None, None], rows, columns]

    if nearest:
        crops = at(y + 0.5, x + 0.5)
    else:
        top = at(y, x).lerp(at(y, x.ceil()), x.frac()[..., None])
        bottom = at(y.ceil(), x).lerp(at(y.ceil(), x.ceil()), x.frac()[..., None])
        crops = top.lerp(bottom, y.frac()[..., None])
    return torch.where(inside[..., None], crops, fill)


def box_overlaps(box: Tensor, others: Tensor) -> Tensor:
    """Intersection over union. A box may give its two corners in either order."""
    corners = torch.cat([box[None], others]).view(-1, 2, 2)
    low, high = corners.amin(1), corners.amax(1)
    areas = (high - low).prod(1)
    shared = (high[1:].minimum(high[0]) - low[1:].maximum(low[0])).clamp(min=0).prod(1)
    return torch.where(shared > 0, shared / (areas[0] + areas[1:] - shared), 0)


def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    limit: int,
    max_overlap: float | Tensor,
    min_score: float | Tensor = -math.inf,
) -> Tensor:
    """The indices of the best boxes that overlap no better one too much."""
    order = scores.argsort(descending=True, stable=True)
    order, count = order[scores[order] > min_score], 0
    while count < min(limit, len(order)):
        count += 1
        rest = order[count:]
        is_apart = box_overlaps(boxes[order[count - 1]], boxes[rest]) <= max_overlap
        order = torch.cat([order[:count], rest[is_apart]])
    return order[:count].int()


def suppress_by_overlaps(
    overlaps: Tensor,
    scores: Tensor,
    limit: Tensor,
    max_overlap: Tensor,
    min_score: Tensor,
) -> Tensor:
    """Non-max suppression, given a table of how much each box overlaps each other."""
    order = scores.argsort(descending=True, stable=True)
    order, count = order[scores[order] > min_score], 0
    while count < min(int(limit), len(order)):
        count += 1
        rest = order[count:]
        is_apart = overlaps[rest, order[count - 1]] <= max_overlap
        order = torch.cat([order[:count], rest[is_apart]])
    return order[:count].int()


def soft_non_max_suppression(
    boxes: Tensor, scores: Tensor, limit: int, min_score: float | Tensor, sigma: float
) -> tuple[Tensor, Tensor]:
    """The indices and scores of the best boxes, each lowering the scores that it overlaps."""
    scores = scores.detach().clone()
    left = torch.arange(len(boxes), device=boxes.device)
    kept = left[:0]
    while len(kept) < limit and len(left := left[scores[left] > min_score]):
        best = left[scores[left].argmax()]
        kept, left = torch.cat([kept, best[None]]), left[left != best]
        overlaps = box_overlaps(boxes[best], boxes[left]).detach()
        scores[left] *= (-0.5 / sigma * overlaps**2).exp()
    return kept.int(), scores[kept]


def combined_non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    class_limit: int,
    limit: int,
    max_overlap: float | Tensor,
    min_score: float | Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Suppress within each class. Gives each image's boxes, scores, classes and count."""
    boxes, tables, counts = at_least_float32(boxes), [], []
    for located, rated in zip(boxes.expand(*scores.shape, 4).detach(), scores.detach()):
        rows = []
        for label, (box, score) in enumerate(zip(located.unbind(1), rated.T)):
            kept = non_max_suppression(box, score, class_limit, max_overlap, min_score)
            rows.append(
                F.pad(torch.column_stack([box, score])[kept], (0, 1), value=label)
            )
        table = torch.cat(rows)
        table = table[table[:, 4].argsort(descending=True, stable=True)[:limit]]
        tables.append(F.pad(table, (0, 0, 0, limit - len(table))))
        counts.append(len(table))
    found = torch.stack(tables)
    return found[..., :4], found[..., 4], found[..., 5], boxes.new_tensor(counts).int()
