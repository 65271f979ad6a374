"""The constructor lines that tie and freeze parameters."""

from __future__ import annotations

import re
from collections import defaultdict

from tf2torch.ir.weights import Weight
from tf2torch.modules.blocks import families_in
from tf2torch.modules.members import StoredTensor, entries, walk
from tf2torch.modules.steps import Body, Family, Member


def attribute_path(key: str) -> str:
    """A state_dict key as an expression."""
    return "self." + re.sub(r"\.(\d+)(?=\.|$)", r"[\1]", key)


def _reach(key: str, getter: str) -> str:
    # Type checkers cannot see through a container's items.
    return (
        f"self.{getter}({key!r})" if re.search(r"\.\d+\.", key) else attribute_path(key)
    )


def tying_lines(root: Body) -> list[str]:
    """One TensorFlow variable in two places stays one parameter."""
    first: dict[Weight, StoredTensor] = {}
    lines = []
    for entry in sorted(entries(root), key=lambda entry: entry.member.layer is None):
        if entry.trainable and entry.weight.sources:
            owner = first.setdefault(entry.weight, entry)
            if owner is not entry:
                path, _, name = entry.key.rpartition(".")
                target = (
                    f"{_reach(path, 'get_submodule')}.{name}"
                    if path
                    else f"self.{name}"
                )
                lines.append(f"{target} = {_reach(owner.key, 'get_parameter')}")
    return lines


def freezing_lines(root: Body) -> dict[Family, list[str]]:
    """A class freezes what all its instances have frozen, and the root does the rest."""
    lines: dict[Family, list[str]] = defaultdict(list)
    done: set[tuple[Member, str]] = set()
    whole: list[str] = []
    for path, member in walk(root):
        flags = _trainable(member)
        if (
            flags
            and not any(flags)
            and not any(path.startswith(f"{p}.") for p in whole[-1:])
        ):
            whole.append(path)
            inner = [m for _, m in walk(member.block)] if member.block else [member]
            done.update((m, key) for m in inner for key in _frozen_keys(m))
    lines[root.family] += [
        f"{_reach(p, 'get_submodule')}.requires_grad_(False)" for p in whole
    ]
    for family in families_in(root.family):
        for column in (
            zip(*(body.members for body in family.bodies)) if family.is_class else ()
        ):
            for key in _frozen_keys(column[0]):
                uses = {(member, key) for member in column}
                if (
                    all(key in _frozen_keys(member) for member in column)
                    and not uses <= done
                ):
                    lines[family].append(
                        f"self.{column[0].name}.{key}.requires_grad_(False)"
                    )
                    done |= uses
    for path, member in walk(root):
        keys = (
            f"{path}.{key}" for key in _frozen_keys(member) if (member, key) not in done
        )
        lines[root.family] += [
            f"{_reach(key, 'get_parameter')}.requires_grad_(False)" for key in keys
        ]
    return lines


def _frozen_keys(member: Member) -> list[str]:
    parameters = member.layer.parameters if member.layer else {}
    return [key for key, weight in parameters.items() if weight.trainable is False]


def _trainable(member: Member) -> list[bool]:
    if member.block:
        return [
            entry.trainable for entry in entries(member.block) if entry.is_parameter
        ]
    return (
        [w.trainable is not False for w in member.layer.parameters.values()]
        if member.layer
        else []
    )
