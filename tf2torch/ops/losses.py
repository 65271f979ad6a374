"""TensorFlow's fused losses."""

from __future__ import annotations

from dataclasses import dataclass

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ir.symbols import Dim
from tf2torch.ops.creation import OneHot, expand
from tf2torch.ops.elementwise import cast, pointwise
from tf2torch.ops.reductions import Softmax, reduce
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import reshape, with_rank


@dataclass(frozen=True)
class CrossEntropy(Op):
    """Takes logits [N, C], and class indices [N] or chances [N, C]. Gives [N] losses."""

    def infer(self, node: Node) -> Type:
        logits, labels = node.inputs
        sizes = [node.require(*pair) for pair in zip(logits.dims, labels.dims)]
        return Type(logits.dtype, (sizes[0],))

    def index_limit(self, node: Node, position: int) -> Dim | None:
        logits, labels = node.inputs
        return logits.dims[1] if position == labels.rank == 1 else None

    def code(self, node: Node, p: Printer) -> str:
        logits, labels = node.inputs
        source = labels.node.inputs[0] if labels.is_a("detach") else labels
        if labels.rank == 2 and not source.made_by(Softmax):
            return f"softmax_cross_entropy({p(logits)}, {p(labels)})"
        return f'F.cross_entropy({p(logits)}, {p(labels)}, reduction="none")'


def _with_gradient(tf: TfOp, loss: Value, chances: Value) -> list[Value]:
    """The ops also give the loss's gradient, for TensorFlow's own backward pass."""
    predicted = tf.add(Softmax(1), tf.inputs[0])
    return [loss, pointwise("sub", predicted, chances)]


@lifts("SoftmaxCrossEntropyWithLogits")
def lift_cross_entropy(tf: TfOp) -> list[Value]:
    logits, labels = (with_rank(x, 2) for x in tf.inputs)
    if 1 in labels.dims:
        labels = expand(labels, logits.dims)
    return _with_gradient(tf, tf.add(CrossEntropy(), logits, labels), labels)


@lifts("SparseSoftmaxCrossEntropyWithLogits")
def lift_sparse_cross_entropy(tf: TfOp) -> list[Value]:
    logits, labels = with_rank(tf.inputs[0], 2), with_rank(tf.inputs[1], 1)
    loss = tf.add(CrossEntropy(), logits, cast(labels, "int64"))
    hot = tf.add(OneHot(logits.dims[1], 1), labels)
    return _with_gradient(tf, loss, cast(hot, logits.dtype))


@lifts("L2Loss")
def lift_l2_loss(tf: TfOp) -> Value:
    (x,) = tf.inputs
    x = reshape(x, [-1]) if x.shape is None else x
    return pointwise("div", reduce("sum", pointwise("square", x), range(x.rank)), 2)
