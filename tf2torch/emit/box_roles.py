"""Names for the parts of a detector's boxes, in TensorFlow's order: y comes first."""

from __future__ import annotations

from collections.abc import Sequence

from tf2torch.ir.graph import Value
from tf2torch.modules.blocks import is_pointwise
from tf2torch.modules.steps import Step
from tf2torch.ops.detection import Suppression
from tf2torch.ops.joining import Concat, Split, Stack, Unstack

CORNERS = ("y1", "x1", "y2", "x2")
DELTAS = ("dy", "dx", "dh", "dw")
_SIDES = {("y2", "y1"): "height", ("x2", "x1"): "width"}
_BOUNDS = {"maximum": ("top", "left"), "minimum": ("bottom", "right")}
BOX_WORDS = {"boxes", "deltas", "sides", "window", "center_y", "center_x"}
BOX_WORDS |= {*CORNERS, *_SIDES.values()}


def box_roles(steps: Sequence[Step], known: dict[Value, str]) -> dict[Value, str]:
    """`known` has the values that suppression takes as boxes."""
    found: dict[Value, str] = {}
    if not any(isinstance(step.op, Suppression) for step in steps):
        return found
    nodes = [step.node for step in steps if step.node]
    for node in nodes:
        is_joined = isinstance(node.op, Concat | Stack) and len(node.inputs) == 4
        if is_joined and known.get(node.output) == "boxes":
            for index, corner in enumerate(node.inputs):
                found |= _unclipped(corner, index)
    for node in nodes:
        parts, names = node.outputs, [found.get(x) or known.get(x) for x in node.inputs]
        if isinstance(node.op, Split | Unstack) and len(parts) == 4:
            found |= _quarters(node.inputs[0], parts, found)
        elif is_pointwise(node.op, "sub") and tuple(names) in _SIDES:
            found[parts[0]] = _SIDES[str(names[0]), str(names[1])]
    return found


def _unclipped(corner: Value, index: int) -> dict[Value, str]:
    """A corner, the bounds that it is clipped to, and what it was before."""
    found: dict[Value, str] = {}
    while is_pointwise(corner.node.op, *_BOUNDS):
        bounds = _BOUNDS[corner.node.op.kind]
        corner, bound = corner.node.inputs
        found |= {corner: CORNERS[index], bound: bounds[index % 2]}
    # Each corner of a decoded box is its centre, less or plus half a side.
    if is_pointwise(corner.node.op, "sub") and index < 2 and not found:
        centre, half = corner.node.inputs
        if any(is_pointwise(user.op, "add") for user in centre.users) and half.shape:
            found[centre] = ("center_y", "center_x")[index]
            if is_pointwise(half.node.op, "div"):
                found[half.node.inputs[0]] = ("height", "width")[index]
    return found


def _quarters(
    whole: Value, parts: Sequence[Value], found: dict[Value, str]
) -> dict[Value, str]:
    def is_side(far: Value, near: Value) -> bool:
        return any(u.op.is_a("sub") and u.inputs == [far, near] for u in far.users)

    def is_logarithm(part: Value) -> bool:
        scaled = (u.output for u in part.users if len(u.outputs) == 1)
        return any(u.op.is_a("exp") for x in (part, *scaled) for u in x.users)

    if found.get(parts[0]) == "top":
        return {whole: "window"}
    has_sides = is_side(parts[2], parts[0]) and is_side(parts[3], parts[1])
    if has_sides or found.get(parts[0]) == CORNERS[0]:
        return {whole: "boxes", **dict(zip(parts, CORNERS))}
    if is_logarithm(parts[2]) and is_logarithm(parts[3]):
        return {whole: "deltas", **dict(zip(parts, DELTAS))}
    return {}
