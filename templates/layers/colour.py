"""Colour spaces. `dim` holds the three channels, and a hue runs from 0 to 1."""

import torch
from torch import Tensor


def rgb_to_hsv(x: Tensor, dim: int) -> Tensor:
    red, green, blue = x.unbind(dim)
    value = x.amax(dim)
    spread = value - x.amin(dim)
    saturation = torch.where(value > 0, spread / torch.where(value > 0, value, 1), 0)
    unit = torch.where(spread > 0, spread, 1)
    hue = torch.where(green == value, (blue - red) / unit + 2, (red - green) / unit + 4)
    hue = torch.where(red == value, (green - blue) / unit, hue) / 6
    return torch.stack([torch.where(hue < 0, hue + 1, hue), saturation, value], dim)


def colour_of_hue(hue: Tensor, low: Tensor, high: Tensor, dim: int) -> Tensor:
    """Red, green and blue, of which the least is `low` and the greatest `high`."""
    sixths = hue * 6
    ramps = (sixths - 3).abs() - 1, 2 - (sixths - 2).abs(), 2 - (sixths - 4).abs()
    return torch.stack([low + (high - low) * ramp.clamp(0, 1) for ramp in ramps], dim)


def hsv_to_rgb(x: Tensor, dim: int) -> Tensor:
    hue, saturation, value = x.unbind(dim)
    return colour_of_hue(hue, value * (1 - saturation), value, dim)


def adjust_hue(x: Tensor, shift: Tensor, dim: int) -> Tensor:
    hue, _, value = rgb_to_hsv(x, dim).unbind(dim)
    return colour_of_hue((hue + shift) % 1, x.amin(dim), value, dim).to(x.dtype)


def adjust_saturation(x: Tensor, factor: Tensor, dim: int) -> Tensor:
    hue, saturation, value = rgb_to_hsv(x, dim).unbind(dim)
    low = value * (1 - (saturation * factor).clamp(0, 1))
    return colour_of_hue(hue, low, value, dim).to(x.dtype)
