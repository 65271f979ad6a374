"""The state that a Trainer resumes from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from tf2torch.contracts.errors import Refusal
from tf2torch.training.read.optimizers import Optimizer
from tf2torch.training.read.steps import Kept
from tf2torch.training.write.parameters import Parameters


def trainer_state(
    optimizers: Mapping[str, Optimizer],
    kept: Mapping[str, Kept],
    parameters: Parameters,
    recipes: Mapping[str, Any],
) -> dict[str, Any]:
    """Both mappings are by attribute. `recipes` is the weight script's table."""
    from tf2torch.templates.training.resumable import slots_key

    first = next(iter(optimizers.values()))
    state: dict[str, Any] = {"global_step": first.global_step}
    for name, optimizer in optimizers.items():
        state[slots_key(name)] = _optimizer_slots(optimizer, parameters, recipes)
    for name, own in kept.items():
        if own.plain is None:
            state[slots_key(name)] = _moved(
                own.slots, parameters, recipes, own.are_weights
            )
        else:
            state[name] = own.plain
    return state


def _optimizer_slots(
    optimizer: Optimizer, parameters: Parameters, recipes: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    import torch

    algorithm = optimizer.algorithm
    arrays = {
        slot.name: {key: own[index] for key, own in optimizer.slots.items()}
        for index, slot in enumerate(algorithm.slots)
    }
    slots = _moved(arrays, parameters, recipes)
    counted = {"step": optimizer.updates_made} if algorithm.counts_steps else {}
    scalars = {**counted, **algorithm.scalars}
    for own in slots.values():
        for slot in algorithm.slots:
            own[slot.name] = own[slot.name] * slot.scale + slot.shift
        own |= {name: torch.tensor(float(value)) for name, value in scalars.items()}
    return slots


def _moved(
    arrays: Mapping[str, Mapping[str, NDArray[Any]]],
    parameters: Parameters,
    recipes: Mapping[str, Any],
    are_weights: bool = False,
) -> dict[str, dict[str, Any]]:
    """Slots by the module's keys, rearranged as the weight script rearranges weights."""
    from tf2torch.templates.weights.transfer import to_tensor

    slots: dict[str, dict[str, Any]] = {}
    for name, by_variable in arrays.items():
        for entry in parameters.entries:
            recipe = recipes[entry.key]
            if not recipe.names or not set(recipe.names) <= by_variable.keys():
                continue
            try:
                moved = (recipe.evaluate if are_weights else recipe.rearranged)(
                    by_variable
                )
            except ValueError as error:
                raise Refusal(
                    f"The optimiser's state does not fit {entry.key}. {error}"
                ) from None
            slots.setdefault(entry.key, {})[name] = to_tensor(moved)
    return slots
