"""The layer graph as printed expressions, and the modules that hold them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Layer, Op
from tf2torch.ir.symbols import Setting
from tf2torch.ir.weights import Weight

# Code holds tokens until names are chosen. A model's own strings are printed in ASCII,
# so they cannot hold one.
MARK = "\u01c2"
MEMBER, DEVICE, FLOAT = (f"{MARK}{name}" for name in ("member", "device", "float"))
_MINOR_ROLES = frozenset(
    {
        "bn",
        "norm",
        "dropout",
        "pool",
        "act",
        "prelu",
        "pad",
        "flatten",
        "shortcut",
        "lrn",
        "upsample",
    }
)
OPERAND = re.compile(rf"{MARK}(\d+)")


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
    name: str = ""

    @property
    def is_major(self) -> bool:
        """Whether it is a layer that does more than adjust another's result."""
        return self.layer is not None and self.layer.role not in _MINOR_ROLES


@dataclass(eq=False)
class Step:
    """One node in print. Its code speaks of `operands` by their positions."""

    op: Op | None  # None for the call of a block
    parts: list[str]  # one expression; or those of an `if`, a loop or a `return`
    operands: list[Value]
    results: list[Value]
    member: Member | None = None
    node: Node | None = None
    loops: frozenset[Node] = frozenset()  # the LoopStarts that it depends on
    conditional: bool = False  # whether only some calls run it

    def reads(self, part: str) -> list[Value]:
        return [self.operands[int(index)] for index in OPERAND.findall(part)]


@dataclass(frozen=True)
class Repeat(Op):
    """A step that passes its first part through each block of a list, with the others."""


@dataclass(eq=False)
class Family:
    """The instances of one class or container. The first is the one that is printed."""

    # "root"; a "sequence" or a "list"; or a class: a "region", "run", "tower" and so on.
    kind: str
    bodies: list[Body] = field(default_factory=list)
    name: str = ""
    suffix: tuple[
        str, ...
    ] = ()  # the words that end the author's name for each instance
    is_anonymous: bool = (
        False  # whether the author's names fail to tell instances apart
    )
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
    settings: list[Setting] = field(default_factory=list)  # the root's own arguments
    initialisation: list[str] = field(default_factory=list)  # of `reset_parameters`
    setup: list[str] = field(default_factory=list)  # ends the root's constructor
