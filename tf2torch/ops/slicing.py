"""Python-style slices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tf2torch.errors import Unsupported
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Printer, Type
from tf2torch.ir.symbols import Dim, Expr, apply, ceil_divide
from tf2torch.ops.axes import AlongAxes
from tf2torch.ops.registry import TfOp, lifts, positive_axis
from tf2torch.ops.reshaping import unsqueeze, with_rank


class Span(NamedTuple):
    """`start:stop:step` with a positive step."""

    start: Dim | None = None
    stop: Dim | None = None
    step: int = 1
    length: Dim | None = None  # where the op itself states it


WHOLE = Span()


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
        def spell(entry: Span | Dim) -> str:
            if not isinstance(entry, Span):
                return p(entry)
            bounds = ["" if bound is None else p(bound) for bound in entry[:2]]
            return ":".join(bounds if entry.step == 1 else [*bounds, str(entry.step)])

        entries = [spell(entry) for entry in self.entries]
        cut = [axis for axis, entry in enumerate(entries) if entry != ":"]
        trailing = cut[0] >= 2 and cut[-1] == len(entries) - 1
        shown = ["...", *entries[cut[0] :]] if trailing else entries[: cut[-1] + 1]
        return f"{p(node.inputs[0])}[{', '.join(shown)}]"


def _length(size: Dim, span: Span) -> Dim:
    if span.length is not None:
        return span.length
    start, stop = span.start or 0, size if span.stop is None else span.stop
    ends = isinstance(start, int) and start >= 0 and isinstance(span.stop or 0, int)
    if isinstance(size, Expr) and ends and (span.stop is None or _is_negative(stop)):
        # Exact unless the slice is empty, which only a size read from the data may be.
        if not any(symbol.name == "?" for symbol in size.symbols):
            return ceil_divide(size + (span.stop or 0) - start, span.step)
    length: Dim = apply("slice_length", size, start, stop, span.step)
    return length


def _is_negative(bound: Dim) -> bool:
    return isinstance(bound, int) and bound < 0


def sliced(x: Value, entries: Sequence[Span | Dim]) -> Value:
    tidy = [
        _tidied(e, n) if isinstance(e, Span) else e for e, n in zip(entries, x.dims)
    ]
    tidy += [WHOLE] * (x.rank - len(tidy))
    return (
        x if all(e == WHOLE for e in tidy) else x.node.graph.add(Slice(tuple(tidy)), x)
    )


def _tidied(span: Span, size: Dim) -> Span:
    spare = None if span.stop is None else span.stop - size
    stop = None if isinstance(spare, int) and spare >= 0 else span.stop
    start = None if span.start == 0 else span.start
    whole = (start, stop, span.step) == (None, None, 1)
    return WHOLE if whole else Span(start, stop, span.step, span.length)


@lifts("Slice")
def lift_slice(tf: TfOp) -> Value:
    starts, lengths = tf.sizes(1), tf.sizes(2)
    x = with_rank(tf.inputs[0], len(starts))
    spans = [
        (
            Span(start, None, 1, size - start)
            if length == -1
            else Span(start, start + length, 1, length)
        )
        for start, length, size in zip(starts, lengths, x.dims)
    ]
    return sliced(x, spans)


@dataclass(frozen=True)
class Flip(AlongAxes):
    axis: tuple[int, ...]

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def code(self, node: Node, p: Printer) -> str:
        return f"{p(node.inputs[0])}.flip({', '.join(map(str, self.axis))})"


@lifts(
    "StridedSlice",
    attrs="begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask",
    limits="Strides are constant.",
)
def lift_strided_slice(tf: TfOp) -> Value:
    x, starts, stops, steps = (
        tf.inputs[0],
        tf.sizes(1),
        tf.sizes(2),
        tf.ints(3, "strides"),
    )

    def masked(mask: str, index: int) -> bool:
        return bool(tf.attrs[f"{mask}_mask"] >> index & 1)

    named = [
        i
        for i in range(len(steps))
        if not masked("ellipsis", i) and not masked("new_axis", i)
    ]
    if len(named) > x.rank or 0 in steps:
        raise Unsupported("its slice does not fit its input")
    entries: list[Span | Dim] = []
    flipped, new_axes = [], []
    for index, step in enumerate(steps):
        start = None if masked("begin", index) else starts[index]
        stop = None if masked("end", index) else stops[index]
        if masked("ellipsis", index):
            entries += [WHOLE] * (x.rank - len(named))
        elif masked("new_axis", index):
            new_axes.append(len(new_axes) + sum(isinstance(e, Span) for e in entries))
        elif masked("shrink_axis", index):
            entries.append(starts[index])
        elif step > 0:
            entries.append(Span(start, stop, step))
        else:
            # Index i of an axis is index -1 - i of the flipped axis.
            flipped.append(len(entries))
            start, stop = (
                None if bound is None else -1 - bound for bound in (start, stop)
            )
            entries.append(Span(start, stop, -step))
    y = sliced(tf.add(Flip(tuple(flipped)), x) if flipped else x, entries)
    for axis in new_axes:
        y = unsqueeze(y, axis)
    return y


@lifts("ReverseV2")
def lift_reverse(tf: TfOp) -> Value:
    x = tf.inputs[0]
    axes = tuple(positive_axis(axis, x) for axis in tf.ints(1, "axes"))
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
