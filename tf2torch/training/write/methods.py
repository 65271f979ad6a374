"""Write the methods of one train step: its loss, and the step itself."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tf2torch.contracts.record import Port, TrainingStep
from tf2torch.training.read.optimizers import NO_RATE, Optimizer
from tf2torch.training.read.steps import TrainStep, Update
from tf2torch.training.write.gradient_code import clipping_lines
from tf2torch.training.write.loss_code import Network
from tf2torch.training.write.other_updates import average_lines, change_lines
from tf2torch.training.write.settings import Settings
from tf2torch.training.write.shared import Shared


@dataclass(frozen=True)
class Method:
    name: str
    parameters: list[str]
    lines: list[str]


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class StepWriter:
    def __init__(self, step: TrainStep, shared: Shared) -> None:
        self.step, self.shared, self.parameters = step, shared, shared.parameters
        self.method, self.prefix = step.method, f"{step.topic}_" * bool(step.topic)
        trained = step.trained or [
            k for each in step.optimizers for k in each.variables
        ]
        self.listed = shared.listed(
            trained, f"{self.prefix}parameters" if step.topic else "trained"
        )
        self.network = self._network()
        self.loss = step.loss(self.network)
        self.batch = [*self.network.inputs, *self.loss.labels]
        self.settings = Settings(shared, self.network, self.batch)
        self.differences = self.loss.differences
        titles = dict.fromkeys(each.algorithm.title for each in step.optimizers)
        self.summary = f"{' and '.join(titles)} on {self.loss.title}"
        self.lookups = ""
        if tables := [key for each in step.optimizers for key in each.lookups]:
            self.lookups = f"self.{self.parameters.attribute(f'{self.prefix}lookups')}"
            self.settings.lookups = self.lookups
            listed = shared.listed(tables, f"{self.prefix}tables")
            shared.setup.append(f"{self.lookups} = Lookups({listed}, model)")

        update = self._update()
        update = step.wrap(update, self.parameters) if step.wrap else update
        shared.setup += update.setup
        shared.kept |= update.kept
        earlier = [port for name in step.earlier for port in shared.steps[name]]
        ports = {
            p.name: p for p in (*self.batch, *earlier, *self.settings.fed.values())
        }
        self.required = sorted(ports.values(), key=shared.is_number)
        shared.steps[self.method] = self.required
        self.methods = self._methods(update)

    @property
    def arguments(self) -> list[Port]:
        return [*self.required, *self.loss.optional]

    def recorded(self) -> TrainingStep:
        step, optional = self.step, list(self.loss.optional)
        runs = [list(run) for run in step.runs]
        return TrainingStep(
            self.method,
            step.loss_tensor,
            self.required,
            list(step.train_ops),
            optional,
            runs,
        )

    def _network(self) -> Network:
        shared, call = self.shared, self.step.call
        inputs, outputs = shared.record.inputs, shared.record.outputs
        # DistributedDataParallel expects one loss, and a call of `forward`.
        callee, passed = "self.net" if shared.is_several else "self.model", inputs
        if call:
            callee = f"self.net.{call.method}"
            passed = [inputs[i] for i in call.arguments]
            inputs = [inputs[i] for i in sorted({*call.arguments, *self.step.inputs})]
            outputs = [outputs[i] for i in call.results]
        invocation = f"{callee}({', '.join(port.name for port in passed)})"
        return Network(
            inputs,
            outputs,
            self.parameters,
            shared.record.freed_batch,
            shared.local_names(),
            shared.arguments,
            invocation,
        )

    def _declared(self, ports: Sequence[Port]) -> list[str]:
        kinds = (
            f"{p.name}: {'float' if self.shared.is_number(p) else 'Tensor'}"
            for p in ports
        )
        return [
            *kinds,
            *(f"{p.name}: Tensor | None = None" for p in self.loss.optional),
        ]

    def _methods(self, update: Update) -> list[Method]:
        methods = [
            Method(f"{self.prefix}loss", self._declared(self.batch), self.loss.lines)
        ]
        backward, ending = update.backward, ["return loss.detach()"]
        if self.step.accumulation is not None:
            name = "accumulate" + f"_{self.step.topic}" * bool(self.step.topic)
            about = f'"""Add the gradients of a batch to those that `{self.method}` applies next."""'
            counting = change_lines(self.step.accumulation, self.settings)
            methods.append(
                Method(
                    name,
                    self._declared(self.batch),
                    [about, *backward, *counting, *ending],
                )
            )
            backward = [
                f"loss = self.{name}({', '.join(port.name for port in self.batch)})"
            ]
        about = '"""Update the model on one batch, and return the loss from before the update."""'
        lines = [
            about,
            *backward,
            *update.clipping,
            *update.apply,
            *update.after,
            *ending,
        ]
        return [*methods, Method(self.method, self._declared(self.required), lines)]

    def _update(self) -> Update:
        step, settings = self.step, self.settings
        setup, apply, clips = list[str](), list[str](), list(step.clips)
        clearing = [] if step.topic else ["self.model.zero_grad()"]
        for optimizer in step.optimizers:
            name, making = self.shared.optimizer(optimizer, self.prefix, self.lookups)
            setting = self._setting(f"self.{name}", optimizer)
            if making and setting:
                what = (
                    "settings that change"
                    if optimizer.algorithm.scheduled
                    else "learning rate"
                )
                setup.append(f"# `{self.method}` sets the {what}.")
            setup += making
            apply += [*setting, self._stepping(f"self.{name}", optimizer)]
            clearing += [f"self.{name}.zero_grad()"] * bool(step.topic)
            keys = tuple(optimizer.variables)
            clips += [replace(clip, variables=keys) for clip in optimizer.clips]
        clipping = [line for clip in clips for line in clipping_lines(clip, settings)]
        backward, after = self._backward(), list[str]()
        for average in step.averages:
            lines = clipping if average.is_early else after
            lines += average_lines(average, settings)
        after += change_lines(step.changes, settings)
        after += ["self.global_step += 1"] * step.counts
        # Gradients that add up over batches are cleared once they are applied.
        (backward if step.accumulation is None else after)[:0] = clearing
        clipping = [*settings.measures[True], *clipping, *settings.measures[False]]
        return Update(self.listed, setup, backward, clipping, apply, after)

    def _stepping(self, attribute: str, optimizer: Optimizer) -> str:
        if not optimizer.lazy:
            return f"{attribute}.step()"
        if len(optimizer.lazy) == len(optimizer.lookups):
            return f"{self.lookups}.step({attribute})"
        tables = self.shared.listed(optimizer.lazy, "lazy")
        return f"{self.lookups}.step({attribute}, {tables})"

    def _setting(self, attribute: str, optimizer: Optimizer) -> list[str]:
        algorithm = optimizer.algorithm
        rates = {"lr": algorithm.rate, **algorithm.scheduled}
        lines = [
            f"group[{name!r}] = {self.settings.text(rate, name)}"
            for name, rate in rates.items()
            if rate.constant is None and rate != NO_RATE
        ]
        header = f"for group in {attribute}.param_groups:"
        return [header, *_indented(lines)] if lines else []

    def _by_shares(self) -> list[str]:
        """Each process stands for as many towers as there are to go round."""
        name = self.parameters.attribute("towers")
        self.shared.setup.append(
            f"self.{name} = towers_per_process({self.step.shares}, model)"
        )
        passed = ", ".join(port.name for port in self.batch)
        return [
            f"loss = mean_over_shares(self.{self.prefix}loss, self.{name}, {passed})"
        ]

    def _backward(self) -> list[str]:
        step, shared = self.step, self.shared
        passed = ", ".join(port.name for port in (*self.batch, *self.loss.optional))
        forward = [f"loss = self.{self.prefix}loss({passed})"]
        if step.shares > 1:
            forward = self._by_shares()
        held = (e.key for key in step.still for e in self.parameters.of_variable(key))
        layers = list(dict.fromkeys(key.rpartition(".")[0] or key for key in held))
        contexts = [self.lookups] * bool(self.lookups)
        contexts += [f"statistics_kept(self.net, {layers!r})"] * bool(layers)
        has_norms = any(e.key.endswith("running_mean") for e in self.parameters.entries)
        if has_norms and shared.record.modes == "inference":
            contexts.append("saved_statistics(self.net)")
        contexts += ["late_weights()"] * (step.waits == "after the loss")
        if contexts:
            forward = [f"with {', '.join(contexts)}:", *_indented(forward)]
        if step.topic:
            backward = [f"backward_into({self.listed}, loss, self.model)"]
        else:
            backward = [
                "loss.backward()",
                *[f"fill_gradients({self.listed})"] * step.fills,
            ]
        earlier = [
            f"self.{name}({', '.join(port.name for port in shared.steps[name])})"
            for name in step.earlier
        ]
        parts = [forward, backward]
        parts.insert(
            ("at once", "after the loss", "after the gradients").index(step.waits),
            earlier,
        )
        return [line for part in parts for line in part]
