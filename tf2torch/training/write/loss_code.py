"""What a Trainer's `loss` method is made from, and the form in which it is handed over."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tf2torch.contracts.record import Port
from tf2torch.modules.names import Namespace
from tf2torch.tfgraph.nodes import Tensor
from tf2torch.training.write.parameters import Parameters


@dataclass(frozen=True)
class LossCode:
    title: str
    labels: list[Port]
    lines: list[str]
    differences: list[str]
    optional: Sequence[Port] = ()  # further arguments, which may be None


@dataclass
class Network:
    """The converted module, as one of its Trainer's steps sees it."""

    inputs: Sequence[Port]  # those of the module that the step takes
    outputs: Sequence[Port]
    parameters: Parameters
    freed_batch: int | None
    names: Namespace  # of the step's local variables
    arguments: dict[Tensor, str]  # the names that all the steps share
    invocation: str  # the source that gives `outputs`

    def call(self, names: Sequence[str | None]) -> str:
        """The line that runs the module, with None for each result that is not needed."""
        return f"{', '.join(name or '_' for name in names)} = {self.invocation}"

    def argument(self, tensor: Tensor, name: str) -> str:
        """The name of a further argument, which is the same in each step that takes it."""
        if tensor not in self.arguments:
            self.arguments[tensor] = self.names.claim(name)
        return self.arguments[tensor]
