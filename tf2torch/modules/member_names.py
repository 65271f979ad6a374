"""Name each attribute. The state_dict's keys are these names, so the rules are frozen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tf2torch.modules.author_names import (
    Words,
    common_start,
    is_stock,
    own_words,
    series_of,
    words_of,
)
from tf2torch.modules.blocks import family_of, is_depthwise, majors
from tf2torch.modules.names import (
    MODULE_ATTRIBUTES,
    Namespace,
    numbered,
    shortened,
    snake_case,
)
from tf2torch.modules.scopes import numbering
from tf2torch.modules.steps import Body, Family, Member, Step
from tf2torch.ops.attention import Attention
from tf2torch.ops.dropout import Dropout
from tf2torch.ops.joining import Concat

_COUNTED = ("block", "unit", "layer", "module", "conv")


def name_members(family: Family, reserved: Sequence[str]) -> None:
    if family.kind == "list" and any(
        s.member and s.member.holder for s in family.bodies[0].steps
    ):
        return  # a slice of a list, which has named its items
    for body in family.bodies:
        used = (step.member for step in body.steps if step.member)
        called = [member.holder or member for member in used if not member.tied_to]
        body.members = list(dict.fromkeys([*called, *body.members]))
    model = family.bodies[0]
    if family.kind in ("sequence", "list"):
        names = [str(index) for index in range(len(model.members))]
    else:
        # A name counts only if the author gave it in every instance.
        authored = [_authored(body, family.kind == "root") for body in family.bodies]
        by_member = _roles(model)
        roles = [by_member.get(member, member.role) for member in model.members]
        stems = [
            column[0] if column[0] and len(set(column)) == 1 else role
            for role, column in zip(roles, zip(*authored))
        ]
        sharing = Counter(stem for stem, _ in set(zip(stems, roles)))
        stems = [
            f"{s}_{role}" if sharing[s] > 1 and not s.startswith(role) else s
            for s, role in zip(stems, roles)
        ]
        if model.is_authored or model.scopes:
            stems = list(map(shortened, stems))
        if family.kind == "run":
            stems = roles
        stems = [
            _given(column) or stem
            for stem, *column in zip(stems, *(b.members for b in family.bodies))
        ]
        names = _unique(stems, [*reserved, *["residual"] * family.skip_is_optional])
    for body in family.bodies:
        for member, name in zip(body.members, names):
            member.name = name


def _given(instances: Sequence[Member]) -> str:
    """The author's name for a member, less any number in which its instances differ."""
    names = {member.given for member in instances}
    stems = names if len(names) == 1 else {numbering(name)[0] for name in names}
    return stems.pop() if len(stems) == 1 else ""


def _unique(stems: Sequence[str], reserved: Sequence[str]) -> list[str]:
    counts, seen = Counter(stems), Counter[str]()
    namespace = Namespace(MODULE_ATTRIBUTES | set(reserved))
    names = []
    for stem in stems:
        seen[stem] += 1
        names.append(
            namespace.claim(numbered(stem, seen[stem]) if counts[stem] > 1 else stem)
        )
    return names


def _authored(body: Body, is_root: bool) -> list[str]:
    names = [() if member.given else _full_name(member) for member in body.members]
    given = [name for name in names if name]
    shared = len(common_start(given)) if len(given) > 1 else 0
    # Names such as `conv_1` and `conv_2` need the word that they share.
    if is_root and not all(
        name[shared:] and name[shared][0].isalpha() for name in given
    ):
        shared = min(shared, _shared_scope(body.members))
    stems = []
    for member, name in zip(body.members, names):
        words = list(name[shared:])
        if member.role == "shortcut" and not is_root:
            words = []
        elif (
            words
            and member.layer
            and is_stock(member.scope[-1])
            and member.role not in ("conv", "fc")
        ):
            words.append(member.role)
        elif words and member.block and not member.block.family.is_class:
            words = _container_words(words)
        if len("".join(words)) == 1:
            words = [] if member.block else [member.role, *words]
        if words and words[0][0].isdigit():
            # A leading number goes last, unless it would run into another there.
            if shared and words[-1][-1].isdigit() and words[1:]:
                words = [name[shared - 1], *words]
            else:
                words = [*words[1:-1], words[-1] + words[0]] if words[1:] else []
        stems.append(snake_case("_".join(words), member.role) if words else "")
    return stems


def _full_name(member: Member) -> Words:
    if member.block and not member.block.family.is_class:
        first = member.block.steps[0].member
        series = first and series_of(first)
        is_anonymous = first and first.block and not own_words(first)
        return () if is_anonymous else series or words_of(member)
    return own_words(member)


def _container_words(series: list[str]) -> list[str]:
    """`block1/unit` gives `block1`, and `layer` gives `layers`."""
    if series[-1] not in _COUNTED:
        return series
    return series[:-1] or ["layers" if series[-1] == "layer" else "blocks"]


def _shared_scope(members: Sequence[Member]) -> int:
    """How many words of whole scopes, such as the model's name, all the layers begin with."""
    scopes, pending = [], list(members)
    while pending:
        member = pending.pop()
        if member.block:
            pending += (step.member for step in member.block.steps if step.member)
        elif words_of(member):
            scopes.append(member.scope[:-1])
    shared = (part for part in common_start(scopes) if not is_stock(part))
    return sum(len(snake_case(part).split("_")) for part in shared)


def _roles(body: Body) -> dict[Member, str]:
    uses = Counter(value for step in body.steps for value in step.operands)
    joined = {v for s in body.steps if isinstance(s.op, Concat) for v in s.operands}
    weighted = [step for step in body.steps if majors([step])]
    roles: dict[Member, str] = {}
    for step in body.steps:
        if step.member and step.member not in roles:
            is_branch = (
                bool(step.results)
                and step.results[0] in joined
                and uses[step.results[0]] == 1
            )
            is_last = len(weighted) > 1 and step is weighted[-1]
            roles[step.member] = _role(
                step, is_branch, is_last, body.family.kind == "root"
            )
    if body.family.kind == "cell":
        roles |= _cell_roles(body)
    stages = [member for member, role in roles.items() if role == "stage"]
    return roles | dict.fromkeys(stages if len(stages) == 1 else (), "blocks")


def _cell_roles(cell: Body) -> dict[Member, str]:
    """Name the layers that see only the input, or only the state, after what they see."""
    seen = {cell.arguments[0]: "x"} | {v: "h" for v in cell.arguments if v.hint == "h"}
    roles = {}
    for step in cell.steps:
        source = next(filter(None, map(seen.get, step.operands)), None)
        if source and step.member and step.member.is_major:
            roles[step.member] = f"from_{source}"
        elif source and isinstance(step.op, Dropout):
            seen[step.results[0]] = source
    return roles if len(set(roles.values())) == 2 else {}


def _role(step: Step, is_branch: bool, is_last: bool, is_root: bool) -> str:
    assert step.member is not None
    family = family_of(step)
    if is_depthwise(step):
        return "depthwise"
    if isinstance(step.op, Attention):
        return "attn_dropout"
    if family is None or step.member.role == "shortcut" or family.kind == "stateful":
        return step.member.role
    if family.kind in ("list", "cell", "tower"):
        return "layers" if family.kind == "list" else family.kind
    inner = (
        family
        if family.is_class
        else next(filter(None, map(family_of, family.bodies[0].steps)), None)
    )
    if is_branch:
        return "branch"
    if family.kind == "sequence" and not inner and step.results[0].shape:
        return (
            "features"
            if step.results[0].rank > 2
            else "classifier" if is_last and step.operands[0].rank > 2 else "layers"
        )
    if family.kind == "sequence":
        return (
            "head"
            if is_last and is_root and inner and inner.kind == "run"
            else "stage" if inner else "layers"
        )
    if family.kind == "run":
        return next(
            s.member.role
            for s in family.bodies[0].steps
            if s.member and s.member.is_major
        )
    return {"SqueezeExcite": "se", "Attention": "attention"}.get(family.name, "block")
