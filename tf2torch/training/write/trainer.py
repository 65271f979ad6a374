"""Write a Trainer's source."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from tf2torch.contracts.record import Port, Record, TrainingStep
from tf2torch.emit.module import port_table
from tf2torch.emit.render import render_python
from tf2torch.modules.members import StoredTensor
from tf2torch.training.read.steps import Plan
from tf2torch.training.write.methods import StepWriter
from tf2torch.training.write.parameters import Parameters
from tf2torch.training.write.shared import Shared
from tf2torch.training.write.state import trainer_state


@dataclass(frozen=True)
class TrainerPort:
    source: str
    steps: list[TrainingStep]
    # Takes the weight script's table, which moves slots as it moves weights.
    state: Callable[[Mapping[str, Any]], dict[str, Any]]
    notes: list[str]
    differences: list[str]

    @property
    def inputs(self) -> list[Port]:
        """Those of all the steps."""
        ports = {port.name: port for step in self.steps for port in step.inputs}
        return list(ports.values())


def port_training(
    plan: Plan, record: Record, stored: Sequence[StoredTensor], state_name: str | None
) -> TrainerPort:
    shared = Shared(plan, record, Parameters(stored))
    steps = [StepWriter(step, shared) for step in plan.steps]
    optimizers = shared.optimizers.values()
    listed = [*(o.differences for o in optimizers), *(s.differences for s in steps)]
    differences = list(dict.fromkeys(chain(plan.differences, *listed)))
    summary = "; ".join(step.summary for step in steps)
    arguments = {port.name: port for step in steps for port in step.arguments}
    source = render_python(
        "net_training.py.jinja",
        class_name=record.class_name,
        recipe=summary,
        state=state_name,
        steps=steps,
        rows=port_table(list(arguments.values())),
        remarks=[line for remark in differences for line in textwrap.wrap(remark, 88)],
        definitions=shared.definitions,
        kept=tuple(name for name, own in shared.kept.items() if own.plain is not None),
        setup=[*shared.parameters.setup, *shared.setup],
        methods=[method for step in steps for method in step.methods],
    )
    saved_at = next(iter(optimizers)).global_step
    start = f", from step {saved_at:,}" * bool(saved_at)
    notes = [f"Trainer runs {summary}{start}.", *plan.notes]
    if state_name and any(o.algorithm.slots and not o.slots for o in optimizers):
        notes.append(
            "Warning: the optimiser's state was not saved, so it starts afresh."
        )
    state = partial(trainer_state, shared.optimizers, shared.kept, shared.parameters)
    recorded = [step.recorded() for step in steps]
    return TrainerPort(source, recorded, state, notes, differences)
