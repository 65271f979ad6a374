"""What a class's constructor must know of each instance's `forward`."""

from __future__ import annotations

from collections.abc import Sequence

from tf2torch.emit.parameters import Relation
from tf2torch.emit.signatures import Parameter
from tf2torch.emit.variants import (
    Place,
    varying,
)
from tf2torch.ir.op import Code
from tf2torch.ir.symbols import product
from tf2torch.modules.blocks import families_in
from tf2torch.modules.names import Namespace
from tf2torch.modules.steps import Body, Family, Member
from tf2torch.ops.joining import Concat
from tf2torch.ops.linear import Linear
from tf2torch.ops.reshaping import Reshape
from tf2torch.passes.spatial_forms import PixelRows
from tf2torch.patterns.moments import behind


def kept_numbers(family: Family) -> dict[Place, Parameter]:
    """A constructor argument for each padding, bound or size that varies."""
    namespace = Namespace(member.name for member in family.bodies[0].members)
    places, parameters = varying(family), dict[object, Parameter]()
    for name, values in dict.fromkeys(places.values()):
        parameter = Parameter(namespace.claim(name), dict(enumerate(values)))
        parameters[name, values] = parameter
    return {place: parameters[column] for place, column in places.items()}


def head_widths(family: Family, kept: Sequence[Parameter]) -> list[Relation]:
    """A detector's head has a row of channels for each anchor, and one of those varies."""
    found: list[Relation] = []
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
            found.append(_times(sizes[0], anchors.setdefault(counts, own)))
        elif len(set(sizes)) > 1 == len(set(counts)):
            found += [
                _times(counts[0], p) for p in kept if tuple(p.values.values()) == sizes
            ]
    return found


def output_widths(body: Body) -> set[object]:
    """The sizes that the channels of its results may have."""
    shapes = (value.shape or () for value in body.steps[-1].operands)
    return {size for shape in shapes for size in (*shape[1:2], *shape[-1:])}


def _times(factor: int, parameter: Parameter) -> Relation:
    return Relation("out_channels", parameter, f"{factor} * {{}}", factor.__mul__)


def cell_widths(family: Family) -> list[Relation]:
    """A cell's layers may read its input joined to its state, whose size is the same in all."""
    widths = [
        [x.dims[-1] for x in body.arguments[:2] if x.shape] for body in family.bodies
    ]
    if family.kind != "cell" or any(len(pair) != 2 for pair in widths):
        return []
    inputs, (state, *others) = [pair[0] for pair in widths], {
        pair[1] for pair in widths
    }
    joins = any(isinstance(step.op, Concat) for step in family.bodies[0].steps)
    if others or not (joins and isinstance(state, int) and len(set(inputs)) > 1):
        return []
    own = Parameter("in_features", dict(enumerate(inputs)))
    return [Relation("in_features", own, f"{{}} + {state}", state.__add__)]


def flattened_widths(root: Body) -> dict[Member, dict[str, Code]]:
    """`64 * 5 * 5` for the inputs of a dense layer that stands once, after a flattened map."""
    once = (
        family.bodies[0] for family in families_in(root.family) if not family.bodies[1:]
    )
    found = {}
    for step in (step for body in once for step in body.steps):
        if not (step.node and step.member and isinstance(step.op, Linear)):
            continue
        x = behind(step.node.inputs[0], "Dropout")
        shape = x.node.inputs[0].shape if x.made_by(Reshape) and x.rank == 2 else None
        sizes = [size for size in (shape or ())[1:] if size != 1]
        if (
            sizes[1:]
            and all(isinstance(n, int) for n in sizes)
            and product(sizes) == x.dims[1]
        ):
            found[step.member] = {"in_features": Code(" * ".join(map(str, sizes)))}
    return found
