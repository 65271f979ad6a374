"""What every generated Trainer shares."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn


class Resumable:
    """Saves an optimiser's state by parameter name. Its settings stay in the code."""

    optimizer: torch.optim.Optimizer

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        is_wrapped = isinstance(model, nn.parallel.DistributedDataParallel)
        self.net: nn.Module = model.get_submodule("module") if is_wrapped else model
        self.global_step = 0

    def state_dict(self) -> dict[str, Any]:
        state = self.optimizer.state
        slots = {
            name: state[p] for name, p in self.net.named_parameters() if p in state
        }
        return {"global_step": self.global_step, "slots": slots}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """A parameter that `saved` does not name keeps the state that it has."""
        slots = {
            self.net.get_parameter(name): own for name, own in saved["slots"].items()
        }
        state = self.optimizer.state_dict()
        trained = (p for group in self.optimizer.param_groups for p in group["params"])
        for index, parameter in enumerate(trained):
            if parameter in slots:
                state["state"][index] = copy.deepcopy(slots[parameter])
        self.optimizer.load_state_dict(state)
        self.global_step = saved["global_step"]
