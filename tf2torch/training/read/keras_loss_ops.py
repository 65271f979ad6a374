"""Keras' stock losses as ops of the layer graph, each printed as its PyTorch idiom."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from tf2torch.ir.graph import Node
from tf2torch.ir.op import Op, Order, Placement, Printer, Type
from tf2torch.ops.axes import AlongAxes, Elementwise, dim_argument, without_axes

_EACH = "reduction='none'"
_CLIPPED = "{y}.clamp(1e-7, 1 - 1e-7)"
_SIGNS = "(2 * {t} - 1 if (({t} == 0) | ({t} == 1)).all() else {t})"
# The loss of each sample, on a prediction y and a target t with the classes on axis c.
FORMS = {
    "mean_squared_error": f"F.mse_loss({{y}}, {{t}}, {_EACH}).mean({{c}})",
    "mean_absolute_error": f"F.l1_loss({{y}}, {{t}}, {_EACH}).mean({{c}})",
    "mean_absolute_percentage_error": "100 * (({t} - {y}) / {t}.abs().clamp(min=1e-7)).abs().mean({c})",
    "mean_squared_logarithmic_error": "({y}.clamp(min=1e-7).log1p() - {t}.clamp(min=1e-7).log1p()).square().mean({c})",
    "huber": f"F.huber_loss({{y}}, {{t}}, {_EACH}, delta={{delta}}).mean({{c}})",
    "log_cosh": "({y} - {t} + F.softplus(2 * ({t} - {y})) - math.log(2)).mean({c})",
    "poisson": f"F.poisson_nll_loss({{y}}, {{t}}, log_input=False, eps=1e-7, {_EACH}).mean({{c}})",
    "kl_divergence": f"F.kl_div({{y}}.clamp(1e-7, 1).log(), {{t}}.clamp(1e-7, 1), {_EACH}).sum({{c}})",
    "cosine_similarity": "-F.cosine_similarity({y}, {t}, dim={c}, eps=1e-6)",
    "hinge": f"(1 - {_SIGNS} * {{y}}).clamp(min=0).mean({{c}})",
    "squared_hinge": f"(1 - {_SIGNS} * {{y}}).clamp(min=0).square().mean({{c}})",
    "binary_crossentropy": f"F.binary_cross_entropy({_CLIPPED}, {{t}}, {_EACH}).mean({{c}})",
    "categorical_crossentropy": "-({t} * ({y} / {y}.sum({c}, keepdim=True)).clamp(1e-7, 1 - 1e-7).log()).sum({c})",
    "sparse_categorical_crossentropy": f"F.cross_entropy({_CLIPPED}.log(){{first}}, {{t}}, {_EACH})",
}
FROM_LOGITS = {
    "binary_crossentropy": f"F.binary_cross_entropy_with_logits({{y}}, {{t}}, {_EACH}).mean({{c}})",
    "categorical_crossentropy": f"F.cross_entropy({{y}}{{first}}, {{t}}{{first}}, {_EACH})",
    "sparse_categorical_crossentropy": f"F.cross_entropy({{y}}{{first}}, {{t}}, {_EACH})",
}
# Where a release differs from today's Keras, with the first release that does not.
_OLDER_FORMS = [
    ((2,), "cosine_similarity", FORMS["cosine_similarity"] + " / {y}.shape[{c}]"),
    ((2, 3), "hinge", "(1 - {t} * {y}).clamp(min=0).mean({c})"),
    ((2, 3), "squared_hinge", "(1 - {t} * {y}).clamp(min=0).square().mean({c})"),
    ((2, 3), "binary_crossentropy", FORMS["binary_crossentropy"]),
    (
        (3,),  # it adds epsilon to what it has already clipped
        "binary_crossentropy",
        f"-({{t}} * ({_CLIPPED} + 1e-7).log() + (1 - {{t}}) * (1 - {_CLIPPED} + 1e-7).log()).mean({{c}})",
    ),
]


def stock_form(name: str, from_logits: bool, version: tuple[int, ...]) -> str:
    if from_logits:
        return FROM_LOGITS[name]
    older = (
        form for until, own, form in _OLDER_FORMS if own == name and version < until
    )
    return next(older, FORMS[name])


@dataclass(frozen=True)
class StockLoss(AlongAxes):
    """Takes a prediction and a target, and gives a loss with no class axis."""

    form: str
    axis: int
    delta: float = 1.0

    def infer(self, node: Node) -> Type:
        y = node.inputs[0]
        return Type(y.dtype, y.dims[: self.axis] + y.dims[self.axis + 1 :])

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        if (order := held[0]) is None:
            return Placement(self)
        left = without_axes(order, [self.axis])
        is_dense = node.inputs[1].rank == len(order)
        return Placement(
            self.renumbered(order), [order, order if is_dense else left], [left]
        )

    def code(self, node: Node, p: Printer) -> str:
        y, t = node.inputs
        axis = dim_argument(self.axis, y)
        first = "" if self.axis == 1 else f".movedim({axis}, 1)"
        return self.form.format(
            y=p(y), t=p(t), c=axis, first=first, delta=p(self.delta)
        )


@dataclass(frozen=True)
class ClassIndices(Op):
    """Sparse labels of any type, with or without a last axis of size 1."""

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def code(self, node: Node, p: Printer) -> str:
        (labels,) = node.inputs
        return f"{p(labels)}.long().flatten({labels.rank - 1 or ''})"


@dataclass(frozen=True)
class Target(Elementwise):
    """A target of any type, made to match the prediction, which is the second input."""

    is_column: bool  # where Keras takes it with or without a last axis of size 1

    def infer(self, node: Node) -> Type:
        return node.inputs[1].type

    def code(self, node: Node, p: Printer) -> str:
        target, like = map(p, node.inputs)
        return f"{target}.to({like}.dtype)" + f".reshape_as({like})" * self.is_column


@dataclass(frozen=True)
class Weighted(Op):
    """Losses times their sample weights, which may be None."""

    function: str  # of templates/training/keras_steps.py

    input_names: ClassVar[tuple[str, ...]] = ("losses",)

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def code(self, node: Node, p: Printer) -> str:
        return f"{self.function}({p(node.inputs[0])}, {p(node.inputs[1])})"
