"""Draws from distributions whose parameters are tensors."""

import math

import torch
from torch import Tensor


def draw_gamma(shape: Tensor) -> Tensor:
    """At scale 1. As in TensorFlow, the gradient reaches the shape parameter."""
    return torch.distributions.Gamma(shape, torch.ones_like(shape)).rsample()


def draw_truncated_normal(
    mean: Tensor, std: Tensor, low: Tensor, high: Tensor
) -> Tensor:
    """By the inverse of the distribution function, on the side where that is precise."""
    side = torch.where(low + high > 2 * mean, -1, 1)
    a, b = ((side * (end - mean) / std).double() for end in (low, high))
    a, b = torch.special.log_ndtr(a).exp(), torch.special.log_ndtr(b).exp()
    normal: Tensor = torch.special.ndtri(a.lerp(b, torch.rand_like(a)))
    return (mean + std * side * normal.to(mean.dtype)).clamp(low, high).detach()


def log_uniform_chances(classes: int) -> Tensor:
    """Those of Zipf's law, for a vocabulary with its commonest words first."""
    return torch.arange(1, classes + 2).double().log().diff() / math.log1p(classes)


def sample_candidates(
    true_classes: Tensor, chances: Tensor, count: int, unique: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Draw classes. Also gives how often the true and the drawn ones were to be expected."""
    chances = chances.double() / chances.double().sum()
    if unique:
        # Draws that go on until `count` differ are a race: when does each class first come?
        waits = torch.empty_like(chances).exponential_() / chances
        times, drawn = waits.topk(count, largest=False)
        repeats = torch.poisson(chances[drawn] @ (times[-1] - times)).item()
    else:
        drawn, repeats = torch.multinomial(chances, count, replacement=True), 0
    expected = 1 - (1 - chances) ** (count + repeats) if repeats else count * chances
    drawn, expected = (x.to(true_classes.device) for x in (drawn, expected.float()))
    return drawn, expected[true_classes], expected[drawn]


def accidental_hits(
    true_classes: Tensor, drawn: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The rows and the columns where a true class was drawn, and logits that rule it out."""
    is_last = ~(drawn[:, None] == drawn).triu(1).any(dim=1)
    rows, _, columns = torch.where((true_classes[..., None] == drawn) & is_last)
    least = torch.finfo(torch.float32).min
    return rows.int(), columns, torch.full_like(rows, least, dtype=torch.float32)
