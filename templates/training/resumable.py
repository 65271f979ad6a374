"""What every generated Trainer shares."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn


def slots_key(attribute: str) -> str:
    return "slots" if attribute == "optimizer" else f"{attribute}_slots"


class Resumable:
    """Saves each optimiser's state by parameter name. Its settings stay in the code."""

    optimizer: torch.optim.Optimizer
    kept: tuple[str, ...] = ()  # further attributes to save

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        is_wrapped = isinstance(model, nn.parallel.DistributedDataParallel)
        self.net: nn.Module = model.get_submodule("module") if is_wrapped else model
        self.global_step = 0

    def state_dict(self) -> dict[str, Any]:
        saved: dict[str, Any] = {"global_step": self.global_step}
        tensors = [*self.net.named_parameters(), *self.net.named_buffers()]
        for name, held in vars(self).items():
            if isinstance(held, torch.optim.Optimizer):
                state = held.state
                saved[slots_key(name)] = {k: state[p] for k, p in tensors if p in state}
            elif name in self.kept:
                saved[name] = held.state_dict() if hasattr(held, "state_dict") else held
        return saved

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Whatever `saved` does not name keeps the state that it has."""
        self.global_step = saved["global_step"]
        tensors = self.net.state_dict(keep_vars=True)
        for name, held in vars(self).items():
            if isinstance(held, torch.optim.Optimizer):
                named = saved.get(slots_key(name), {})
                slots = {tensors[key]: own for key, own in named.items()}
                state = held.state_dict()
                trained = (p for group in held.param_groups for p in group["params"])
                for index, p in enumerate(trained):
                    if p in slots:
                        state["state"][index] = copy.deepcopy(slots[p])
                held.load_state_dict(state)
            elif name in self.kept and name in saved:
                if hasattr(held, "load_state_dict"):
                    held.load_state_dict(saved[name])
                else:
                    setattr(self, name, saved[name])
