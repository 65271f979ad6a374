"""Cut a module down to what some of its results need, as a GAN's generator step does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tf2torch.modules.members import StoredTensor, entries
from tf2torch.modules.steps import Body, slot


def partial_body(body: Body, positions: Sequence[int]) -> Body:
    """It keeps the stores of the values that it computes anyway."""
    *steps, ending = body.steps
    returned = [ending.operands[ending.outline[i].position] for i in positions]
    needed = set(returned)
    for step in reversed(steps):
        if not needed.isdisjoint(step.results):
            needed.update(step.operands, step.results)
    kept = [s for s in steps if needed.issuperset(s.results or s.operands)]
    operands = list(dict.fromkeys(returned))
    outline = tuple(slot(operands.index(value)) for value in returned)
    called = {step.member for step in kept}
    return replace(
        body,
        arguments=[value for value in body.arguments if value in needed],
        steps=[*kept, replace(ending, outline=outline, operands=operands)],
        members=[member for member in body.members if member in called],
    )


def partial_needs(
    body: Body, positions: Sequence[int]
) -> tuple[list[int], list[StoredTensor]]:
    """The positions of the arguments that these results need, and the tensors."""
    part = partial_body(body, positions)
    return [body.arguments.index(value) for value in part.arguments], entries(part)
