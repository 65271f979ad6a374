"""Names for the values that live on, in case they need one. Each is true or neutral."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping

from tf2torch.emit.box_roles import BOX_WORDS
from tf2torch.emit.names import all_global_names
from tf2torch.emit.roles import REARRANGING, SELECTING, Hints, roles_by_use
from tf2torch.ir.dtypes import COMPLEX
from tf2torch.ir.graph import Value
from tf2torch.ir.symbols import Expr, Symbol
from tf2torch.modules.author_names import words_of
from tf2torch.modules.blocks import is_activation, is_pointwise, is_sum
from tf2torch.modules.members import walk
from tf2torch.modules.names import Namespace, snake_case
from tf2torch.modules.steps import Body, Member, Repeat, Step, flat_steps
from tf2torch.modules.walks import true_inputs
from tf2torch.ops.control import Element, State
from tf2torch.ops.creation import Fill, OneHot, Range
from tf2torch.ops.detection import CropAndResize, Suppression
from tf2torch.ops.joining import Concat, Split, Stack, Unstack
from tf2torch.ops.linear import MatMul
from tf2torch.ops.padding import Pad
from tf2torch.ops.pooling import Pool
from tf2torch.ops.reductions import Reduce, Softmax
from tf2torch.ops.resizing import Resize
from tf2torch.ops.sampling import Random, RandomLike
from tf2torch.ops.searching import NonZero, SearchSorted
from tf2torch.ops.signals import Fourier
from tf2torch.ops.slicing import Slice
from tf2torch.ops.values import FromNumbers, Input, scalar_in

_BY_CLASS: dict[object, str] = {Concat: "joined", Stack: "stacked", State: "state"}
_BY_CLASS |= {Split: "part", Unstack: "part", Slice: "part", FromNumbers: "sizes"}
_BY_CLASS |= {Softmax: "probabilities", MatMul: "product", Range: "positions"}
_BY_CLASS |= {Pool: "pooled", Pad: "padded", Resize: "resized", OneHot: "one_hot"}
_BY_CLASS |= {CropAndResize: "crops", NonZero: "places", SearchSorted: "buckets"}
_BY_CLASS |= {Random: "noise", RandomLike: "noise"}
_BY_REDUCTION = {"amax": "largest", "amin": "smallest", "sum": "total"}
_BY_REDUCTION |= {"var": "variance", "mean": "mean", "argmax": "best"}
# These say more than `x` does, however briefly their values live.
_TELLING = {"query", "key", "value", "scores", "mask", "positions", "context", "boxes"}
_TELLING |= {"kept", "crops", "noise", "cos", "sin", "spectrum", "magnitude", "places"}
_TELLING |= {"buckets", "one_hot", "distances", "angles", "logits", "image_ids"}
_TELLING |= {*BOX_WORDS}
LONGEST_HINT = 22


def value_hints(
    root: Body, arguments: Mapping[Value, str], results: Mapping[Value, str]
) -> Hints:
    """One table serves all bodies, so a value keeps its name in and out of a block."""
    steps = list(flat_steps(root))
    uses = Counter(value for step in steps for value in step.operands)
    hints = roles_by_use(steps, results) | dict(arguments)
    by_use = set(hints)
    for step in steps:
        for value in step.results:
            hints.setdefault(value, _hint(step, value, hints, uses))
    for step in steps:
        if isinstance(step.op, Concat) and not step.loops:
            skips = (v for v in step.operands if uses[v] > 1 and v not in arguments)
            named = {v: v.hint or "skip" for v in skips if len(v.shape or ()) > 3}
            hints |= named
            by_use.update(named)
    for body in [*(m.block for _, m in walk(root) if m.block), root][::-1]:
        for step in body.steps:
            if step.member and step.member.block and step.results:
                _name_results(step, step.member, hints, by_use)
    for step in steps:
        if isinstance(step.op, Element) and len(step.loops) == 1:
            source = hints.get(step.operands[0], "x")
            stem = "mask" if step.results[0].dtype == "bool" else source
            hints[step.results[0]] = f"{stem if stem in _TELLING else 'x'}_t"
    return hints


def _name_results(call: Step, block: Member, hints: Hints, named: set[Value]) -> None:
    """A block's one result goes by its name, and several by what each is."""
    assert block.block is not None
    is_repeat = isinstance(call.op, Repeat)
    returned = (
        block.block.steps[0].results if is_repeat else block.block.steps[-1].operands
    )
    for value, inner in zip(call.results[1:], returned[1:]):
        hints[value] = hints.get(inner, "extra")
    first, *others = call.results
    are_heads = others and all(hints.get(v) not in _TELLING for v in others)
    are_heads = are_heads and all(_is_layers(value) for value in call.results)
    if not (first.hint or first in named or are_heads):
        hints[first] = "hidden" if block.holder or others else _short(block)


def _is_layers(value: Value) -> bool:
    """Whether it is a layer's result, at most rearranged."""
    while isinstance(value.node.op, REARRANGING):
        value = value.node.inputs[0]
    return value.is_a("Conv", "Linear")


def _hint(step: Step, value: Value, known: Hints, uses: Counter[Value]) -> str:
    if value.hint:
        return value.hint
    if value.kind == "list":
        return "outputs"
    if value.kind == "number":
        whole = "count" if "int" in value.dtype else "number"
        return "flag" if value.dtype == "bool" else whole
    member = step.member
    is_chosen_from = any(getattr(u.op, "method", "") == "argmax" for u in value.users)
    if member and member.role == "fc" and is_chosen_from:
        return "logits"
    if member and (member.is_major or member.tensor or words_of(member)):
        return _short(member)
    inputs = [x for x in true_inputs(step) if x in known and x.weight is None]
    sources = [known[x] for x in inputs]
    is_mask = value.dtype == "bool" and not isinstance(step.op, OneHot)
    if is_mask and _is_past_length(value):
        return "finished"
    if name := "mask" if is_mask else _by_sources(step, value, sources, known):
        return name
    if name := _by_op(step, uses):
        return name
    is_same = isinstance(step.op, REARRANGING) or is_activation(step)
    is_same |= isinstance(step.op, SELECTING) and inputs[:1] == step.operands[:1]
    if sources and (is_same or (member and member.role in ("bn", "norm"))):
        return sources[0]
    if sources and all("mask" in source for source in sources):
        return "mask"
    rank = len(value.shape or ())
    if "int" in value.dtype:
        is_index = any(user.op.is_a("Gather", "Embedding") for user in value.users)
        is_index |= step.op is not None and step.op.is_a("TopK", "HardSuppression")
        return ("indices" if is_index else "numbers") if rank else "count"
    return "features" if rank > 1 else "values"


def _is_past_length(mask: Value) -> bool:
    """`step >= lengths`, in a loop over a padded batch."""
    test = mask.node.inputs[0] if mask.is_a("Reshape") else mask
    number = scalar_in(test.node.inputs[0]) if test.is_a("greater_equal") else None
    origins = mask.node.graph.origins
    atom = number.atom if isinstance(number, Expr) else None
    return (
        isinstance(atom, Symbol) and atom in origins and origins[atom].is_a("LoopStart")
    )


def _short(member: Member) -> str:
    words = re.split("[._]", (member.holder or member).name)
    while words[1:] and (len("_".join(words)) > LONGEST_HINT or words[0].isdigit()):
        del words[0]
    return "features" if words[0].isdigit() else snake_case("_".join(words))


def _by_sources(
    step: Step, value: Value, sources: list[str], known: Hints
) -> str | None:
    op, first = step.op, step.operands[0] if step.operands else None
    if (
        sources[:1] == ["boxes"]
        and is_sum(step)
        and first
        and first.shape == value.shape
    ):
        return "boxes"
    if sources == ["part"] * 2 and is_pointwise(op, "sub") and step.node:
        wholes = {
            known.get(x.node.inputs[0]) for x in step.node.inputs if x.made_by(Slice)
        }
        return "sides" if wholes == {"boxes"} and value.dims[-1:] == (2,) else None
    is_adjusted = is_pointwise(op, "add", "sub", "mul", "div") and not step.operands[1:]
    if is_adjusted and sources[:1] in (["image"], ["pixels"], ["sides"]):
        return "sides" if sources == ["sides"] else "pixels"
    if isinstance(op, Slice) and value.shape == () and first and first.made_by(Input):
        return sources[0].removesuffix("s") or None  # one of the `thresholds`
    if sources == ["positions"] * 2 and is_pointwise(op, "sub"):
        return "distances"
    return None


def _by_op(step: Step, uses: Counter[Value]) -> str | None:
    op, y = step.op, step.results[0]
    if isinstance(op, Reduce):
        return _BY_REDUCTION.get(op.method)
    if isinstance(op, Suppression):
        return "kept"
    if isinstance(op, Fourier) and y.dtype in COMPLEX:
        return "spectrum" if step.operands[0].dtype not in COMPLEX else None
    if isinstance(op, Fill) and step.node:
        return {0: "zeros", 1: "ones"}.get(scalar_in(step.node.inputs[0]))  # type: ignore[arg-type]
    if op and is_pointwise(op, "cos", "sin", "magnitude"):
        return op.kind
    if is_pointwise(op, "sigmoid", "hardsigmoid"):
        return "gate" if any(is_pointwise(u.op, "mul") for u in y.users) else None
    if is_sum(step) and "int" not in y.dtype and len(y.shape or ()) > 1:
        is_skip = any(uses[x] > 1 and x.shape == y.shape for x in step.operands)
        return "hidden" if is_skip else None
    return _BY_CLASS.get(type(op))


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
        if body.family.kind == "cell":
            shared = "mask" if value.dtype == "bool" else "state"
        if position:
            wanted = value.hint or shared or "skip"
        else:
            is_telling = shared in ("boxes", "scores", "deltas") or str(
                shared
            ).endswith("_ids")
            wanted = str(shared) if is_telling else "x"
        names[value] = namespace.claim(wanted)
    return names


def standing_names(body: Body, hints: Hints) -> dict[Value, str]:
    """Names that values take however briefly they live."""
    uses = Counter(value for step in body.steps for value in step.operands)
    made = (value for step in body.steps for value in step.results)
    names = {value: hints[value] for value in made if hints.get(value) in _TELLING}
    for step in body.steps:
        staged = step.member and re.fullmatch(r"stage(\d+)", step.member.name)
        if staged and uses[step.results[0]] > 1:
            names[step.results[0]] = f"x{staged[1]}"
        if isinstance(step.op, Repeat) and step.member and step.member.block:
            called = step.member.block.steps[0].member
            assert called and called.block
            inner = argument_names(called.block.family.bodies[0], hints).values()
            names.update(zip([step.results[0], *step.operands[1:]], inner))
            if uses[step.operands[0]] == 1:
                names[step.operands[0]] = names[step.results[0]]
    return names
