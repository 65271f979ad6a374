"""Python-style slices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.bounds import is_from_data, never_negative
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ir.symbols import Dim, Expr, apply, ceil_divide, unknown
from tf2torch.ops.axes import AlongAxes
from tf2torch.ops.calls import calling
from tf2torch.ops.elementwise import filled_with
from tf2torch.ops.registry import TfOp, lifts, positive_axis
from tf2torch.ops.reshaping import unsqueeze, with_rank
from tf2torch.ops.values import Item


class Span(NamedTuple):
    """`start:stop:step` with a positive step."""

    start: Dim | None = None
    stop: Dim | None = None
    step: int = 1
    length: Dim | None = None  # where the op itself states it


WHOLE = Span()
ENDLESS = (2**31 - 1, 2**63 - 1)  # bounds that stand for no bound
SLICE_MASKS = "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask"


@dataclass(frozen=True)
class Slice(AlongAxes):
    """Make one with `sliced`."""

    entries: tuple[Span | Dim, ...]  # one for each axis; an index drops its axis
    axis_fields = ()
    per_axis_fields = ("entries",)

    def dropped_axes(self) -> list[int]:
        return [axis for axis, e in enumerate(self.entries) if not isinstance(e, Span)]

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        pairs = zip(x.dims, self.entries)
        return Type(
            x.dtype, tuple(_length(n, e) for n, e in pairs if isinstance(e, Span))
        )

    def code(self, node: Node, p: Printer) -> str:
        entries = [_spelled(entry, p) for entry in self.entries]
        cut = [axis for axis, entry in enumerate(entries) if entry != ":"]
        trailing = cut[0] >= 2 and cut[-1] == len(entries) - 1
        shown = ["...", *entries[cut[0] :]] if trailing else entries[: cut[-1] + 1]
        return f"{p(node.inputs[0])}[{', '.join(shown)}]"


@dataclass(frozen=True)
class Subscript(Op):
    """A slice of a tensor whose rank is unknown."""

    entries: tuple[Span | Dim | str, ...]  # the strings are "..." and "None"

    def infer(self, node: Node) -> Type:
        return Type(node.inputs[0].dtype, None)

    def code(self, node: Node, p: Printer) -> str:
        entries = (e if isinstance(e, str) else _spelled(e, p) for e in self.entries)
        return f"{p(node.inputs[0])}[{', '.join(entries) or '...'}]"


def _spelled(entry: Span | Dim, p: Printer) -> str:
    if not isinstance(entry, Span):
        return p(entry)
    bounds = ["" if bound is None else p(bound) for bound in entry[:2]]
    return ":".join(bounds if entry.step == 1 else [*bounds, str(entry.step)])


def _length(size: Dim, span: Span) -> Dim:
    if span == WHOLE:
        return size
    if span.length is not None:
        return span.length
    if span[:2] in ((None, 1), (-1, None)) and size != 0 and not is_from_data(size):
        return 1
    start, stop = span.start or 0, size if span.stop is None else span.stop
    first, last = (
        bound + size if isinstance(bound, int) and bound < 0 else bound
        for bound in (start, stop)
    )
    # Trimming an input's size is exact unless nothing is left, which its constraints bar.
    trims = isinstance(first, int) and isinstance(last, Expr) and not is_from_data(size)
    trims = trims and isinstance(span.stop or 0, int)
    if trims or all(map(never_negative, (first, last - first, size - last))):
        return ceil_divide(last - first, span.step)
    length: Dim = apply("slice_length", size, start, stop, span.step)
    return length


def sliced(x: Value, entries: Sequence[Span | Dim]) -> Value:
    tidy = [
        _tidied(e, n) if isinstance(e, Span) else e for e, n in zip(entries, x.dims)
    ]
    tidy += [WHOLE] * (x.rank - len(tidy))
    return (
        x if all(e == WHOLE for e in tidy) else x.node.graph.add(Slice(tuple(tidy)), x)
    )


def _tidied(span: Span, size: Dim) -> Span:
    stop = span.stop
    if stop is not None and (stop in ENDLESS or never_negative(stop - size)):
        stop = None
    start = None if span.start == 0 else span.start
    whole = (start, stop, span.step) == (None, None, 1)
    return WHOLE if whole else Span(start, stop, span.step, span.length)


@lifts("Slice")
def lift_slice(tf: TfOp) -> Value:
    starts, lengths = (tf.sizes_for(position, tf.inputs[0]) for position in (1, 2))
    x = with_rank(tf.inputs[0], len(starts))
    spans = []
    for start, length, size in zip(starts, lengths, x.dims, strict=True):
        symbols = length.symbols if isinstance(length, Expr) else ()
        origins = filter(None, map(tf.graph.origins.get, symbols))
        if length == -1:
            length = size - start
        elif any(origin.made_by(Item) for origin in origins):
            length = apply("if", apply("==", length, -1), size - start, length)
        spans.append(Span(start, start + length, 1, length))
    return sliced(x, spans)


@dataclass(frozen=True)
class Flip(AlongAxes):
    axis: tuple[int, ...]

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def code(self, node: Node, p: Printer) -> str:
        return f"{p(node.inputs[0])}.flip({', '.join(map(str, self.axis))})"


class _Stepped(NamedTuple):
    """A span whose step is computed, and so may have either sign."""

    start: Dim | None
    stop: Dim | None
    step: Expr

    def of(self, x: Value, axis: int) -> Value:
        result = Type(x.dtype, (*x.dims[:axis], unknown(), *x.dims[axis + 1 :]))
        options = {"dim": axis, "reads_data": True, **self._asdict()}
        return calling("take_steps", [x], result, **options)[0]


def _subscripts(tf: TfOp) -> list[Span | _Stepped | Dim | str]:
    """A StridedSlice's entries as Python writes them. Their steps may be negative."""
    entries: list[Span | _Stepped | Dim | str] = []
    known = [x.static_shape[0] for x in tf.inputs[1:4] if x.static_shape]
    if not known:
        raise Unsupported("the number of its bounds is unknown")
    starts, stops = tf.sizes(1, known[0]), tf.sizes(2, known[0])
    # `tf.strided_slice` makes its default strides in the shape of its bounds.
    steps = [1] * known[0] if filled_with(tf.inputs[3]) == 1 else tf.sizes(3, known[0])
    bounds = zip(starts, stops, steps, strict=True)
    for index, (start, stop, step) in enumerate(bounds):
        masks = {mask for mask in SLICE_MASKS.split() if tf.attrs[mask] >> index & 1}
        if "ellipsis_mask" in masks:
            entries.append("...")
        elif "new_axis_mask" in masks:
            entries.append("None")
        elif not step:
            raise Unsupported("it has a stride of 0")
        elif "shrink_axis_mask" in masks:
            entries.append(start)
        else:
            begin = None if "begin_mask" in masks else start
            end = None if "end_mask" in masks else stop
            entries.append(
                Span(begin, end, step)
                if isinstance(step, int)
                else _Stepped(begin, end, step)
            )
    return entries


def strided_slice(tf: TfOp, x: Value) -> Value:
    """The part of `x` that the node's bounds and masks select."""
    subscripts = _subscripts(tf)
    plain = [
        e
        for e in subscripts
        if not isinstance(e, _Stepped) and getattr(e, "step", 1) > 0
    ]
    if x.shape is None and plain == subscripts:
        return tf.add(Subscript(tuple(plain)), x)
    unnamed = x.rank - sum(not isinstance(entry, str) for entry in subscripts)
    if unnamed < 0 or subscripts.count("...") > 1:
        raise Unsupported("its slice does not fit its input")
    entries: list[Span | Dim] = []
    flipped: list[int] = []
    new_axes: list[int] = []
    for entry in subscripts:
        if entry == "...":
            entries += [WHOLE] * unnamed
        elif isinstance(entry, str):
            new_axes.append(len(new_axes) + sum(isinstance(e, Span) for e in entries))
        elif isinstance(entry, _Stepped):
            x = entry.of(x, len(entries))
            entries.append(WHOLE)
        elif isinstance(entry, Span) and entry.step < 0:
            # Index i of an axis is index -1 - i of the flipped axis.
            flipped.append(len(entries))
            start, stop = (None if n is None else -1 - n for n in entry[:2])
            entries.append(Span(start, stop, -entry.step))
        else:
            entries.append(entry)
    y = sliced(tf.add(Flip(tuple(flipped)), x) if flipped else x, entries)
    for axis in new_axes:
        y = unsqueeze(y, axis)
    return y


@lifts("StridedSlice", attrs=SLICE_MASKS)
def lift_strided_slice(tf: TfOp) -> Value:
    return strided_slice(tf, tf.inputs[0])


@dataclass(frozen=True)
class Roll(AlongAxes):
    shifts: tuple[Dim, ...]
    axis: tuple[int, ...]

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def code(self, node: Node, p: Printer) -> str:
        shifts, axes = (p(n[0] if len(n) == 1 else n) for n in (self.shifts, self.axis))
        return f"{p(node.inputs[0])}.roll({shifts}, dims={axes})"


@lifts("Roll")
def lift_roll(tf: TfOp) -> Value:
    x = tf.inputs[0]
    axes = tuple(positive_axis(axis, x) for axis in tf.ints(2, "axis"))
    return tf.add(Roll(tf.sizes(1, len(axes)), axes), x) if axes else x


@lifts("Reverse", "ReverseV2")
def lift_reverse(tf: TfOp) -> Value:
    x = tf.inputs[0]
    given = tf.ints(1, "list of axes")
    if tf.op == "Reverse":
        given = tuple(axis for axis, is_reversed in enumerate(given) if is_reversed)
    axes = tuple(positive_axis(axis, x) for axis in given)
    return tf.add(Flip(axes), x) if axes else x


@dataclass(frozen=True)
class ReverseSequence(AlongAxes):
    """Takes x, and the length of each sequence."""

    time_axis: int
    batch_axis: int
    axis_fields = ("time_axis", "batch_axis")

    def infer(self, node: Node) -> Type:
        x, lengths = node.inputs
        node.require(x.dims[self.batch_axis], lengths.dims[0])
        return x.type

    def index_limit(self, node: Node, position: int) -> Dim | None:
        return node.inputs[0].dims[self.time_axis] + 1 if position == 1 else None

    def code(self, node: Node, p: Printer) -> str:
        x, lengths = map(p, node.inputs)
        axes = f"time_dim={self.time_axis}, batch_dim={self.batch_axis}"
        return f"reverse_sequences({x}, {lengths}, {axes})"


@lifts("ReverseSequence", attrs="seq_dim batch_dim")
def lift_reverse_sequence(tf: TfOp) -> Value:
    x, lengths = tf.inputs
    axes = (positive_axis(tf.attrs[name], x) for name in ("seq_dim", "batch_dim"))
    return tf.add(ReverseSequence(*axes), x, with_rank(lengths, 1))
