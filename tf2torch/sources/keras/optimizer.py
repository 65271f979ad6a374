"""Tie the values that a Keras optimiser saved to the variables that they belong to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.model import SavedOptimizer, TfModel


def arrange_slots(
    model: TfModel, orders: Sequence[Sequence[str]], saved: Sequence[Any]
) -> SavedOptimizer | None:
    """`saved` is the step count and other scalars, then the slots.

    `orders` lists the trainable variables in each order that the writer may have used,
    the likeliest first.
    """
    if not saved or not orders[0] or not set(orders[0]) <= set(model.variables):
        return None
    for trainable in orders:
        shapes = [model.variables[name].shape for name in trainable]
        for scalars in range(4):
            counters, slots = saved[:scalars], _per_variable(saved[scalars:], shapes)
            if slots and not any(value.shape for value in counters):
                iterations = int(counters[0]) if counters else 0
                return SavedOptimizer(iterations, dict(zip(trainable, slots)))
    raise Refusal(
        "The optimiser's saved state cannot be matched to the trainable weights. Save the model again with `include_optimizer=False`, or convert without --training."
    )


def _per_variable(
    slots: Sequence[Any], shapes: Sequence[tuple[int, ...]]
) -> list[tuple[Any, ...]] | None:
    """Keras has listed slots kind by kind and variable by variable: their shapes tell."""
    count = len(shapes)
    kinds, extra = divmod(len(slots), count)
    by_kind = [tuple(slots[i::count]) for i in range(count)]
    by_variable = [tuple(slots[i * kinds : (i + 1) * kinds]) for i in range(count)]
    layouts = [by_kind, by_variable] if kinds > 1 and count > 1 else [by_kind]
    if kinds == 3 and all(own[2].shape == (1,) for own in by_kind):
        layouts.append([own[:2] for own in by_kind])  # Keras 2.1 and 2.2 pad Adam so
    fitting = [
        layout
        for layout in layouts
        if all(
            slot.shape == shape for own, shape in zip(layout, shapes) for slot in own
        )
    ]
    return fitting[0] if len(fitting) == 1 and not extra else None
