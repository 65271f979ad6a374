"""List the tensors that a module's attributes hold."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tf2torch.ir.dtypes import python_number
from tf2torch.ir.weights import Weight
from tf2torch.modules.steps import Body, Member

LONGEST_LITERAL = 16  # elements of a constant that is written in the module
# The elements, and the characters, of one that the state_dict has too.
LONGEST_KEYED, WIDEST_KEYED = 8, 68


@dataclass(frozen=True)
class StoredTensor:
    """One key of the state_dict."""

    key: str
    weight: Weight
    is_parameter: bool
    trainable: bool
    member: Member


def is_literal(member: Member) -> bool:
    """Whether a tensor's values are written in the module."""
    weight = member.tensor
    if weight is None or weight.trainable or (array := weight.array()) is None:
        return False
    if weight.step == "full" or weight.size > LONGEST_LITERAL:
        return weight.step == "full"
    numbers = [python_number(element) for element in array.flat]
    is_short = len(numbers) <= LONGEST_KEYED and len(repr(numbers)) <= WIDEST_KEYED
    return is_short or not member.is_keyed


def has_key(member: Member) -> bool:
    return member.is_keyed or not is_literal(member)


def walk(body: Body, prefix: str = "") -> Iterator[tuple[str, Member]]:
    """Each member with its path, outer ones first."""
    for member in body.members:
        yield prefix + member.name, member
        if member.block:
            yield from walk(member.block, f"{prefix}{member.name}.")


def entries(body: Body) -> list[StoredTensor]:
    found = []
    for path, member in walk(body):
        if layer := member.layer:
            for key, weight in (*layer.parameters.items(), *layer.buffers.items()):
                is_parameter = key in layer.parameters
                trains = is_parameter and weight.trainable is not False
                found.append(
                    StoredTensor(f"{path}.{key}", weight, is_parameter, trains, member)
                )
        elif member.tensor and has_key(member):
            trainable = bool(member.tensor.trainable) and not member.is_state
            found.append(
                StoredTensor(path, member.tensor, trainable, trainable, member)
            )
    return found
