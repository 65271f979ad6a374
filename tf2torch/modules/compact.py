"""Group steps by their structure: the order in which blocks are found."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Sequence
from functools import partial
from itertools import pairwise

from tf2torch.modules import regions
from tf2torch.modules.author_names import has_weights
from tf2torch.modules.blocks import (
    dissolve,
    families_in,
    family_of,
    is_activation,
    is_depthwise,
    is_sum,
    is_worth_a_class,
    kernel_size,
    majors,
    printed_uses,
)
from tf2torch.modules.class_names import note_suffixes
from tf2torch.modules.containers import as_module, collapse_chains, collapse_heads
from tf2torch.modules.motifs import Motif, Search, collapse_motifs
from tf2torch.modules.order import arrange, pinned_steps, side_values
from tf2torch.modules.steps import Body, Family, Member, Step
from tf2torch.modules.towers import collapse_towers
from tf2torch.ops.blocks import DepthToSpace
from tf2torch.ops.joining import Concat

SMALL_CLASS = 6  # major layers that read well with no inner class
MOSTLY = 0.6
LONG_SERIES = 4
COMMON = 9  # occurrences from which a layer and its activation make a class


def group_by_structure(
    body: Body, settled: Container[Member] = (), is_authored: bool = False
) -> None:
    """The calls of the `settled` members stay in the body."""
    for tower in collapse_towers(body, settled):
        _group(tower, settled, is_authored)
    _group(body.family, settled, is_authored)


def _group(root: Family, settled: Container[Member], is_authored: bool) -> None:
    (body,) = root.bodies
    side = side_values(body)
    if is_authored:  # a map that two skips start from is no side value
        added = {x for step in body.steps if is_sum(step) for x in step.operands}
        side -= added.intersection(s.operands[0] for s in body.steps if is_depthwise(s))
    arrange(body, side)
    pinned = pinned_steps(body) | {s for s in body.steps if s.member in settled}

    regions.collapse_regions(body, side, pinned)
    for family in families_in(root) if is_authored else ():
        _keep_the_first_of_a_series(family.bodies[0])
    _dissolve_needless(root, keep_repeated=True)
    regions.tidy_shortcuts(root)
    if printed_uses(root):
        covers = partial(_covers_its_regions, root=root)
        collapse_motifs([root], pinned, Search("region", 12, 0, covers, must_pay=False))
    _dissolve_needless(root)
    regions.tidy_shortcuts(root)
    regions.adopt_plain_twins(root, pinned, needs_kernels=is_authored)

    parents = _large(root) if is_authored else [root]
    collapse_motifs(parents, pinned, Search("separable", 8, 2, _is_separable))
    collapse_motifs(_large(root), pinned, Search("run", 8, 1, _is_layer_run))
    is_block = partial(_is_block, all_majors=majors(body.steps))
    collapse_motifs([root], pinned, Search("motif", 32, SMALL_CLASS, is_block))
    collapse_motifs([root], pinned, Search("run", 2, 1, _is_common_pair))
    _dissolve_needless(root)
    if is_authored:
        collapse_motifs([root], pinned, Search("run", 3, 1, _upsamples, must_pay=False))

    note_suffixes(families_in(root))
    for family in _large(root):
        collapse_chains(family, pinned, is_root=family is root)
    if is_authored and root.kind == "root":
        collapse_heads(root, pinned)


def _keep_the_first_of_a_series(body: Body) -> None:
    """MobileNet's first block does not expand, but is no less a block than the next ones."""
    uses = Counter(map(family_of, body.steps))
    for first, second in pairwise(body.steps):
        own, other = family_of(first), family_of(second)
        if own and other and own.kind == other.kind == "region" and majors([first]) > 1:
            own.is_settled |= uses[own] == 1 and uses[other] >= LONG_SERIES


def _large(root: Family) -> list[Family]:
    """The root, and the classes with so many layers that they are grouped inside too."""
    large = [root]
    for family in printed_uses(root):
        is_open = not (family.skip_is_optional or family.is_settled)
        if family.kind in ("region", "motif") and is_open:
            steps = family.bodies[0].steps
            plain = [s for s in steps if not (f := family_of(s)) or f.kind != "region"]
            large += [family] * (
                majors(plain) > SMALL_CLASS + 2 or _has_branches(plain)
            )
    return large


def _has_branches(steps: Sequence[Step]) -> bool:
    return any(isinstance(s.op, Concat) and len(s.operands) > 2 for s in steps)


def _dissolve_needless(root: Family, keep_repeated: bool = False) -> None:
    """Never make a class that is harder to read than the lines that it replaces."""
    while True:
        uses = printed_uses(root)
        # A large part of a repeated block is worth a name, though it is printed once.
        open_to_doubt = [
            family
            for family in uses
            if family.is_class
            and family.kind not in ("cell", "tower", "stateful")
            and not family.is_settled
            and not family.skip_is_optional
            and not (
                len(family.bodies) > 1 and majors(family.bodies[0].steps) > SMALL_CLASS
            )
        ]
        doomed = {family for family in open_to_doubt if uses[family] == 1}
        if not doomed and not keep_repeated:
            doomed = {
                f
                for f in open_to_doubt
                if not is_worth_a_class(f.bodies[0].steps[:-1], uses[f])
            }
        if not doomed:
            return
        dissolve(root, doomed)


def _covers_its_regions(motif: Motif, root: Family) -> bool:
    """Regions with the norms and activations that always stand around them."""
    inner, uses = motif.inner_uses, printed_uses(root)
    is_whole = all(count == uses[f] == motif.count for f, count in inner.items())
    return bool(inner) and is_whole and _has_one_result(motif)


def _has_one_result(motif: Motif) -> bool:
    read = {value for step in motif.steps for value in step.operands}
    made = {value for step in motif.steps for value in step.results}
    return motif.ports - len(read - made) == 1


def _is_layer_run(motif: Motif) -> bool:
    members = [s.member for s in motif.steps if s.member and has_weights(s.member)]
    return (
        motif.ports == 2
        and majors(motif.steps) == 1
        and len({member.role for member in members}) == len(members) > 1
        and not motif.inner_uses
    )


def _upsamples(motif: Motif) -> bool:
    """A convolution, a pixel shuffle and an activation."""
    layer, *rest = motif.steps
    if len(rest) != 2 or motif.ports != 2 or not majors([layer]) or motif.inner_uses:
        return False
    shuffle, last = rest
    is_prelu = last.member is not None and last.member.role == "prelu"
    return isinstance(shuffle.op, DepthToSpace) and (is_prelu or is_activation(last))


def _is_separable(motif: Motif) -> bool:
    layers = [step for step in motif.steps if step.member and step.member.is_major]
    is_pair = len(layers) == 2 and motif.ports == 2 and not motif.inner_uses
    return is_pair and is_depthwise(layers[0]) and kernel_size(layers[1]) == 1


def _is_common_pair(motif: Motif) -> bool:
    layer, *rest = motif.steps
    is_pair = majors([layer]) == 1 and is_activation(rest[0]) and not motif.inner_uses
    return is_pair and motif.ports == 2 and motif.count >= COMMON


def _is_block(motif: Motif, all_majors: int) -> bool:
    # Two results are worth it only where the block also joins paths, as WaveNet's do.
    joins = any(len(step.operands) > 1 for step in motif.steps)
    if (
        not (joins or _has_one_result(motif))
        or majors(motif.steps) < 2
        or motif.merit[0] <= 6
    ):
        return False
    following = [
        p.bodies[0].steps[stop] for p, spans in motif.spans.items() for _, stop in spans
    ]
    if 2 * sum(map(is_activation, following)) >= len(following):
        return False
    is_reshaped = motif.inner_uses and not all(map(as_module, motif.steps))
    if (
        joins
        or is_reshaped
        or not all(step.is_call or not step.member for step in motif.steps)
    ):
        return True
    # A mere chain reads better in nn.Sequential, unless the network is mostly made of it.
    covered = motif.count * majors(motif.steps) >= MOSTLY * all_majors
    has_inner_pool = any(
        s.member and s.member.role == "pool" for s in motif.steps[1:-1]
    )
    return covered and not motif.inner_uses and not has_inner_pool
