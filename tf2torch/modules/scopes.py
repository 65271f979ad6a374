"""Read the author's tree of modules from the names of variables and nodes."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tf2torch.modules.author_names import Words, common_start, has_weights, is_stock
from tf2torch.modules.names import snake_case
from tf2torch.modules.steps import Member, Step, flat_steps

# For each member, its scopes and then its own name, as TensorFlow spells them.
Paths = dict[Member, Words]
# For each checkpoint key of a SavedModel, the Python attributes that lead to it.
Attributes = Mapping[str, Words]
DEEPEST = 12  # scopes, one inside another
_PLUMBING = re.compile(
    r"((stateful_)?partitioned_call|input_layer|input_from_feature_columns)(_\d+)?"
    r"|import|stack_bidirectional_rnn"
)
_INSIDE_A_LAYER = re.compile(
    r"(Tensordot|BiasAdd|moments|batchnorm|einsum|convolution|cond|while)(_\d+)?"
)
_KERAS_ATTENTION = re.compile(r"multi_head_attention(_\d+)?")
_KERAS_ATTRIBUTES = ("", "cell", "layer", "forward_layer", "backward_layer")
_INDEXED = re.compile(r"(.+)_\._(\d+)")  # an item of a list, as transformers names it
_USE = re.compile(r"_\d+$")  # TensorFlow numbers a scope from its second use on
_USES = re.compile(r"(_\d+)+$")


class Alias(str):
    """A scope as the nodes spell it, with the Python attribute that held its layer."""

    attribute: str


class Chosen(str):
    """A scope that its author named as a library would have."""


def spoken(part: str) -> str:
    return part.attribute if isinstance(part, Alias) else part


def authored_paths(steps: Sequence[Step], attributes: Attributes) -> Paths:
    calls: dict[Member, list[Step]] = defaultdict(list)
    for step in steps:
        if step.member and has_weights(step.member) and not step.member.tied_to:
            calls[step.member].append(step)
    paths = {member: _own_path(member) for member in calls}
    layers = [member for member in calls if member.layer]
    if len(layers) > 2 and len({paths[member] for member in layers}) == 1:
        # Keras 3 exports every variable under the model's name alone.
        paths |= {m: _layer_scopes(calls[m][0]) or paths[m] for m in layers}
    paths = {member: _with_chosen_model(path) for member, path in paths.items()}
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
    if 2 * sum(is_stock(paths[member][-1]) for member in layers) > len(layers):
        paths |= {m: _with_attributes(paths[m], m, attributes) for m in layers}
    paths = {member: _tidied(path) for member, path in paths.items()}
    return paths if is_unwrapped else without_wrappers(paths)[0]


def _with_chosen_model(path: Words) -> Words:
    """transformers keeps a model's body in `model`, beside its head."""
    is_body = path[1:2] == ("model",) and path[0].startswith("tf_") and path[2:]
    return (path[0], Chosen("model"), *path[2:]) if is_body else path


def _layer_scopes(step: Step) -> Words:
    """Its node's scopes, less those of the ops inside the layer."""
    parts = node_scopes(step)
    inner = (i for i, part in enumerate(parts) if i and _INSIDE_A_LAYER.fullmatch(part))
    return parts[: next(inner, len(parts))]


def _with_attributes(path: Words, member: Member, attributes: Attributes) -> Words:
    """Layers that the author left unnamed go by the attributes that held them."""
    weights = member.layer.parameters.values() if member.layer else ()
    keys = (source.arguments[0] for weight in weights for source in weight.sources)
    names: list[str] = []
    for name in attributes.get(next(keys, ""), ())[:-1]:
        names[-1:] = (
            [f"{names[-1]}_._{name}"]
            if name.isdecimal() and names
            else [*names[-1:], name]
        )
    outer = len(path) - len(names)  # the model's own name is no attribute
    if outer not in (0, 1) or not is_stock(path[-1]):
        return path
    aliases = [Alias(part) for part in path[outer:]]
    for alias, name in zip(aliases, names):
        alias.attribute = str(alias) if name in _KERAS_ATTRIBUTES else name
    return (*path[:outer], *aliases)


def _own_path(member: Member) -> Words:
    if not member.block or member.scope:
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
        stem = _USES.sub("", part)
        if (
            is_stock(stem)
            and stem != _USE.sub("", part)
            and not isinstance(part, Alias)
        ):
            part = stem
        if part.isdecimal() and parts:
            parts[-1] += f"_._{part}"
        elif position == len(path) or is_authors_scope(part):
            parts.append(part)
    return tuple(parts[-DEEPEST:])


def is_authors_scope(part: str) -> bool:
    return not _PLUMBING.fullmatch(snake_case(part)) and bool(attribute_name(part))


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
    return bool(_INDEXED.fullmatch(spoken(part)))


def attribute_name(part: str) -> str:
    """Empty where the name is a library's, and says less than the layer's role."""
    word = snake_case(spoken(part), "block")
    if _KERAS_ATTENTION.fullmatch(word):
        return "attention"
    is_given = (
        is_indexed(part)
        or spoken(part) != part
        or isinstance(part, Chosen)
        or not is_stock(part)
    )
    return word if is_given and part.strip("_") else ""


def numbering(name: str) -> tuple[str, int | None]:
    """`layer_3` and `h3` as a stem and a number."""
    found = re.fullmatch(r"(.*[a-z])_?(\d{1,4})", name)
    is_version = re.search(r"((^|_)v|\dx)\d+$", name)  # or a kernel's size
    return (found[1], int(found[2])) if found and not is_version else (name, None)
