"""Ops that sort, and that find elements by their values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ir.symbols import Dim, product, unknown
from tf2torch.ops.axes import AlongAxes, dim_argument
from tf2torch.ops.elementwise import cast, pointwise
from tf2torch.ops.gathering import gather
from tf2torch.ops.registry import TfOp, lifts, positive_axis
from tf2torch.ops.reshaping import reshape, squeeze, with_rank
from tf2torch.ops.values import constant


def _typed(tf: TfOp, results: Sequence[Value]) -> list[Value]:
    """PyTorch's indices are int64, and TensorFlow's are of the type asked for."""
    return [cast(y, dtype) for y, dtype in zip(results, tf.dtypes)]


@dataclass(frozen=True)
class TopK(AlongAxes):
    axis: int
    k: Dim

    def infer(self, node: Node) -> list[Type]:
        (x,) = node.inputs
        shape = x.shape and (*x.shape[: self.axis], self.k, *x.shape[self.axis + 1 :])
        return [Type(x.dtype, shape), Type("int64", shape)]

    def code(self, node: Node, p: Printer) -> str:
        (x,) = node.inputs
        dim = dim_argument(self.axis, x)
        if x.shape and self.k == x.shape[self.axis]:
            return f"{p(x)}.sort(dim={dim}, descending=True, stable=True)"
        return f"top_k({p(x)}, {p(self.k)}, dim={dim})"


@lifts("TopK", "TopKV2", attrs="k sorted", limits="The result is always sorted.")
def lift_top_k(tf: TfOp) -> list[Value]:
    x, (k,) = tf.inputs[0], tf.sizes(1) if tf.op == "TopKV2" else [tf.attrs["k"]]
    return _typed(tf, tf.add_many(TopK(positive_axis(-1, x), k), x))


@dataclass(frozen=True)
class InTopK(Op):
    """Takes scores [N, C] and targets [N]."""

    k: Dim

    def infer(self, node: Node) -> Type:
        scores, targets = node.inputs
        return Type("bool", (node.require(scores.dims[0], targets.dims[0]),))

    def index_limit(self, node: Node, position: int) -> Dim | None:
        return node.inputs[0].dims[1] if position == 1 else None

    def code(self, node: Node, p: Printer) -> str:
        return f"in_top_k({', '.join(map(p, [*node.inputs, self.k]))})"


@lifts("InTopK", "InTopKV2", attrs="k")
def lift_in_top_k(tf: TfOp) -> Value:
    (k,) = tf.sizes(2) if tf.op == "InTopKV2" else [tf.attrs["k"]]
    return tf.add(InTopK(k), with_rank(tf.inputs[0], 2), with_rank(tf.inputs[1], 1))


@dataclass(frozen=True)
class NonZero(Op):
    data_dependent = True

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        return Type("int64", (unknown(), unknown() if x.shape is None else x.rank))

    def code(self, node: Node, p: Printer) -> str:
        return f"{p(node.inputs[0])}.nonzero()"


def _positions(mask: Value) -> Value:
    return squeeze(mask.node.graph.add(NonZero(), reshape(mask, [-1])), [1])


@lifts("Where")
def lift_where(tf: TfOp) -> Value:
    return tf.add(NonZero(), *tf.inputs)


@lifts("DynamicPartition")
def lift_partition(tf: TfOp) -> list[Value]:
    x, parts = tf.inputs
    rows = reshape(x, [product(parts.dims), *x.dims[parts.rank :]])
    masks = (pointwise("equal", parts, part) for part in range(len(tf.dtypes)))
    return [gather(rows, _positions(mask), 0) for mask in masks]


@dataclass(frozen=True)
class Unique(Op):
    """Gives the values in order of first appearance, each element's index, and counts."""

    data_dependent = True

    def infer(self, node: Node) -> list[Type]:
        (x,), found = node.inputs, (unknown(),)
        return [Type(x.dtype, found), Type("int64", x.shape), Type("int64", found)]

    def code(self, node: Node, p: Printer) -> str:
        return f"unique_in_order({p(node.inputs[0])})"


@lifts(
    *("Unique", "UniqueWithCounts", "UniqueV2", "UniqueWithCountsV2"),
    limits="Of a vector.",
)
def lift_unique(tf: TfOp) -> list[Value]:
    return _typed(tf, tf.add_many(Unique(), with_rank(tf.inputs[0], 1)))


@dataclass(frozen=True)
class IsIn(Op):
    def infer(self, node: Node) -> Type:
        return Type("bool", node.inputs[0].shape)

    def code(self, node: Node, p: Printer) -> str:
        return f"torch.isin({', '.join(map(p, node.inputs))})"


@lifts("ListDiff")
def lift_list_diff(tf: TfOp) -> list[Value]:
    x, removed = (with_rank(x, 1) for x in tf.inputs)
    kept = _positions(pointwise("not", tf.add(IsIn(), x, removed)))
    return _typed(tf, [gather(x, kept, 0), kept])


@dataclass(frozen=True)
class ArgSort(Op):
    def infer(self, node: Node) -> Type:
        return Type("int64", node.inputs[0].shape)

    def code(self, node: Node, p: Printer) -> str:
        return f"{p(node.inputs[0])}.argsort()"


@lifts("InvertPermutation", limits="Its input is not checked.")
def lift_invert_permutation(tf: TfOp) -> list[Value]:
    return _typed(tf, [tf.add(ArgSort(), with_rank(tf.inputs[0], 1))])


@dataclass(frozen=True)
class SearchSorted(Op):
    """Takes sorted boundaries, and the values to place among them."""

    right: bool

    def infer(self, node: Node) -> Type:
        return Type("int64", node.inputs[1].shape)

    def code(self, node: Node, p: Printer) -> str:
        operands = ", ".join(map(p, node.inputs))
        return f"torch.searchsorted({operands}{', right=True' * self.right})"


@lifts("LowerBound", "UpperBound")
def lift_bound(tf: TfOp) -> list[Value]:
    return _typed(tf, [tf.add(SearchSorted(tf.op == "UpperBound"), *tf.inputs)])


@lifts("Bucketize", attrs="boundaries")
def lift_bucketize(tf: TfOp) -> list[Value]:
    (x,) = tf.inputs
    if x.dtype == "float64" and x.is_a("Cast") and x.node.inputs[0].dtype == "float32":
        x = x.node.inputs[0]  # the boundaries are float32 too, so nothing was gained
    x = x if x.dtype == "float64" else cast(x, "float32")
    boundaries = constant(tf.graph, tf.attrs["boundaries"], x.dtype)
    return _typed(tf, [tf.add(SearchSorted(right=True), boundaries, x)])
