"""Write the methods of one train step: its loss, and the step itself."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.record import Port, Record, TrainingStep
from tf2torch.emit.printer import literal
from tf2torch.tfgraph.nodes import Tensor
from tf2torch.training.read.optimizers import Clip, Optimizer, Rate
from tf2torch.training.read.steps import Kept, TrainStep, Update
from tf2torch.training.write.loss_code import Network
from tf2torch.training.write.parameters import Parameters


@dataclass
class Shared:
    """What the steps of one Trainer have in common."""

    parameters: Parameters
    optimizers: dict[str, Optimizer] = field(default_factory=dict)  # by attribute
    kept: dict[str, Kept] = field(default_factory=dict)
    setup: list[str] = field(default_factory=list)  # of the constructor
    definitions: list[str] = field(default_factory=list)  # lines before the class


class StepWriter:
    def __init__(self, step: TrainStep, record: Record, shared: Shared) -> None:
        self.step, self.shared, self.parameters = step, shared, shared.parameters
        self.method, self.loss_method = step.method, "loss"
        self.network = Network(
            record.inputs, record.outputs, self.parameters, record.freed_batch
        )
        self.fed: dict[Tensor, Port] = {}
        variables = (key for each in step.optimizers for key in each.variables)
        self.listed = self._listed(variables, "trained")
        self.loss = step.loss(self.network)
        self.batch = [*self.network.inputs, *self.loss.labels]
        self.differences = self.loss.differences
        titles = dict.fromkeys(each.algorithm.title for each in step.optimizers)
        self.summary = f"{' and '.join(titles)} on {self.loss.title}"

        update = self._update()
        update = step.wrap(update, self.parameters) if step.wrap else update
        shared.setup += update.setup
        shared.kept |= update.kept
        self.lines = [*update.backward, *update.clipping, *update.apply, *update.after]

    @property
    def required(self) -> list[Port]:
        return [*self.batch, *self.fed.values()]

    @property
    def arguments(self) -> list[Port]:
        return [*self.required, *self.loss.optional]

    def recorded(self) -> TrainingStep:
        step, optional = self.step, list(self.loss.optional)
        return TrainingStep(
            self.method, step.loss_tensor, self.required, list(step.train_ops), optional
        )

    def _update(self) -> Update:
        passed = ", ".join(port.name for port in (*self.batch, *self.loss.optional))
        backward = [
            "self.model.zero_grad()",
            f"loss = self.{self.loss_method}({passed})",
            "loss.backward()",
        ]
        setup, clipping, apply = list[str](), list[str](), list[str]()
        for optimizer in self.step.optimizers:
            name = self.parameters.attribute("optimizer")
            self.shared.optimizers[name] = optimizer
            setup += self._construction(name, optimizer)
            for clip in optimizer.clips:
                clipping += self._clipping(clip, optimizer)
            if (rate := optimizer.algorithm.rate).constant is None:
                apply.append(f"for group in self.{name}.param_groups:")
                apply.append(f"    group['lr'] = {self._rate(rate)}")
            apply.append(f"self.{name}.step()")
        after = ["self.global_step += 1"]
        return Update(self.listed, setup, backward, clipping, apply, after)

    def _listed(self, variables: Iterable[str], name: str) -> str:
        """The attribute that lists the parameters that hold these variables."""
        keys = []
        for key in variables:
            entries = self.parameters.of_variable(key)
            # Keras lists every trainable weight, and passes over those that no loss uses.
            is_missing = self.step.train_ops and not entries
            if is_missing or not all(entry.trainable for entry in entries):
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

    def _construction(self, name: str, optimizer: Optimizer) -> list[str]:
        algorithm, rest = optimizer.algorithm, dict.fromkeys(optimizer.variables)
        groups: list[tuple[Iterable[str], Mapping[str, Any]]] = []
        for keys, settings in optimizer.groups:
            if any(map(self.parameters.of_variable, keys)):
                groups.append((keys, settings))
                rest = {key: None for key in rest if key not in keys}
        if not groups:
            trained = self._listed(rest, "trained")
        else:
            groups[:0] = [(rest, {})] * any(map(self.parameters.of_variable, rest))
            trained = f"[{', '.join(self._group(*group) for group in groups)}]"
        arguments = {"lr": algorithm.rate.constant or 0.0, **algorithm.arguments}
        listed = ", ".join(f"{k}={literal(value)}" for k, value in arguments.items())
        lines = [f"self.{name} = {algorithm.kind}({trained}, {listed})"]
        if algorithm.rate.constant is None:
            lines.insert(0, f"# `{self.method}` sets the learning rate.")
        return lines

    def _group(self, keys: Iterable[str], settings: Mapping[str, Any]) -> str:
        items = [f"'params': {self._listed(keys, 'group')}"]
        items += [f"{name!r}: {literal(value)}" for name, value in settings.items()]
        return f"{{{', '.join(items)}}}"

    def _rate(self, rate: Rate) -> str:
        names = [
            self._fed(tensor, name if rate.lines else "learning_rate")
            for name, tensor in rate.fed
        ]
        if not rate.lines:
            return names[0]
        declared = ", ".join(["step: int", *(f"{name}: float" for name, _ in rate.fed)])
        function = self.parameters.attribute("scheduled_rate")
        self.shared.definitions.append(f"def {function}({declared}) -> float:")
        self.shared.definitions += [f"    {line}" for line in rate.lines]
        return f"{function}({', '.join(['self.global_step', *names])})"

    def _fed(self, tensor: Tensor, name: str) -> str:
        if tensor not in self.fed:
            name, text = self.network.names.claim(name), str(tensor)
            self.fed[tensor] = Port(name, text, text, None, "float32", [])
        return self.fed[tensor].name

    def _clipping(self, clip: Clip, optimizer: Optimizer) -> list[str]:
        listed = self._listed(optimizer.variables, "trained")
        *low, limit = map(repr, clip.bounds)
        if clip.kind == "global norm":
            return [f"nn.utils.clip_grad_norm_({listed}, {limit})"]
        if clip.kind == "norm":
            held = [self.parameters.of_variable(key) for key in optimizer.variables]
            if joined := [e for own in held for e in own if len(e.weight.sources) > 1]:
                raise Refusal(
                    f"Each variable's gradient is clipped by its own norm, and {joined[0].key} "
                    "holds several variables. Convert without --training."
                )
            if split := [[e.key for e in own] for own in held if len(own) > 1]:
                whole = [own[0].key for own in held if len(own) == 1]
                parts = [self.parameters.listed(keys, "parts") for keys in split]
                parts += [f"*{self.parameters.listed(whole, 'whole')}"] if whole else []
                listed = f"[{', '.join(parts)}]"
            return [f"for p in {listed}:", f"    nn.utils.clip_grad_norm_(p, {limit})"]
        if clip.bounds[0] == -clip.bounds[1]:
            return [f"nn.utils.clip_grad_value_({listed}, {limit})"]
        return [
            f"for p in {listed}:",
            "    if p.grad is not None:",
            f"        p.grad.clamp_({low[0]}, {limit})",
        ]
