"""Tie the values that a Keras optimiser saved to the variables that they belong to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tf2torch.errors import Refusal
from tf2torch.sources.model import SavedOptimizer, TfModel


def arrange_slots(
    model: TfModel, trainable: Sequence[str], saved: Sequence[Any]
) -> SavedOptimizer | None:
    """`saved` is the step count and other scalars, then the slots.

    Keras has listed the slots kind by kind and variable by variable, with names or
    without, so their shapes tell which it is.
    """
    if not saved or not trainable or not set(trainable) <= set(model.variables):
        return None
    shapes = [model.variables[name].shape for name in trainable]
    count = len(shapes)
    steps = [
        int(value)
        for value in saved[:2]
        if not value.shape and value.dtype.kind in "iu"
    ]
    for scalars in range(4):
        slots = saved[scalars:]
        kinds, extra = divmod(len(slots), count)
        if extra or any(value.shape for value in saved[:scalars]):
            continue
        by_kind = [list(slots[i::count]) for i in range(count)]
        by_variable = [list(slots[i * kinds : (i + 1) * kinds]) for i in range(count)]
        # Keras on TensorFlow 1 pads Adam with a third kind, each of one element.
        padded = [own[:2] for own in by_kind if kinds == 3 and own[2].shape == (1,)]
        fitting = [
            layout
            for layout in (by_kind, by_variable, padded)
            if len(layout) == count
            and all(
                slot.shape == shape
                for own, shape in zip(layout, shapes)
                for slot in own
            )
        ]
        if len(fitting) == 1 or (fitting and 1 in (max(kinds, 1), count)):
            return SavedOptimizer(
                next(iter(steps), 0), dict(zip(trainable, map(tuple, fitting[0])))
            )
    raise Refusal(
        "The optimiser's saved state cannot be matched to the trainable weights. Save the model again with `include_optimizer=False`, or convert without --training."
    )
