"""Give each way in which a block's instances print a class of its own.

Blocks are found without regard to print. A class is no part of a key, so none changes.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from tf2torch.emit.freezing import reach
from tf2torch.emit.function import polished
from tf2torch.emit.lanes import NUMBER, Form
from tf2torch.emit.printer import Part, Printed, print_step, print_steps
from tf2torch.emit.trees import parse, rewritten, substituted
from tf2torch.ir.graph import Value
from tf2torch.modules.blocks import families_in
from tf2torch.modules.steps import Body, Family, Step
from tf2torch.ops.elementwise import Pointwise
from tf2torch.ops.reshaping import Reshape
from tf2torch.ops.slicing import Slice
from tf2torch.passes.spatial_forms import PixelRows

# A step's position, and which of its numbers is meant; or None for its padding.
Place = tuple[int, int | None]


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


def with_numbers(step: Printed, sources: Mapping[int, str]) -> Part:
    """The step's expression with a source in place of each of these of its numbers."""
    form = Form(step)
    trees = {
        f"{NUMBER}{index}": parse(sources.get(index, repr(number)))
        for index, number in enumerate(form.numbers)
    }
    return Part(substituted(form.tree, trees), step.parts[0].operands)


def class_steps(
    body: Body, kept: Mapping[Place, str], hints: Mapping[Value, str]
) -> list[Printed]:
    """`kept` has the source of what differs between the class's instances."""
    steps = print_steps(body.steps, own_attribute)
    numbers: dict[int, dict[int, str]] = defaultdict(dict)
    for (position, index), source in kept.items():
        if index is None:
            steps[position].parts = [with_margins(steps[position], source)]
        else:
            numbers[position][index] = source
    for position, sources in numbers.items():
        steps[position].parts = [with_numbers(steps[position], sources)]
    return steps if body.family.skip_is_optional else polished(steps, hints)


def varying(family: Family) -> dict[Place, tuple[str, tuple[Any, ...]]]:
    """The paddings, bounds and sizes that differ: a name, and each instance's value."""
    found: dict[Place, tuple[str, tuple[Any, ...]]] = {}
    for position, column in enumerate(zip(*(body.steps for body in family.bodies))):
        if len({step.margins for step in column}) > 1:
            found[position, None] = "pads", tuple(step.margins for step in column)
        is_cut = all(
            isinstance(s.op, Slice | Reshape | Pointwise) and not s.member
            for s in column
        )
        if not is_cut or len({step.outline for step in column}) == 1:
            continue
        forms = [Form(print_step(step, "")) for step in column]
        slices = [n for n in ast.walk(forms[0].tree) if isinstance(n, ast.Slice)]
        names = {ast.unparse(n.lower): "start" for n in slices if n.lower}
        names |= {ast.unparse(n.upper): "stop" for n in slices if n.upper}
        usual = _usual_name(family, column[0])
        for index, numbers in enumerate(zip(*(form.numbers for form in forms))):
            if len(set(numbers)) > 1 == len({form.key for form in forms}):
                found[position, index] = names.get(f"{NUMBER}{index}", usual), numbers
    return found


def _usual_name(family: Family, step: Step) -> str:
    if not isinstance(step.op, Pointwise):
        return "row_size" if isinstance(step.op, PixelRows) else "count"
    has_grid = any(member.role == "grid" for member in family.bodies[0].members)
    return "stride" if has_grid else "scale"


def split_variants(root: Family) -> None:
    for family in families_in(root):
        if not family.is_class or not family.bodies[1:]:
            continue
        # Instances with no skip end sooner.
        length = min(len(body.steps) for body in family.bodies) - 1
        kept = dict.fromkeys(varying(family), "kept")
        variants: dict[Hashable, list[Body]] = defaultdict(list)
        for body in family.bodies:
            steps = class_steps(body, kept, {})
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
