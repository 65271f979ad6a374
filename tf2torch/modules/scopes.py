"""Read the author's tree of modules from the names of variables and nodes."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tf2torch.modules.author_names import Words, common_start, has_weights, is_stock
from tf2torch.modules.names import snake_case
from tf2torch.modules.steps import Member, Step, flat_steps

# For each member, its scopes and then its own name, as TensorFlow spells them.
Paths = dict[Member, Words]
DEEPEST = 12  # scopes, one inside another
_PLUMBING = re.compile(
    r"(stateful_)?partitioned_call(_\d+)?|import|stack_bidirectional_rnn"
)
_KERAS_ATTENTION = re.compile(r"multi_head_attention(_\d+)?")
_INDEXED = re.compile(r"(.+)_\._(\d+)")  # an item of a list, as transformers names it
_USE = re.compile(r"_\d+$")  # TensorFlow numbers a scope from its second use on
_USES = re.compile(r"(_\d+)+$")


def authored_paths(steps: Sequence[Step]) -> Paths:
    calls: dict[Member, list[Step]] = defaultdict(list)
    for step in steps:
        if step.member and has_weights(step.member) and not step.member.tied_to:
            calls[step.member].append(step)
    paths = {member: _own_path(member) for member in calls}
    is_unwrapped = _drop_the_models_name(paths, calls)
    outer = {m: _outer_scopes(paths[m], calls[m]) for m in calls if m.layer}
    # A scope lies only in those that all its layers run in.
    by_head = defaultdict(list)
    for member, parts in outer.items():
        by_head[paths[member][0]].append(parts)
    around = {head: common_start(column) for head, column in by_head.items()}
    outer = {
        m: around.get(path[0], ()) if path[1:] else outer.get(m, ())
        for m, path in paths.items()
    }
    # Keras 3 numbers every scope of a trace, the first too.
    found = {part for path in outer.values() for part in path}
    stems = Counter(_USE.sub("", part) for part in found)
    for member, parts in outer.items():
        bare = (_USE.sub("", p) if stems[_USE.sub("", p)] == 1 else p for p in parts)
        paths[member] = (*bare, *paths[member])
    paths = {member: _tidied(path) for member, path in paths.items()}
    return paths if is_unwrapped else without_wrappers(paths)[0]


def _own_path(member: Member) -> Words:
    if not member.block:
        return member.scope
    inner = (step.member for step in flat_steps(member.block) if step.member)
    return common_start([m.scope for m in inner if has_weights(m)]) or ("cell",)


def _drop_the_models_name(paths: Paths, calls: dict[Member, list[Step]]) -> bool:
    """Variables may begin with a name under which no node runs. Whether they did."""
    heads = Counter(path[0] for path in paths.values() if path[1:])
    for head, count in heads.most_common(1):
        named = [m for m, path in paths.items() if path[0] == head and path[1:]]
        nodes = [node_scopes(calls[m][0]) for m in named if m.layer]
        is_unused = bool(nodes) and all(find(head, parts) is None for parts in nodes)
        if is_unused and 2 * count > len(paths):
            paths.update({member: paths[member][1:] for member in named})
            return True
    return False


def _outer_scopes(path: Words, calls: Iterable[Step]) -> Words:
    """Those that only the nodes know, such as a nested Keras model's."""
    names = [node_scopes(step) for step in calls]
    outer = [parts[: find(path[0], parts) or 0] for parts in names]
    alike = common_start([tuple(_USE.sub("", p) for p in parts) for parts in outer])
    return outer[0][: len(alike)]


def _tidied(path: Words) -> Words:
    """Without the scopes that libraries add, and with a list's index on its name."""
    parts: list[str] = []
    for position, part in enumerate(path, 1):
        # A network that was built again has a further number on each name.
        part = (
            stem
            if is_stock(stem := _USES.sub("", part)) and stem != _USE.sub("", part)
            else part
        )
        word = snake_case(part)
        is_noise = _PLUMBING.fullmatch(word) or (
            is_stock(part) and not _KERAS_ATTENTION.fullmatch(word)
        )
        if part.isdecimal() and parts:
            parts[-1] += f"_._{part}"
        elif position == len(path) or not is_noise or _INDEXED.fullmatch(part):
            parts.append(part)
    return tuple(parts[-DEEPEST:])


def without_wrappers(paths: Paths) -> tuple[Paths, Words]:
    """Take off the scopes that hold everything, and give them too."""
    shared = common_start([path[:-1] for path in paths.values()])
    count = next((i for i, part in enumerate(shared) if is_indexed(part)), len(shared))
    return {member: path[count:] for member, path in paths.items()}, shared[:count]


def node_scopes(step: Step) -> Words:
    return tuple(step.node.name.split("/")[:-1]) if step.node else ()


def find(scope: str, parts: Words, start: int = 0) -> int | None:
    """Where a node's name has this scope, in any of its uses."""
    places = range(start, len(parts))
    return next(
        (i for i in places if scope in (parts[i], _USE.sub("", parts[i]))), None
    )


def is_indexed(part: str) -> bool:
    return bool(_INDEXED.fullmatch(part))


def attribute_name(part: str) -> str:
    """Empty where the name is a library's, and says less than the layer's role."""
    word = snake_case(part, "block")
    if _KERAS_ATTENTION.fullmatch(word):
        return "attention"
    return (
        "" if (is_stock(part) and not is_indexed(part)) or not part.strip("_") else word
    )


def numbering(name: str) -> tuple[str, int | None]:
    """`layer_3` and `h3` as a stem and a number."""
    found = re.fullmatch(r"(.*[a-z])_?(\d{1,4})", name)
    is_version = re.search(r"(^|_)v\d+$", name)
    return (found[1], int(found[2])) if found and not is_version else (name, None)
