"""Write a Trainer's source, and the state that it resumes from."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.record import Port, Record
from tf2torch.emit.expressions import tidy
from tf2torch.emit.members import StoredTensor
from tf2torch.emit.module import port_table
from tf2torch.emit.printer import literal
from tf2torch.emit.render import render_python
from tf2torch.training.read.keras_losses import keras_loss_code
from tf2torch.training.read.loss_cut import GraphLoss
from tf2torch.training.read.loss_graph import graph_loss_code
from tf2torch.training.read.optimizers import Clip, Optimizer, Rate
from tf2torch.training.read.plan import Plan
from tf2torch.training.write.loss_code import Network
from tf2torch.training.write.parameters import Parameters


@dataclass(frozen=True)
class TrainerPort:
    source: str
    inputs: list[Port]  # of `step`
    optimizer: Optimizer
    trained: list[StoredTensor]
    notes: list[str]
    differences: list[str]

    def state(self, recipes: Mapping[str, Any]) -> dict[str, Any]:
        """`recipes` is the weight script's table, which moves slots as it moves weights."""
        import torch

        from tf2torch.templates.weights.transfer import to_tensor

        optimizer, algorithm = self.optimizer, self.optimizer.algorithm
        slots: dict[str, dict[str, Any]] = {}
        for entry in self.trained:
            recipe = recipes[entry.key]
            if not (keys := recipe.names) or not all(
                key in optimizer.slots for key in keys
            ):
                continue
            slots[entry.key] = own = {}
            for index, slot in enumerate(algorithm.slots):
                try:
                    moved = recipe.rearranged(
                        {key: optimizer.slots[key][index] for key in keys}
                    )
                except ValueError as error:
                    raise Refusal(
                        f"The optimiser's state does not fit {entry.key}. {error}"
                    ) from None
                own[slot.name] = to_tensor(moved) * slot.scale + slot.shift
            if algorithm.counts_steps:
                own["step"] = torch.tensor(float(optimizer.updates_made))
        return {"global_step": optimizer.global_step, "slots": slots}


def port_training(
    plan: Plan, record: Record, stored: Sequence[StoredTensor], state_name: str | None
) -> TrainerPort:
    optimizer, algorithm = plan.optimizer, plan.optimizer.algorithm
    parameters = Parameters(stored)
    network = Network(record.inputs, record.outputs, parameters, record.freed_batch)
    trained = _trained(plan, parameters)
    listed = parameters.listed([entry.key for entry in trained], "trained")
    if isinstance(plan.loss, GraphLoss):
        loss = graph_loss_code(plan.subject, plan.loss, network)
    else:
        loss = keras_loss_code(plan.subject.model, plan.loss, network)

    rate = algorithm.rate
    fed = [
        Port(
            network.names.claim("learning_rate" if _is_fed(rate) else name),
            str(t),
            str(t),
            None,
            "float32",
            [],
        )
        for name, t in rate.fed
    ]
    schedule = () if _is_fed(rate) else rate.lines
    arguments = {"lr": rate.constant or 0.0, **algorithm.arguments}
    settings = ", ".join(
        f"{name}={literal(value)}" for name, value in arguments.items()
    )
    batch, names = [*record.inputs, *loss.labels], [port.name for port in fed]
    differences = [*plan.differences, *optimizer.differences, *loss.differences]
    summary = f"{algorithm.title} on {loss.title}"
    source = render_python(
        "net_training.py.jinja",
        class_name=record.class_name,
        recipe=summary,
        state=state_name,
        rows=port_table([*batch, *fed]),
        remarks=[line for remark in differences for line in textwrap.wrap(remark, 88)],
        schedule=schedule,
        schedule_parameters=["step: int", *(f"{name}: float" for name, _ in rate.fed)],
        setup=[
            *parameters.setup,
            *["# `step` sets the learning rate."] * bool(rate.lines),
            f"self.optimizer = {algorithm.kind}({listed}, {settings})",
        ],
        batch=[port.name for port in batch],
        fed=names,
        loss=loss.lines,
        clipping=[line for clip in optimizer.clips for line in _clipping(clip, listed)],
        rate=(
            f"scheduled_rate({', '.join(['self.global_step', *names])})"
            if schedule
            else "".join(names)
        ),
    )
    start = f", from step {optimizer.global_step:,}" * bool(optimizer.global_step)
    notes = [f"Trainer runs {summary}{start}."]
    if algorithm.slots and state_name and not optimizer.slots:
        notes.append(
            "Warning: the optimiser's state was not saved, so it starts afresh."
        )
    return TrainerPort(source, [*batch, *fed], optimizer, trained, notes, differences)


def _is_fed(rate: Rate) -> bool:
    return [f"return {name}" for name, _ in rate.fed] == list(rate.lines) != []


def _trained(plan: Plan, parameters: Parameters) -> list[StoredTensor]:
    optimizer = plan.optimizer
    trained: dict[str, StoredTensor] = {}
    by_variable = any(clip.kind == "norm" for clip in optimizer.clips)
    for key in dict.fromkeys(optimizer.variables):
        entries = parameters.of_variable(key)
        # Keras lists every trainable weight, and passes over those that the loss does not use.
        if (not entries and isinstance(plan.loss, GraphLoss)) or not all(
            e.trainable for e in entries
        ):
            raise Refusal(
                f"The optimiser updates {key!r}, which is no trainable parameter of the "
                "module. Name the loss that it minimises with --loss, or leave --training out."
            )
        if by_variable and (
            len(entries) > 1 or any(len(e.weight.sources) > 1 for e in entries)
        ):
            raise Refusal(
                f"The gradient of {key!r} is clipped by its own norm, and the module does not "
                "hold it as one parameter. Convert without --training."
            )
        trained |= {entry.key: entry for entry in entries}
    if not trained:
        raise Refusal("The model has no trainable weight. Convert without --training.")
    return list(trained.values())


def _clipping(clip: Clip, listed: str) -> list[str]:
    *low, limit = (tidy(literal(bound)) for bound in clip.bounds)
    if clip.kind == "global norm":
        return [f"nn.utils.clip_grad_norm_({listed}, {limit})"]
    if clip.kind == "norm":
        return [f"for p in {listed}:", f"    nn.utils.clip_grad_norm_(p, {limit})"]
    if clip.bounds[0] == -clip.bounds[1]:
        return [f"nn.utils.clip_grad_value_({listed}, {limit})"]
    return [
        f"for p in {listed}:",
        "    if p.grad is not None:",
        f"        p.grad.clamp_({low[0]}, {limit})",
    ]
