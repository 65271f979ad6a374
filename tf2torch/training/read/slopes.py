"""Find the gradients that a loss itself holds, as the penalty of WGAN-GP does."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tf2torch.contracts.errors import Refusal
from tf2torch.ir.dtypes import FLOATS
from tf2torch.tfgraph.nodes import Tensor, ancestors, output_dtypes
from tf2torch.tfgraph.traits import FEEDERS, is_random
from tf2torch.tfgraph.walks import original
from tf2torch.training.read.backward import Backward, spread


@dataclass(frozen=True)
class Slope:
    """`tensor` is the gradient of the sum of `of`, with respect to `at`."""

    tensor: Tensor
    of: Tensor
    at: Tensor


def slopes_in(backward: Backward, losses: Sequence[Tensor]) -> list[Slope]:
    nodes, inside = backward.nodes, backward.passes

    def following(name: str) -> list[str]:
        return [t.node for t in nodes[name].inputs if t.node not in inside]

    outer = spread((loss.node for loss in losses), following)
    read = (t for name in nodes if name in outer for t in nodes[name].inputs)
    return [_slope(backward, t) for t in dict.fromkeys(read) if t.node in inside]


def _slope(backward: Backward, tensor: Tensor) -> Slope:
    nodes, found = backward.nodes, backward.passes[tensor.node]
    last = nodes[tensor.node]
    while last.op == "AddN" and not backward.mirrored(last.name):
        last = nodes[last.inputs[0].node]
    passed = {backward.mirrored(name) for name in found.nodes}
    # The pass ends at an operand of its last op that holds data, and no weight.
    operands = nodes[name].inputs if (name := backward.mirrored(last.name)) else []
    ends = [
        t
        for t in operands
        if original(nodes, t).node not in passed
        and (output_dtypes(nodes[t.node]) or [""])[0] in FLOATS
        and any(
            nodes[n].op in FEEDERS or is_random(nodes[n].op)
            for n in ancestors(nodes, [t.node], controls=False)
        )
    ]
    if len(ends) > 1:  # the gradients of an op's operands are numbered in turn
        number = re.search(r"_(\d+)$", last.name)
        ends = [t for t in operands[int(number[1]) if number else 0 :][:1] if t in ends]
    terms = backward.terms(found, {ends[0].node: [tensor]}) if len(ends) == 1 else []
    if len(terms) != 1 or terms[0].weights:
        raise Refusal(
            f"The loss holds the gradient {tensor}, and the graph does not tell that it is "
            "one tensor's, with respect to one that holds data. Convert without --training."
        )
    return Slope(tensor, terms[0].tensor, ends[0])
