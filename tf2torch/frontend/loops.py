"""Recover loops from Enter and Exit frames."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tf2torch.frontend.nodes import TfNode
from tf2torch.ir.graph import Value

if TYPE_CHECKING:
    from tf2torch.frontend.lifter import Lifter


class Loops:
    def __init__(self, lifter: Lifter) -> None:
        self.lifter = lifter

    def needs(self, node: TfNode) -> list[str] | None:
        """The nodes to lift before a loop's own node, in place of its inputs."""
        return None

    def lift(self, node: TfNode) -> list[Value] | None:
        """The outputs of a loop's own node. None for any other node."""
        return None

    def step_of(self, node: TfNode) -> Value | None:
        """The step number of the innermost loop that `node` is in."""
        return None
