"""What a Trainer's `loss` method is made from, and the form in which it is handed over."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tf2torch.contracts.record import Port
from tf2torch.emit.names import global_names
from tf2torch.modules.names import Namespace
from tf2torch.training.write.parameters import Parameters


@dataclass(frozen=True)
class LossCode:
    title: str
    labels: list[Port]
    lines: list[str]
    differences: list[str]
    optional: Sequence[Port] = ()  # further arguments, which may be None


class Network:
    """The converted module, as its Trainer sees it."""

    def __init__(
        self,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        parameters: Parameters,
        freed_batch: int | None,
    ) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.parameters, self.freed_batch = parameters, freed_batch
        taken = {
            "loss",
            "group",
            "p",
            "scheduled_rate",
            *(port.name for port in inputs),
        }
        self.names = Namespace(
            global_names() | taken
        )  # of the Trainer's local variables

    def call(self, names: Sequence[str | None]) -> str:
        """The line that runs the module, with None for each result that is not needed."""
        targets = ", ".join(name or "_" for name in names)
        return f"{targets} = self.model({', '.join(port.name for port in self.inputs)})"
