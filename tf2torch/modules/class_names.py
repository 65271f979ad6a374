"""Name each class: as the author did, or else by what it does."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from tf2torch.emit.layer_table import flat_steps
from tf2torch.emit.names import Namespace, camel_case, global_names
from tf2torch.emit.steps import Family, Member, Step
from tf2torch.ir.op import Layer
from tf2torch.modules.author_names import (
    common_start,
    has_weights,
    series_of,
    words_of,
)
from tf2torch.modules.blocks import is_depthwise
from tf2torch.ops.elementwise import ROWS

_SAYS_NOTHING = re.compile(
    r"(block|unit|layer|stage|module|conv|fc|dense|res|net|h|v)?\d*[a-z]?"
)


def note_suffixes(families: Sequence[Family]) -> None:
    """Find the words, such as slim's `bottleneck_v2`, that end the name of every instance."""
    for family in families:
        names = [words_of(Member("", (), block=body)) for body in family.bodies]
        family.is_anonymous = len(names) > 1 == len(set(names)) and family.is_class
        if len(set(names)) > 1 and all(names):
            ending = common_start([name[::-1][:-1] for name in names])
            family.suffix = tuple(takewhile(lambda word: not word.isdigit(), ending))[
                ::-1
            ]


def name_classes(families: Sequence[Family]) -> None:
    namespace = Namespace(global_names())
    wanted = {f: _name(f) for f in families if f.is_class}
    counts = Counter(wanted.values())
    # The commonest of several that want one name gets it bare.
    for family in sorted(
        wanted, key=lambda family: (bool(_qualifier(family)), -len(family.bodies))
    ):
        name = wanted[family]
        is_taken = counts[name] > 1 and name in namespace.taken
        family.name = namespace.claim(_qualifier(family) + name if is_taken else name)


def _name(family: Family) -> str:
    by_role = _by_role(family)
    # An author's `se` or `sepconv` says the same, less plainly.
    return (
        by_role
        if by_role in ("SqueezeExcite", "SeparableConv")
        else _authored(family) or by_role
    )


def _qualifier(family: Family) -> str:
    """What sets a class apart from another of its kind."""
    ends = [
        (body.arguments[0].shape, body.steps[-1].operands[0].shape)
        for body in family.bodies
    ]
    if all(x and y and len(x) == len(y) > 3 and x[2:] != y[2:] for x, y in ends):
        return "Strided"
    shortcuts = (step.member for step in family.bodies[0].steps if step.member)
    return "Projection" * any(
        m.role == "shortcut" and has_weights(m) for m in shortcuts
    )


def _authored(family: Family) -> str | None:
    if family.kind in ("run", "cell"):
        return None
    series = {series_of(Member("", (), block=body))[-1:] for body in family.bodies}
    words = family.suffix or (series.pop() if len(series) == 1 else ())
    if all(_SAYS_NOTHING.fullmatch(word) for word in words):
        return None
    return camel_case("_".join(words), "Block")


def _by_role(family: Family) -> str:
    body = family.bodies[0]
    steps = list(flat_steps(body))
    kinds = [step.op.kind for step in steps if step.op]
    own = [step.op.kind for step in body.steps[:-1] if step.op]
    layers = [
        s.member.layer
        for s in steps
        if s.member and s.member.layer and s.member.role != "shortcut"
    ]
    convs = [
        layer
        for layer in layers
        if "kernel_size" in layer.arguments and layer.parameters
    ]
    if family.kind in ("cell", "tower"):
        return family.kind.capitalize()
    if family.kind == "separable":
        return "SeparableConv"
    if family.kind == "run":
        return "".join(filter(None, map(_word, steps)))[:24] or "Unit"
    if any("Attention" in kind for kind in kinds) or {"Softmax", "MatMul"} <= set(
        kinds
    ):
        return "TransformerLayer" if own.count("add") > 1 else "Attention"
    if (
        own[-1:] == ["mul"]
        and len(layers) <= 3
        and ("mean" in kinds or any(x.role == "pool" for x in layers))
    ):
        return "SqueezeExcite"
    if "add" in own:
        return _residual_name(convs)
    if own[-1:] == ["Concat"]:
        return (
            "DenseLayer"
            if body.arguments[0] in body.steps[-2].operands
            else "BranchBlock"
        )
    if len(body.arguments) > 1 and "Concat" in own:
        return "UpBlock"
    if "mul" in own and "sigmoid" in own:
        return "GatedBlock"
    if convs and "Transpose" in own[-2:]:
        return "Head"
    return "ConvBlock" if convs else "DenseBlock"


def _residual_name(convs: Sequence[Layer]) -> str:
    shape = [
        (c.arguments["kernel_size"] == 1, c.arguments.get("groups", 1) > 1)
        for c in convs
    ]
    if shape[:2] == [(True, False), (False, True)]:
        return "InvertedResidual"
    return (
        "Bottleneck"
        if [pointwise for pointwise, _ in shape[:3]] == [True, False, True]
        else "ResidualBlock"
    )


def _word(step: Step) -> str:
    if is_depthwise(step):
        return "Depthwise"
    if step.member and step.member.layer:
        return {"fc": "Linear", "upconv": "UpConv"}.get(
            step.member.role, camel_case(step.member.role)
        )
    kind = step.op.kind if step.op else ""
    return camel_case(kind) if kind in ROWS and ROWS[kind].module else ""
