"""Leave to broadcasting what a graph fills or repeats to a full shape."""

from __future__ import annotations

import math

import numpy as np

from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Graph, Node, Return, Value
from tf2torch.ir.symbols import Expr
from tf2torch.ops.control import Element, LoopStart, Select
from tf2torch.ops.creation import Expand, Range, Tile, expand, fill
from tf2torch.ops.elementwise import Cast, Pointwise, pointwise
from tf2torch.ops.gathering import Embedding, Gather
from tf2torch.ops.joining import Concat
from tf2torch.ops.linear import Linear
from tf2torch.ops.recurrent import Recurrent
from tf2torch.ops.reshaping import reshape, unsqueeze
from tf2torch.ops.slicing import WHOLE, Slice
from tf2torch.ops.values import (
    FromNumbers,
    Stored,
    constant,
    from_numbers,
    scalar_in,
    uniform_value,
)
from tf2torch.patterns.matcher import (
    Match,
    call,
    rule,
    var,
)
from tf2torch.patterns.moments import behind

x = var("x")


@rule(call("add") | call("sub") | call("mul") | call("sin") | call("tan"), shared=True)
def with_numbers_for_fills(m: Match) -> Value | None:
    """Keras' random transforms carry a whole batch of each option that is switched off."""
    op, inputs, shape = m.root.node.op, m.root.node.inputs, m.root.shape
    filled = [scalar_in(v.node.inputs[0]) if v.is_a("Fill") else None for v in inputs]
    known = [scalar_in(v) if n is None else n for v, n in zip(inputs, filled)]
    if not shape or not isinstance(op, Pointwise) or m.root.dtype not in FLOATS:
        return None
    if all(n is None for n in filled) or any(isinstance(n, Expr) for n in known):
        return None
    free = [v for v, number in zip(inputs, known) if number is None]
    if not free and 0 in known and op.name != "sub" and all(map(math.isfinite, known)):  # type: ignore[arg-type]
        total = sum(known) if op.name == "add" else 0  # type: ignore[arg-type]
        return fill(constant(m.graph, total, m.root.dtype), shape)
    if not free and op.name == "mul" and 1 in known:
        return fill(constant(m.graph, known[known[0] == 1], m.root.dtype), shape)
    if len(free) != 1 or free[0].shape != shape or (1 in known and op.name == "mul"):
        return None
    if 0 in known and op.name == "add":
        return free[0]
    if 0 in known and op.name == "mul" and behind(free[0], "neg").is_a("sin", "cos"):
        return fill(constant(m.graph, 0, m.root.dtype), shape)
    if 0 in known and op.name == "mul":
        return None
    return pointwise(
        op.name,
        *(v.node.inputs[0] if v.is_a("Fill") and v not in free else v for v in inputs),
    )


@rule(x + call("Fill", 0))
def mask_that_broadcasts_itself(m: Match) -> Value | None:
    """T5 adds a position bias of zeros in the layers that have none."""
    is_mask = all(
        u.op.is_a("Attention") and m.root not in u.inputs[:3] for u in m.root.users
    )
    return m["x"] if is_mask else None


def made_in_place(value: Value, user: Node, position: int) -> Value | None:
    """A constant that is empty, uniform or a range, as `forward` can make it."""
    weight, array, graph = value.weight, value.array, user.graph
    if not value.made_by(Stored) or weight is None or array is None or not array.ndim:
        return None
    if not weight.is_constant or (weight.trainable is None and array.size == 1):
        return None
    is_index = (type(user.op), position, array.ndim) in (
        (Gather, 1, 1),
        (Embedding, 0, 1),
    )
    is_index |= user.op.is_a("less") and (position, array.ndim) == (0, 1)
    is_index &= value.dtype not in FLOATS
    if is_index and array.size > 1 and np.array_equal(array, np.arange(array.size)):
        return graph.add(Range(0, array.size, 1, value.dtype))
    is_plain = isinstance(user.op, Pointwise) or user.op.is_a("LoopStart", "Select")
    is_plain |= isinstance(user.op, Embedding | Linear) and position == 0
    number = uniform_value(value) if array.size else 0
    if not is_plain or number is None:
        return None
    single = constant(graph, number, value.dtype)
    others = (v for v in user.inputs if v.weight is None and v.dtype == value.dtype)
    is_spread = any(
        v.shape is not None and v.shape == user.output.shape for v in others
    )
    if isinstance(user.op, Pointwise) and is_spread and value.dtype != "bool":
        return single
    made = fill(single, value.dims)
    made.hint = value.hint
    return made


def unspread(value: Value) -> Value:
    """What it repeats along axes of size 1, or else itself."""
    while value.is_a("Expand", "Tile") and value.shape is not None:
        inner = value.node.inputs[0]
        if any(a not in (1, b) for a, b in zip(inner.dims, value.dims)):
            break
        value = inner
    return value


@rule(x * call("Fill", 1), shared=True)
def times_ones(m: Match) -> Value | None:
    is_known = None not in (m["x"].shape, m.root.shape)
    return expand(m["x"], m.root.dims) if is_known and not m["x"].weight else None


@rule(call("Cast") | call("add") | call("sub") | call("mul") | call("div"), shared=True)
def spread_afterwards(m: Match) -> Value | None:
    node = m.root.node
    inputs = [unspread(v) if len(v.users) == 1 else v for v in node.inputs]
    if inputs == node.inputs or m.root.shape is None:
        return None
    if all(v.weight for v in inputs) and inputs[1:]:
        return None
    return expand(m.graph.add(node.op, *inputs), m.root.dims)


@rule(call("Reshape", call("Expand", x).named("spread")))
def spread_after_a_new_axis(m: Match) -> Value | None:
    before, after = m["spread"].dims, m.root.dims
    for axis in range(len(after)):
        if after == (*before[:axis], 1, *before[axis:]):
            return expand(unsqueeze(m["x"], axis), after)
    return None


@rule(call("Attention"), shared=True)
def with_a_narrow_mask(m: Match) -> Value | None:
    node = m.root.node
    masks = [unspread(mask) for mask in node.inputs[3:]]
    # The mask may give the scores their batch or their heads.
    is_covered = node.inputs[0].dims[:-1] == m.root.dims[:-1]
    if masks == node.inputs[3:] or not is_covered:
        return None
    return m.graph.add_node(
        node.op, *node.inputs[:3], *masks, after=node.anchors
    ).output


@rule(call("Element", call("Reshape", x).named("wide"), var("step")).named("row"))
def row_before_a_new_axis(m: Match) -> Value | None:
    before, after = m["x"].shape, m["wide"].dims
    if not before or m.op("row", Element).axis or before[0] != after[0]:
        return None
    is_only_cut = all(user.op.is_a("Slice", "Reshape") for user in m.root.users)
    if not is_only_cut or [n for n in before if n != 1] != [n for n in after if n != 1]:
        return None
    return reshape(m.graph.add(Element(0), m["x"], m["step"]), m.root.dims)


@rule(call("Slice", call("Reshape", x).named("wide")).named("slice"))
def new_axis_dropped(m: Match) -> Value | None:
    entries = zip(m.op("slice", Slice).entries, m["wide"].dims)
    is_idle = all(entry == WHOLE or (entry, size) == (0, 1) for entry, size in entries)
    return reshape(m["x"], m.root.dims) if is_idle else None


@rule(call("Concat"), shared=True)
def joined_before_a_new_axis(m: Match) -> Value | None:
    """SSD's heads each give [N, boxes, 1, 4]."""
    parts, shape = m.root.node.inputs, m.root.shape or ()
    if m.root.node.op != Concat(1) or len(shape) != 4 or shape[2] != 1:
        return None
    if not all(part.is_a("Reshape") and len(part.users) == 1 for part in parts):
        return None
    rows = [reshape(part, (*part.dims[:2], shape[3])) for part in parts]
    return reshape(m.graph.add(Concat(1), *rows), shape)


@rule(call("Stack", var("a"), var("b")), shared=True)
def stacked_first(m: Match) -> Value | None:
    """A height and a width that are scaled and rounded alike."""
    a, b = m["a"].node, m["b"].node
    if m.root.shape != (2,) or a.op != b.op or a is b:
        return None
    if not isinstance(a.op, Pointwise | Cast) or a.inputs[1:] != b.inputs[1:]:
        return None
    pair = [a.inputs[0], b.inputs[0]]
    if pair[0].dtype != pair[1].dtype or {*a.output.users, *b.output.users} != {
        m.root.node
    }:
        return None
    sizes = [n for v in pair if v.made_by(FromNumbers) and (n := scalar_in(v))]
    if len(sizes) == 2:
        first = from_numbers(m.graph, sizes, (2,), pair[0].dtype)
    else:
        first = m.graph.add(m.root.node.op, *pair)
    return m.graph.add(a.op, first, *a.inputs[1:])


@rule(call("or", call("Fill", 0), x))
def or_nothing(m: Match) -> Value | None:
    is_flag = m["x"].dtype == "bool" and m["x"].shape == ()
    return expand(m["x"], m.root.dims) if is_flag else None


def copy_what_is_kept(graph: Graph) -> None:
    """cuDNN takes no expanded state, and a caller may write to a result."""
    for node in graph.nodes():
        users = (user.op for y in node.outputs for user in y.users)
        is_kept = any(
            isinstance(op, Recurrent | Return | LoopStart | Select) for op in users
        )
        if isinstance(node.op, Expand) and is_kept:
            pairs = list(zip(node.inputs[0].dims, node.op.shape))
            if all(old in (1, new) for old, new in pairs):
                node.op = Tile(tuple(1 if old == new else new for old, new in pairs))


RULES = [with_numbers_for_fills, mask_that_broadcasts_itself, times_ones]
RULES += [spread_afterwards, spread_after_a_new_axis, with_a_narrow_mask]
RULES += [row_before_a_new_axis, new_axis_dropped, joined_before_a_new_axis]
RULES += [stacked_first, or_nothing]
