"""Names for the values that live on, in case they need one."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping

from tf2torch.emit.names import global_names
from tf2torch.ir.graph import Value
from tf2torch.modules.author_names import words_of
from tf2torch.modules.blocks import is_pointwise
from tf2torch.modules.members import walk
from tf2torch.modules.names import Namespace, snake_case
from tf2torch.modules.steps import Body, Repeat, Step
from tf2torch.ops.control import State
from tf2torch.ops.elementwise import Cast
from tf2torch.ops.joining import Concat, Split, Stack
from tf2torch.ops.linear import MatMul
from tf2torch.ops.reductions import Reduce, Softmax
from tf2torch.ops.values import FromNumbers

Hints = dict[Body, dict[Value, str]]
_BY_CLASS: dict[object, str] = {
    Concat: "joined",
    Stack: "stacked",
    Softmax: "probabilities",
    MatMul: "product",
}
_BY_CLASS |= {State: "state", Split: "part", FromNumbers: "sizes"}
_BY_REDUCTION = {
    "amax": "largest",
    "amin": "smallest",
    "sum": "total",
    "var": "variance",
    "mean": "mean",
}
LONGEST_HINT = 20


def value_hints(root: Body, arguments: Mapping[Value, str]) -> Hints:
    blocks = [member.block for _, member in walk(root) if member.block]
    hints: Hints = {root: _hints_in(root, dict(arguments))}
    for body in blocks:
        if body is body.family.bodies[0]:
            outer = {
                value: hints[root][value]
                for value in body.arguments[1:]
                if value in hints[root]
            }
            hints[body] = _hints_in(body, outer)
    return hints


def _hints_in(body: Body, hints: dict[Value, str]) -> dict[Value, str]:
    for step in body.steps:
        for value in step.results:
            hints[value] = _hint(step, value, hints)
    uses = Counter(value for step in body.steps for value in step.operands)
    for step in body.steps:
        if isinstance(step.op, Concat) and not step.loops:
            skips = (
                v for v in step.operands if uses[v] > 1 and v not in body.arguments
            )
            hints.update({value: value.hint or "skip" for value in skips})
    return hints


def _hint(step: Step, value: Value, known: Mapping[Value, str]) -> str:
    if value.hint:
        return value.hint
    if value.kind == "list":
        return "outputs"
    if value.kind == "number":
        whole = "count" if "int" in value.dtype else "number"
        return "flag" if value.dtype == "bool" else whole
    member = step.member
    if member and (
        member.is_major or member.block or member.tensor or words_of(member)
    ):
        words = member.name.split("_")
        while words[1:] and (len("_".join(words)) > LONGEST_HINT or words[0].isdigit()):
            del words[0]
        return snake_case("_".join(words))
    if name := "mask" if value.dtype == "bool" else _by_op(step):
        return name
    alike = (
        x for x in step.operands if x.dtype == value.dtype or isinstance(step.op, Cast)
    )
    inherited = (known[x] for x in alike if x in known and x.weight is None)
    floats = "mask" if _is_mask(step, known) else "features"
    return next(inherited, "indices" if "int" in value.dtype else floats)


def _by_op(step: Step) -> str | None:
    if isinstance(step.op, Reduce):
        return _BY_REDUCTION.get(step.op.method)
    if is_pointwise(step.op, "sigmoid", "hardsigmoid"):
        return "gate"
    if is_pointwise(step.op, "add") and step.operands[1:]:
        return None if any(x.weight for x in step.operands) else "residual"
    return _BY_CLASS.get(type(step.op))


def _is_mask(step: Step, known: Mapping[Value, str]) -> bool:
    return any("mask" in known.get(operand, "") for operand in step.operands)


def argument_names(body: Body, hints: Hints) -> dict[Value, str]:
    """`x`, and for each further argument of a block what it is to the caller."""
    namespace = Namespace(global_names())
    names = {}
    for position, value in enumerate(body.arguments):
        columns = {instance.arguments[position] for instance in body.family.bodies}
        shared = hints[body].get(value) if len(columns) == 1 else None
        is_cell = body.family.kind == "cell"
        wanted = (
            "x"
            if position == 0
            else value.hint or ("state" if is_cell else shared or "skip")
        )
        names[value] = namespace.claim("mask" if "mask" in wanted else wanted)
    return names


def standing_names(body: Body, hints: Hints) -> dict[Value, str]:
    """Names that values take however briefly they live."""
    uses = Counter(value for step in body.steps for value in step.operands)
    names = {}
    for step in body.steps:
        staged = step.member and re.fullmatch(r"stage(\d+)", step.member.name)
        if staged and uses[step.results[0]] > 1:
            names[step.results[0]] = f"x{staged[1]}"
        if isinstance(step.op, Repeat) and step.member and step.member.block:
            called = step.member.block.steps[0].member
            assert called and called.block
            inner = argument_names(called.block.family.bodies[0], hints).values()
            names.update(zip([*step.results, *step.operands[1:]], inner))
        if step.node and step.op:
            names.update(zip(step.node.inputs, step.op.input_names))
    return names
