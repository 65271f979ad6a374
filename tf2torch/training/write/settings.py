"""Print, inside a step, the numbers that it hands to its optimisers."""

from __future__ import annotations

from collections.abc import Sequence

from tf2torch.contracts.record import Port
from tf2torch.tfgraph.nodes import Tensor
from tf2torch.training.read.optimizers import Argument, Rate
from tf2torch.training.write.loss_code import Network
from tf2torch.training.write.shared import Shared

_MEASURES = {
    "norm": "nn.utils.get_total_norm({} for {}).item()",
    "finite": "all({}.isfinite().all() for {})",
}


class Settings:
    def __init__(self, shared: Shared, network: Network, batch: Sequence[Port]) -> None:
        self.shared, self.network = shared, network
        self.lookups = ""  # the attribute that holds the rows of sparse gradients
        self.batch = {port.graph_tensor: port for port in batch}
        self.fed: dict[str, Port] = {}  # the further arguments that this needs
        # The lines that measure the gradients, before any clipping and after it.
        self.measures: dict[bool, list[str]] = {True: [], False: []}
        self._measured: dict[Argument, str] = {}

    def text(self, rate: float | Rate, name: str, verb: str = "scheduled") -> str:
        if not isinstance(rate, Rate) or rate.constant is not None:
            return repr(rate.constant if isinstance(rate, Rate) else rate)
        if not rate.lines:
            (only,) = rate.arguments
            return self._argument(only, "learning_rate" if name == "lr" else only.name)
        function = self.shared.function(
            rate, f"{verb}_{'rate' if name == 'lr' else name}"
        )
        return f"{function}({', '.join(self._argument(a, a.name) for a in rate.arguments)})"

    def _argument(self, argument: Argument, name: str) -> str:
        if argument.kind == "step":
            return "self.global_step"
        if argument.kind in _MEASURES:
            if argument not in self._measured:
                self._measured[argument] = local = self.network.names.claim(name)
                listed = self.shared.listed(argument.sources, "measured")
                every = "p.grad", f"p in {listed} if p.grad is not None"
                if self.lookups and argument.is_early:
                    every = "g", f"p in {listed} for g in {self.lookups}.parts(p)"
                measure = _MEASURES[argument.kind].format(*every)
                self.measures[argument.is_early].append(f"{local} = {measure}")
            return self._measured[argument]
        source, *dtype = argument.sources
        if argument.kind == "kept":
            return self.shared.parameters.numbers[source]
        if source in self.batch:
            return f"float({self.batch[source].name})"
        name = self.network.argument(Tensor.parse(source), name)
        self.shared.fed.add(name)
        return self.fed.setdefault(
            source, Port(name, source, source, None, dtype[0], [])
        ).name
