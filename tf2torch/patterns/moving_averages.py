"""Recognise the updates that keep a moving average of a batch statistic."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tf2torch.ir.dtypes import short_fraction
from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.weights import Weight
from tf2torch.ops.control import Store, in_mode
from tf2torch.ops.values import uniform_value

_DEEPEST_UPDATE = 10


@dataclass(frozen=True)
class Average:
    store: Node
    variable: Weight
    statistic: Value
    momentum: float  # the weight of the new value
    unbiased: bool


def plain(value: Value, training: bool) -> Value:
    """What `value` is in one mode, behind any reshapes and stopped gradients."""
    value = in_mode(value, training)
    while value.node.op.kind in ("Reshape", "detach"):
        value = in_mode(value.node.inputs[0], training)
    return value


def moving_averages(graph: Graph) -> list[Average]:
    found = []
    for node in graph.roots:
        if not isinstance(node.op, Store):
            continue
        terms = _linear_terms(node.inputs[0], 1.0, _DEEPEST_UPDATE)
        own = [v for v in terms if v.weight and v.weight.base == node.op.variable.base]
        others = [value for value in terms if value not in own]
        if len(others) != 1 or not math.isclose(sum(terms.values()), 1, abs_tol=1e-6):
            continue
        statistic, momentum = others[0], short_fraction(terms[others[0]])
        unbiased = statistic.node.op.kind == "Unbiased"
        statistic = plain(statistic.node.inputs[0], True) if unbiased else statistic
        found.append(Average(node, node.op.variable, statistic, momentum, unbiased))
    return found


def _linear_terms(value: Value, scale: float, depth: int) -> dict[Value, float]:
    """`value` in training, as a sum of other values times numbers."""
    value = plain(value, True)
    kind, inputs = value.node.op.kind, value.node.inputs
    if depth and kind in ("add", "sub"):
        terms = _linear_terms(inputs[0], scale, depth - 1)
        signed = scale if kind == "add" else -scale
        for term, factor in _linear_terms(inputs[1], signed, depth - 1).items():
            terms[term] = terms.get(term, 0) + factor
        return terms
    if depth and kind == "mul":
        for operand, other in (inputs, inputs[::-1]):
            if (number := uniform_value(plain(other, True))) is not None:
                return _linear_terms(operand, scale * number, depth - 1)
    return {value: scale}
