"""Match formulas on TensorFlow's own nodes, for the parts that are read and never lifted."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from tf2torch.frontend.constants import small_array
from tf2torch.ir.dtypes import python_number
from tf2torch.tfgraph.nodes import Nodes, Tensor
from tf2torch.tfgraph.walks import original

# A name for any tensor, a constant, a tuple of an op and its operands, or a list of choices.
Formula: TypeAlias = str | float | tuple[Any, ...] | list[Any]
Bound: TypeAlias = Mapping[str, Tensor]

_SAME_AS = {"AddV2": "Add", "RealDiv": "Div", "SelectV2": "Select"}
_COMMUTATIVE = ("Add", "Mul", "Minimum", "Maximum")


def number_in(nodes: Nodes, tensor: Tensor) -> float | None:
    """The value of a constant with one element."""
    array = small_array(nodes, original(nodes, tensor, through=("Cast",)))
    return None if array is None or array.size != 1 else python_number(array.flat[0])


def matches(
    nodes: Nodes, tensor: Tensor, formula: Formula, bound: Bound
) -> Iterator[Bound]:
    """Each way to read `tensor` as the formula, looking through identities."""
    tensor = original(nodes, tensor)
    node = nodes[tensor.node]
    if isinstance(formula, str):
        if formula == "_" or bound.get(formula, tensor) == tensor:
            yield {**bound, formula: tensor}
    elif isinstance(formula, list):
        for choice in formula:
            yield from matches(nodes, tensor, choice, bound)
    elif not isinstance(formula, tuple):
        if number_in(nodes, tensor) == formula:
            yield bound
    elif (formula[0], len(formula) - 1) == (
        _SAME_AS.get(node.op, node.op),
        len(node.inputs),
    ):
        yield from _all_match(nodes, node.inputs, formula[1:], bound)
        if formula[0] in _COMMUTATIVE:
            yield from _all_match(nodes, node.inputs[::-1], formula[1:], bound)


def match(nodes: Nodes, tensor: Tensor, formula: Formula) -> Bound | None:
    return next(matches(nodes, tensor, formula, {}), None)


def _all_match(
    nodes: Nodes, tensors: Sequence[Tensor], formulas: Sequence[Formula], bound: Bound
) -> Iterator[Bound]:
    if not tensors:
        yield bound
        return
    for partial in matches(nodes, tensors[0], formulas[0], bound):
        yield from _all_match(nodes, tensors[1:], formulas[1:], partial)
