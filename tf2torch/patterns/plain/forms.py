"""Plainer forms of single layers and operations."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tf2torch.ir.dtypes import short_float
from tf2torch.ir.graph import Value
from tf2torch.ops.creation import OneHot, Range
from tf2torch.ops.elementwise import Pointwise, cast, pointwise
from tf2torch.ops.gathering import Embedding
from tf2torch.ops.joining import Concat, Split
from tf2torch.ops.reductions import Reduce
from tf2torch.ops.reshaping import reshape
from tf2torch.ops.resizing import Resize
from tf2torch.ops.sample_norms import GroupNorm, LayerNorm, UnitNorm
from tf2torch.ops.slicing import WHOLE, Slice, Span, sliced
from tf2torch.ops.values import (
    FromNumbers,
    constant,
    from_numbers,
    stored,
)
from tf2torch.patterns.matcher import (
    Match,
    call,
    maybe,
    rule,
    scalar,
    squared,
    var,
)

x = var("x")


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


@rule(call("GroupNorm"))
def norm_of_one_position(m: Match) -> Value | None:
    op, inputs = m.root.node.op, m.root.node.inputs
    assert isinstance(op, GroupNorm)
    is_layer_norm = op.groups == 1 and m.root.rank == 2
    return m.graph.add(LayerNorm(op.epsilon), *inputs) if is_layer_norm else None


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


@rule(var("sum") + call("Embedding", call("Reshape", x), var("table")).named("rows"))
def lookup_of_one_sequence(m: Match) -> Value | None:
    """BERT flattens its token types, and adds their embeddings to a batch of one."""
    ids, rows = m["x"], m["rows"]
    if (
        rows.rank != 2
        or ids.shape != (1, rows.dims[0])
        or m.root.shape != (1, *rows.dims)
    ):
        return None
    rows = m.graph.add(Embedding(), ids, m["table"])
    return pointwise("add", m["sum"], rows)


@rule(call("Slice", x).named("slice"), shared=True)
def first_of_one_sequence(m: Match) -> Value | None:
    """`x[:, 0]` for `x[0, :1]`, where the batch is fixed at 1."""
    entries, dims = m.op("slice", Slice).entries, m["x"].dims
    if (
        len(dims) != 3
        or dims[0] != 1
        or entries[0] != 0
        or m.root.shape != (1, dims[2])
    ):
        return None
    is_first = isinstance(entries[1], Span) and entries[1][:2] == (None, 1)
    return sliced(m["x"], [WHOLE, 0]) if is_first else None


@rule(call("LayerNorm", call("Reshape", x), var("gamma"), var("beta")))
def norm_before_squeezing(m: Match) -> Value | None:
    """So that it stays in its transformer block, where a sequence has one position."""
    shape, dims = m["x"].shape or (), m.root.dims
    if len(dims) != 2 or shape != (dims[0], 1, dims[1]) or not m["x"].is_a("add"):
        return None
    normed = m.graph.add(m.root.node.op, m["x"], m["gamma"], m["beta"])
    return reshape(normed, dims)


@rule(call("Reshape", call("mean", x).named("mean")))
def mean_without_its_axes(m: Match) -> Value | None:
    op = m.op("mean", Reduce)
    if not op.keepdim or m.root.rank >= m["mean"].rank:
        return None
    return reshape(m.graph.add(replace(op, keepdim=False), m["x"]), m.root.dims)


_floored = call("maximum", call("sum", squared(x)).named("sum"), scalar("floor"))


@rule(x * call("rsqrt", _floored))
def unit_length_over_all(m: Match) -> Value | None:
    """`tf.nn.l2_normalize` with no axis scales the whole batch as one vector."""
    op = m.op("sum", Reduce)
    if not op.keepdim or len(op.axes) != m["x"].rank or m.number("floor") <= 0:
        return None
    return m.graph.add(UnitNorm(short_float(m.number("floor") ** 0.5)), m["x"])


@rule(scalar("mean") * x + scalar("half gap") * call("abs", x))
def leaky_relu_by_abs(m: Match) -> Value | None:
    mean, half_gap = m.number("mean"), m.number("half gap")
    slope = round(mean - half_gap, 6)
    dtype = "float64" if m.root.dtype == "float64" else "float32"
    wanted = np.array([(1 + slope) / 2, (1 - slope) / 2], dtype).tolist()
    if np.array([mean, half_gap], dtype).tolist() != wanted or not 0 < slope < 1:
        return None
    return pointwise("leaky_relu_by_abs", m["x"], parameters=(slope,))


@rule(call("Concat"))
def alike_on_every_piece(m: Match) -> Value | None:
    """Pieces that are cut apart, treated alike and joined again."""
    first, *others = steps = [part.node for part in m.root.node.inputs]
    if not isinstance(first.op, Pointwise) or any(
        x.shape != () for x in first.inputs[1:]
    ):
        return None
    cut = first.inputs[0].node
    is_alike = all((s.op, s.inputs[1:]) == (first.op, first.inputs[1:]) for s in others)
    if not (
        is_alike and isinstance(cut.op, Split) and m.root.node.op == Concat(cut.op.axis)
    ):
        return None
    is_whole = [step.inputs[0] for step in steps] == cut.outputs
    return m.graph.add(first.op, cut.inputs[0], *first.inputs[1:]) if is_whole else None


@rule(call("Cast", call("Range").named("range")))
def range_of_floats(m: Match) -> Value | None:
    op = replace(m.op("range", Range), dtype=m.root.dtype)
    is_small = isinstance(op.start, int) and abs(op.start) < 2**16
    return m.graph.add(op) if m.root.dtype == "float32" and is_small else None


@rule(call("Reshape", call("Cast", call("Reshape", x)).named("cast")))
def cast_before_reshaping(m: Match) -> Value | None:
    return reshape(cast(m["x"], m["cast"].dtype), m.root.dims) if m["x"].shape else None


@rule(call("where", var("mask"), var("new"), call("LoopStart").named("last")), True)
def output_from_the_masked_state(m: Match) -> Value | None:
    """Keras repeats its last output where a mask is off. So the cell need not give both."""
    for user in m["new"].users if not m["last"].hint else ():
        is_state = user.op.is_a("where") and user.inputs[2].hint == "h"
        if is_state and user.inputs[:2] == [m["mask"], m["new"]]:
            return pointwise("where", m["mask"], user.output, m["last"])
    return None


RULES = [norm_of_one_position, one_concatenation, lookup_in_place, lookup_by_product]
RULES += [one_index, one_size, same_size, masked_scores]
RULES += [lookup_of_one_sequence, first_of_one_sequence, norm_before_squeezing]
RULES += [mean_without_its_axes, unit_length_over_all, leaky_relu_by_abs]
RULES += [alike_on_every_piece, range_of_floats, cast_before_reshaping]
RULES += [output_from_the_masked_state]
