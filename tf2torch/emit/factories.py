"""Find the long nn.Sequential that a module spells out again and again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from itertools import pairwise

from tf2torch.modules.blocks import families_in, printed_uses, token
from tf2torch.modules.members import walk
from tf2torch.modules.steps import Body, Family

FEWEST_USES = 3
FEWEST_ITEMS = 5


def repeated_sequences(root: Body) -> set[Family]:
    """Makes each set of them one family, named for the function that will make it."""
    uses, alike = printed_uses(root.family), defaultdict[Hashable, list[Family]](list)
    for family in families_in(root.family):
        steps = family.bodies[0].steps[:-1]
        if family.kind != "sequence":
            continue
        tokens = tuple(map(token, steps))
        # A run of equal blocks is already short, as a comprehension.
        shapes = [(token, s.results[0].shape) for token, s in zip(tokens, steps)]
        changes = sum(a != b for a, b in pairwise(shapes))
        if changes + 1 >= FEWEST_ITEMS:
            alike[tokens].append(family)
    found = set()
    for first, *others in alike.values():
        if sum(uses[family] for family in (first, *others)) >= FEWEST_USES:
            for body in (body for family in others for body in family.bodies):
                body.family = first
                first.bodies.append(body)
            found.add(first)
    stems: dict[Family, set[str]] = defaultdict(set)
    for _, member in walk(root):
        if member.block and member.block.family in found:
            stems[member.block.family].add(member.name.rstrip("_0123456789"))
    for family, (stem, *rivals) in stems.items():
        family.name = f"make_{stem if stem and not rivals else 'layers'}"
    return found
