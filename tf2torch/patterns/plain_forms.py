"""Plainer forms of what libraries spell at length.

They change which steps look alike, and so the keys: only the authored style has them.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.symbols import Expr, applied
from tf2torch.ops.control import Select
from tf2torch.ops.creation import OneHot, Range, fill
from tf2torch.ops.detection import Suppression
from tf2torch.ops.elementwise import Pointwise, pointwise
from tf2torch.ops.gathering import Embedding, Gather, Masked
from tf2torch.ops.joining import Concat, Split
from tf2torch.ops.linear import Linear
from tf2torch.ops.padding import pad
from tf2torch.ops.reshaping import reshape
from tf2torch.ops.resizing import Resize
from tf2torch.ops.sample_norms import GroupNorm, LayerNorm
from tf2torch.ops.slicing import WHOLE, Slice, Span, sliced
from tf2torch.ops.values import (
    FromNumbers,
    Stored,
    constant,
    from_numbers,
    scalar_in,
    stored,
    uniform_value,
)
from tf2torch.patterns.matcher import (
    Match,
    apply_rules,
    call,
    maybe,
    rule,
    scalar,
    var,
)
from tf2torch.patterns.moments import behind

x = var("x")
# Their results are places on an axis, which TensorFlow narrows to int32.
_FINDING = ("NonZero", "SearchSorted", "TopK", "argmax", "argmin")
GATES = {"i": "input_gate", "f": "forget_gate", "o": "output_gate"}


def simplify_for_reading(graph: Graph) -> None:
    apply_rules(graph, RULES)
    for node in graph.nodes():
        graph.naming = node.name
        if isinstance(node.op, Split) and node in graph.members:
            _add_before_splitting(node)
        for position, value in enumerate(node.inputs):
            if plainer := _made_in_place(value, node, position):
                inputs = [
                    *node.inputs[:position],
                    plainer,
                    *node.inputs[position + 1 :],
                ]
                graph.set_inputs(node, inputs)
    graph.sweep()
    apply_rules(graph, RULES)


def _are_places(value: Value) -> bool:
    while value.is_a("Reshape"):
        value = value.node.inputs[0]
    op = value.node.op
    return value.dtype == "int64" and getattr(op, "method", op.kind) in _FINDING


def _never_negative(value: Value) -> bool:
    return _are_places(value) or _narrowed(value) is not None


def _narrowed(value: Value) -> Value | None:
    """The int64 places of which it is an int32 copy, in its own shape."""
    inner = value.node.inputs[0] if value.is_a("Reshape") else value
    if not (inner.is_a("Cast") and inner.dtype == "int32" and value.shape is not None):
        return None
    places = inner.node.inputs[0]
    return reshape(places, value.dims) if _are_places(places) else None


@rule(call("Cast", x), shared=True)
def widened_again(m: Match) -> Value | None:
    return _narrowed(m["x"]) if m.root.dtype == "int64" else None


@rule(call("where", call("not_equal", x, scalar("a")), var("kept"), scalar("b")), True)
def replaced_by_itself(m: Match) -> Value | None:
    """Feature columns put -1 wherever an id is -1."""
    kept = m["kept"]
    is_widened = kept.is_a("Cast") and kept.node.inputs[0] is m["x"]
    is_same = kept is m["x"] or (is_widened and m["x"].dtype == "int32")
    is_same |= (
        _never_negative(m["x"]) and m.number("a") < 0 and kept.shape == m.root.shape
    )
    fits = kept.dtype == "int64" and m.number("a") == m.number("b")
    return kept if is_same and fits else None


@rule(call("Gather", x, var("indices")), shared=True)
def plain_gather(m: Match) -> Value | None:
    """A mask for the places where it holds, and a slice for a range."""
    op, source = m.root.node.op, m["x"]
    assert isinstance(op, Gather)
    if op.batch_dims or source.shape is None:
        return None
    indices = _narrowed(m["indices"]) or m["indices"]
    count = m.root.dims[op.axis]
    if (span := indices.made_by(Range)) and (span.start, span.step) == (0, 1):
        # A slice stops at the end by itself.
        bounds = applied(span.stop, "min") or ()
        stops = (
            n for n in bounds if isinstance(n, int) and source.dims[op.axis] in bounds
        )
        entry = Span(None, next(stops, span.stop), 1, count)
        return sliced(source, [*[WHOLE] * op.axis, entry])
    found = indices.node.inputs[0] if indices.is_a("Reshape") else indices
    mask = found.node.inputs[0] if found.is_a("NonZero") else None
    if mask and mask.dtype == "bool" and mask.shape == (source.dims[op.axis],):
        return m.graph.add(Masked(op.axis, count), source, mask)
    return None if indices is m["indices"] else m.graph.add(op, source, indices)


@rule(call("Concat"), shared=True)
def one_concatenation(m: Match) -> Value | None:
    op, parts = m.root.node.op, list[Value]()
    assert isinstance(op, Concat)
    for part in m.root.node.inputs:
        is_inner = part.node.op == op and len(part.users) == 1
        parts += part.node.inputs if is_inner else [part]
    # A part that stands twice would otherwise double at each level.
    is_longer = len(m.root.node.inputs) < len(parts) == len(set(parts))
    return m.graph.add(op, *parts) if is_longer else None


@rule(call("Reshape", call("Slice", x).named("slice")))
def one_index(m: Match) -> Value | None:
    """`x[:, i]` for `x[:, i : i + 1].squeeze(1)`."""
    entries, dims = list(m.op("slice", Slice).entries), m["slice"].dims
    for axis, entry in enumerate(entries if len(entries) == len(dims) else ()):
        is_dropped = dims[axis] == 1 and m.root.shape == dims[:axis] + dims[axis + 1 :]
        if (
            is_dropped
            and isinstance(entry, Span)
            and isinstance(m["x"].dims[axis], int)
        ):
            start = entry.start or 0
            if isinstance(start, int) and start >= 0:
                entries[axis] = start
                return sliced(m["x"], entries)
    return None


@rule(call("Slice", call("FromNumbers").named("sizes")), shared=True)
def one_size(m: Match) -> Value | None:
    op, sizes = m.root.node.op, m.op("sizes", FromNumbers)
    assert isinstance(op, Slice)
    if len(sizes.shape) != 1 or not isinstance(index := op.entries[0], int):
        return None
    return from_numbers(m.graph, [sizes.numbers[index]], (), sizes.dtype)


@rule(call("Resize", x))
def same_size(m: Match) -> Value | None:
    op = m.root.node.op
    assert isinstance(op, Resize)
    is_idle = op.method in ("bilinear", "nearest") and m["x"].shape == m.root.shape
    return m["x"] if is_idle else None


_chosen = maybe("Reshape", call("Cast", var("mask"))).named("chosen")


@rule(x * _chosen - scalar("penalty") * (1 - _chosen), shared=True)
def masked_scores(m: Match) -> Value | None:
    """GPT-2 chooses between a score and a low number by multiplying."""
    if m["mask"].dtype != "bool" or m["x"].shape != m.root.shape:
        return None
    mask, dims = m["mask"], m["chosen"].dims
    is_padded = dims == (1,) * (len(dims) - mask.rank) + mask.dims
    mask = mask if is_padded else reshape(mask, dims)
    low = constant(m.graph, -m.number("penalty"), m.root.dtype)
    return pointwise("where", mask, m["x"], low)


@rule(call("Select"), shared=True)
def certain_branch(m: Match) -> Value | None:
    """As where a detector clips to 100 boxes what it has already cut to 100."""
    op, other = m.root.node.op, m.root.node.inputs[1]
    assert isinstance(op, Select)
    match applied(op.condition, ">"):
        case (Expr() as a, int(b)) if (bounds := applied(a, "min")) and b in bounds:
            return other
    return None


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
    if len(free) != 1 or free[0].shape != shape:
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


@rule(call("Concat", x, call("Fill", 0).named("zeros")), shared=True)
def padded_to_a_length(m: Match) -> Value | None:
    op = m.root.node.op
    assert isinstance(op, Concat)
    if isinstance(amount := m["zeros"].dims[op.axis], int):
        return None
    return pad(m["x"], [(0, amount if a == op.axis else 0) for a in range(m.root.rank)])


@rule(x + call("Fill", 0))
def mask_that_broadcasts_itself(m: Match) -> Value | None:
    """T5 adds a position bias of zeros in the layers that have none."""
    is_mask = all(
        u.op.is_a("Attention") and m.root not in u.inputs[:3] for u in m.root.users
    )
    return m["x"] if is_mask else None


@rule(call("GroupNorm"))
def norm_of_one_position(m: Match) -> Value | None:
    op, inputs = m.root.node.op, m.root.node.inputs
    assert isinstance(op, GroupNorm)
    is_layer_norm = op.groups == 1 and m.root.rank == 2
    return m.graph.add(LayerNorm(op.epsilon), *inputs) if is_layer_norm else None


@rule(call("HardSuppression"), shared=True)
def at_most_all_boxes(m: Match) -> Value | None:
    node = m.root.node
    assert isinstance(node.op, Suppression)
    bounds = applied(node.op.limits[0], "min") or ()
    limit = next((n for n in bounds if isinstance(n, int)), None)
    if limit is None or node.inputs[0].dims[0] not in bounds:
        return None
    return m.graph.add(replace(node.op, limits=(limit,)), *node.inputs)


@rule(call("Reshape", call("Embedding", call("Reshape", x), var("table"))))
def lookup_in_place(m: Match) -> Value | None:
    """BERT adds an axis to its ids, and takes it off their embeddings."""
    ids, shape = m["x"], m.root.shape
    is_undone = ids.shape is not None and shape == (*ids.shape, m["table"].dims[1])
    return m.graph.add(Embedding(), ids, m["table"]) if is_undone else None


@rule(call("Linear", call("Cast", call("OneHot", x).named("hot")), var("table")))
def lookup_by_product(m: Match) -> Value | None:
    """Only of what its author calls embeddings, since an id out of range then raises."""
    ids, table = m["x"], m["table"].weight
    is_last = ids.shape is not None and m.op("hot", OneHot).axis == ids.rank
    if not (is_last and table and "embedding" in table.label.rpartition("/")[2]):
        return None
    if ids.dtype not in ("int32", "int64") or len(m["table"].users) > 1:
        return None
    return m.graph.add(Embedding(), ids, stored(m.graph, table.permute(1, 0)))


RULES = [at_most_all_boxes, certain_branch, with_numbers_for_fills, padded_to_a_length]
RULES += [mask_that_broadcasts_itself, norm_of_one_position]
RULES += [widened_again, replaced_by_itself, plain_gather, one_concatenation]
RULES += [lookup_in_place, lookup_by_product]
RULES += [one_index, one_size, same_size, masked_scores]


def _add_before_splitting(split: Node) -> None:
    """Keras cuts the input's and the state's product into gates, and then adds each pair."""
    sums = [user for part in split.outputs for user in part.users]
    if len(sums) != len(split.outputs) or not all(s.op.is_a("add") for s in sums):
        return
    other = next(v for v in (*sums[0].inputs, split.output) if v.node is not split).node
    pairs = zip(sums, split.outputs, other.outputs)
    if other.op != split.op or other.inputs[0].shape != split.inputs[0].shape:
        return
    if any(set(s.inputs) != {a, b} or len(b.users) != 1 for s, a, b in pairs):
        return
    halves = sorted([split, other], key=lambda n: n.output is not sums[0].inputs[0])
    total = pointwise("add", *(half.inputs[0] for half in halves))
    roles = [part.hint.rpartition("_")[2] for part in split.outputs]
    parts = split.graph.add_node(split.op, total).outputs
    for old, part, role in zip(sums, parts, roles):
        split.graph.replace(old.output, part)
        part.hint = role
        _name_gate(part)


def _name_gate(part: Value) -> None:
    """The value between 0 and 1 that is made of a gate's share of the product."""
    gate = part
    while part.hint in GATES and len(gate.users) == 1:
        (user,) = gate.users
        if not isinstance(user.op, Pointwise) or any(
            v.shape for v in user.inputs if v is not gate
        ):
            break
        gate = user.output
    if gate.is_a("sigmoid", "hardsigmoid", "clamp", "maximum", "minimum"):
        gate.hint = GATES[part.hint]


def _made_in_place(value: Value, user: Node, position: int) -> Value | None:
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
