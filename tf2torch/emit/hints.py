"""Names for the values that live on, in case they need one. Each is true or neutral."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping

from tf2torch.emit.names import all_global_names
from tf2torch.ir.graph import Value
from tf2torch.modules.author_names import words_of
from tf2torch.modules.blocks import is_activation, is_pointwise, is_sum
from tf2torch.modules.members import walk
from tf2torch.modules.names import Namespace, snake_case
from tf2torch.modules.steps import Body, Member, Repeat, Step, flat_steps
from tf2torch.ops.control import State
from tf2torch.ops.creation import Expand, OneHot, Range, Tile
from tf2torch.ops.detection import CropAndResize, Suppression
from tf2torch.ops.dropout import Dropout
from tf2torch.ops.elementwise import Cast
from tf2torch.ops.joining import Concat, Split, Stack, Unstack
from tf2torch.ops.linear import Einsum, MatMul
from tf2torch.ops.padding import Pad
from tf2torch.ops.pooling import Pool
from tf2torch.ops.reductions import Reduce, Softmax
from tf2torch.ops.reshaping import Reshape, Transpose
from tf2torch.ops.resizing import Resize
from tf2torch.ops.slicing import Slice
from tf2torch.ops.values import FromNumbers

Hints = dict[Value, str]
_BY_CLASS: dict[object, str] = {Concat: "joined", Stack: "stacked", State: "state"}
_BY_CLASS |= {Split: "part", Unstack: "part", Slice: "part", FromNumbers: "sizes"}
_BY_CLASS |= {Softmax: "probabilities", MatMul: "product", Range: "positions"}
_BY_CLASS |= {Pool: "pooled", Pad: "padded", Resize: "resized", OneHot: "one_hot"}
_BY_CLASS |= {CropAndResize: "crops"}
_BY_REDUCTION = {"amax": "largest", "amin": "smallest", "sum": "total"}
_BY_REDUCTION |= {"var": "variance", "mean": "mean"}
# After these a value is still the same thing.
_REARRANGING = Reshape | Transpose | Cast | Expand | Tile | Dropout
LONGEST_HINT = 20
FARTHEST_SOFTMAX = 5  # steps between attention's product and its softmax


def value_hints(root: Body, arguments: Mapping[Value, str]) -> Hints:
    """One table serves all bodies, so a value keeps its name in and out of a block."""
    steps = list(flat_steps(root))
    uses = Counter(value for step in steps for value in step.operands)
    hints = _attention_roles(steps) | dict(arguments)
    for step in steps:
        for value in step.results:
            hints.setdefault(value, _hint(step, value, hints, uses))
    for step in steps:
        if isinstance(step.op, Concat) and not step.loops:
            skips = (v for v in step.operands if uses[v] > 1 and v not in arguments)
            hints |= {v: v.hint or "skip" for v in skips if len(v.shape or ()) > 3}
    for body in [*(m.block for _, m in walk(root) if m.block), root][::-1]:
        for step in body.steps:
            if step.member and step.member.block and step.results:
                _name_results(step, step.member, hints)
    return hints


def _name_results(call: Step, block: Member, hints: Hints) -> None:
    assert block.block is not None
    is_repeat = isinstance(call.op, Repeat)
    returned = (
        block.block.steps[0].results if is_repeat else block.block.steps[-1].operands
    )
    for value, inner in zip(call.results[1:], returned[1:]):
        hints[value] = hints.get(inner, "extra")
    if not call.results[0].hint:
        hints[call.results[0]] = "hidden" if block.holder else _short(block)


def _attention_roles(steps: list[Step]) -> Hints:
    """Query, key, value, scores and mask, found by going back from each attention."""
    producers = {value: step for step in steps for value in step.results}
    roles: Hints = {}

    def name(value: Value, role: str) -> None:
        roles.setdefault(value, role)
        while (step := producers.get(value)) and isinstance(step.op, _REARRANGING):
            roles.setdefault(value := step.operands[0], role)

    for step in steps:
        if step.op and step.op.input_names:
            for value, role in zip(step.operands, step.op.input_names):
                name(value, role)
        elif isinstance(step.op, Softmax) and (path := _from_product(step, producers)):
            for link in path:
                name(link.results[0], "scores")
            for link in path[:-1]:
                for value in (
                    v for v in link.operands if v not in roles and not v.weight
                ):
                    name(value, "mask")
            name(path[-1].operands[0], "query")
            name(path[-1].operands[1], "key")
            after = step.results[0]
            while len(after.users) == 1 and isinstance(
                (user := next(iter(after.users))).op, _REARRANGING
            ):
                after = user.output
            for user in (u for u in after.users if isinstance(u.op, MatMul | Einsum)):
                name(user.inputs[-1], "value")
    return roles


def _from_product(softmax: Step, producers: Mapping[Value, Step]) -> list[Step]:
    """The steps back from a softmax to a product of two activations, if there is one."""
    paths = [[softmax]]
    for path in paths:
        for step in filter(None, map(producers.get, path[-1].operands)):
            if isinstance(step.op, MatMul | Einsum) and len(step.operands) == 2:
                is_batched = all(len(v.shape or ()) > 2 for v in step.operands)
                return [*path[1:], step] if is_batched else []
            is_plain = is_pointwise(step.op, "add", "sub", "mul", "div", "where")
            if (is_plain or isinstance(step.op, _REARRANGING)) and len(
                path
            ) <= FARTHEST_SOFTMAX:
                paths.append([*path, step])
    return []


def _hint(step: Step, value: Value, known: Hints, uses: Counter[Value]) -> str:
    if value.hint:
        return value.hint
    if value.kind == "list":
        return "outputs"
    if value.kind == "number":
        whole = "count" if "int" in value.dtype else "number"
        return "flag" if value.dtype == "bool" else whole
    member = step.member
    if member and (member.is_major or member.tensor or words_of(member)):
        return _short(member)
    is_mask = value.dtype == "bool" and not isinstance(step.op, OneHot)
    if name := "mask" if is_mask else _by_op(step, uses):
        return name
    sources = [known[x] for x in step.operands if x in known and x.weight is None]
    is_same = isinstance(step.op, _REARRANGING) or is_activation(step)
    if sources and (is_same or (member and member.role in ("bn", "norm"))):
        return sources[0]
    if sources and all("mask" in source for source in sources):
        return "mask"
    rank = len(value.shape or ())
    if "int" in value.dtype:
        return "indices" if rank else "count"
    return "features" if rank > 1 else "values"


def _short(member: Member) -> str:
    words = re.split("[._]", (member.holder or member).name)
    while words[1:] and (len("_".join(words)) > LONGEST_HINT or words[0].isdigit()):
        del words[0]
    return "features" if words[0].isdigit() else snake_case("_".join(words))


def _by_op(step: Step, uses: Counter[Value]) -> str | None:
    if isinstance(step.op, Reduce):
        return _BY_REDUCTION.get(step.op.method)
    if isinstance(step.op, Suppression):
        return "kept"
    if is_pointwise(step.op, "sigmoid", "hardsigmoid"):
        users = step.results[0].users
        return "gate" if any(is_pointwise(u.op, "mul") for u in users) else None
    if is_sum(step) and "int" not in step.results[0].dtype:
        is_skip = any(
            uses[x] > 1 and x.shape == step.results[0].shape for x in step.operands
        )
        return "hidden" if is_skip else None
    return _BY_CLASS.get(type(step.op))


def argument_names(body: Body, hints: Hints) -> dict[Value, str]:
    """`x`, and for each further argument of a block what it is to the caller."""
    namespace = Namespace(all_global_names())
    names = {}
    for position, value in enumerate(body.arguments):
        column = {instance.arguments[position] for instance in body.family.bodies}
        stems = {hints.get(each, "").rstrip("_0123456789") for each in column}
        shared = (
            hints.get(value) if len(column) == 1 else len(stems) == 1 and stems.pop()
        )
        other = "state" if body.family.kind == "cell" else shared or "skip"
        wanted = (value.hint or other) if position else "x"
        names[value] = namespace.claim(wanted)
    return names


def standing_names(body: Body, hints: Hints) -> dict[Value, str]:
    """Names that values take however briefly they live."""
    uses = Counter(value for step in body.steps for value in step.operands)
    roles = ("query", "key", "value", "scores", "mask", "positions")
    made = (value for step in body.steps for value in step.results)
    names = {value: hints[value] for value in made if hints.get(value) in roles}
    for step in body.steps:
        staged = step.member and re.fullmatch(r"stage(\d+)", step.member.name)
        if staged and uses[step.results[0]] > 1:
            names[step.results[0]] = f"x{staged[1]}"
        if isinstance(step.op, Repeat) and step.member and step.member.block:
            called = step.member.block.steps[0].member
            assert called and called.block
            inner = argument_names(called.block.family.bodies[0], hints).values()
            names.update(zip([step.results[0], *step.operands[1:]], inner))
    return names
