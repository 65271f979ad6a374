"""Name a module's attributes, and list the tensors that they hold."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tf2torch.emit.names import MODULE_ATTRIBUTES, Namespace, numbered, snake_case
from tf2torch.emit.steps import Body, Member
from tf2torch.ir.weights import Weight

LONGEST_LITERAL = 16  # elements of a constant that is written in the module
# What libraries call a layer or a weight when the author does not.
_STOCK_NAME = re.compile(
    r"((separable_|depthwise_)?conv(olution)?_?(\d_?d)?(_transposed?)?|dense|fully_connected"
    r"|(batch|layer|group|instance)_?norm(alization)?(_v\d)?|dropout|embedding|p_?re_?lu"
    r"|(max|avg|average)_?pool(ing)?_?(\dd)?|variable|const|mul|add|cond|rnn|while|)(_\d+)?"
)


def is_stock(name: str) -> bool:
    return bool(_STOCK_NAME.fullmatch(snake_case(name, "variable")))


def name_members(body: Body) -> None:
    body.members = list(
        dict.fromkeys(step.member for step in body.steps if step.member)
    )
    scopes = [member.scope for member in body.members if _is_named(member)]
    shared = len(os.path.commonprefix(scopes)) if len(scopes) > 1 else 0  # type: ignore[arg-type]
    stems = []
    for member in body.members:
        scope = (
            member.scope[min(shared, len(member.scope) - 1) :]
            if _is_named(member)
            else ()
        )
        words = [snake_case(part, member.role) for part in scope if not is_stock(part)]
        stems.append(
            snake_case(
                "_".join(words + [member.role] * (not scope or is_stock(scope[-1]))),
                member.role,
            )
        )
    counts, seen = Counter(stems), Counter[str]()
    namespace = Namespace(MODULE_ATTRIBUTES)
    for member, stem in zip(body.members, stems):
        seen[stem] += 1
        member.name = namespace.claim(
            numbered(stem, seen[stem]) if counts[stem] > 1 else stem
        )


def _is_named(member: Member) -> bool:
    if member.layer:
        return bool(member.layer.parameters)
    return (
        member.tensor is not None
        and bool(member.tensor.sources)
        and not member.tensor.is_constant
    )


@dataclass(frozen=True)
class Entry:
    """One key of the state_dict."""

    key: str
    weight: Weight
    is_parameter: bool
    trainable: bool
    member: Member


def is_literal(member: Member) -> bool:
    """Whether a tensor is written in the module, and kept out of the state_dict."""
    weight = member.tensor
    if weight is None or weight.trainable or weight.array() is None:
        return False
    return weight.step == "full" or weight.size <= LONGEST_LITERAL


def walk(body: Body, prefix: str = "") -> Iterator[tuple[str, Member]]:
    """Each member with its path, outer ones first."""
    for member in body.members:
        yield prefix + member.name, member
        if member.block:
            yield from walk(member.block, f"{prefix}{member.name}.")


def entries(body: Body) -> list[Entry]:
    found = []
    for path, member in walk(body):
        if layer := member.layer:
            for key, weight in layer.parameters.items():
                found.append(
                    Entry(
                        f"{path}.{key}",
                        weight,
                        True,
                        weight.trainable is not False,
                        member,
                    )
                )
            found += [
                Entry(f"{path}.{k}", w, False, False, member)
                for k, w in layer.buffers.items()
            ]
        elif member.tensor and not is_literal(member):
            trainable = bool(member.tensor.trainable) and not member.is_state
            found.append(Entry(path, member.tensor, trainable, trainable, member))
    return found
