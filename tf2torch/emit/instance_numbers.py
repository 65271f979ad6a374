"""What a class's constructor must know of each instance's `forward`."""

from __future__ import annotations

from collections.abc import Sequence

from tf2torch.emit.signatures import Parameter
from tf2torch.emit.variants import (
    Place,
    varying,
)
from tf2torch.modules.names import Namespace
from tf2torch.modules.steps import Body, Family
from tf2torch.passes.spatial_forms import PixelRows


def kept_numbers(family: Family) -> dict[Place, Parameter]:
    """A constructor argument for each padding, bound or size that varies."""
    namespace = Namespace(member.name for member in family.bodies[0].members)
    places, parameters = varying(family), dict[object, Parameter]()
    for name, values in dict.fromkeys(places.values()):
        parameter = Parameter(namespace.claim(name), dict(enumerate(values)))
        parameters[name, values] = parameter
    return {place: parameters[column] for place, column in places.items()}


def head_widths(
    family: Family, kept: Sequence[Parameter]
) -> list[tuple[int, Parameter]]:
    """A detector's head has a row of channels for each anchor, and one of those varies."""
    found = []
    anchors: dict[tuple[int, ...], Parameter] = {}
    for column in zip(*(body.steps for body in family.bodies)):
        shapes = [
            (*s.operands[0].dims[1:2], *s.op.shape[2:])
            for s in column
            if isinstance(s.op, PixelRows)
        ]
        pairs = [
            (a // b, b) for a, b in shapes if isinstance(a, int) and isinstance(b, int)
        ]
        counts, sizes = zip(*pairs) if pairs else ((), ())
        if len(set(counts)) > 1 == len(set(sizes)):
            own = Parameter("num_anchors", dict(enumerate(counts)))
            found.append((sizes[0], anchors.setdefault(counts, own)))
        elif len(set(sizes)) > 1 == len(set(counts)):
            found += [(counts[0], p) for p in kept if tuple(p.values.values()) == sizes]
    return found


def output_widths(body: Body) -> set[object]:
    """The sizes that the channels of its results may have."""
    shapes = (value.shape or () for value in body.steps[-1].operands)
    return {size for shape in shapes for size in (*shape[1:2], *shape[-1:])}
