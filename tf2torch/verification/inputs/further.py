"""All the inputs that a graph calls for, once the first ones have agreed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tf2torch.contracts.record import Record
from tf2torch.tfgraph.nodes import Nodes
from tf2torch.verification.inputs import edges
from tf2torch.verification.inputs.sizes import further_sizes
from tf2torch.verification.observations import Inputs
from tf2torch.verification.samples import (
    ONE_HOT,
    Generator,
    Sizes,
    Spread,
    made_up_inputs,
    size_choices,
)


class Further(NamedTuple):
    purpose: Literal["padding", "one-hot", "branches", "sizes"]
    label: str
    sizes: Sizes
    inputs: Inputs


def further_inputs(
    record: Record,
    nodes: Nodes,
    fed: list[str],
    spread: Spread,
    rng: Generator,
    sizes: Sizes | None = None,
) -> Iterator[Further]:
    """Start from `sizes` that TensorFlow ran. It may still refuse any of the results.

    `fed` names the node of each input.
    """
    sizes = sizes or size_choices(record)[0]
    inputs = made_up_inputs(record, sizes, spread, rng)
    for label, padded in edges.padded_inputs(record, nodes, fed, inputs):
        yield Further("padding", label, sizes, padded)
    if edges.takes_one_hot_rows(nodes, fed):
        rows = made_up_inputs(record, sizes, ONE_HOT, rng)
        yield Further("one-hot", "one-hot rows", sizes, rows)
    if edges.data_predicates(nodes, fed):
        for label, tipped in edges.tipping_inputs(inputs):
            yield Further("branches", label, sizes, tipped)
    for other in further_sizes(record, nodes, sizes):
        inputs = made_up_inputs(record, other, spread, rng)
        yield Further("sizes", f"made-up {spread.label} values", other, inputs)
