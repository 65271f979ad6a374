"""Name the module's embeddings, tables and bins after the features that they take."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tf2torch.ir.graph import Value
from tf2torch.modules.members import walk
from tf2torch.modules.names import Namespace, snake_case
from tf2torch.modules.steps import Body, Member
from tf2torch.ops.searching import SearchSorted

_ROLE = re.compile(r"_(ids|words|hash|bucket)\d*$")
_LINEAR_BIAS = re.compile(r"(linear_)*(model_)?bias_weights?(_part_0)?")
_UNNAMED = re.compile(r"(embedding|lookup|constant)\d*")


def name_after_features(body: Body, features: Sequence[str]) -> None:
    """`embedding3` becomes `city_embedding`. `features` names the body's arguments."""
    reads: dict[Value, set[str]] = {
        value: {_ROLE.sub("", snake_case(name))}
        for value, name in zip(body.arguments, features)
    }
    makers = {value: step.member for step in body.steps for value in step.results}
    served: dict[Member, set[str]] = {}
    for step in body.steps:
        read = set[str]().union(*(reads.get(x, ()) for x in step.operands))
        reads |= dict.fromkeys(step.results, read)
        member = step.member if step.member and step.member.layer else None
        if isinstance(step.op, SearchSorted):
            member = makers.get(step.operands[0])
        if member:
            served.setdefault(member, set()).update(read)
    # A tied tensor is spelled by its owner's name, which is settled.
    owners = {member.tied_to for _, member in walk(body)}
    namespace = Namespace(member.name for member in body.members)
    for member in (m for m in body.members if m.tensor and m not in owners):
        if _LINEAR_BIAS.fullmatch(member.name):
            member.name = namespace.claim("linear_bias")
    for member in (m for m in body.members if m in served and m not in owners):
        if role := _UNNAMED.fullmatch(member.name):
            stem = role[1].replace("constant", "boundaries")
            if len(served[member]) == 1 < len(features):
                member.name = namespace.claim(f"{min(served[member])}_{stem}")
            elif member.tensor:
                member.name = namespace.claim(stem)
