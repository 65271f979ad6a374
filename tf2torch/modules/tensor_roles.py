"""Name a constant or a state, which has no name of its own, by its use."""

from __future__ import annotations

import itertools
import math

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op
from tf2torch.modules.blocks import is_pointwise
from tf2torch.ops.convolution import Conv
from tf2torch.ops.detection import Suppression
from tf2torch.ops.linear import MatMul
from tf2torch.ops.reshaping import Reshape
from tf2torch.ops.slicing import Slice

FEWEST_ANCHORS = 32
FEWEST_FILTERINGS = 3
FARTHEST_COSINE = 8
_NUMBERS: dict[object, str] = {0: "zero", 1: "one", 1j: "imaginary_unit"}
_EXACT_ROLES = {("SearchSorted", 0): "boundaries", ("mfcc", 1): "sample_rate"}
_EXACT_ROLES |= {("maximum", i): "lower_bound" for i in (0, 1)}
_EXACT_ROLES |= {("minimum", i): "upper_bound" for i in (0, 1)}
_YOLO_ROLES = {("add", "sigmoid"): "grid", ("mul", "exp"): "anchors"}


def role_of_constant(value: Value) -> str:
    if 0 in value.dims:
        return "empty"
    if value.dtype == "bool":
        return "mask"
    if any(
        user.op.index_limit(user, user.inputs.index(value)) is not None
        for user in value.users
        if value in user.inputs
    ):
        return "indices"
    roles = {_role_in(user.op) for user in value.users}
    return roles.pop() if len(roles) == 1 else "constant"


def applies_a_fixed_filter(node: Node) -> bool:
    """Whether it convolves with a constant that others use too, as a pyramid's levels do."""
    if not isinstance(node.op, Conv) or len(node.inputs) != 2:
        return False
    kernel = node.inputs[1]
    is_fixed = kernel.weight is not None and kernel.weight.is_constant
    return is_fixed and len(kernel.users) >= FEWEST_FILTERINGS


def exact_role(value: Value) -> str | None:
    """Roles that the compact style's keys came too early for."""
    uses = [(u.op, u.inputs.index(value)) for u in value.users if value in u.inputs]
    roles = (
        _EXACT_ROLES.get((getattr(op, "function", op.kind), position))
        for op, position in uses
    )
    if value.shape == () and value.array is not None and value.array.item() in _NUMBERS:
        return _NUMBERS[value.array.item()]
    if any(value in u.inputs[1:] and applies_a_fixed_filter(u) for u in value.users):
        return "kernel" if value.dims[0] == 1 else "filter_bank"
    if value.hint == "boundaries":
        return value.hint
    if role := _role_in_a_detector(value) or _role_in_standardising(value):
        return role
    if _is_added_to_each_sequence(value):
        return "position_encoding"
    if _leads_to_a_cosine(value):
        return "frequencies"
    is_boxes = value.dims[-1:] == (4,) and value.dtype == "float32"
    if is_boxes and math.prod(value.static_shape or ()) > FEWEST_ANCHORS * 4:
        nodes = value.node.graph.members
        return "anchors" if any(isinstance(n.op, Suppression) for n in nodes) else None
    return next(filter(None, roles), None)


def _role_in_a_detector(value: Value) -> str | None:
    """YOLO adds a grid to the sigmoid of a box's first pair, and scales anchors by the second."""
    for user in (user for user in value.users if value in user.inputs):
        if user.op.is_a("grid_anchors"):
            return f"anchor_{user.op.input_names[user.inputs.index(value)]}"
        other = user.inputs[user.inputs[0] is value] if user.inputs[1:] else value
        is_pair = other.is_a("sigmoid", "exp") and 2 in (value.shape or ())
        if (
            is_pair
            and other.node.inputs[0].is_a("Slice", "Split")
            and len(other.shape or ()) > 3
        ):
            return _YOLO_ROLES.get((user.op.kind, other.node.op.kind))
    return None


def _role_in_standardising(vector: Value) -> str | None:
    """`(columns - mean) / std`"""
    for user in vector.users if len(vector.shape or ()) == 1 else ():
        whole = user.inputs[0] if user.inputs[1:] == [vector] else None
        if whole and user.op.is_a("sub") and whole.is_a("Stack"):
            return "mean" if any(u.op.is_a("div") for u in user.output.users) else None
        if whole and user.op.is_a("div") and whole.is_a("sub"):
            return "std" if whole.node.inputs[0].is_a("Stack") else None
    return None


def _is_added_to_each_sequence(table: Value) -> bool:
    """Whether it has a row for each position, in a network that attends."""
    sums = (user.output for user in table.users if user.op.is_a("add"))
    shape = [size for size in table.dims if size != 1]
    fits = len(shape) == 2 and any(list((y.shape or ())[1:]) == shape for y in sums)
    return fits and any(node.op.is_a("Attention") for node in table.node.graph.members)


def _leads_to_a_cosine(value: Value) -> bool:
    """Whether it scales something that is then at most rearranged before its cosine."""
    nodes = [u for u in value.users if u.op.is_a("mul", "Linear", "MatMul", "Einsum")]
    for node in itertools.islice(nodes, FARTHEST_COSINE):
        for user in node.output.users:
            nodes += [user] * user.op.is_a("Concat", "Reshape", "Transpose", "cos")
    return any(node.op.is_a("cos") for node in nodes)


def _role_in(op: Op) -> str:
    if is_pointwise(op, "add", "sub"):
        return "offset"
    if is_pointwise(op, "mul", "div"):
        return "scale"
    return "matrix" if isinstance(op, MatMul) else "constant"


def role_of_state(stored: Value) -> str:
    """`h` or `c`, where it is a recurrent layer's."""
    while not stored.hint and (
        isinstance(op := stored.node.op, Reshape | Slice) or is_pointwise(op, "detach")
    ):
        stored = stored.node.inputs[0]
    return stored.hint if stored.hint in ("h", "c") else "state"
