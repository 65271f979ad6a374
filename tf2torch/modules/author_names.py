"""What the author called a layer or a block, as words."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from tf2torch.modules.names import snake_case
from tf2torch.modules.steps import Member

Words = tuple[str, ...]
# What libraries call a layer or a weight when the author does not.
_STOCK_NAME = re.compile(
    r"((separable_|depthwise_)?conv(olution)?_?(\d_?d)?(_transposed?)?|dense|fully_connected"
    r"|(batch|layer|group|instance)_?norm(alization)?(_v\d)?|dropout|embedding|p_?re_?lu"
    r"|(max|avg|average)_?pool(ing)?_?(\dd)?|variable|const|cast|mul|add|cond|while|model|sequential"
    r"|functional|multi_head_attention|einsum_dense|time_distributed|bidirectional(_rnn)?|fw|bw"
    r"|(forward_|backward_|basic_|simple_|multi_)?(lstm|gru|rnn)(_cell)?|cell|[a-z])(_\d+)?"
)


def is_stock(name: str) -> bool:
    return bool(_STOCK_NAME.fullmatch(snake_case(name, "variable")))


def tidy_scopes(members: Sequence[Member], keep_echoes: bool) -> None:
    """Take out of the author's names what tells no layers apart."""
    named = [member for member in members if has_weights(member)]
    # A network that was built twice in one graph has `_1` after every layer's name.
    outermost = {member.scope[0] for member in named}
    endings = {name.rpartition("_")[2] for name in outermost}
    if len(outermost) > 2 and len(endings) == 1 and endings.pop().isdigit():
        for member in named:
            member.scope = (member.scope[0].rpartition("_")[0], *member.scope[1:])
    shorter = {member.scope: _without_echoes(member.scope) for member in named}
    if len(set(shorter.values())) == len(shorter) and not keep_echoes:
        for member in named:
            member.scope = shorter[member.scope]


def _without_echoes(scope: Words) -> Words:
    """`DownConv_0/down_conv1` needs only its second part."""
    stems = [tuple(re.findall("[a-z]+", snake_case(part))) for part in scope]
    return tuple(
        part
        for part, stem, inner in zip(scope, stems, [*stems[1:], ()])
        if len(stem) < 2 or inner[: len(stem)] != stem
    )


def common_start(names: Sequence[Words]) -> Words:
    columns = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*names))
    return tuple(column[0] for column in columns)


def words_of(member: Member) -> Words:
    """The author's name for it, with no stock part. Empty where there is none."""
    if member.block:
        names = [words_of(inner) for inner in weighted_members(member)]
        given = [name for name in names if name]
        if member.block.family.kind == "run" and len(given) == len(names) > 0:
            return _run_name(member, common_start(given))
        return common_start(given) if 2 * len(given) > len(names) else ()
    if not has_weights(member):
        return ()
    parts = [
        snake_case(part, member.role) for part in member.scope if not is_stock(part)
    ]
    # Keras repeats a nested model's name in those of its layers.
    levels = [tuple(part.split("_")) for part in parts]
    kept = (
        a for a, b in zip(levels, [*levels[1:], ()]) if len(common_start([a, b])) < 2
    )
    words = ["", *(word for level in kept for word in level)]
    return tuple(b for a, b in itertools.pairwise(words) if a != b or b.isdigit())


def _run_name(run: Member, shared: Words) -> Words:
    """Its major layer's name, where the part shared with its norm's would lose a number."""
    major = next((words_of(m) for m in weighted_members(run) if m.is_major), shared)
    return major if any(word[-1].isdigit() for word in major[len(shared) :]) else shared


def has_weights(member: Member) -> bool:
    if member.block:
        return bool(weighted_members(member))
    if member.layer:
        return bool(member.layer.parameters)
    return member.tensor is not None and not member.tensor.is_constant


def weighted_members(block: Member) -> list[Member]:
    assert block.block is not None
    members = (step.member for step in block.block.steps if step.member)
    return [m for m in members if has_weights(m)]


def own_words(block: Member) -> Words:
    """A block's name, up to the number or letter that tells it from its like."""
    words = words_of(block)
    if block.block and block.block.family.is_anonymous:
        return ()
    return (
        words[: len(words) - len(block.block.family.suffix)] if block.block else words
    )


def series_of(member: Member) -> Words:
    """`block1/unit_2` is of the series `block1/unit`, and `block2a` of `block2`."""
    *stem, last = own_words(member) or [""]
    numbered = re.fullmatch(r"(.*\d)[a-z]|(.*?)\d+", last)
    if not numbered:
        return ()
    return (*stem, *filter(None, numbered.groups()))
