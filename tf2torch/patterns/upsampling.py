"""Fold the ways in which Keras' UpSampling layers repeat each element."""

from __future__ import annotations

from tf2torch.ir.graph import Value
from tf2torch.ops.creation import Tile
from tf2torch.ops.joining import Concat, Split
from tf2torch.ops.reshaping import reshape, squeeze
from tf2torch.ops.resizing import RepeatElements
from tf2torch.patterns.matcher import Match, call, rule, var


def _repeated(x: Value, axis: int, count: int) -> Value:
    counts = [1] * x.rank
    if (earlier := x.made_by(RepeatElements)) is not None:
        x, counts = x.node.inputs[0], list(earlier.counts)
    counts[axis] *= count
    return x.node.graph.add(RepeatElements(tuple(counts)), x)


@rule(call("Reshape", call("Tile", var("x")).named("tiled")))
def tiled_unit_axis(m: Match) -> Value | None:
    """A new axis is tiled, and then merged into the one before it."""
    x, repeats = m["x"], m.op("tiled", Tile).repeats
    tiled = [(axis, count) for axis, count in enumerate(repeats) if count != 1]
    if len(tiled) != 1:
        return None
    ((axis, count),) = tiled
    if axis == 0 or x.dims[axis] != 1 or not isinstance(count, int):
        return None
    if m.root.dims[:axis] != (*x.dims[: axis - 1], x.dims[axis - 1] * count):
        return None
    return reshape(_repeated(squeeze(x, [axis]), axis - 1, count), m.root.dims)


@rule(call("Concat").named("joined"), shared=True)
def joined_slices(m: Match) -> Value | None:
    """A tensor is cut into single slices, and each is joined several times over."""
    parts, axis = m.root.node.inputs, m.op("joined", Concat).axis
    source, split = parts[0].node, parts[0].made_by(Split)
    if split is None or split.axis != axis or m.root.shape is None:
        return None
    count = len(parts) // len(source.outputs)
    if count < 2 or split.sizes != (1,) * len(source.outputs):
        return None
    is_repeat = parts == [part for part in source.outputs for _ in range(count)]
    return _repeated(source.inputs[0], axis, count) if is_repeat else None


RULES = [tiled_unit_axis, joined_slices]
