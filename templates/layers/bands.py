"""Several diagonals of a matrix, held as the rows of another, the highest first."""

import torch
from torch import Tensor


def band_places(
    x: Tensor, low: int, high: int, align: str
) -> tuple[Tensor, Tensor, Tensor]:
    """For each place in the band: its row and column in `x`, and whether it is no padding.

    `align` says at which end the diagonals above, and those below, the main one stand.
    """
    rows, columns = x.shape[-2:]
    longest = min(rows + min(high, 0), columns - max(low, 0))
    offsets = torch.arange(high, low - 1, -1, device=x.device)[:, None]
    top, left = (-offsets).clamp(min=0), offsets.clamp(min=0)
    lengths = torch.minimum(rows - top, columns - left)
    is_right = torch.where(
        offsets > 0, align.startswith("RIGHT"), align.endswith("RIGHT")
    )
    steps = torch.arange(longest, device=x.device) - is_right * (longest - lengths)
    is_real = (steps >= 0) & (steps < lengths)
    return (top + steps) * is_real, (left + steps) * is_real, is_real


def get_band(x: Tensor, padding: Tensor, low: int, high: int, align: str) -> Tensor:
    rows, columns, is_real = band_places(x, low, high, align)
    return torch.where(is_real, x[..., rows, columns], padding.detach())


def set_band(x: Tensor, band: Tensor, low: int, high: int, align: str) -> Tensor:
    rows, columns, is_real = band_places(x, low, high, align)
    x = x.clone()
    x[..., rows[is_real], columns[is_real]] = band[..., is_real].to(x.dtype)
    return x
