"""Write the selects of one cond as an `if` statement."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tf2torch.emit.lines import INDENT, as_test, assignments, indented
from tf2torch.emit.structure import Statement

if TYPE_CHECKING:
    from tf2torch.emit.function import Writer


def branch_lines(writer: Writer, statement: Statement) -> list[str]:
    (first, last), steps = writer.liveness.spans[statement], statement.steps
    test = writer.text(steps[0], steps[0].parts[0], first)
    sides = []
    for side, block in enumerate(statement.inner, 1):
        with writer.sometimes():
            lines = writer.block(block)
            texts = [writer.text(step, step.parts[side], last) for step in steps]
        sides.append((lines, texts))
    targets = [writer.name(step, step.results[0], last) for step in steps]
    taken, other = (lines + assignments(targets, texts) for lines, texts in sides)
    if not taken:
        return [f"if {as_test(test, negated=True)}:", *indented(other)] if other else []
    lines = [f"if {as_test(test)}:", *indented(taken)]
    if _is_one_if(other):
        return [*lines, f"el{other[0]}", *other[1:]]
    return [*lines, "else:", *indented(other)] if other else lines


def _is_one_if(lines: list[str]) -> bool:
    follow = (line.startswith((INDENT, "elif ", "else:")) for line in lines[1:])
    return bool(lines) and lines[0].startswith("if ") and all(follow)
