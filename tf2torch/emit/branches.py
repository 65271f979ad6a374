"""Write the selects of one cond as an `if` statement."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from tf2torch.emit.structure import Statement
from tf2torch.emit.trees import as_test, assign, assignments, lines_of

if TYPE_CHECKING:
    from tf2torch.emit.function import Writer

WIDEST_LINE = 80  # leaves room for a method's indent


def write_branch(writer: Writer, statement: Statement) -> list[ast.stmt]:
    (first, last), steps = writer.liveness.spans[statement], statement.steps
    test = writer.tree(steps[0].parts[0], first)
    bodies, values = [], []
    for side, block in enumerate(statement.inner, 1):
        with writer.sometimes():
            bodies.append(writer.block(block))
            values.append([writer.tree(step.parts[side], last) for step in steps])
    targets = [writer.name(step, step.results[0], last) for step in steps]
    taken, other = (a + assignments(targets, b) for a, b in zip(bodies, values))
    if not taken:
        return [ast.If(as_test(test, negated=True), other, [])] if other else []
    is_plain = len(steps) == len(other) == 1 and not any(bodies)
    if is_plain and not _is_else(writer, statement):
        choice = [
            assign(targets[0], ast.IfExp(as_test(test), values[0][0], values[1][0]))
        ]
        if len(lines_of(choice)[0]) <= WIDEST_LINE:
            return choice
    return [ast.If(as_test(test), taken, other)]


def _is_else(writer: Writer, statement: Statement) -> bool:
    """Whether it is all that an `else` holds, and so becomes an `elif`."""
    block, owner = statement.block, statement.block.owner
    if owner is None or owner.is_loop or block is not owner.inner[1]:
        return False
    return list(writer.liveness.shown(block)) == [statement]
