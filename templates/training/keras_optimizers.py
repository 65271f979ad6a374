"""Keras' optimisers that torch.optim lacks, or has with other arithmetic."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from tf2torch.templates.training.optimizers import (
    optimizer_slot,
)
from torch import Tensor


class KerasOptimizer(torch.optim.Optimizer):
    """Counts each parameter's steps, and passes `change` its settings by name."""

    def __init__(self, params: Iterable[Any], lr: float, **settings: Any) -> None:
        super().__init__(params, {"lr": lr, **settings})

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for p in group["params"]:
                    if p.grad is not None:
                        state = self.state[p]
                        state["step"] = state.get("step", torch.zeros(())) + 1
                        p.sub_(self.change(p, p.grad, state, group))
        return loss

    def change(
        self,
        p: Tensor,
        grad: Tensor,
        state: dict[str, Tensor],
        group: Mapping[str, Any],
    ) -> Tensor:
        raise NotImplementedError


def adam_moments(
    grad: Tensor, state: dict[str, Tensor], betas: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    """Update the means of the gradient and of its square, and correct their bias."""
    mean = optimizer_slot(state, "exp_avg", grad).lerp_(grad, 1 - betas[0])
    square = optimizer_slot(state, "exp_avg_sq", grad).lerp_(grad * grad, 1 - betas[1])
    step = float(state["step"])
    return mean / (1 - betas[0] ** step), square / (1 - betas[1] ** step)


class KerasAdamax(KerasOptimizer):
    """Adamax that adds epsilon to the running maximum, and not to each gradient."""

    def change(
        self,
        p: Tensor,
        grad: Tensor,
        state: dict[str, Tensor],
        group: Mapping[str, Any],
    ) -> Tensor:
        beta1, beta2 = group["betas"]
        mean = optimizer_slot(state, "exp_avg", grad).lerp_(grad, 1 - beta1)
        most = optimizer_slot(state, "exp_inf", grad)
        most.copy_(torch.maximum(beta2 * most, grad.abs()))
        rate: float = group["lr"] / (1 - beta1 ** float(state["step"]))
        return mean / most.add(group["epsilon"]) * rate


class Lion(KerasOptimizer):
    """Moves each element by the rate, against the sign of its recent gradients."""

    def change(
        self,
        p: Tensor,
        grad: Tensor,
        state: dict[str, Tensor],
        group: Mapping[str, Any],
    ) -> Tensor:
        mean = optimizer_slot(state, "exp_avg", grad)
        direction = mean.lerp(grad, 1 - group["betas"][0]).sign()
        mean.lerp_(grad, 1 - group["betas"][1])
        return direction.mul_(group["lr"])


class Lamb(KerasOptimizer):
    """Adam, with each step scaled to the norm of its parameter."""

    def change(
        self,
        p: Tensor,
        grad: Tensor,
        state: dict[str, Tensor],
        group: Mapping[str, Any],
    ) -> Tensor:
        mean, square = adam_moments(grad, state, group["betas"])
        update = mean / square.sqrt().add(group["epsilon"])
        size, length = torch.linalg.vector_norm(p), torch.linalg.vector_norm(update)
        trust = torch.where((size > 0) & (length > 0), size / length, 1)
        return update.mul_(group["lr"] * trust)


class Ftrl(KerasOptimizer):
    """Follow the regularised leader, which computes each weight from its two slots."""

    def change(
        self,
        p: Tensor,
        grad: Tensor,
        state: dict[str, Tensor],
        group: Mapping[str, Any],
    ) -> Tensor:
        total = optimizer_slot(state, "sum", grad, group["initial_sum"])
        before = total.pow(-group["lr_power"]) / group["lr"]
        after = total.addcmul_(grad, grad).pow(-group["lr_power"]) / group["lr"]
        linear = optimizer_slot(state, "linear", grad)
        linear += grad + (2 * group["l2_shrinkage"] - (after - before)) * p
        quadratic = after + 2 * group["l2"] + group["beta"] / group["lr"]
        return p.sub((linear.clamp(-group["l1"], group["l1"]) - linear) / quadratic)


class KerasAdafactor(KerasOptimizer):
    """Adafactor, with a kernel's mean square factored into its inputs and its outputs."""

    def change(
        self,
        p: Tensor,
        grad: Tensor,
        state: dict[str, Tensor],
        group: Mapping[str, Any],
    ) -> Tensor:
        step = float(state["step"])
        share, square = step ** group["beta2_decay"], grad * grad + group["epsilons"][0]
        variance = optimizer_slot(state, "variance", grad)
        if p.ndim < 2:
            variance.lerp_(square, share)
        else:  # each factor is a mean of their product
            rows, columns = (
                variance.mean(dim, keepdim=True).lerp(
                    square.mean(dim, keepdim=True), share
                )
                for dim in (0, 1)
            )
            variance.copy_(rows / rows.mean(1, keepdim=True) * columns)
        update = grad * variance.rsqrt()
        update /= (update.square().mean().sqrt() / group["clip_threshold"]).clamp(min=1)
        size = p.square().mean().sqrt().clamp(min=group["epsilons"][1])
        return update.mul_(size * min(group["lr"], step**-0.5))


class KerasMuon(KerasOptimizer):
    """Orthogonalises the momentum of matrices. Groups with `use_adam` take Adam's steps."""

    def change(
        self,
        p: Tensor,
        grad: Tensor,
        state: dict[str, Tensor],
        group: Mapping[str, Any],
    ) -> Tensor:
        if group.get("use_adam"):
            mean, square = adam_moments(grad, state, group["betas"])
            correction = math.sqrt(1 - group["betas"][1] ** float(state["step"]))
            update = mean / square.sqrt().add(group["epsilon"] / correction)
            return update.mul_(group["lr"] * group["adam_lr_ratio"])
        x = optimizer_slot(state, "exp_avg", grad).mul_(group["momentum"]).add_(grad)
        if group["nesterov"]:
            x = grad + group["momentum"] * x
        is_tall = p.shape[0] > p.shape[1]
        x = (x.T if is_tall else x) / (torch.linalg.vector_norm(x) + 1e-7)
        a, b, c = group["coefficients"]
        for _ in range(group["iterations"]):
            gram = x @ x.T
            x = a * x + (b * gram + c * gram @ gram) @ x
        scale = group["rms_rate"] * math.sqrt(max(p.shape)) if group["rms_rate"] else 1
        return (x.T if is_tall else x).mul(group["lr"] * scale)


class ScheduleFreeAdam(KerasOptimizer):
    """Keeps each weight between a fast sequence `z` and the average of that sequence."""

    def change(
        self,
        p: Tensor,
        grad: Tensor,
        state: dict[str, Tensor],
        group: Mapping[str, Any],
    ) -> Tensor:
        step, (beta1, beta2) = float(state["step"]), group["betas"]
        rate = group["lr"] * min(step / (group["warmup_steps"] or 1), 1)
        square = optimizer_slot(state, "exp_avg_sq", grad).lerp_(grad * grad, 1 - beta2)
        z = state.setdefault("z", p.clone())
        z -= rate * grad / ((square / (1 - beta2**step)).sqrt() + group["epsilon"])
        average = ((p - (1 - beta1) * z) / beta1).lerp(z, 1 / step)
        return p - z.lerp(average, beta1)
