"""The constructor lines that tie and freeze parameters."""

from __future__ import annotations

from collections import defaultdict

from tf2torch.ir.weights import Weight
from tf2torch.modules.blocks import families_in
from tf2torch.modules.members import StoredTensor, entries, walk
from tf2torch.modules.steps import Body, Family, Member

_FREEZE = ".requires_grad_(False)"
_ONE_BIAS = "# TensorFlow has one bias where PyTorch has two."


def reach(key: str, getter: str) -> str:
    """A state_dict key, or the start of one, as an expression."""
    *path, last = key.split(".")
    # Type checkers cannot see through a container's items.
    if any(name.isdigit() for name in path):
        return f"self.{getter}({key!r})"
    return ".".join(["self", *path]) + (f"[{last}]" if last.isdigit() else f".{last}")


def tying_lines(root: Body) -> list[str]:
    """One TensorFlow variable in two places stays one parameter."""
    first: dict[Weight, StoredTensor] = {}
    lines = []
    for entry in sorted(entries(root), key=lambda entry: entry.member.layer is None):
        owner = first.setdefault(entry.weight, entry) if entry.trainable else entry
        if owner is not entry and entry.weight.sources:
            path, _, name = entry.key.rpartition(".")
            holder = reach(path, "get_submodule") if path else "self"
            lines.append(f"{holder}.{name} = {reach(owner.key, 'get_parameter')}")
    return lines


def freezing_lines(root: Body) -> dict[Family, list[str]]:
    """A class freezes what all its instances have frozen, and the root does the rest."""
    lines: dict[Family, list[str]] = defaultdict(list)
    left = {(member, key) for _, member in walk(root) for key in _frozen_keys(member)}
    for path, member in walk(root):
        inner = [m for _, m in walk(member.block)] if member.block else [member]
        uses = {(m, key) for m in inner for key in _frozen_keys(m)}
        if uses & left and not any(map(_trains, inner)):
            lines[root.family].append(reach(path, "get_submodule") + _FREEZE)
            left -= uses
    for family in filter(lambda family: family.is_class, families_in(root.family)):
        for column in zip(*(body.members for body in family.bodies)):
            shared = (
                k
                for k in _frozen_keys(column[0])
                if all(k in _frozen_keys(m) for m in column)
            )
            keys = [key for key in shared if any((m, key) in left for m in column)]
            lines[family] += _freeze(column[0].name, column[0], keys)
            left -= {(member, key) for member in column for key in keys}
    for block in root.members:
        lines[root.family] += _freeze_by_name(block, left)
    for path, member in walk(root):
        keys = [key for key in _frozen_keys(member) if (member, key) in left]
        lines[root.family] += _freeze(path, member, keys)
    for own in lines.values():
        for index in [i for i, line in enumerate(own) if "bias_hh" in line][:1]:
            own.insert(index - own[index].startswith(" "), _ONE_BIAS)
    return lines


def _freeze_by_name(block: Member, left: set[tuple[Member, str]]) -> list[str]:
    """One loop for all of a block's parameters with one ending, which then leave `left`."""
    endings: dict[str, list[tuple[Member, str]]] = defaultdict(list)
    for path, member in walk(block.block) if block.block else ():
        for key in member.layer.parameters if member.layer else ():
            endings[f"{path.rpartition('.')[2]}.{key}"].append((member, key))
    frozen = {ending: uses for ending, uses in endings.items() if left.issuperset(uses)}
    if sum(map(len, frozen.values())) <= len(frozen) + 3:
        return []
    left.difference_update(*frozen.values())
    first, *others = (f".{ending}" for ending in frozen)
    return [
        f"for name, p in self.{block.name}.named_parameters({block.name!r}):",
        f"    if name.endswith({(first, *others) if others else first!r}):",
        f"        p{_FREEZE}",
    ]


def _freeze(path: str, member: Member, keys: list[str]) -> list[str]:
    parameters = member.layer.parameters if member.layer else {}
    if len(keys) < 3 or keys != [
        key for key in parameters if key.startswith("bias_hh")
    ]:
        return [reach(f"{path}.{key}", "get_parameter") + _FREEZE for key in keys]
    return [
        f"for name, p in {reach(path, 'get_submodule')}.named_parameters():",
        "    p.requires_grad_(not name.startswith('bias_hh'))",
    ]


def _frozen_keys(member: Member) -> list[str]:
    parameters = member.layer.parameters if member.layer else {}
    return [key for key, weight in parameters.items() if weight.trainable is False]


def _trains(member: Member) -> bool:
    if member.layer:
        return len(_frozen_keys(member)) < len(member.layer.parameters)
    return bool(member.tensor and member.tensor.trainable and not member.is_state)
