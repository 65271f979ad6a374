"""The layer graph as steps, and the modules that hold them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Layer, Op
from tf2torch.ir.symbols import Expr, Setting, Shape
from tf2torch.ir.weights import Weight
from tf2torch.modules.outlines import Margins

_MINOR_ROLES = {"bn", "norm", "lrn", "dropout", "act", "prelu", "shortcut"}
_MINOR_ROLES |= {"pool", "pad", "flatten", "upsample", "quantizer"}


@dataclass(eq=False)
class Slot:
    """In an outline, the operand at this position. Make one with `slot`."""

    position: int


slot = functools.cache(Slot)


def slots(count: int) -> tuple[Slot, ...]:
    return tuple(map(slot, range(count)))


CALL = slots(1)  # the outline of a member's call on one tensor


@dataclass(eq=False)
class Member:
    """An attribute of a module: a layer, a tensor or a block of other members."""

    role: str  # its name where the author gave none
    scope: tuple[str, ...]  # the author's name for it, cut at the slashes
    layer: Layer | None = None
    tensor: Weight | None = None
    block: Body | None = None
    is_state: bool = False
    remembers: bool = False  # whether it is state that the inputs change
    is_keyed: bool = False  # whether even a small constant is in the state_dict
    name: str = ""
    given: str = ""  # the name that the author gave it within its module
    holder: Member | None = None  # the list that it is an item of, if called by index
    tied_to: Member | None = None  # the layer that stores it. Its name is then the key.

    @property
    def is_major(self) -> bool:
        """Whether it is a layer that does more than adjust another's result."""
        return self.layer is not None and self.layer.role not in _MINOR_ROLES


@dataclass(eq=False)
class Step:
    """One node, or the call of a block."""

    op: Op | None  # None for the call of a block
    outline: tuple[Any, ...]  # as in outlines.py, with a Slot for each value
    operands: list[Value]
    results: list[Value]
    member: Member | None = None
    node: Node | None = None
    loops: frozenset[Node] = frozenset()  # the LoopStarts that it depends on
    conditional: bool = False  # whether only some calls run it
    # The node's own value for each operand, which grouping may have replaced since.
    originals: tuple[Value, ...] = ()
    size_sources: dict[Expr, Value | None] = field(default_factory=dict)
    settings: frozenset[Setting] = frozenset()  # the root's arguments that it reads

    @property
    def margins(self) -> Shape | None:
        """Its amounts of padding, where they may differ between a class's instances."""
        return next((m.amounts for m in self.outline if isinstance(m, Margins)), None)

    @property
    def is_call(self) -> bool:
        """Whether it is its member's call on one tensor, and no more."""
        return self.outline == CALL and self.member is not None and bool(self.results)


@dataclass(frozen=True)
class Repeat(Op):
    """A step that passes its first operand through each block of a list, with the others."""


@dataclass(eq=False)
class Family:
    """The instances of one class or container. The first is the one that is printed."""

    # "root"; a "sequence" or a "list"; or a class: a "scope", "region", "run", "tower" and so on.
    kind: str
    bodies: list[Body] = field(default_factory=list)
    name: str = ""
    suffix: tuple[str, ...] = ()  # the words that end each instance's authored name
    is_anonymous: bool = False  # whether the author named all its instances alike
    is_settled: bool = False  # whether grouping has done with it
    skip_is_optional: bool = False  # whether some instances lack its closing addition

    @property
    def is_class(self) -> bool:
        return self.kind not in ("root", "sequence", "list")


@dataclass(eq=False)
class Body:
    """What one module computes."""

    arguments: list[Value]
    steps: list[Step]  # each after those that it reads; the last returns
    family: Family = field(default_factory=lambda: Family("root"))
    members: list[Member] = field(default_factory=list)
    is_authored: bool = False  # whether the root is in that style
    scopes: tuple[
        str, ...
    ] = ()  # the author's names, from the root's member to its own
    wrappers: tuple[str, ...] = ()  # those of the scopes inside it that hold all of it
    settings: list[Setting] = field(default_factory=list)  # the root's own arguments
    initialisation: list[str] = field(default_factory=list)  # of `reset_parameters`
    setup: list[str] = field(default_factory=list)  # ends the root's constructor
    # Further methods of the root, each with the positions of the results that it gives.
    partial_forwards: dict[str, list[int]] = field(default_factory=dict)


def flat_steps(body: Body) -> Iterator[Step]:
    """The steps in the order that they run, with each block's in place of its call."""
    for step in body.steps:
        if step.member and step.member.block:
            yield from flat_steps(step.member.block)
        elif step.node is not None:
            yield step
