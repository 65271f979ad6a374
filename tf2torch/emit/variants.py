"""Give each way in which a block's instances print a class of its own.

Blocks are found without regard to print. A class is no part of a key, so none changes.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace

from tf2torch.emit.freezing import reach
from tf2torch.emit.function import polished
from tf2torch.emit.printer import Part, Printed, print_steps
from tf2torch.emit.trees import parse, rewritten
from tf2torch.ir.graph import Value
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


def class_steps(
    body: Body, pads: Mapping[int, str], hints: Mapping[Value, str]
) -> list[Printed]:
    """`pads` has the source of the amounts for some of the steps, by their positions."""
    steps = print_steps(body.steps, own_attribute)
    for position, source in pads.items():
        steps[position].parts = [with_margins(steps[position], source)]
    return steps if body.family.skip_is_optional else polished(steps, hints)


def varying_margins(family: Family) -> list[int]:
    """The positions of the steps whose amounts of padding differ between instances."""
    columns = enumerate(zip(*(body.steps for body in family.bodies)))
    return [place for place, column in columns if len({s.margins for s in column}) > 1]


def split_variants(root: Family) -> None:
    for family in families_in(root):
        if not family.is_class or not family.bodies[1:]:
            continue
        # Instances with no skip end sooner.
        length = min(len(body.steps) for body in family.bodies) - 1
        pads = dict.fromkeys(varying_margins(family), "pads")
        variants: dict[Hashable, list[Body]] = defaultdict(list)
        for body in family.bodies:
            steps = class_steps(body, pads, {})
            variants[
                _look(body, steps[:length] if family.skip_is_optional else steps)
            ].append(body)
        for bodies in variants.values():
            is_optional = len({len(body.steps) for body in bodies}) > 1
            variant = replace(family, bodies=bodies, skip_is_optional=is_optional)
            for body in bodies:
                body.family = variant


def _look(body: Body, steps: list[Printed]) -> Hashable:
    values = [*body.arguments, *(value for step in steps for value in step.results)]
    places = {value: place for place, value in enumerate(values)}
    parts = ((step, part) for step in steps for part in step.parts)
    return tuple(
        (ast.dump(p.tree), s.is_exact, *map(places.get, p.reads)) for s, p in parts
    )
