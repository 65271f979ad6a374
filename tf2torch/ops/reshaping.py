"""Ops that rearrange a tensor and keep its elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.bounds import is_from_data
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Order, Placement, Printer, Type
from tf2torch.ir.symbols import Dim, Expr, Shape, product, unknown
from tf2torch.ops.axes import channels_first, dim_argument, permuted
from tf2torch.ops.calls import calling
from tf2torch.ops.registry import TfOp, lifts, positive_axis
from tf2torch.ops.unknown_rank import ChangeRank, ReshapeTo, SqueezeAll
from tf2torch.ops.values import joined_parts, numbers_in, stored

# Runs of input axes that hold the same elements as runs of output axes.
Groups = list[tuple[list[int], list[int]]]


@dataclass(frozen=True)
class Reshape(Op):
    """Also stands for Squeeze and ExpandDims. Make one with `reshape`."""

    shape: Shape  # -1 remains only where the input cannot tell the size

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        if x.shape is not None and -1 not in self.shape:
            node.require(product(x.shape), product(self.shape))
        return Type(
            x.dtype, tuple(unknown() if dim == -1 else dim for dim in self.shape)
        )

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        (x,), (order,) = node.inputs, held
        if order is None:
            return Placement(self)
        groups = _in_held_order(axis_groups(x.dims, node.output.dims), x.dims, order)
        source = tuple(axis for before, _ in groups for axis in before)
        result = tuple(axis for _, after in groups for axis in after)
        placed = Reshape(permuted(self.shape, result))
        if [a for a in source if x.dims[a] != 1] == [
            a for a in order if x.dims[a] != 1
        ]:
            return Placement(placed, [order], [result])
        # Elements must move, as in a channel shuffle: once is enough for a feature map.
        if len(result) >= 4 and result == channels_first(len(result)):
            return Placement(placed, [source], [result])
        return Placement(self)

    def code(self, node: Node, p: Printer) -> str:
        (x,) = node.inputs
        if x.shape is not None and (idiom := _idiom(x, node.output, p)):
            return idiom
        return f"{p(x)}.reshape({_sizes(self.shape, x.shape or (), p) or '()'})"


def axis_groups(before: Shape, after: Shape) -> Groups:
    """Cut both shapes wherever the sizes so far provably hold equally many elements."""
    groups: Groups = []
    i = j = 0
    while i < len(before) or j < len(after):
        spans = [(1, 1), (1, 0), (0, 1)] + [
            (m, n)
            for m in range(1, len(before) - i + 1)
            for n in range(1, len(after) - j + 1)
        ]
        fitting = (
            (m, n)
            for m, n in spans
            if i + m <= len(before)
            and j + n <= len(after)
            and product(before[i : i + m]) == product(after[j : j + n])
        )
        m, n = next(fitting, (len(before) - i, len(after) - j))
        groups.append((list(range(i, i + m)), list(range(j, j + n))))
        i, j = i + m, j + n
    return groups


def _in_held_order(groups: Groups, dims: Shape, order: Sequence[int]) -> Groups:
    """A new axis of size 1 follows the axis that it follows in TensorFlow."""
    ranked, position = [], -1
    for index, (before, _) in enumerate(groups):
        if before:
            position = order.index(max(before, key=lambda axis: dims[axis] != 1))
        ranked.append((position, index))
    return [groups[index] for _, index in sorted(ranked)]


def _idiom(x: Value, y: Value, p: Printer) -> str | None:
    """`flatten`, `unflatten`, `squeeze` or `unsqueeze`, which need fewer sizes."""
    if y.rank == 2 < x.rank and x.dims[0] == y.dims[0]:
        return f"{p(x)}.flatten(1)"
    changed = [
        g for g in axis_groups(x.dims, y.dims) if not len(g[0]) == len(g[1]) == 1
    ]
    if not changed:
        return None
    if all(not after for _, after in changed):
        axes = [dim_argument(before[0], x) for before, _ in changed]
        return f"{p(x)}.squeeze({axes[0] if len(axes) == 1 else tuple(axes)})"
    if all(not before for before, _ in changed):
        new = [after[0] for _, after in changed]
        if len(new) == 1:
            return f"{p(x)}.unsqueeze({dim_argument(new[0], y)})"
        entries = ["None" if axis in new else ":" for axis in range(new[-1] + 1)]
        return f"{p(x)}[{', '.join(entries)}]"
    (before, after), *others = changed
    # Several boxes to a pixel. With no size spelled, a detector's heads are one class.
    if (x.rank, y.rank) == (4, 3) and (before, after) == ([1, 2, 3], [1, 2]):
        depth, last = x.dims[3], y.dims[2]
        if (
            isinstance(depth, int)
            and isinstance(last, int)
            and last
            and not depth % last
        ):
            return f"{p(x)}.flatten(1).unflatten(1, (-1, {last}))"
    if not others and len(after) == 1:
        bounds = [before[0], before[-1]] if before[-1] < x.rank - 1 else [before[0]]
        return f"{p(x)}.flatten({'' if bounds == [0] else ', '.join(map(str, bounds))})"
    if not others and len(before) == 1 and x.rank > 1:
        sizes = _sizes([y.dims[axis] for axis in after], (), p)
        return f"{p(x)}.unflatten({dim_argument(before[0], x)}, ({sizes}))"
    return None


def _sizes(shape: Sequence[Dim], own: Shape, p: Printer) -> str:
    """The sizes, with -1 for the run-time one that is hardest to spell."""
    free = [axis for axis, dim in enumerate(shape) if isinstance(dim, Expr)]
    if -1 in shape or 0 in shape or not free:
        return ", ".join(map(p, shape))
    # -1 is ambiguous beside a size of 0, which a size that depends on the data can be.
    if len(free) > 1 and any(map(is_from_data, shape)):
        return ", ".join(map(p, shape))
    hardest = max(free, key=lambda axis: (shape[axis] not in own, axis))
    return ", ".join(
        "-1" if axis == hardest else p(dim) for axis, dim in enumerate(shape)
    )


def reshape(x: Value, shape: Sequence[Dim]) -> Value:
    graph, shape = x.node.graph, tuple(shape)
    if x.made_by(SqueezeAll):
        x = x.node.inputs[0]
    if x.shape is not None and -1 in shape:
        others = product(dim for dim in shape if dim != -1)
        missing = product(x.shape) // others if others != 0 else 0
        shape = tuple(missing if dim == -1 else dim for dim in shape)
    if shape == x.shape:
        return x
    fixed = [dim for dim in shape if isinstance(dim, int)]
    if x.weight is not None and len(fixed) == len(shape):
        array = None if x.array is None else x.array.reshape(fixed)
        return stored(graph, x.weight.reshape(*fixed), array)
    if x.made_by(Reshape) and x.node.inputs[0].shape is not None:
        return reshape(x.node.inputs[0], shape)
    return graph.add(Reshape(shape), x)


def unsqueeze(x: Value, axis: int) -> Value:
    if x.shape is None:
        return x.node.graph.add(ChangeRank("unsqueeze", (axis,)), x)
    return reshape(x, (*x.dims[:axis], 1, *x.dims[axis:]))


def squeeze(x: Value, axes: Sequence[int]) -> Value:
    if x.shape is None:
        return x.node.graph.add(ChangeRank("squeeze", tuple(axes)), x)
    for axis in axes:
        x.node.require(x.dims[axis], 1)
    return reshape(x, [dim for axis, dim in enumerate(x.dims) if axis not in axes])


def with_shape(x: Value, shape: Sequence[int | None]) -> Value:
    """Learn what the op that consumes `x` knows of its rank and sizes."""
    if x.shape is None:
        source = x.node.inputs[0].shape if x.made_by(SqueezeAll) else None
        dims = tuple(dim for dim in source or () if dim != 1)
        if len(dims) != len(shape):
            dims = tuple(unknown() if n is None else n for n in shape)
        x.node.graph.set_shape(x, dims)
    if x.rank != len(shape):
        raise Unsupported(f"an operand has rank {x.rank}, not {len(shape)}")
    for dim, size in zip(x.dims, shape):
        if size is not None:
            x.node.require(dim, size)
    return x


def with_rank(x: Value, rank: int) -> Value:
    return with_shape(x, [None] * rank)


@lifts("Reshape", limits="A single size that is computed from data is not -1.")
def lift_reshape(tf: TfOp) -> Value:
    x, sizes = tf.inputs
    is_opaque = numbers_in(sizes) is None and joined_parts(sizes) == [sizes]
    if sizes.shape != () and (is_opaque or sizes.static_shape is None):
        return tf.add(ReshapeTo(), x, sizes)
    shape = list(tf.sizes(1))
    if x.shape and shape and (shape[0], x.shape[0]) == tf.freed_batch:
        shape[0] = x.shape[0]
    return reshape(x, shape)


@lifts("ExpandDims")
def lift_expand_dims(tf: TfOp) -> Value:
    x, (axis,) = tf.inputs[0], tf.ints(1, "axis")
    return unsqueeze(x, positive_axis(axis, x, added=1))


@lifts("Squeeze", attrs="squeeze_dims")
def lift_squeeze(tf: TfOp) -> Value:
    (x,) = tf.inputs
    if axes := tf.attrs["squeeze_dims"]:
        return squeeze(x, [positive_axis(axis, x) for axis in axes])
    if x.static_shape is None:
        return tf.add(SqueezeAll(), x)
    return reshape(x, [dim for dim in x.dims if dim != 1])


@dataclass(frozen=True)
class Transpose(Op):
    """Make one with `transpose`."""

    order: tuple[int, ...]

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        return Type(x.dtype, permuted(x.dims, self.order))

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        axes = held[0] or range(len(self.order))
        return Placement(None, held, [tuple(map(self.order.index, axes))])

    def code(self, node: Node, p: Printer) -> str:
        x = p(node.inputs[0])
        moved = [axis for axis, source in enumerate(self.order) if axis != source]
        if len(self.order) == 2:
            return f"{x}.T"
        if len(moved) == 2:
            return f"{x}.transpose({moved[0]}, {moved[1]})"
        return f"{x}.permute{self.order}"


def transpose(x: Value, order: Sequence[int]) -> Value:
    graph, order = x.node.graph, tuple(order)
    if sorted(order) != list(range(with_rank(x, len(order)).rank)):
        raise Unsupported(f"{list(order)} is no permutation")
    if list(order) == sorted(order):
        return x
    if x.weight is not None:
        array = None if x.array is None else x.array.transpose(order)
        return stored(graph, x.weight.permute(*order), array)
    if inner := x.made_by(Transpose):
        return transpose(x.node.inputs[0], permuted(inner.order, order))
    return graph.add(Transpose(order), x)


@lifts("Transpose")
def lift_transpose(tf: TfOp) -> Value:
    if tf.inputs[1].array is None:
        x = tf.inputs[0]
        result = Type(x.dtype, x.shape and tuple(unknown() for _ in x.shape))
        return calling("permute_by", tf.inputs, result, reads_data=True)[0]
    order = tf.ints(1, "permutation")
    return transpose(tf.inputs[0], [axis % len(order) for axis in order])
