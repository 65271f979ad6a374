"""Make a class of a layer, its norm and its dropout, where several classes repeat those."""

from __future__ import annotations

from tf2torch.modules.author_names import has_weights
from tf2torch.modules.blocks import families_in, family_of, majors
from tf2torch.modules.motifs import Motif, Search, collapse_motifs
from tf2torch.modules.order import pinned_steps
from tf2torch.modules.steps import Family, Member, Step


def collapse_units(root: Family) -> None:
    before = families_in(root)
    parents = [f for f in before if f.kind == "scope" and _is_plain(f)]
    pinned = {step for f in parents for step in pinned_steps(f.bodies[0])}
    collapse_motifs(parents, pinned, Search("run", 5, 1, _is_unit))
    units = set(families_in(root)).difference(before)
    calls = (
        [s for f in before for body in f.bodies for s in body.steps] if units else []
    )
    for call in calls:
        if call.member and family_of(call) in units:
            _name_for_its_layer(call.member)
    for call in calls:
        _unwrap(call, units)


def _is_plain(family: Family) -> bool:
    members = (step.member for step in family.bodies[0].steps if step.member)
    return not (family.skip_is_optional or any(m.holder or m.block for m in members))


def _is_unit(motif: Motif) -> bool:
    members = [step.member for step in motif.steps if step.member]
    is_spread = motif.count > len(motif.spans) > 1 and motif.ports == 2
    if not is_spread or [member.role for member in members[1:]] != ["bn", "dropout"]:
        return False
    return majors(motif.steps[:1]) == 1 and has_weights(members[0])


def _name_for_its_layer(unit: Member) -> None:
    assert unit.block is not None
    inner = [step.member for step in unit.block.steps if step.member]
    unit.given = inner[0].given
    for member in inner:
        member.given = ""


def _unwrap(call: Step, units: set[Family]) -> None:
    """A scope that holds one unit and nothing else is that unit."""
    scope = call.member
    if scope and scope.block and not scope.holder and len(scope.block.steps) == 2:
        only = scope.block.steps[0]
        if only.member and family_of(only) in units and call.is_call:
            scope.block = only.member.block
