"""Fold the ways in which TensorFlow spells a loss into PyTorch's loss functions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Order, Placement, Printer, Type
from tf2torch.ir.symbols import Dim, Expr, applied, product
from tf2torch.ops.axes import channels_first
from tf2torch.ops.creation import OneHot
from tf2torch.ops.elementwise import ROWS, cast, filled_with, pointwise
from tf2torch.ops.reductions import reduce
from tf2torch.ops.reshaping import reshape
from tf2torch.ops.values import constant, scalar_in, uniform_value
from tf2torch.patterns.matcher import Formula, Match, call, maybe, rule, var


@dataclass(frozen=True)
class Loss(Op):
    """A function of torch.nn.functional, on a prediction and a target of its shape."""

    function: str
    reduction: str = "none"

    def infer(self, node: Node) -> Type:
        prediction, target = node.inputs
        return Type(prediction.dtype, target.shape if self.reduction == "none" else ())

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        return Placement(
            self, [held[0]] * 2, [held[0] if self.reduction == "none" else None]
        )

    def code(self, node: Node, p: Printer) -> str:
        reduction = (
            "" if self.reduction == "mean" else f", reduction={self.reduction!r}"
        )
        return f"F.{self.function}({p(node.inputs[0])}, {p(node.inputs[1])}{reduction})"


@dataclass(frozen=True)
class ClassLoss(Loss):
    """Cross-entropy of logits, with the classes last, against class indices."""

    function: str = "cross_entropy"
    was_one_hot: bool = False

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        return Placement(self, [channels_first(node.inputs[0].rank)])

    def index_limit(self, node: Node, position: int) -> Dim | None:
        return node.inputs[0].dims[-1] if position else None

    def differences(self, node: Node) -> Sequence[str]:
        text = "A label outside the classes raises, where tf.one_hot made it a row of zeros."
        return [text] * self.was_one_hot


x, z = var("x"), var("z")


def _total(kind: str, inner: Formula) -> Formula:
    return call(kind, inner).where(lambda value: value.shape == ())


def _class_loss(m: Match, op: ClassLoss) -> Value | None:
    flat, logits, indices = m["flat"], m["x"], m["z"]
    if not logits.shape or logits.rank < 2 or logits.dims[-1] != flat.dims[-1]:
        logits = flat
    sizes = logits.dims[:-1]
    # Where sizes that are not known differ, F.cross_entropy raises.
    fits = indices.shape is not None and indices.rank == len(sizes)
    if not fits or any(
        a != b
        for a, b in zip(indices.dims, sizes)
        if isinstance(a, int) and isinstance(b, int)
    ):
        indices = reshape(indices, sizes)
    m.graph.requirements.update(dict.fromkeys(zip(indices.dims, sizes)))
    return m.graph.add(op, logits, cast(indices, "int64"))


flat_logits = maybe("Reshape", x).named("flat")
indices = maybe("Cast", maybe("Reshape", z)).where(lambda value: value.rank == 1)
one_hot = call("Cast", call("OneHot", z).named("hot"))
one_hot = maybe("Reshape", maybe("detach", maybe("Reshape", one_hot)))


@rule(call("CrossEntropy", flat_logits, indices), shared=True)
def sparse_cross_entropy(m: Match) -> Value | None:
    loss = _class_loss(m, ClassLoss()) if "int" in m["z"].dtype else None
    return loss and reshape(loss, [product(loss.dims)])


@rule(
    _total("mean", call("CrossEntropy", flat_logits, maybe("detach", one_hot))),
    shared=True,
)
def one_hot_cross_entropy(m: Match) -> Value | None:
    """Only under a plain mean, as a mask may hide labels that lie outside the classes."""
    hot = m.op("hot", OneHot)
    if not m["hot"].shape or (hot.axis, hot.depth) != (
        m["hot"].rank - 1,
        m["flat"].dims[-1],
    ):
        return None
    return _class_loss(m, ClassLoss(reduction="mean", was_one_hot=True))


_BINARY = Loss("binary_cross_entropy_with_logits")
positive = call("greater_equal", x, 0)
softplus_tail = call("log1p", call("exp", call("where", positive, -x, x)))


@rule(call("where", positive, x, 0) - x * z + softplus_tail, shared=True)
def sigmoid_cross_entropy(m: Match) -> Value | None:
    if m["z"].shape == () and isinstance(label := scalar_in(m["z"]), int | float):
        return _against_one_label(m["x"], label)
    return _paired(m, _BINARY)


@rule(call("where", positive, x, 0) - x + softplus_tail, shared=True)
def sigmoid_cross_entropy_of_ones(m: Match) -> Value:
    return _against_one_label(m["x"], 1)


def _against_one_label(logits: Value, label: float) -> Value:
    """As in a GAN, whose `ones_like` and `zeros_like` have been folded into numbers."""
    labels = pointwise("ones_like" if label else "zeros_like", logits)
    labels = labels if label in (0, 1) else pointwise("mul", labels, label)
    labels.hint = "labels"
    return logits.node.graph.add(_BINARY, logits, labels)


@rule(
    _total("mean", call("squared_difference", x, z) | call("square", x - z)),
    shared=True,
)
def mean_squared_error(m: Match) -> Value | None:
    return _paired(m, Loss("mse_loss", "mean"), symmetric=True)


@rule(_total("mean", call("abs", x - z)), shared=True)
def mean_absolute_error(m: Match) -> Value | None:
    return _paired(m, Loss("l1_loss", "mean"), symmetric=True)


def _paired(m: Match, op: Loss, symmetric: bool = False) -> Value | None:
    pair = [m["x"], m["z"]]
    if pair[0].shape is None or pair[0].shape != pair[1].shape:
        return None
    inputs = m.graph.inputs
    if symmetric and all(value in inputs for value in pair):
        pair.sort(key=inputs.index)  # the module's results come first
    return m.graph.add(op, *pair)


reducible = (call("Loss") | call("ClassLoss")).named("loss")


@rule(_total("mean", reducible) | _total("sum", reducible), shared=True)
def reduced_loss(m: Match) -> Value | None:
    op = replace(m.op("loss", Loss), reduction=m.root.node.op.kind)
    return m.graph.add(op, *m["loss"].node.inputs)


@rule(
    _total("mean", call("Reshape", x)) | _total("sum", call("Reshape", x)), shared=True
)
def total_of_any_shape(m: Match) -> Value | None:
    known = m["x"].shape is not None
    return reduce(m.root.node.op.kind, m["x"], range(m["x"].rank)) if known else None


total, count = _total("sum", x), var("count")
safe_count = call("where", call("equal", count, 0), 1, count)


@rule(
    call("div_no_nan", total, count)
    | call("where", call("greater", count, 0), total / safe_count, 0)
    | total / count,
    shared=True,
)
def sum_over_count(m: Match) -> Value | None:
    """`tf.losses` divides by the number of terms that have a weight, which by default is all."""
    terms, divisor = m["x"], m["count"]
    number = scalar_in(divisor)
    if isinstance(number, Expr) and (whole := applied(number, "float")):
        number = whole[0]
    if divisor.is_a("sum") and divisor.shape == ():
        (ones,) = divisor.node.inputs
        number = product(ones.dims) if filled_with(ones) == 1 else None
    if terms.shape is None or number != product(terms.shape):
        return None
    return reduce("mean", terms, range(terms.rank))


@rule(Formula(choices=tuple(map(call, ROWS))), shared=True)
def uniform_operand(m: Match) -> Value | None:
    """Where the batch size is fixed, `zeros_like` is a constant of the batch's shape."""
    operands = m.root.node.inputs
    numbers = [
        uniform_value(v) if v.shape and v.dtype != "bool" else None for v in operands
    ]
    kept = [v for v, number in zip(operands, numbers) if number is None]
    if len(kept) == len(operands) or all(v.shape != m.root.shape for v in kept):
        return None
    plain = [
        v if n is None else constant(m.graph, n, v.dtype)
        for v, n in zip(operands, numbers)
    ]
    return m.graph.add(m.root.node.op, *plain)


# Means are found first, while their sums are still there to match.
STAGES = [
    [uniform_operand, sum_over_count],
    [
        total_of_any_shape,
        one_hot_cross_entropy,
        mean_squared_error,
        mean_absolute_error,
    ],
    [
        sparse_cross_entropy,
        sigmoid_cross_entropy,
        sigmoid_cross_entropy_of_ones,
        total_of_any_shape,
        reduced_loss,
    ],
]
