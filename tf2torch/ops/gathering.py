"""Ops that pick elements by index."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.bounds import may_be_zero
from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Layer, Op, Order, Placement, Printer, Type
from tf2torch.ir.symbols import Dim, minimum
from tf2torch.ops.axes import AlongAxes, dim_argument
from tf2torch.ops.elementwise import cast
from tf2torch.ops.framing import frames
from tf2torch.ops.padding import Pad, PadOrClip
from tf2torch.ops.registry import TfOp, lifts, positive_axis
from tf2torch.ops.reshaping import Reshape, reshape
from tf2torch.ops.slicing import WHOLE, sliced
from tf2torch.ops.values import scalar_in

NO_NEGATIVES = "A negative index counts from the end, where TensorFlow raises."


def as_indices(x: Value) -> Value:
    """PyTorch indexes with int32 and int64 only."""
    return x if x.dtype in ("int32", "int64") else cast(x, "int64")


@dataclass(frozen=True)
class Embedding(Op):
    """Takes the indices, and a matrix of floats."""

    def infer(self, node: Node) -> Type:
        indices, table = node.inputs
        shape = None if indices.shape is None else (*indices.shape, table.dims[1])
        return Type(table.dtype, shape)

    def index_limit(self, node: Node, position: int) -> Dim | None:
        return node.inputs[1].dims[0] if position == 0 else None

    def layer(self, node: Node) -> Layer | None:
        if (weight := node.inputs[1].weight) is None:
            return None
        arguments = dict(zip(("num_embeddings", "embedding_dim"), weight.shape))
        return Layer("nn.Embedding", "embedding", arguments, {"weight": weight})

    def code(self, node: Node, p: Printer) -> str:
        return f"F.embedding({', '.join(map(p, node.inputs))})"


@dataclass(frozen=True)
class Gather(Op):
    """Takes x and indices: a vector, unless there are batch axes. Make one with `gather`."""

    axis: int
    batch_dims: int = 0

    def infer(self, node: Node) -> Type:
        x, indices = node.inputs
        if x.shape is None:
            return x.type
        for pair in zip(x.dims, indices.dims[: self.batch_dims]):
            node.require(*pair)
        picked = indices.dims[self.batch_dims :]
        return Type(x.dtype, (*x.dims[: self.axis], *picked, *x.dims[self.axis + 1 :]))

    def index_limit(self, node: Node, position: int) -> Dim | None:
        shape = node.inputs[0].shape
        return shape[self.axis] if shape and position == 1 else None

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        if (order := held[0]) is None or self.batch_dims:
            return Placement(self)
        return Placement(replace(self, axis=order.index(self.axis)), [order], [order])

    def code(self, node: Node, p: Printer) -> str:
        x, indices = node.inputs
        dim = dim_argument(self.axis, x)
        if not self.batch_dims and self.axis in (0, 1) and _are_found(indices):
            return f"{p(x)}[{':, ' * self.axis}{p(indices)}]"
        if not self.batch_dims and _may_have_empty_slices(x, self.axis):
            return f"select_slices({p(x)}, {dim}, {p(indices)})"
        if not self.batch_dims:
            return f"{p(x)}.index_select({dim}, {p(indices)})"
        if x.rank == indices.rank == self.batch_dims + 1:
            index = p(indices) + ".long()" * (indices.dtype != "int64")
            return f"{p(x)}.gather({dim}, {index})"
        axes = f"dim={self.axis}, batch_dims={self.batch_dims}"
        return f"gather_batched({p(x)}, {p(indices)}, {axes})"


def _are_found(indices: Value) -> bool:
    """Whether they come from a search, and so none is negative and counts from the end."""
    while indices.is_a("Cast") or _is_padded_with_zeros(indices):
        indices = indices.node.inputs[0]
    is_sort = indices.is_a("TopK") and indices.index == 1
    return is_sort or indices.is_a("HardSuppression")


def _is_padded_with_zeros(x: Value) -> bool:
    return isinstance(op := x.node.op, Pad | PadOrClip) and not op.value


def _may_have_empty_slices(x: Value, axis: int) -> bool:
    others = [size for other, size in enumerate(x.shape or ()) if other != axis]
    return x.shape is None or any(map(may_be_zero, others))


@dataclass(frozen=True)
class Masked(AlongAxes):
    """Takes x, and a vector that is true at the `count` places to keep."""

    axis: int
    count: Dim
    data_dependent = True

    def infer(self, node: Node) -> Type:
        (x, _), axis = node.inputs, self.axis
        return Type(x.dtype, (*x.dims[:axis], self.count, *x.dims[axis + 1 :]))

    def code(self, node: Node, p: Printer) -> str:
        x, mask = map(p, node.inputs)
        return f"{x}[{':, ' * self.axis}{mask}]"


def _mask_behind(indices: Value) -> Value | None:
    """The boolean vector whose true places a vector of indices lists."""
    if not indices.made_by(Reshape) or indices.rank != 1:
        return None
    found = indices.node.inputs[0].node
    mask = found.inputs[0] if found.op.is_a("NonZero") else None
    return (
        mask if mask and mask.dtype == "bool" and len(mask.shape or ()) == 1 else None
    )


def gather(x: Value, indices: Value, axis: int, batch_dims: int = 0) -> Value:
    graph, index = x.node.graph, scalar_in(indices)
    indices = as_indices(indices)
    if batch_dims:
        return graph.add(Gather(axis, batch_dims), x, indices)
    # A constant of the design, such as a detector's anchors, is no layer.
    is_learnt = x.weight and (x.weight.trainable is None or not x.weight.is_constant)
    if is_learnt and x.rank == 2 and x.dtype in FLOATS and axis == 0:
        return graph.add(Embedding(), indices, x)
    if index is not None and not isinstance(index, float) and 0 not in (x.shape or [0]):
        return sliced(x, [*[WHOLE] * axis, index])
    if (mask := _mask_behind(indices)) and x.shape and mask.dims[0] == x.shape[axis]:
        return graph.add(Masked(axis, indices.dims[0]), x, mask)
    if (framed := frames(x, indices, axis)) is not None:
        return framed
    picked = graph.add(Gather(axis), x, reshape(indices, [-1]))
    if indices.rank == 1:
        return picked
    return reshape(picked, (*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :]))


@lifts(
    *("Gather", "GatherV2", "ResourceGather"),
    attrs="validate_indices batch_dims",
    limits="The frames of `tf.signal.frame` need a signal of at least one frame.",
)
def lift_gather(tf: TfOp) -> Value:
    x, indices = tf.inputs[:2]
    batch_dims = tf.attrs.get("batch_dims", 0)
    if batch_dims < 0:
        batch_dims += indices.rank
    axis = tf.axis(2, x) if tf.op == "GatherV2" else positive_axis(batch_dims, x)
    if batch_dims and not 0 < batch_dims <= min(axis, indices.rank):
        raise Unsupported("its batch axes do not lie before the axis that it indexes")
    return gather(x, indices, axis, batch_dims)


def coordinates(indices: Value) -> Value:
    """Indices whose last axis holds one coordinate for each leading axis of a tensor."""
    if indices.shape is not None and indices.dims[-1] == 0:
        raise Unsupported("its indices hold no coordinates")
    return as_indices(indices)


def coordinate_limit(x: Value, indices: Value) -> Dim | None:
    depth = indices.shape[-1] if indices.shape else None
    sizes = (x.shape or ())[: depth if isinstance(depth, int) else None]
    return reduce(minimum, sizes) if sizes else None


@dataclass(frozen=True)
class GatherAt(Op):
    """Takes x, and `coordinates`."""

    def infer(self, node: Node) -> Type:
        x, indices = node.inputs
        if x.shape is None or not isinstance(
            depth := (indices.shape or [None])[-1], int
        ):
            return Type(x.dtype, None)
        counts = indices.dims[:-1]
        return Type(x.dtype, (*counts, *x.dims[depth:]))

    def index_limit(self, node: Node, position: int) -> Dim | None:
        return coordinate_limit(*node.inputs) if position == 1 else None

    def code(self, node: Node, p: Printer) -> str:
        x, indices = map(p, node.inputs)
        return f"{x}[{indices}.unbind(-1)]"


@lifts("GatherNd", "ResourceGatherNd", limits=NO_NEGATIVES)
def lift_gather_nd(tf: TfOp) -> Value:
    return tf.add(GatherAt(), tf.inputs[0], coordinates(tf.inputs[1]))
