"""The steps of Keras' optimisers on an embedding, whose gradient has a row for each lookup."""

from typing import Any

import torch
from tf2torch.templates.training.optimizers import optimizer_slot


def square_each_lookup(
    lookups: Any, optimizer: torch.optim.Optimizer, slot: str, share: float
) -> None:
    """Keras 3 squares each lookup's gradient, where the optimiser will square their sum.

    This adds the difference to the slot, at the share that it has after the slot's decay.
    """
    for p, rows in lookups.rows.items():
        state = optimizer.state[p]
        if not state and isinstance(optimizer, torch.optim.Adam | torch.optim.NAdam):
            # These make all their state at once, and only if they find none.
            state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(p))
            if isinstance(optimizer, torch.optim.NAdam):
                state["mu_product"] = torch.ones(())
            elif optimizer.defaults["amsgrad"]:
                state["max_exp_avg_sq"] = torch.zeros_like(p)
        excess = lookups.summed(p, rows * rows) - lookups.summed(p, rows).square()
        optimizer_slot(state, slot, p.detach()).add_(excess, alpha=share)


def step_used_rows(lookups: Any, optimizer: torch.optim.Optimizer) -> None:
    """The legacy Nadam decays the slots of every row, and moves only the rows in use."""
    before = {p: p.detach().clone() for p in lookups.tables}
    optimizer.step()
    for p, old in before.items():
        p.detach().copy_(p.detach().where(lookups.used(p), old))


def measure_each_lookup(lookups: Any, optimizer: torch.optim.Optimizer) -> None:
    """Keras 3's Adamax sums the sizes of the lookups' gradients, which no signs cancel."""
    for p, rows in lookups.rows.items():
        most = optimizer_slot(optimizer.state[p], "exp_inf", p.detach())
        most.clamp_(min=lookups.summed(p, rows.abs()) / optimizer.defaults["betas"][1])


def adadelta_by_lookup(lookups: Any, optimizer: torch.optim.Optimizer) -> None:
    """Take Adadelta's step as Keras 3 does, with both squares taken lookup by lookup."""
    rho, eps, pending = optimizer.defaults["rho"], optimizer.defaults["eps"], []
    for p, rows in lookups.rows.items():
        state = optimizer.state[p]
        state.setdefault("step", torch.zeros(()))
        excess = lookups.summed(p, rows * rows) - lookups.summed(p, rows).square()
        optimizer_slot(state, "square_avg", excess).add_(excess, alpha=(1 - rho) / rho)
        pending.append(
            (state, excess * (optimizer_slot(state, "acc_delta", excess) + eps))
        )
    optimizer.step()
    for state, excess in pending:
        state["acc_delta"].addcdiv_(excess, state["square_avg"] + eps, value=1 - rho)
