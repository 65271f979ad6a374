"""Lift a part of the graph that is no part of the module."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.inspection import Problem
from tf2torch.frontend.build import declared_types, lift_with_types
from tf2torch.frontend.endpoints import Endpoints
from tf2torch.frontend.lifter import Subject
from tf2torch.ir.graph import Graph


def part_of(subject: Subject, endpoints: Endpoints) -> Subject:
    # The weight script reads no constants for a Trainer.
    model = replace(subject.model, constants_in_file=False)
    return replace(subject, model=model, endpoints=endpoints, updates=())


def lift_part(
    subject: Subject, endpoints: Endpoints, batch: int | None = None
) -> Graph:
    """A loss. `batch` is the size that the file fixes, where the module takes any."""
    part = part_of(subject, endpoints)
    types, freed = declared_types(part), None
    leading = (t.shape[0] for t in types if t.shape and not isinstance(t.shape[0], int))
    if batch and (free := next(leading, None)) is not None:
        freed = batch, free
        types = [
            (
                replace(t, shape=(free, *t.shape[1:]))
                if t.shape and t.shape[0] == batch
                else t
            )
            for t in types
        ]
    lifted = lift_with_types(part, types, freed)
    refuse_problems(
        lifted.problems, "loss", "Name another loss with --loss, or convert"
    )
    return lifted.graph


def refuse_problems(problems: Sequence[Problem], part: str, way: str) -> None:
    causes = [
        f"  {p.op} at {p.nodes[0]!r}: {p.reason or 'the op is not supported'}"
        for p in problems
    ]
    if causes:
        opening = f"These nodes of the {part} cannot be converted:"
        raise Refusal("\n".join([opening, *causes, f"{way} without --training."]))
