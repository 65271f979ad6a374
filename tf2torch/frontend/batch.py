"""Prove that a graph treats the samples of a batch apart, so that any number will do.

Each tensor that holds the batch must hold it on one axis, of size `k * N`. Along that
axis, position `p` belongs to sample `p // run % N`. An op is accepted only if it is known
to keep every sample's values in that sample's positions.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Op
from tf2torch.ir.symbols import Dim, Expr, Number, product
from tf2torch.ops import control, lists
from tf2torch.ops.axes import AlongAxes, Elementwise, Spatial
from tf2torch.ops.blocks import BatchBlocks, Patches
from tf2torch.ops.creation import Expand, Fill, OneHot, Tile
from tf2torch.ops.detection import CombinedSuppression
from tf2torch.ops.framing import Unfold
from tf2torch.ops.gathering import Embedding, Gather, GatherAt
from tf2torch.ops.joining import Concat, Split, Stack
from tf2torch.ops.linear import Einsum, Linear, MatMul
from tf2torch.ops.losses import CrossEntropy
from tf2torch.ops.matrices import Diagonal, EmbedDiagonal, Linalg, SetDiagonal, Triangle
from tf2torch.ops.mobile import BestDetections, DecodeBoxes, UnpoolToPlaces
from tf2torch.ops.pooling import MaxPoolWithArgmax
from tf2torch.ops.reach import reached_in
from tf2torch.ops.recurrent import Cell, Recurrent
from tf2torch.ops.reductions import Reduce
from tf2torch.ops.reshaping import Reshape, Transpose
from tf2torch.ops.sampling import Multinomial, Random, RandomLike
from tf2torch.ops.searching import ArgSort
from tf2torch.ops.signals import Fourier
from tf2torch.ops.slicing import ReverseSequence, Slice, Span
from tf2torch.ops.values import FromNumbers, Input

_LOOPS = (control.LoopStart, control.LoopEnd)
# These mix samples only where the batch axis vanishes or doubles, which shapes show.
_ANY_AXIS = (
    *(Elementwise, Transpose, Stack, OneHot, RandomLike, Linear, MatMul),
    *(Concat, Split, Tile, Expand, control.Select, *_LOOPS),
    *(lists.Unbind, lists.SetItem, lists.Lengthen, lists.Prepend),
    *(lists.GetItem, lists.StackItems),
)
_FIRST_AXIS = (Spatial, BatchBlocks, Patches, Cell, CombinedSuppression, DecodeBoxes)
# How many of its first operand's last axes an op works along.
_LAST_AXES: dict[type[Op], int] = {
    **dict.fromkeys((ArgSort, CrossEntropy, EmbedDiagonal, Multinomial), 1),
    **dict.fromkeys((Diagonal, Linalg, SetDiagonal, Triangle), 2),
}
# The ops that may read N itself, since they use it only as the size of a result.
_SIZED_BY_BATCH = (Reshape, Fill, Random, Expand, Tile, Split, Slice)


class _Place(NamedTuple):
    axis: int
    run: Dim  # how many neighbours along the axis belong to one sample


def keeps_samples_apart(graph: Graph, batch: Expr) -> bool:
    """Whether row `i` of every output is computed from row `i` of the inputs alone."""
    if any(_mentions(a - b, batch) for a, b in graph.requirements):
        return False
    in_eval, places = reached_in(graph, training=False), dict[Value, _Place]()
    for node in graph.nodes():
        # Batch statistics mix the samples and count them, which only training may do.
        is_statistic = isinstance(node.op, Reduce | FromNumbers) and node not in in_eval
        if (found := _places_after(node, places, batch)) is not None:
            places.update(found)
        elif not is_statistic:
            return False
    return all(y.shape and y.shape[0] == batch and y in places for y in graph.outputs)


def _mentions(number: Number, batch: Expr) -> bool:
    return isinstance(number, Expr) and batch.symbols <= number.symbols


def _divides(divisor: Dim, dividend: Dim) -> bool:
    if divisor == 0 or (quotient := dividend // divisor) * divisor != dividend:
        return False
    return not isinstance(quotient, Expr) or quotient.depth <= _depth(dividend)


def _depth(dim: Dim) -> int:
    return dim.depth if isinstance(dim, Expr) else 0


def _places_after(
    node: Node, places: dict[Value, _Place], batch: Expr
) -> dict[Value, _Place] | None:
    """Where each output holds the batch. None if the node may mix samples."""
    op, held = node.op, [x for x in node.inputs if x in places]
    counts = any(_mentions(number, batch) for number in op.exprs())
    if counts and not isinstance(op, _SIZED_BY_BATCH):
        return None
    if node is node.graph.result:
        return {}
    if held and isinstance(op, Reshape):
        return _reshaped(held[0], places[held[0]], node.output, batch)
    runs = {places[x].run for x in held}
    if len(runs) > 1 or not all(_leaves_axis(node, x, places[x].axis) for x in held):
        return None
    joins_batch = isinstance(op, Concat) and any(
        places[x].axis == op.axis for x in held
    )
    if joins_batch and len(held) < len(node.inputs):
        return None
    found = {}
    for y in node.outputs:
        axes = [a for a, dim in enumerate(y.shape or ()) if _mentions(dim, batch)]
        if not axes and (not held or isinstance(op, _LOOPS)):
            continue
        if len(axes) != 1 or not (held or _starts_batch(op)):
            return None
        size = y.dims[axes[0]]
        run = next(iter(runs), size // batch)
        if _mentions(run, batch) or not _divides(batch * run, size):
            return None
        found[y] = _Place(axes[0], run)
    return found


def _starts_batch(op: Op) -> bool:
    """Whether it may make a batch from nothing: of arguments, copies or fresh noise."""
    return isinstance(op, (Input, Fill, Random, Expand, Tile, lists.NewList, *_LOOPS))


def _reshaped(
    x: Value, place: _Place, y: Value, batch: Expr
) -> dict[Value, _Place] | None:
    stride = place.run * product(x.dims[place.axis + 1 :])
    axes = [axis for axis, dim in enumerate(y.dims) if _mentions(dim, batch)]
    if len(axes) != 1 or not _divides(after := product(y.dims[axes[0] + 1 :]), stride):
        return None
    run = stride // after
    return {y: _Place(axes[0], run)} if _divides(batch * run, y.dims[axes[0]]) else None


def _leaves_axis(node: Node, x: Value, axis: int) -> bool:
    """Whether the op does the same at each position along one axis of an operand."""
    op, is_first = node.op, x is node.inputs[0]
    if isinstance(op, _ANY_AXIS):
        return True
    if isinstance(op, Einsum):
        own = (letters for letters, y in zip(op.operands, node.inputs) if y is x)
        return all(letters[axis] in op.result for letters in own)
    if isinstance(op, MaxPoolWithArgmax) and op.across_batch:
        return False  # its indices count the samples before
    if isinstance(op, BestDetections | UnpoolToPlaces):
        return axis == 0
    if isinstance(op, _FIRST_AXIS):
        return axis == 0 and (is_first or not isinstance(op, Spatial))
    if isinstance(op, Embedding | GatherAt):
        return is_first == isinstance(op, Embedding)  # the indices, and not the table
    if isinstance(op, Fourier):
        return axis < x.rank - op.axes
    if type(op) in _LAST_AXES:
        return axis < x.rank - _LAST_AXES[type(op)] or (not is_first and axis == 0)
    if isinstance(op, ReverseSequence | Recurrent):
        return not is_first or axis != op.time_axis
    if isinstance(op, Gather | Unfold):
        return not is_first or axis != op.axis
    return isinstance(op, AlongAxes) and _is_idle_along(op, x, axis)


def _is_idle_along(op: AlongAxes, x: Value, axis: int) -> bool:
    named = (getattr(op, name) for name in op.axis_fields)
    if any(
        axis in axes if isinstance(axes, Sequence) else axis == axes for axes in named
    ):
        return False
    for name in op.per_axis_fields:
        entry = getattr(op, name)[axis]
        if isinstance(entry, Span):
            if entry.start or entry.step != 1 or entry.stop not in (None, x.dims[axis]):
                return False
        elif isinstance(op, Slice) or entry not in (1, (0, 0)):
            return False
    return True
