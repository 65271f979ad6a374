"""What Keras does in a training step, besides the loss function and the optimiser."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from tf2torch.templates.training.optimizers import optimizer_slot
from torch import Tensor


def weighted(losses: Tensor, weight: Tensor | None) -> Tensor:
    """`weight` has a number for each sample, or for each position in each sample."""
    if weight is None:
        return losses
    weight = weight.to(losses.dtype).flatten(min(weight.ndim, losses.ndim) - 1)
    return losses * weight.reshape(*weight.shape, *[1] * (losses.ndim - weight.ndim))


def weighted_among_nonzero(losses: Tensor, weight: Tensor | None) -> Tensor:
    """Early Keras leaves the samples of weight 0 out of the mean."""
    if weight is None:
        return losses
    return weighted(losses, weight / (weight != 0).float().mean())


def weight_of_each(losses: Tensor, weight: Tensor | None) -> Tensor:
    return weighted(torch.ones_like(losses), weight)


def decay_(parameters: Iterable[Tensor], share: float) -> None:
    for p in parameters:
        if p.grad is not None:
            p.detach().mul_(1 - share)


def limit_norm_(
    p: Tensor, dim: tuple[int, ...], low: float, high: float, rate: float = 1.0
) -> None:
    """Bring each norm over `dim` between the limits or, with `rate`, part of the way."""
    norms = (
        p.detach().square().sum(dim, keepdim=True).sqrt() if dim else p.detach().abs()
    )
    p.detach().mul_(norms.lerp(norms.clamp(low, high), rate) / (norms + 1e-7))


class LossScaler:
    """Scales the loss, so that small gradients survive float16."""

    def __init__(self, scale: float, growth_steps: int, least: float = 0.0) -> None:
        self.scale, self.growth_steps, self.least = scale, growth_steps, least
        self.good_steps = 0

    def unscale(self, parameters: Iterable[Tensor]) -> bool:
        """Divide the gradients by the scale, adjust it, and say whether they are finite."""
        grads = [p.grad.div_(self.scale) for p in parameters if p.grad is not None]
        if not math.isfinite(torch.stack([grad.abs().max() for grad in grads]).max()):
            self.scale, self.good_steps = max(self.scale / 2, self.least), 0
            return False
        self.good_steps += 1
        if self.good_steps >= self.growth_steps:
            self.scale, self.good_steps = self.scale * 2, 0
        return True

    def state_dict(self) -> dict[str, float]:
        return {"scale": self.scale, "good_steps": self.good_steps}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self.scale, self.good_steps = saved["scale"], saved["good_steps"]


def count_skipped_step(optimizer: torch.optim.Optimizer) -> None:
    """Keras 2 counts a step that overflowed, as Adam's bias correction shows."""
    for state in optimizer.state.values():
        if "step" in state:
            state["step"] += 1


class Accumulator(torch.optim.Optimizer):
    """Sums the gradients of several batches."""

    def __init__(self, params: Iterable[Any], batches: int) -> None:
        super().__init__(params, {})
        self.batches = batches

    def is_full_at(self, step: int) -> bool:
        """Add this step's gradients. After the last batch, replace them with the mean."""
        is_full = (step + 1) % self.batches == 0
        for p in self.param_groups[0]["params"]:
            if p.grad is not None:
                total = optimizer_slot(self.state[p], "total", p.grad).add_(p.grad)
                if is_full:
                    p.grad = total / self.batches
                    total.zero_()
        return is_full


class WeightAverages(torch.optim.Optimizer):
    """A moving average of each weight, which `fit` copies into the model at its end."""

    def __init__(self, params: Iterable[Any], momentum: float) -> None:
        super().__init__(params, {"momentum": momentum})
        for p in self.param_groups[0]["params"]:
            self.state[p]["average"] = p.detach().clone()

    def update(self, restart: bool = False) -> None:
        share = 1 if restart else 1 - self.defaults["momentum"]
        for p, state in self.state.items():
            state["average"].lerp_(p.detach(), share)

    def copy_to_model(self) -> None:
        for p, state in self.state.items():
            p.detach().copy_(state["average"])
