"""Group steps into the modules that the author had, and by structure inside those."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from tf2torch.modules.arithmetic import Arithmetic, unnumbered
from tf2torch.modules.author_names import Words
from tf2torch.modules.blocks import dissolve, family_of, is_sum, majors
from tf2torch.modules.carving import Carver, scopes_of_steps
from tf2torch.modules.compact import SMALL_CLASS, group_by_structure
from tf2torch.modules.merging import Merger, even_out_results
from tf2torch.modules.names import shortened, snake_case
from tf2torch.modules.purposes import name_by_purpose
from tf2torch.modules.scopes import (
    Attributes,
    Paths,
    attribute_name,
    authored_paths,
    is_indexed,
    numbering,
    without_wrappers,
)
from tf2torch.modules.series import collapse_series, unwrap_branches
from tf2torch.modules.stateful import collapse_stateful_layers
from tf2torch.modules.steps import Body, Member, Step
from tf2torch.modules.twins import adopt_twins
from tf2torch.modules.units import collapse_units
from tf2torch.ops.attention import Attention

MOST_SCOPES = 200  # side by side. Each costs a pass over their module's steps.
# More scopes than this with one layer each say nothing of blocks, and structure does.
MOST_UNITS = 16
# In a tree this deep the author wrote a class for each scope, even of one layer.
DEEP_TREE = 5
_KEPT_STOCK_NAMES = ("dense", "layer_norm")


def authors_modules(body: Body) -> list[str]:
    """The outermost scopes that hold several layers, if there are several scopes."""
    paths = authored_paths(body.steps, {})
    layers = [path for member, path in paths.items() if member.is_major]
    scopes = Counter(path[:n] for path in layers for n in range(1, len(path)))
    large = [
        scope
        for scope, count in scopes.items()
        if count > 1 and attribute_name(scope[-1])
    ]
    names = (".".join(map(attribute_name, scope)) for scope in sorted(large, key=len))
    return list(names) if large[1:] else []


def group_as_authored(body: Body, attributes: Attributes) -> None:
    collapse_stateful_layers(body)
    paths = authored_paths(body.steps, attributes)
    grouper = _Grouper(body, max(map(len, paths.values()), default=0) >= DEEP_TREE)
    grouper.carve_all(body, paths, 0)
    merger = Merger()
    # A module can be compared with others once all those inside it have been.
    for _, level in sorted(grouper.levels.items()):
        for module in level:
            grouper.finish(module, merger)
        adopt_twins([module.body for module in level])
        even_out_results(
            {m.body: grouper.calls[m.body] for m in level if m.body is not body}
        )
    collapse_units(body.family)
    _unwrap_root(body)


def _unwrap_root(root: Body) -> None:
    """A network that only calls one module is that module."""
    family = family_of(root.steps[0]) if len(root.steps) == 2 else None
    if family and family.kind == "scope" and not family.bodies[1:]:
        dissolve(root.family, {family})


@dataclass
class _Module:
    body: Body
    leaves: Paths  # its layers and tensors
    blocks: Paths


class _Grouper:
    def __init__(self, root: Body, is_deep: bool) -> None:
        self.scopes, self.is_deep = scopes_of_steps(root.steps), is_deep
        self.arithmetic = Arithmetic(self.scopes)
        self.levels: dict[int, list[_Module]] = defaultdict(list)  # by height
        self.heights: dict[Body, int] = {}
        self.calls: dict[Body, list[Step]] = defaultdict(list)

    def carve_all(self, body: Body, paths: Paths, depth: int) -> None:
        """`paths` are relative to the body, which is `depth` scopes into its nodes' names."""
        module = _Module(body, *self._carve(body, paths, depth))
        for prefix, steps in self.arithmetic.large_scopes(body.steps, depth):
            if block := Carver(body, self.scopes, depth).carve_arithmetic(
                prefix, steps
            ):
                module.blocks[block] = path = (_abbreviated(unnumbered(prefix[-1])),)
                self._fill(block, len(prefix), body, path, {})
        for step in body.steps:
            if step.member in module.blocks and step.member.block:
                self.calls[step.member.block].append(step)
        inner = (self.heights[m.block] for m in module.blocks if m.block)
        self.heights[body] = 1 + max(inner, default=0)
        self.levels[self.heights[body]].append(module)

    def finish(self, module: _Module, merger: Merger) -> None:
        """Group what the author left ungrouped, name the layers, and make the lists."""
        body, leaves, blocks = module.body, module.leaves, module.blocks
        unwrap_branches(body, blocks.keys())
        merger.merge_inside(body.family)
        for member, path in leaves.items():
            member.scope = path
        direct = [step for step in body.steps if step.member not in blocks]
        if body.family.kind == "root" or majors(direct) > SMALL_CLASS + 2:
            group_by_structure(body, blocks.keys() - self._mere_layers(blocks), True)
        for member in leaves.keys() & {
            step.member for step in body.steps if step.member
        }:
            member.given = self._leaf_name(member, body)
        _drop_the_blocks_number(body, list(leaves))
        _tell_apart_by_role(list(leaves))
        name_by_purpose(body)
        named = (leaves | blocks).items()
        collapse_series(
            body, {m for m, path in named if m.given and is_indexed(path[-1])}
        )
        merger.merge_inside(body.family)
        is_unit = len(leaves) > 1 and all(m.layer and not m.given for m in leaves)
        is_unit &= (
            len(body.arguments)
            == len(body.steps[-1].operands)
            == majors(body.steps)
            == 1
        )
        if is_unit and body.family.kind == "scope" and not blocks:
            body.family.kind = "run"

    def _mere_layers(self, blocks: Paths) -> set[Member]:
        """Attention that recurs in a flat model is part of a block that has no scope."""
        bodies = {member: member.block for member in blocks if member.block}
        return {
            member
            for member, body in bodies.items()
            if len(body.family.bodies) > 1
            and self.heights[body] == 1
            and sum(other.family is body.family for other in bodies.values()) > 1
            and any(isinstance(step.op, Attention) for step in body.steps)
            and not any(map(is_sum, body.steps))
        }

    def _carve(self, body: Body, paths: Paths, depth: int) -> tuple[Paths, Paths]:
        """The members that stay in the body, and the new blocks, with their paths."""
        leaves: Paths = {}
        blocks: Paths = {}
        # Each holds the scopes that could not be modules, and the paths from there on.
        pending: list[tuple[Words, Paths]] = [((), paths)]
        for around, rest in pending:
            children: dict[str, Paths] = defaultdict(dict)
            for member, path in rest.items():
                children[path[0]][member] = path[1:]
            units = {
                s
                for s, inner in children.items()
                if sum(m.is_major for m in inner) == 1
            }
            plain = (
                units
                if len(units) > MOST_UNITS and not any(map(is_indexed, units))
                else ()
            )
            for scope, inner in children.items():
                carved = None
                is_open = len(children) <= MOST_SCOPES and scope not in plain
                if is_open and self._is_module(scope, inner):
                    carved = Carver(body, self.scopes, depth).carve(scope, set(inner))
                if carved:
                    blocks[carved[0]] = (*around, scope)
                    leaves |= self._fill(*carved, body, (*around, scope), inner)
                    continue
                leaves |= {m: (*around, scope) for m, path in inner.items() if not path}
                deeper = {member: path for member, path in inner.items() if path}
                pending += [((*around, scope), deeper)] * bool(deeper)
        return leaves, blocks

    def _is_module(self, scope: str, inner: Paths) -> bool:
        if not attribute_name(scope):
            return False
        (member, path), *others = inner.items()
        if others or not (path and member.layer):
            return bool(others)
        is_named = attribute_name(path[-1]) or snake_case(path[-1]) in _KEPT_STOCK_NAMES
        return (
            bool(is_named) and path != (scope,) and (self.is_deep or is_indexed(scope))
        )

    def _fill(
        self, block: Member, depth: int, parent: Body, path: Words, inner: Paths
    ) -> Paths:
        """Name a new block and group its steps. Gives the members that stayed outside."""
        assert block.block is not None
        moved = {step.member for step in block.block.steps}
        own = {
            member: rest or ("",) for member, rest in inner.items() if member in moved
        }
        own, wrappers = without_wrappers(own)
        block.given = shortened(snake_case("_".join(map(attribute_name, path))))
        block.block.scopes = (*parent.scopes, block.given)
        block.block.wrappers = tuple(map(attribute_name, wrappers))
        self.carve_all(block.block, own, depth)
        return {m: (*path, *rest)[-1:] for m, rest in inner.items() if m not in moved}

    def _leaf_name(self, member: Member, body: Body) -> str:
        last = member.scope[-1]
        words = list(dict.fromkeys(filter(None, map(attribute_name, member.scope))))
        is_letter = (
            len(last) == 1 and last.lower() not in "wb"
        )  # as `q`, `k` and `v` are
        is_kept = (
            is_letter
            or last == "layer_norm"
            or (self.is_deep and snake_case(last) in _KEPT_STOCK_NAMES)
        )
        if body.scopes and is_kept:
            words.append(snake_case(last))
        elif (
            words
            and not attribute_name(last)
            and member.role in ("bn", "norm", "prelu")
        ):
            words.append(member.role)
        # `output/output_conv` and `decode/decoder` need only their second part.
        words = [a for a, b in zip(words, [*words[1:], ""]) if not b.startswith(a)]
        # A cell that could be no module leaves its name on each of its layers.
        words = [w for w in words[:-1] if not w.endswith("_cell")] + words[-1:]
        if words and words[-1].endswith("_cell") and member.role == "cell":
            words[-1] = "cell"
        return shortened(snake_case("_".join(words))) if words else ""


def _abbreviated(scope: str) -> str:
    return re.sub(r"(?i)non_?max(imum)?_?suppression", "Nms", scope)


def _drop_the_blocks_number(body: Body, leaves: list[Member]) -> None:
    """In `up_3`, layers such as `conv1_4` and `bn1_4` all end in the block's own count."""
    named = [member for member in leaves if member.given]
    endings = {member.given.rpartition("_")[2] for member in named}
    is_numbered = bool(body.scopes) and numbering(body.scopes[-1])[1] is not None
    if is_numbered and named[1:] and len(endings) == 1 and endings.pop().isdigit():
        for member in named:
            member.given = member.given.rpartition("_")[0]


def _tell_apart_by_role(leaves: list[Member]) -> None:
    """A scope that is no module gives its cell and its dense layer the same name."""
    layers = [member for member in leaves if member.given and member.layer]
    roles = Counter(given for given, _ in {(m.given, m.role) for m in layers})
    for member in (member for member in layers if roles[member.given] > 1):
        member.given += f"_{member.role}"
