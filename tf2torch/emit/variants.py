"""Give each way in which a block's instances print a class of its own.

Blocks are found without regard to print. A class is no part of a key, so none changes.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from tf2torch.emit.freezing import reach
from tf2torch.emit.printer import Part, Printed, print_step
from tf2torch.emit.trees import parse, rewritten
from tf2torch.modules.blocks import families_in
from tf2torch.modules.steps import Body, Family, Step


def own_attribute(step: Step) -> str:
    if (member := step.member) is None:
        return ""
    if member.holder:
        return f"self.{member.holder.name}[{member.name}]"
    return (
        reach(member.name, "get_parameter") if member.tied_to else f"self.{member.name}"
    )


def with_margins(step: Printed, source: str) -> Part:
    """The step's expression with `source` in place of its amounts of padding."""
    amounts, (part,) = ast.dump(parse(str(step.margins))), step.parts

    def placed(node: ast.AST) -> ast.AST:
        return parse(source) if ast.dump(node) == amounts else node

    return Part(rewritten(part.tree, placed), part.operands)


def split_variants(root: Family) -> None:
    for family in families_in(root):
        if not family.is_class:
            continue
        # Instances with no skip end sooner.
        length = min(len(body.steps) for body in family.bodies) - 1
        variants: dict[Hashable, list[Body]] = defaultdict(list)
        for body in family.bodies:
            variants[tuple(map(_look, body.steps[:length]))].append(body)
        for bodies in variants.values():
            is_optional = len({len(body.steps) for body in bodies}) > 1
            variant = replace(family, bodies=bodies, skip_is_optional=is_optional)
            for body in bodies:
                body.family = variant


def _look(step: Step) -> Hashable:
    printed = print_step(step, "member")
    parts = [with_margins(printed, "pads")] if step.margins else printed.parts
    return tuple(ast.dump(part.tree) for part in parts)
