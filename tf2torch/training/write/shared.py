"""What the steps of one Trainer have in common: its attributes, and its file's functions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.record import Port, Record
from tf2torch.emit.definitions import definitions
from tf2torch.emit.names import global_names
from tf2torch.emit.printer import literal
from tf2torch.ir.weights import Weight
from tf2torch.modules.names import Namespace
from tf2torch.tfgraph.nodes import Tensor
from tf2torch.training.read.optimizers import NO_RATE, Optimizer, Rate
from tf2torch.training.read.steps import Kept, Plan
from tf2torch.training.write.parameters import (
    Parameters,
    folded_blocks,
    only_moves,
    view_calls,
)

_LOCALS = ("loss", "group", "p", "scheduled_rate")


class Shared:
    def __init__(self, plan: Plan, record: Record, parameters: Parameters) -> None:
        self.record, self.parameters = record, parameters
        self.is_several = len(plan.steps) > 1
        # Keras lists every trainable weight, and passes over those that no loss uses.
        self.needs_all = any(step.trained for step in plan.steps)
        self.optimizers: dict[str, Optimizer] = {}  # by attribute
        self.kept: dict[str, Kept] = {}
        self.setup: list[str] = []  # of the constructor
        self.definitions: list[str] = []  # the lines before the class
        self.arguments: dict[Tensor, str] = {}  # besides the module's
        self.steps: dict[str, Sequence[Port]] = {}  # each method's required arguments
        self.fed: set[str] = set()  # the arguments that are Python numbers
        self._defined: dict[object, str] = {}
        self._globals = Namespace()
        for key, number in plan.numbers.items():
            name = number.name
            if (
                name != "global_step"
                or "self.global_step" in parameters.numbers.values()
            ):
                name = parameters.attribute(name)
                self.setup.append(f"self.{name} = {literal(number.initial)}")
                self.kept[name] = Kept(plain=number.saved)
            parameters.numbers[key] = f"self.{name}"

    def is_number(self, port: Port) -> bool:
        return port.name in self.fed

    def local_names(self) -> Namespace:
        inputs = [port.name for port in self.record.inputs]
        inputs += [
            name for name, d in definitions().items() if ".training." in d.module
        ]
        return Namespace({*global_names(), *_LOCALS, *inputs, *self.arguments.values()})

    def listed(self, variables: Iterable[str], name: str) -> str:
        """The attribute that lists the parameters that hold these variables."""
        keys = []
        for key in variables:
            entries = self.parameters.of_variable(key)
            if (self.needs_all and not entries) or not all(
                e.trainable for e in entries
            ):
                raise Refusal(
                    f"The optimiser updates {key!r}, which is no trainable parameter of the "
                    "module. Name the loss that it minimises with --loss, or leave --training out."
                )
            keys += [entry.key for entry in entries]
        if not keys:
            raise Refusal(
                "The model has no trainable weight. Convert without --training."
            )
        return self.parameters.listed(keys, name)

    def function(self, rate: Rate, name: str) -> str:
        """The name of a function that the file defines for a setting."""
        if rate not in self._defined:
            self._defined[rate] = name = self._globals.claim(name)
            kinds = {"step": "int", "finite": "bool"}
            declared = (
                f"{a.name}: {kinds.get(a.kind, 'float')}" for a in rate.arguments
            )
            self._define(f"def {name}({', '.join(declared)}) -> float:", rate.lines)
        return self._defined[rate]

    def optimizer(
        self, optimizer: Optimizer, prefix: str, lookups: str
    ) -> tuple[str, list[str]]:
        """Its attribute, and the lines that make it unless another step has."""
        for name, made in self.optimizers.items():
            if made is optimizer or made.slot_nodes & optimizer.slot_nodes:
                return name, []
        self._check(optimizer)
        algorithm, kind = optimizer.algorithm, optimizer.algorithm.kind
        if body := algorithm.definition:
            if body not in self._defined:
                self._defined[body] = self._globals.claim(kind)
                self._define(f"class {self._defined[body]}(FormulaOptimizer):", body)
            kind = self._defined[body]
        rate = (
            {} if algorithm.rate == NO_RATE else {"lr": algorithm.rate.constant or 0.0}
        )
        settings = {
            **rate,
            **algorithm.arguments,
            **dict.fromkeys(algorithm.scheduled, 0.0),
        }
        listed = [f"{key}={literal(value)}" for key, value in settings.items()]
        listed[:0] = [lookups] * algorithm.takes_lookups
        name = self.parameters.attribute(f"{prefix}optimizer")
        self.optimizers[name] = optimizer
        line = f"self.{name} = {kind}({', '.join([self._groups(optimizer), *listed])})"
        return name, [line, *self._views(name, optimizer)]

    def _views(self, attribute: str, optimizer: Optimizer) -> Iterator[str]:
        """The lines that show an update each parameter as its variable was."""
        for key in optimizer.variables:
            for entry in self.parameters.of_variable(key):
                weight, held = entry.weight, self.parameters.one(entry.key)
                if optimizer.needs_axes and (calls := view_calls(entry, weight.base)):
                    yield f"self.{attribute}.arrange({held}, lambda p: p{calls})"
                if key in optimizer.needs_values and not only_moves(weight):
                    yield f"self.{attribute}.unfold({held}, {folded_blocks(weight)})"

    def _define(self, header: str, lines: Iterable[str]) -> None:
        self.definitions += [header, *(f"    {line}" for line in lines)]

    def _groups(self, optimizer: Optimizer) -> str:
        held = self.parameters.of_variable
        groups = [group for group in optimizer.groups if any(map(held, group[0]))]
        grouped = {key for keys, _ in groups for key in keys}
        rest = [key for key in optimizer.variables if key not in grouped]
        if not groups:
            return self.listed(rest, "trained")
        groups[:0] = [(rest, {})] * any(map(held, rest))
        return f"[{', '.join(self._group(*group) for group in groups)}]"

    def _group(self, keys: Iterable[str], settings: Mapping[str, Any]) -> str:
        is_undecayed = dict(settings) == {"weight_decay": 0}
        items = [
            f"'params': {self.listed(keys, 'undecayed' if is_undecayed else 'group')}"
        ]
        items += [f"{name!r}: {literal(value)}" for name, value in settings.items()]
        return f"{{{', '.join(items)}}}"

    def _check(self, optimizer: Optimizer) -> None:
        for key in optimizer.variables:
            entries = self.parameters.of_variable(key)
            for entry in entries:
                if fault := _fault(optimizer, key, entry.weight, len(entries)):
                    raise Refusal(
                        f"The parameter {entry.key} {fault}. Convert without --training."
                    )


def _fault(optimizer: Optimizer, key: str, weight: Weight, parts: int) -> str | None:
    """Why one of a variable's parameters is not what the update takes it for."""
    sources = {source.arguments[0] for source in weight.sources if source.trainable}
    groups = (optimizer.variables, *(keys for keys, _ in optimizer.groups))
    if len(sources) > 1 and any(
        sources.intersection(g) and sources.difference(g) for g in groups
    ):
        return "joins variables that are updated differently"
    if key in optimizer.needs_values and not (
        only_moves(weight) or folded_blocks(weight)
    ):
        return "has a constant folded into it, which the update would also act on"
    if optimizer.needs_whole and parts + len(sources) > 2:
        return "is not one whole variable, whose norm the update takes"
    if optimizer.needs_axes and (parts > 1 or weight.base.step != "variable"):
        return "is not one whole variable, along whose axes the update works"
    return None
