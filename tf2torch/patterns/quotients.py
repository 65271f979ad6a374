"""Keep a division exact where its last bit can decide an integer or a comparison.

PyTorch computes `60 / x` as `x.reciprocal() * 60`, and on a GPU `x / 3` as `x * (1 / 3)`.
Either can be one bit off, which a floor turns into another size.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Graph, Node
from tf2torch.ir.op import Printer
from tf2torch.ir.symbols import Expr, Number
from tf2torch.ops.elementwise import Pointwise
from tf2torch.ops.loops import loops_in
from tf2torch.ops.values import scalar_in


@dataclass(frozen=True)
class ExactQuotient(Pointwise):
    """A division of a tensor and a Python number, in either order."""

    def code(self, node: Node, p: Printer) -> str:
        a, b = node.inputs
        if scalar_in(b) is None:
            return f"torch.div({p.scalar(a)}, {p(b)})"
        rounding = ".trunc()" * self.is_a("truncate_div")
        return f"divide_exactly({p(a)}, {p.scalar(b)}){rounding}"


def keep_quotients_exact(graph: Graph) -> None:
    divisions = {n: key for n in graph.nodes() if (key := _inexact_operand(n))}
    decisive = _before_steps(graph) if divisions else set()
    # Divisions by one number are all printed alike, so that like blocks stay one class.
    chosen = {key for node, key in divisions.items() if node in decisive}
    for node, key in divisions.items():
        if key in chosen:
            node.op = ExactQuotient(node.op.kind)


def _inexact_operand(node: Node) -> tuple[int, Number] | None:
    """The position and the value of a Python number that makes a division inexact."""
    if not node.op.is_a("div", "truncate_div") or node.output.dtype not in FLOATS:
        return None
    a, b = map(scalar_in, node.inputs)
    position, number = (
        (1, b) if b is not None or node.op.is_a("truncate_div") else (0, a)
    )
    if number is None:
        return None
    is_power_of_two = not isinstance(number, Expr) and abs(math.frexp(number)[0]) == 0.5
    return None if is_power_of_two else (position, number)


def _before_steps(graph: Graph) -> set[Node]:
    """The ops that jump, and those whose last bit can reach one."""
    ends = {loop.start: loop.end for loop in loops_in(graph)}
    pending = [node for node in graph.members if node.op.jumps(node)]
    found = set(pending)
    while pending:
        node = pending.pop()
        sources = [x.node for x in node.inputs if x.dtype in FLOATS]
        for source in [*sources, *filter(None, [ends.get(node)])]:
            # A matrix product rounds in its own way, whatever it is given.
            if source not in found and not source.op.multiplies_matrices:
                found.add(source)
                pending.append(source)
    return found
