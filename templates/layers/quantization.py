"""Rounding to a few levels, with the gradients that quantisation-aware training uses."""

import torch
from tf2torch.templates.layers.arithmetic import at_least_float32, divide_exactly
from torch import Tensor


def straight_through(value: Tensor, path: Tensor) -> Tensor:
    """`value`, with the gradient of `path`."""
    return value.detach() + (path - path.detach()).nan_to_num(0)


def fake_quantize(
    x: Tensor,
    low: Tensor | float,
    high: Tensor | float,
    bits: int,
    narrow: bool = False,
) -> Tensor:
    """Round to even levels from `low` to `high`, moved so that 0 is one of them."""
    x = at_least_float32(x)
    low, high = torch.as_tensor(low).to(x), torch.as_tensor(high).to(x)
    first, last = int(narrow), 2**bits - 1
    width = (high - low).detach()
    step = divide_exactly(torch.where(width == 0, 1, width), last - first)
    zero = (first - low / step + 0.5).floor().clamp(first, last)
    low = straight_through((first - zero) * step, low)
    high = straight_through((last - zero) * step, high)
    x = torch.where(width == 0, x, x.clamp(low, high))
    levels = ((x - low) * torch.div(last - first, width) + first - zero + 0.5).floor()
    return straight_through(torch.where(width == 0, 0, levels * step), x)


def round_to_levels(
    x: Tensor,
    low: Tensor | float,
    high: Tensor | float,
    highest: int,
    lowest: int = 0,
    clamp: bool = False,
    half_up: bool = False,
) -> Tensor:
    """Round to the smallest multiples, `lowest` to `highest`, that reach both ends."""
    x = at_least_float32(x)
    low, high = torch.as_tensor(low).to(x), torch.as_tensor(high).to(x)
    limit = torch.finfo(x.dtype).max
    from_low = torch.where(lowest * low > 0, torch.div(lowest, low), limit)
    scale = torch.where(highest * high > 0, torch.div(highest, high), limit).minimum(
        from_low
    )
    levels = (x * scale).clamp(lowest, highest) if clamp else x * scale
    return ((levels + 0.5).floor() if half_up else levels.round()) / scale
