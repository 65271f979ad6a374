"""What the variables of a training graph hold, and what they began as."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from tf2torch.contracts.errors import Refusal
from tf2torch.frontend.lifter import Subject
from tf2torch.ir.dtypes import python_number
from tf2torch.training.read.initialisers import graph_initialisers


class Saved:
    """Each method takes a variable's node."""

    def __init__(self, subject: Subject) -> None:
        self.model, self.nodes = subject.model, subject.nodes
        self.initialisers = graph_initialisers(subject.nodes)

    def array(self, name: str) -> NDArray[Any] | None:
        variable, weights = self.model.variables[name], self.model.weights
        if not (variable.stored and weights):
            return None
        return weights[variable.key]

    def initial(self, name: str) -> float | None:
        found = self.initialisers.get(name)
        return found.shift if found and found.kind == "constant" else None

    def initial_slot(self, name: str) -> float | None:
        """None for a copy of its weight. A traced step has no initialisers to tell."""
        if name in self.initialisers or f"{name}/Assign" in self.nodes:
            return self.initial(name)
        saved = self.array(name)
        is_fresh = saved is not None and saved.size > 1 and saved.min() == saved.max()
        return python_number(saved.flat[0]) if saved is not None and is_fresh else 0.0

    def number(self, name: str) -> float:
        saved = self.array(name)
        number = self.initial(name) if saved is None else python_number(saved.flat[0])
        if number is None:
            raise Refusal(
                f"The optimiser reads {name!r}, which the weights do not hold. Give a "
                "full checkpoint with --checkpoint, or convert without --training."
            )
        return number
