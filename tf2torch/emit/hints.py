"""Names for the values that live on, in case they need one. Each is true or neutral."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from tf2torch.emit.box_roles import BOX_WORDS
from tf2torch.emit.listed_calls import listed_heads
from tf2torch.emit.names import all_global_names
from tf2torch.emit.origins import hint_by_origin, short_name
from tf2torch.emit.roles import REARRANGING, Hints, roles_by_use
from tf2torch.ir.graph import Value
from tf2torch.modules.author_names import has_weights
from tf2torch.modules.members import walk
from tf2torch.modules.names import Namespace
from tf2torch.modules.steps import Body, Member, Repeat, Step, flat_steps
from tf2torch.ops.control import Element
from tf2torch.ops.convolution import Conv
from tf2torch.ops.joining import Concat
from tf2torch.ops.linear import Linear
from tf2torch.ops.lookup import LookUp
from tf2torch.ops.reshaping import Reshape, Transpose
from tf2torch.passes.spatial_forms import PixelRows

# These say more than `x` does, however briefly their values live.
_TELLING = {"query", "key", "value", "scores", "mask", "positions", "context", "boxes"}
_TELLING |= {"kept", "crops", "noise", "cos", "sin", "spectrum", "magnitude", "places"}
_TELLING |= {"buckets", "one_hot", "distances", "angles", "logits", "image_ids"}
_TELLING |= {*BOX_WORDS, "anchors", "classes", "order", "counts", "count", "has_area"}
_TELLING |= {"ys", "xs", "images", "size", "blank", "found", "ended", "h0", "c0"}
_TELLING |= {
    "std",
    "start_ids",
    "centres",
    "heights",
    "widths",
    "flat_mask",
    "refined",
    "best",
}

_BATCHED = ("boxes", "scores", "counts")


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
            hints.setdefault(value, hint_by_origin(step, value, hints, uses))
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
    for step in (step for step in steps if isinstance(step.op, Concat)):
        _name_levels(step, hints)
    _tell_copies_apart(steps, hints, by_use)
    for step in steps:
        if isinstance(step.op, Element) and len(step.loops) == 1:
            source = hints.get(step.operands[0], "x")
            stem = "mask" if step.results[0].dtype == "bool" else source
            (start,) = step.loops
            # With nothing carried over, the loop is over a batch and not over time.
            index = "t" if start.inputs else "i"
            hints[step.results[0]] = f"{stem if stem in _TELLING else 'x'}_{index}"
    return hints


def _tell_copies_apart(steps: Sequence[Step], hints: Hints, by_use: set[Value]) -> None:
    """`flat_mask` beside `mask`, and `no_boxes` for what stands in for an empty list of them."""
    for node in (step.node for step in steps if step.node and step.node.inputs):
        x, blank = node.inputs[0], node.inputs[-1]
        if isinstance(node.op, Reshape) and len(node.output.shape or ()) == 1:
            if hints.get(x) == hints.get(node.output) == "mask" and len(x.users) > 1:
                hints[node.output] = "flat_mask"
        elif node.op.is_a("regress_boxes") and len(x.users) > 1:
            hints[node.output] = "refined"
        elif node.op == Transpose((0, 3, 1, 2)) and len(x.users) > 1:
            if hints.get(x) == hints.get(node.output) == "pixels":
                hints[node.output] = "pixels_nchw"
        elif blank.hint == "blank" and len(node.outputs) == 1 and node.output in by_use:
            blank.hint = f"no_{hints[node.output]}"


def _name_levels(step: Step, hints: Hints) -> None:
    """What a detector's heads each give is a part of its deltas or its logits."""
    (whole,) = step.results
    is_squashed = any(user.op.is_a("sigmoid", "Softmax") for user in whole.users)
    if is_squashed and any(x.made_by(PixelRows) for x in step.operands):
        hints[whole] = "logits"
    if (role := hints.get(whole)) in ("deltas", "logits"):
        rows = (x for x in step.operands if x.made_by(PixelRows))
        hints |= dict.fromkeys(rows, f"level_{role}")


def _name_results(call: Step, block: Member, hints: Hints, named: set[Value]) -> None:
    """A block's one result goes by its name, and several by what each is."""
    assert block.block is not None
    is_repeat = isinstance(call.op, Repeat)
    returned = (
        block.block.steps[0].results if is_repeat else block.block.steps[-1].operands
    )
    for value, inner in zip(call.results[1:], returned[1:]):
        hints[value] = hints.get(inner, "extra")
    if _is_pyramid(returned):
        for number, pair in enumerate(zip(call.results, returned), 1):
            hints |= dict.fromkeys(pair, f"c{number}")
        named.update(returned)
        return
    first, *others = call.results
    are_heads = others and all(hints.get(v) not in _TELLING for v in others)
    are_heads = are_heads and all(_is_layers(value) for value in call.results)
    source = hints.get(call.operands[0], "") if call.operands else ""
    is_picture = "image" in source and len(first.shape or ()) == 4
    if is_picture and not has_weights(block) and first not in named:
        hints[first] = "images"
    elif not (first.hint or first in named or are_heads):
        hints[first] = "hidden" if block.holder or others else short_name(block)


def _is_pyramid(maps: Sequence[Value]) -> bool:
    """Whether they are a backbone's feature maps, each of another size."""
    sizes = {x.dims[2:] for x in maps if len(x.shape or ()) == 4 and x.order}
    return len(sizes) == len(maps) > 2


def _is_layers(value: Value) -> bool:
    """Whether it is a layer's result, at most rearranged."""
    while isinstance(value.node.op, REARRANGING):
        value = value.node.inputs[0]
    return isinstance(value.node.op, Conv | Linear)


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
        shared = shared and re.sub("_[it]$", "", shared)
        if body.family.kind == "cell":
            shared = "mask" if value.dtype == "bool" else "state"
        if position:
            wanted = value.hint or shared or "skip"
        else:
            is_telling = shared in ("boxes", "scores", "deltas", "anchors") or str(
                shared
            ).endswith("_ids")
            wanted = str(shared) if is_telling else "x"
        if wanted in _BATCHED and any(_is_mapped(value, step) for step in body.steps):
            wanted = f"batch_{wanted}"
        names[value] = namespace.claim(wanted)
    return names


def _is_mapped(value: Value, step: Step) -> bool:
    """Whether the step takes each of its rows, in a loop that carries nothing over."""
    is_row = isinstance(step.op, Element) and step.operands[:1] == [value]
    return is_row and not any(start.inputs for start in step.loops)


def standing_names(body: Body, hints: Hints) -> dict[Value, str]:
    """Names that values take however briefly they live."""
    uses = Counter(value for step in body.steps for value in step.operands)
    made = (value for step in body.steps for value in step.results)
    names = {value: hints[value] for value in made if hints.get(value) in _TELLING}
    names |= {v: v.hint for v in uses if v.hint.startswith("no_")}
    for step in (step for step in body.steps if isinstance(step.op, Element)):
        role = hints.get(step.operands[0])
        is_argument = step.operands[0] in body.arguments and body.family.is_class
        if role in _BATCHED and is_argument and _is_mapped(step.operands[0], step):
            names[step.results[0]] = "valid" if role == "counts" else str(role)
    looked_up = (s for s in body.steps if isinstance(s.op, LookUp))
    names |= {step.results[0]: hints[step.results[0]] for step in looked_up}
    heads = listed_heads(body.steps)
    for step in body.steps:
        staged = step.member and re.fullmatch(r"stage(\d+)", step.member.name)
        if staged and uses[step.results[0]] > 1:
            names[step.results[0]] = f"x{staged[1]}"
        if step in heads and step.member:
            names[step.operands[0]] = f"x{int(step.member.name) + 1}"
        if isinstance(step.op, Repeat) and step.member and step.member.block:
            called = step.member.block.steps[0].member
            assert called and called.block
            inner = argument_names(called.block.family.bodies[0], hints).values()
            names.update(zip([step.results[0], *step.operands[1:]], inner))
            if uses[step.operands[0]] == 1:
                names[step.operands[0]] = names[step.results[0]]
    if _is_pyramid(returned := body.steps[-1].operands) and body.family.is_class:
        names |= {value: hints[value] for value in returned}
    return names
