"""Follow weighted sums through TensorFlow's nodes, as towers average their gradients."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeAlias

from tf2torch.frontend.constants import small_array
from tf2torch.ir.dtypes import python_number
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode

Factors: TypeAlias = dict[Tensor, float]


def weighted_sums(
    nodes: Nodes, users: Mapping[str, Sequence[TfNode]], terms: Collection[Tensor]
) -> Iterator[tuple[Tensor, Factors]]:
    """Each tensor that is a weighted sum of all the terms, the nearest first."""
    sums: dict[Tensor, Factors] = {term: {term: 1.0} for term in terms}
    stacks: dict[Tensor, list[Factors]] = {}  # along a new first axis
    pending = [user for term in terms for user in users[term.node]]
    for node in pending:
        tensor = Tensor(node.name)
        if tensor in sums or tensor in stacks:
            continue
        if rows := _stacked(nodes, node, sums, stacks):
            stacks[tensor] = rows
        elif parts := _parts(nodes, node, sums, stacks):
            total: Counter[Tensor] = Counter()
            for factor, part in parts:
                total.update({term: factor * own for term, own in part.items()})
            sums[tensor] = dict(total)
            if len(total) == len(terms):
                yield tensor, sums[tensor]
        else:
            continue
        pending += users[node.name]


def _number(nodes: Nodes, tensor: Tensor) -> float | None:
    array = small_array(nodes, tensor)
    return None if array is None or array.size != 1 else python_number(array.flat[0])


def _stacked(
    nodes: Nodes,
    node: TfNode,
    sums: Mapping[Tensor, Factors],
    stacks: Mapping[Tensor, list[Factors]],
) -> list[Factors]:
    *data, last = node.inputs
    if node.op == "Pack" and not node.attrs.get("axis"):
        data.append(last)
    elif node.op not in ("ExpandDims", "ConcatV2") or _number(nodes, last) != 0:
        return []
    if node.op == "ConcatV2":
        is_known = all(tensor in stacks for tensor in data)
        return [row for tensor in data for row in stacks[tensor]] if is_known else []
    return [sums[t] for t in data] if all(t in sums for t in data) else []


def _parts(
    nodes: Nodes,
    node: TfNode,
    sums: Mapping[Tensor, Factors],
    stacks: Mapping[Tensor, list[Factors]],
) -> list[tuple[float, Factors]]:
    first, last = node.inputs[0], node.inputs[-1]
    if node.op in ("Sum", "Mean") and first in stacks and _number(nodes, last) == 0:
        rows = stacks[first]
        return [(1 / len(rows) if node.op == "Mean" else 1.0, row) for row in rows]
    if node.op in ("Mul", "Add", "AddV2") and first not in sums:
        first, last = last, first
    if first in sums and (number := _number(nodes, last)) is not None:
        scaling = {"Mul": number, "RealDiv": number and 1 / number}
        factor = (
            1.0 if node.op.startswith("Add") and not number else scaling.get(node.op)
        )
        return [(factor, sums[first])] if factor else []
    signs = {"Sub": [1.0, -1.0], "Neg": [-1.0]}
    signs |= dict.fromkeys(
        ("Add", "AddV2", "AddN", "Identity"), [1.0] * len(node.inputs)
    )
    if node.op not in signs or not all(tensor in sums for tensor in node.inputs):
        return []
    return [(sign, sums[tensor]) for sign, tensor in zip(signs[node.op], node.inputs)]
