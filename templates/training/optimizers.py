"""TensorFlow's optimisers, where those of torch.optim take other steps."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor


class TensorFlowAdam(torch.optim.AdamW):
    """Adam that adds epsilon before the bias correction, where PyTorch adds it after."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        betas: tuple[float, float],
        epsilon: float,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, weight_decay=weight_decay, amsgrad=amsgrad)
        for group in (self.defaults, *self.param_groups):
            group.setdefault("epsilon", epsilon)

    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            states = (self.state.get(p, {}) for p in group["params"])
            made = max((float(state.get("step", 0)) for state in states), default=0)
            correction = 1 - group["betas"][1] ** (made + 1)
            group["eps"] = group["epsilon"] / math.sqrt(correction)
        return super().step(closure)


class ParameterwiseOptimizer(torch.optim.Optimizer):
    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for p in group["params"]:
                    if p.grad is not None:
                        p.sub_(self.descent(p.grad, self.state[p], group))
        return loss

    def descent(
        self, grad: Tensor, state: dict[str, Tensor], group: Mapping[str, Any]
    ) -> Tensor:
        raise NotImplementedError


def optimizer_slot(
    state: dict[str, Tensor], name: str, like: Tensor, fill: float = 0.0
) -> Tensor:
    if name not in state:
        state[name] = torch.full_like(like, fill)
    return state[name]


class KerasSGD(ParameterwiseOptimizer):
    """SGD whose velocity includes the learning rate, so a new rate takes hold gradually."""

    def __init__(
        self, params: Iterable[Any], lr: float, momentum: float, nesterov: bool = False
    ) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "nesterov": nesterov})

    def descent(
        self, grad: Tensor, state: dict[str, Tensor], group: Mapping[str, Any]
    ) -> Tensor:
        velocity = optimizer_slot(state, "velocity", grad)
        velocity.mul_(group["momentum"]).sub_(grad, alpha=group["lr"])
        if group["nesterov"]:
            return group["lr"] * grad - group["momentum"] * velocity
        return -velocity


class TensorFlowRMSprop(ParameterwiseOptimizer):
    """RMSProp with epsilon under the root, and the learning rate in the velocity."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        rho: float,
        epsilon: float,
        momentum: float = 0.0,
        centered: bool = False,
        initial_square: float = 0.0,
    ) -> None:
        super().__init__(
            params, {"lr": lr, "rho": rho, "epsilon": epsilon, "momentum": momentum}
        )
        self.centered, self.initial_square = centered, initial_square
        self.initial_slots = {"mean_square": initial_square}

    def descent(
        self, grad: Tensor, state: dict[str, Tensor], group: Mapping[str, Any]
    ) -> Tensor:
        variance = optimizer_slot(state, "mean_square", grad, self.initial_square)
        variance.lerp_(grad.square(), 1 - group["rho"])
        if self.centered:
            mean = optimizer_slot(state, "mean_gradient", grad)
            variance = variance - mean.lerp_(grad, 1 - group["rho"]).square()
        change = group["lr"] * grad * (variance + group["epsilon"]).rsqrt()
        if not group["momentum"]:
            return change
        return (
            optimizer_slot(state, "velocity", grad).mul_(group["momentum"]).add_(change)
        )


class FormulaOptimizer(torch.optim.Optimizer):
    """Runs `updated` on each parameter. Its settings are that function's keywords."""

    # What each slot begins as. None stands for a copy of the parameter.
    initial_slots: ClassVar[Mapping[str, float | None]] = {}
    updated: Callable[..., Any]

    def __init__(
        self, params: Iterable[Any], lookups: Any = None, **settings: float
    ) -> None:
        super().__init__(params, settings)
        self.settings, self.lookups = list(settings), lookups
        self.orders: dict[Tensor, Tensor] = {}
        self.offsets: dict[Tensor, Tensor] = {}

    def unfold(self, p: Tensor, blocks: list[float]) -> None:
        """Have `updated` see a parameter less what is folded into each of its blocks."""
        self.offsets[p] = (
            p.new_tensor(blocks).repeat_interleave(p.numel() // len(blocks)).view_as(p)
        )

    def arrange(self, p: Tensor, view: Callable[[Tensor], Tensor]) -> None:
        """Have `updated` see a parameter, its gradient and its slots through `view`."""
        self.orders[p] = view(torch.arange(p.numel(), device=p.device).view_as(p))

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for p in (p for p in group["params"] if p.grad is not None):
                self.move(p, {name: group[name] for name in self.settings})
        return loss

    @torch.no_grad()
    def move(self, p: Any, settings: dict[str, Any]) -> None:
        state, order = self.state[p], self.orders.get(p)
        if p in self.offsets:
            p -= self.offsets[p]
        for name, fill in self.initial_slots.items():
            if name not in state:
                state[name] = p.clone() if fill is None else torch.full_like(p, fill)
        slots = [state[name] for name in self.initial_slots]
        given = [x if order is None else x.take(order) for x in (p, p.grad, *slots)]
        taken = inspect.signature(self.updated).parameters if self.lookups else ()
        rows = {
            n: getattr(self.lookups, n)(p) for n in ("used", "squares") if n in taken
        }
        new = self.updated(*given, **settings, **rows)
        # A result may be one of the old tensors, which is about to change.
        news = [each.clone() for each in new] if slots else [new]
        for old, each in zip([p, *slots], news):
            if order is None:
                old.copy_(each)
            else:
                old.put_(order, each)
        if p in self.offsets:
            p += self.offsets[p]
