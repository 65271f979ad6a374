"""Plainer ways to pick, sort, count and pad the rows of a tensor."""

from __future__ import annotations

from dataclasses import replace

from tf2torch.ir.bounds import is_from_data
from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.symbols import Dim, Expr, applied, apply
from tf2torch.ops.control import Select
from tf2torch.ops.creation import Range, fill
from tf2torch.ops.detection import Suppression
from tf2torch.ops.elementwise import filled_with, pointwise
from tf2torch.ops.gathering import Gather, Masked
from tf2torch.ops.joining import Concat
from tf2torch.ops.padding import Pad, PadOrClip, pad
from tf2torch.ops.reshaping import reshape
from tf2torch.ops.searching import TopK
from tf2torch.ops.slicing import WHOLE, Slice, Span, sliced
from tf2torch.ops.values import (
    from_numbers,
    scalar_in,
)
from tf2torch.patterns.matcher import (
    Match,
    call,
    rule,
    scalar,
    var,
)
from tf2torch.patterns.moments import behind

x = var("x")
# Their results are places on an axis, which TensorFlow narrows to int32.
_FINDING = ("NonZero", "SearchSorted", "TopK", "argmax", "argmin")


def _are_places(value: Value) -> bool:
    value = behind(value, "Reshape")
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


@rule(call("Select"), shared=True)
def certain_branch(m: Match) -> Value | None:
    """As where a detector clips to 100 boxes what it has already cut to 100."""
    op, other = m.root.node.op, m.root.node.inputs[1]
    assert isinstance(op, Select)
    match applied(op.condition, ">"):
        case (Expr() as a, int(b)) if (bounds := applied(a, "min")) and b in bounds:
            return other
    return None


@rule(call("Concat", x, call("Fill", 0).named("zeros")), shared=True)
def padded_to_a_length(m: Match) -> Value | None:
    op = m.root.node.op
    assert isinstance(op, Concat)
    if isinstance(amount := m["zeros"].dims[op.axis], int):
        return None
    return pad(m["x"], [(0, amount if a == op.axis else 0) for a in range(m.root.rank)])


@rule(call("HardSuppression"), shared=True)
def at_most_all_boxes(m: Match) -> Value | None:
    node = m.root.node
    assert isinstance(node.op, Suppression)
    bounds = applied(node.op.limits[0], "min") or ()
    limit = next((n for n in bounds if isinstance(n, int)), None)
    if limit is None or node.inputs[0].dims[0] not in bounds:
        return None
    return m.graph.add(replace(node.op, limits=(limit,)), *node.inputs)


def _full_sort(indices: Value) -> Node | None:
    """The node that sorts a whole vector, if these are its indices."""
    sort = indices.node
    is_whole = isinstance(sort.op, TopK) and indices.shape == sort.inputs[0].shape
    return sort if is_whole and indices.index == 1 == indices.rank else None


def _is_sorted(scores: Value) -> bool:
    while scores.made_by(Masked):
        scores = scores.node.inputs[0]
    return scores.made_by(TopK) is not None and scores.index == 0 and scores.rank == 1


@rule(call("Gather", x, var("indices")), shared=True)
def in_sorted_order(m: Match) -> Value | None:
    """A sort gives the sorted values itself, and leaves sorted ones where they are."""
    if not (sort := _full_sort(m["indices"])) or m.root.node.op != Gather(0):
        return None
    if _is_sorted(sort.inputs[0]):
        return m["x"] if m["x"].shape == m.root.shape else None
    return sort.output if sort.inputs[0] is m["x"] else None


@rule(call("TopK", x), shared=True)
def sorted_again(m: Match) -> Value | None:
    is_whole = m.root.shape == m["x"].shape
    return m["x"] if is_whole and _is_sorted(m["x"]) else None


_kept = call("Pad", var("kept")).named("padded")
_is_real = call("less", call("Range").named("places"), var("count"))


@rule(call("where", _is_real, call("Gather", x, _kept), var("filler")), shared=True)
def filled_past_the_kept(m: Match) -> Value | None:
    """A detector pads its indices to a fixed length, and then masks what they pick."""
    kept, filler, places = m["kept"], filled_with(m["filler"]), m.op("places", Range)
    padding = m.op("padded", Pad)
    if m["x"].rank != 1 or not isinstance(filler, int | float) or padding.pads[0][0]:
        return None
    if (places.start, places.step, scalar_in(m["count"])) != (0, 1, kept.dims[0]):
        return None
    if not m["padded"].shape == m["places"].shape == m.root.shape:
        return None
    return pad(m.graph.add(Gather(0), m["x"], kept), padding.pads, value=filler)


@rule(call("Pad", x))
def cut_or_padded(m: Match) -> Value | None:
    """A detector gives as many rows for every image, whatever it has found."""
    op, rows, length = m.root.node.op, m["x"], m.root.dims[0]
    assert isinstance(op, Pad)
    (before, _), *others = op.pads
    is_plain = op.mode == "constant" and before == 0 and set(others) <= {(0, 0)}
    # The length is what was asked for, and no sum of the rows and a margin.
    found = rows.dims[0].symbols if isinstance(rows.dims[0], Expr) else frozenset()
    is_asked = isinstance(length, int) or not found <= length.symbols
    if not (is_plain and is_asked and is_from_data(rows.dims[0])):
        return None
    rows = _uncut(rows, length)
    if (span := _first_rows(rows)) and span.length == span.stop:
        rows = sliced(_uncut(rows.node.inputs[0], length), [span])
    return m.graph.add(PadOrClip(length, op.value), rows)


def _first_rows(rows: Value) -> Span | None:
    span, *others = op.entries if (op := rows.made_by(Slice)) else [None]
    is_start = isinstance(span, Span) and (span.start, span.step) == (None, 1)
    return (
        span if isinstance(span, Span) and is_start and {*others} <= {WHOLE} else None
    )


def _uncut(rows: Value, length: Dim) -> Value:
    """The rows before they were cut to at most `length`."""
    while span := _first_rows(rows):
        size = rows.node.inputs[0].dims[0]
        if span.stop not in (
            length,
            apply("if", apply(">", size - length, 0), length, size),
        ):
            break
        rows = rows.node.inputs[0]
    return rows


@rule(call("sum", call("Cast", x)))
def count_of_true(m: Match) -> Value | None:
    is_count = m["x"].dtype == "bool" and m.root.dtype == "int64"
    return m.graph.add(m.root.node.op, m["x"]) if is_count else None


@rule(call("where", call("greater", var("limit"), x), x, var("limit")))
def at_most(m: Match) -> Value | None:
    count, limit = m["x"], m["limit"]
    if count.shape != () or count.dtype in FLOATS:
        return None
    # No more of a mask's elements are true than it has.
    total = behind(count, "Cast")
    bounds = applied(scalar_in(limit) or 0, "min") or ()
    mask = behind(total.node.inputs[0], "Cast") if total.is_a("sum") else None
    if mask and mask.dtype == "bool" and mask.rank == 1 and mask.dims[0] in bounds:
        other = bounds[bounds[0] == mask.dims[0]]
        limit = from_numbers(m.graph, [other], (), count.dtype)
    return pointwise("minimum", count, limit)


@rule(call("CropAndResize", x, var("boxes"), call("Fill", var("image")).named("ids")))
def crops_of_one_image(m: Match) -> Value | None:
    """There is an index for each box, whichever tensor the graph counts them in."""
    if m["ids"].shape == m["boxes"].dims[:1]:
        return None
    ids = fill(m["image"], m["boxes"].dims[:1])
    return m.graph.add(m.root.node.op, m["x"], m["boxes"], ids)


RULES = [
    crops_of_one_image,
    at_most_all_boxes,
    certain_branch,
    padded_to_a_length,
    widened_again,
]
RULES += [
    replaced_by_itself,
    plain_gather,
    filled_past_the_kept,
    at_most,
    count_of_true,
]
# These would hide from the others what they look for.
LAST_RULES = [in_sorted_order, sorted_again, cut_or_padded]
