"""Cut runs of steps out into blocks, and put them back.

Steps are in dependency order, so no path leaves a run of them and comes back.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from tf2torch.ir.graph import Return, Value
from tf2torch.ir.op import Op
from tf2torch.modules.members import is_literal
from tf2torch.modules.steps import Body, Family, Member, Step, slots
from tf2torch.ops.elementwise import ROWS, Pointwise

Span = tuple[int, int]  # of a body's steps, as in a slice


def token(step: Step) -> Hashable:
    """What steps must share to stand at one place of one class."""
    member = step.member
    held: Hashable = None
    if member is None or member.role == "shortcut":
        held = member and member.role
    elif member.block:
        held = member.block.family
    elif member.layer:
        # A class chooses between a stock layer and its SAME twin as it is constructed.
        kind = (
            member.layer.kind.removeprefix("nn.")
            .removesuffix("Same")
            .replace("AlwaysBatchNorm", "BatchNorm")
        )
        held = kind, is_depthwise(step)
    else:
        held = _tensor_kind(member)
    return step.outline, held, len(step.results)


def _tensor_kind(member: Member) -> Hashable:
    weight = member.tensor
    assert weight is not None
    if not is_literal(member):
        return (
            bool(weight.trainable and not member.is_state),
            weight.dtype,
            len(weight.shape),
        )
    if weight.step == "full":
        return "full", weight.dtype, len(weight.shape)
    has_unit_axes = len(weight.shape) > 1 and not {0, 1}.isdisjoint(weight.shape)
    return "literal", weight.dtype, has_unit_axes and weight.shape


def wiring(steps: Sequence[Step]) -> Hashable:
    """The tokens of a run, with where each operand comes from."""
    numbers: dict[Value, int] = {}
    described = []
    for step in steps:
        operands = tuple(
            numbers.setdefault(value, -len(numbers) - 1) for value in step.operands
        )
        numbers.update(
            {value: len(numbers) + index for index, value in enumerate(step.results)}
        )
        described.append((token(step), operands))
    return tuple(described)


def last_uses(steps: Sequence[Step]) -> dict[Value, int]:
    return {value: index for index, step in enumerate(steps) for value in step.operands}


def inputs_of(steps: Sequence[Step]) -> list[Value]:
    made = {value for step in steps for value in step.results}
    return list(
        dict.fromkeys(v for step in steps for v in step.operands if v not in made)
    )


def family_of(step: Step) -> Family | None:
    return step.member.block.family if step.member and step.member.block else None


def is_pointwise(op: Op | None, *names: str) -> bool:
    """Whether it is one of these rows of ROWS. A name that is no row is an error."""
    assert all(name in ROWS for name in names)
    return isinstance(op, Pointwise) and op.name in names


def is_sum(step: Step) -> bool:
    """Whether it adds two tensors, and overwrites neither."""
    return step.outline == (Pointwise, "add", *slots(2))


def is_activation(step: Step) -> bool:
    return isinstance(step.op, Pointwise) and ROWS[step.op.name].module is not None


def is_depthwise(step: Step) -> bool:
    arguments = step.member.layer.arguments if step.member and step.member.layer else {}
    return bool(arguments.get("groups", 1) == arguments.get("in_channels") != 1)


def kernel_size(step: Step) -> object:
    return (
        step.member.layer.arguments.get("kernel_size")
        if step.member and step.member.layer
        else None
    )


def majors(steps: Iterable[Step]) -> int:
    """How many layers, other than those that adjust another's result, the steps hold."""
    members = (step.member for step in steps if step.member)
    return sum(majors(m.block.steps) if m.block else m.is_major for m in members)


def line_count(steps: Sequence[Step]) -> float:
    """Roughly how many lines the steps take, in the constructor and in `forward`."""
    return sum(step.member is not None for step in steps) + len(steps) * 0.4


def is_worth_a_class(steps: Sequence[Step], uses: int) -> bool:
    lines = line_count(steps)
    return uses > 1 and uses * (lines - 1) >= lines + 5


def block_step(steps: Sequence[Step], results: Sequence[Value], family: Family) -> Step:
    """The call of a new instance of `family` that runs these steps."""
    arguments = inputs_of(steps)
    ending = Step(Return(), slots(len(results)), list(results), [])
    body = Body(arguments, [*steps, ending], family)
    family.bodies.append(body)
    member = Member("block", (), block=body)
    return Step(None, slots(len(arguments)), arguments, list(results), member)


def collapse(parent: Family, spans: Sequence[Span], families: Sequence[Family]) -> None:
    """In every instance of `parent`, make each span an instance of its family."""
    for body in parent.bodies:
        last_use, steps, done = last_uses(body.steps), [], 0
        for (start, stop), family in zip(spans, families):
            run = body.steps[start:stop]
            results = [
                v for step in run for v in step.results if last_use.get(v, 0) >= stop
            ]
            steps += [*body.steps[done:start], block_step(run, results, family)]
            done = stop
        body.steps = steps + body.steps[done:]


def dissolve(root: Family, doomed: set[Family]) -> None:
    """Put the steps of these families' instances back where they are called."""
    for family in families_in(root)[::-1]:
        for body in family.bodies if family not in doomed else ():
            steps, pending = [], body.steps[::-1]
            while pending:
                step = pending.pop()
                if step.member and step.member.block and family_of(step) in doomed:
                    pending += step.member.block.steps[-2::-1]
                else:
                    steps.append(step)
            body.steps = steps


def families_in(root: Family) -> list[Family]:
    """The families in use, each after those that it holds."""
    ordered: dict[Family, None] = {}

    def visit(family: Family) -> None:
        for body in family.bodies:
            for inner in dict.fromkeys(filter(None, map(family_of, body.steps))):
                if inner not in ordered:
                    visit(inner)
        ordered[family] = None

    visit(root)
    return list(ordered)


def printed_uses(root: Family) -> Counter[Family]:
    """How often each family is called in the source, where a class stands once."""
    steps = (step for family in families_in(root) for step in family.bodies[0].steps)
    return Counter(filter(None, map(family_of, steps)))


def without_step(body: Body, position: int) -> None:
    """Drop a step that returns its operand."""
    dropped = body.steps.pop(position)
    for index, step in enumerate(body.steps[position:], position):
        if dropped.results[0] in step.operands:
            operands = [
                dropped.operands[0] if v is dropped.results[0] else v
                for v in step.operands
            ]
            body.steps[index] = replace(step, operands=operands)
            return
