"""Recognise the updates that keep a moving average of a batch statistic."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tf2torch.ir.dtypes import short_fraction
from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import kinds
from tf2torch.ir.symbols import product
from tf2torch.ir.weights import Weight
from tf2torch.ops.control import Store, in_mode
from tf2torch.ops.reductions import Reduce
from tf2torch.patterns.probes import Probe, is_single, probes

_DEEPEST_UPDATE = 100  # ops; towers that share a variable update it one after another
BIASED = (
    "Batch norm updates its moving variance with the unbiased estimate, which is "
    "n/(n-1) times TensorFlow's for n values per channel."
)
DEBIASED = (
    "Batch norm's moving averages are not zero-debiased. TensorFlow divides them by "
    "1 - decay**step, which tends to 1."
)
SCHEDULED = "Batch norm's momentum is fixed, where the graph computes it."
Terms = dict[Value, float]


@dataclass(frozen=True)
class Average:
    store: Node
    variable: Weight
    statistics: tuple[Value, ...]  # one for each tower that updates it
    momentum: float | None  # the weight of the new value, if that is constant
    caveats: tuple[str, ...]  # how nn.BatchNorm's update differs from it


def plain(value: Value, training: bool) -> Value:
    """What `value` is in one mode, behind any reshapes."""
    value = in_mode(value, training)
    while value.is_a("Reshape"):
        value = in_mode(value.node.inputs[0], training)
    return value


def moving_averages(graph: Graph, any_sizes: bool) -> list[Average]:
    """With `any_sizes`, also those of a layer that runs on inputs of unrelated sizes."""
    stores = {
        node: node.op.variable for node in graph.roots if isinstance(node.op, Store)
    }
    updates = {variable: node.inputs[0] for node, variable in stores.items()}
    found = (
        _average(node, variable, updates, any_sizes)
        for node, variable in stores.items()
    )
    return [average for average in found if average]


def _average(
    node: Node, variable: Weight, updates: Mapping[Weight, Value], any_sizes: bool
) -> Average | None:
    trials = [_Trial(probe, variable, updates) for probe in probes()]
    if any_sizes and len(trials[0].new) > 1:
        # At equal sizes, all the calls have one Bessel correction.
        trials = [_Trial(Probe(n, size=64 + 31 * n), variable, updates) for n in (0, 1)]
    first = trials[0]
    if not all(trial.is_average() for trial in trials):
        return None
    is_fixed = math.isclose(first.momentum, trials[1].momentum, abs_tol=1e-9)
    applies = {
        BIASED: first.is_biased(),
        DEBIASED: first.debiased,
        SCHEDULED: not is_fixed,
    }
    return Average(
        node,
        variable,
        tuple(first.new),
        short_fraction(first.momentum) if is_fixed else None,
        tuple(caveat for caveat, holds in applies.items() if holds),
    )


class _Trial:
    """An update as a sum of old and new values, under one probe of its scalars."""

    def __init__(
        self, probe: Probe, variable: Weight, updates: Mapping[Weight, Value]
    ) -> None:
        self.probe = probe
        self._known: dict[Value, Terms] = {}
        terms = self._terms(updates[variable], _DEEPEST_UPDATE)
        # Zero-debiasing averages into a hidden variable, and stores a multiple of that.
        quotients = [value for value in terms if _is_debiased(value)]
        self.debiased = len(terms) == len(quotients) == 1
        if self.debiased:
            hidden = plain(quotients[0].node.inputs[0], True)
            hidden = updates.get(hidden.weight, hidden) if hidden.weight else hidden
            terms = self._terms(hidden, _DEEPEST_UPDATE)
        old = [value for value in terms if value.weight]
        self.new = {
            value: factor for value, factor in terms.items() if not value.weight
        }
        self.keeps_own = len(old) <= 1 and all(
            self.debiased or (value.weight and value.weight.base == variable.base)
            for value in old
        )
        self.share = 1 - sum(terms[value] for value in old)
        self.correction = (
            sum(self.new.values()) / self.share if self.share else math.nan
        )
        self.momentum = max(self.new.values(), default=0) / (
            self.correction or math.nan
        )

    def _bessel_excess(self) -> float:
        """1 / (n - 1), for the n values that a variance is taken over; 0 for a mean."""
        statistic = next(iter(self.new))
        op, (x,) = statistic.made_by(Reduce), statistic.node.inputs
        if op is None or op.method != "var":
            return 0.0
        return 1 / max(self.probe(product(x.dims[axis] for axis in op.axes)) - 1, 1)

    def is_average(self) -> bool:
        found = {value.node.op.kind for value in self.new}
        if found not in (kinds("mean"), kinds("var")) or not self.keeps_own:
            return False
        # Keras 2 applies Bessel's correction twice to the fused op's variance.
        slack = (
            (1 + 1.01 * self._bessel_excess()) ** 2 - 1 + 2e-7 / abs(self.share or 1)
        )
        return abs(self.correction - 1) <= slack and 0 < self.momentum <= 1 + 1e-6

    def is_biased(self) -> bool:
        excess = self._bessel_excess()
        return excess > 0 and abs(self.correction - 1 - excess) > excess / 2

    def _terms(self, value: Value, depth: int) -> Terms:
        value = plain(value, True)
        if value not in self._known:
            total: Terms = {}
            parts = self._parts(value) if depth else []
            for operand, scale in parts:
                for term, factor in self._terms(operand, depth - 1).items():
                    total[term] = total.get(term, 0) + factor * scale
            kept = {term: factor for term, factor in total.items() if factor}
            self._known[value] = kept if parts else {value: 1.0}
        return self._known[value]

    def _parts(self, value: Value) -> list[tuple[Value, float]]:
        inputs = value.node.inputs
        if value.is_a("detach", "Cast"):
            return [(inputs[0], 1.0)]
        if value.is_a("add", "sub"):
            return [(inputs[0], 1.0), (inputs[1], 1.0 if value.is_a("add") else -1.0)]
        if value.is_a("mul"):
            for operand, factor in (inputs, inputs[::-1]):
                if factor.shape == ():
                    return [(operand, self.probe(factor))]
        return []


def _is_debiased(value: Value) -> bool:
    """Whether it is `average / (1 - decay ** step)`."""
    if not value.is_a("div") or not is_single(divisor := value.node.inputs[1]):
        return False
    return divisor.is_a("sub") and divisor.node.inputs[1].is_a("pow")
