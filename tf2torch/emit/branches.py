"""Write the selects of one cond as an `if` statement."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tf2torch.emit.expressions import tidy
from tf2torch.emit.lines import INDENT, as_test, assignments, indented
from tf2torch.emit.structure import Statement

if TYPE_CHECKING:
    from tf2torch.emit.function import Writer

WIDEST_LINE = 80  # leaves room for a method's indent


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
    if len(steps) == len(taken) == len(other) == 1 and not _is_else(writer, statement):
        (first_text,), (second_text,) = (texts for _, texts in sides)
        choice = tidy(f"({first_text}) if ({as_test(test)}) else ({second_text})")
        is_plain = not any(lines for lines, _ in sides)
        if is_plain and len(line := f"{targets[0]} = {choice}") <= WIDEST_LINE:
            return [line]
    lines = [f"if {as_test(test)}:", *indented(taken)]
    if _is_one_if(other):
        return [*lines, f"el{other[0]}", *other[1:]]
    return [*lines, "else:", *indented(other)] if other else lines


def _is_else(writer: Writer, statement: Statement) -> bool:
    """Whether it is all that an `else` holds, and so becomes an `elif`."""
    block, owner = statement.block, statement.block.owner
    if owner is None or owner.is_loop or block is not owner.inner[1]:
        return False
    return list(writer.liveness.shown(block)) == [statement]


def _is_one_if(lines: list[str]) -> bool:
    follow = (line.startswith((INDENT, "elif ", "else:")) for line in lines[1:])
    return bool(lines) and lines[0].startswith("if ") and all(follow)
