"""The layer graph as printed expressions, and the modules that hold them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Layer, Op
from tf2torch.ir.weights import Weight

# Code holds tokens until names are chosen. A model's own strings are printed in ASCII,
# so they cannot hold one.
MARK = "\u01c2"
MEMBER, DEVICE, FLOAT = (f"{MARK}{name}" for name in ("member", "device", "float"))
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
    name: str = ""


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

    def reads(self, part: str) -> list[Value]:
        return [self.operands[int(index)] for index in OPERAND.findall(part)]


@dataclass(eq=False)
class Body:
    """What one module computes."""

    arguments: list[Value]
    steps: list[Step]  # each after those that it reads; the last returns
    kind: str = "nn.Module"  # or the container or class that it is an instance of
    members: list[Member] = field(default_factory=list)
