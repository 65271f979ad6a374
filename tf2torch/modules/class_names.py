"""Name each class: as the author did, or else by what it does."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import combinations, takewhile

from tf2torch.ir.op import Layer, Op
from tf2torch.modules.author_names import (
    common_start,
    has_weights,
    series_of,
    words_of,
)
from tf2torch.modules.blocks import (
    family_of,
    is_activation,
    is_depthwise,
    is_pointwise,
    is_sum,
    kernel_size,
    majors,
)
from tf2torch.modules.names import Namespace, camel_case
from tf2torch.modules.scopes import numbering
from tf2torch.modules.steps import Body, Family, Member, Step, flat_steps
from tf2torch.ops.attention import Attention
from tf2torch.ops.blocks import DepthToSpace
from tf2torch.ops.joining import Concat
from tf2torch.ops.linear import MatMul
from tf2torch.ops.reductions import OverClasses, Reduce
from tf2torch.ops.reshaping import Transpose
from tf2torch.ops.sample_norms import UnitLength, UnitNorm
from tf2torch.ops.slicing import Slice
from tf2torch.passes.spatial_forms import PixelRows

_SPELLED: dict[tuple[str, ...], str] = {
    ("self",): "SelfAttention",
    ("attn",): "Attention",
    ("mlp",): "MLP",
    ("self", "attn"): "SelfAttention",
    ("ffn",): "FeedForward",
}
SMALL_CLASS = 6  # major layers
LONGEST = 4  # words of a scope that names a class
_COUNTS = {1: "Single", 2: "Double", 3: "Triple"}
_SAYS_NOTHING = re.compile(
    r"(block|unit|layer|stage|module|model|conv|fc|dense|res|net|h|v)?\d*[a-z]?"
)


def note_suffixes(families: Sequence[Family]) -> None:
    """Find the words, such as slim's `bottleneck_v2`, that end the name of every instance."""
    for family in families:
        names = [words_of(Member("", (), block=body)) for body in family.bodies]
        family.is_anonymous = len(names) > 1 == len(set(names)) and family.is_class
        if len(set(names)) > 1 and all(names):
            ending = common_start([name[::-1][:-1] for name in names])
            words = takewhile(lambda word: not word.isdigit(), ending)
            family.suffix = tuple(words)[::-1]


def name_classes(families: Sequence[Family]) -> None:
    namespace = Namespace()
    wanted = {f: _name(f) for f in families if f.is_class}
    holders: dict[str, Family] = {}
    # The commonest of several that want one name gets it bare.
    for family in sorted(wanted, key=lambda f: (bool(_qualifier(f)), -len(f.bodies))):
        rival = holders.setdefault(name := wanted[family], family)
        words = _differences(family, rival) if rival is not family else []
        options = [word + name for word in words if word and word not in name]
        free = (
            option
            for option in options
            if option not in {*namespace.taken, *wanted.values()}
        )
        family.name = namespace.claim(next(free, name))


def _differences(family: Family, rival: Family) -> list[str]:
    """Words for what sets a class apart from one of the same name, the best first."""
    mine, theirs = family.bodies[0], rival.bodies[0]
    own, other = list(flat_steps(mine)), list(flat_steps(theirs))
    traits = [word for word in map(_word, own) if word not in set(map(_word, other))]
    places = [place for place in _places(family) if place not in _places(rival)]
    layers = majors(own), majors(other)
    depth = "Deep" if layers[0] > layers[1] else "Small"
    # Before an author's name, `Double` would promise two of that.
    depth = depth if family.kind == "scope" else _COUNTS.get(layers[0], depth)
    depth *= layers[0] != layers[1]
    kernels = ({kernel_size(s) for s in steps if majors([s])} for steps in (own, other))
    sizes = sorted(
        f"Kernel{k}" for k in next(kernels) - next(kernels) if isinstance(k, int)
    )
    qualifier = _qualifier(family) * (_qualifier(family) != _qualifier(rival))
    if qualifier == "Strided" and not all(map(_strides, family.bodies)):
        qualifier = ""
    marks = [word for word in _marks(mine) if word not in _marks(theirs)]
    single = [
        qualifier,
        *places,
        *marks,
        *traits,
        depth,
        *sizes,
        "MultiOutput" * (len(mine.steps[-1].operands) > len(theirs.steps[-1].operands)),
        "Conditioned" * (len(mine.arguments) > len(theirs.arguments)),
        "Plain" * (len(own) < len(other)),
    ]
    return [
        *single,
        *map("".join, combinations(dict.fromkeys(filter(None, single)), 2)),
    ]


def _marks(body: Body) -> list[str]:
    """Words for what a class does besides calling its layers."""
    own = body.steps[:-1]
    skips = any(is_sum(step) and body.arguments[0] in step.operands for step in own)
    marks = {
        "Residual": skips,
        "Cropped": any(isinstance(step.op, Slice) for step in own),
        "Masked": any(value.dtype == "bool" for value in body.arguments),
    }
    return [word for word, holds in marks.items() if holds]


def _cell_name(body: Body) -> str:
    hints = {value.hint[-1:] for step in body.steps for value in step.results}
    kind = "LSTM" if hints >= {*"ifo"} else "GRU" if hints >= {*"rz"} else ""
    return f"{kind}Cell"


def _strides(body: Body) -> bool:
    layers = (s.member.layer for s in flat_steps(body) if s.member and s.member.layer)
    return any(
        x.arguments.get("stride", None if x.role == "pool" else 1) != 1 for x in layers
    )


def _places(family: Family) -> list[str]:
    """The telling names of the scopes around all of a class's instances."""
    first, *others = (
        [numbering(s)[0] for s in b.scopes[: None if b.wrappers else -1]]
        for b in family.bodies
    )
    shared = (stem for stem in first if all(stem in other for other in others))
    # `second_stage` says as much as `second_stage_feature_extractor`.
    telling = (stem.split("_") for stem in shared if not _SAYS_NOTHING.fullmatch(stem))
    return [camel_case("_".join(words[:2])) for words in telling]


def _stem(scope: str) -> str:
    """Without its count, but with a version such as the one in `cqt2010v2_1`."""
    versioned = re.fullmatch(r"(.*[\d_]v\d)(_\d+)?", scope)
    return versioned[1] if versioned else numbering(scope)[0]


def _scope_name(family: Family) -> str | None:
    body = family.bodies[0]
    names = {
        b.wrappers[-1] if b.wrappers else _stem(b.scopes[-1]) for b in family.bodies
    }
    words = common_start([tuple(name.split("_")) for name in names])
    is_short = len(words) <= LONGEST or not majors(body.steps)
    if is_short and not all(_SAYS_NOTHING.fullmatch(word) for word in words):
        return _SPELLED.get(words, camel_case("_".join(words), "Block"))
    if len(names) > 1 and majors(body.steps) > SMALL_CLASS and not words:
        return "Network"  # as an actor and a critic each are
    inner = [f for f in map(family_of, body.steps) if f and f.kind == "scope"]
    noun = "Layer" if words == ("layer",) else "Block"
    if len(inner) == 1 and (name := _scope_name(inner[0])):
        return name + noun
    if _attention_name(body, [], []) and (inner or _places(family)):
        return "".join(_places(family)[-1:] or ["Transformer"]) + noun
    return None


def _name(family: Family) -> str:
    by_role = _by_role(family)
    if {s.member.role for s in family.bodies[0].steps if s.member} == {
        "grid",
        "anchors",
    }:
        return "BoxDecoder"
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
        "shortcut" in (m.role, m.given) and has_weights(m) for m in shortcuts
    )


def _authored(family: Family) -> str | None:
    if family.kind in ("run", "cell", "stateful"):
        return None
    if family.kind == "scope":
        return _scope_name(family)
    series = {series_of(Member("", (), block=body))[-1:] for body in family.bodies}
    words = family.suffix or (series.pop() if len(series) == 1 else ())
    if all(_SAYS_NOTHING.fullmatch(word) for word in words):
        return None
    return camel_case("_".join(words), "Block")


def _by_role(family: Family) -> str:
    body = family.bodies[0]
    if family.kind == "run" and any(isinstance(s.op, DepthToSpace) for s in body.steps):
        return "UpsampleBlock"
    if family.kind == "run":
        return "".join(map(_word, flat_steps(body)))[:24] or "Unit"
    if family.kind == "cell":
        return _cell_name(body)
    if family.kind == "stateful":
        kinds = (s.member.layer.kind for s in body.steps if s.member and s.member.layer)
        return f"Stateful{next(kinds).removeprefix('nn.')}"
    by_kind = {"tower": "Tower", "separable": "SeparableConv"}
    own = [step.op for step in body.steps[:-1] if step.op]
    members = (step.member for step in flat_steps(body) if step.member)
    layers = [m.layer for m in members if m.layer and m.role != "shortcut"]
    name = by_kind.get(family.kind) or _attention_name(body, own, layers)
    return name or _wiring_name(body, own, layers)


def _attention_name(body: Body, own: list[Op], layers: list[Layer]) -> str | None:
    """For a block that attends over positions or channels."""
    ops = [step.op for step in flat_steps(body)]
    by_hand = all(any(isinstance(op, k) for op in ops) for k in (OverClasses, MatMul))
    if by_hand or any(isinstance(op, Attention) for op in ops):
        sums = sum(is_pointwise(op, "add") for op in own)
        return "TransformerLayer" if sums > 1 else "Attention"
    pools = any(isinstance(op, Reduce) and op.method == "mean" for op in ops)
    pools |= any(layer.role == "pool" for layer in layers)
    scales = bool(own) and is_pointwise(own[-1], "mul")
    return "SqueezeExcite" if pools and scales and len(layers) <= 3 else None


def _wiring_name(body: Body, own: list[Op], layers: list[Layer]) -> str:
    convs = [x for x in layers if "kernel_size" in x.arguments and x.parameters]
    if any(is_pointwise(op, "add") for op in own):
        return _residual_name(convs)
    if own and isinstance(own[-1], Concat):
        keeps_input = body.arguments[0] in body.steps[-2].operands
        return "DenseLayer" if keeps_input else "BranchBlock"
    if len(body.arguments) > 1 and any(isinstance(op, Concat) for op in own):
        return "UpBlock"
    if all(any(is_pointwise(op, name) for op in own) for name in ("mul", "sigmoid")):
        return "GatedBlock"
    if convs and any(isinstance(op, Transpose | PixelRows) for op in own[-2:]):
        return "Head"
    is_dense = all(layer.role == "fc" for layer in layers if layer.parameters)
    return "ConvBlock" if convs else "MLP" if is_dense and layers[1:] else "Block"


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
    if isinstance(step.op, UnitLength | UnitNorm):
        return "Normalize"
    if is_pointwise(step.op, "leaky_relu_by_abs"):
        return "LeakyRelu"
    return camel_case(step.op.kind) if step.op and is_activation(step) else ""
