"""Why a rule nearly matched, for TF2TORCH_DEBUG=1."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import TypeVar

from tf2torch.ir.debug import debug
from tf2torch.ir.graph import Value

T = TypeVar("T")
FEWEST_OPS = 3  # that a formula must have matched for its failure to be worth a line


@dataclass
class NearMiss:
    """The furthest that one rule got at one value."""

    progress: float = 0  # the ops that matched; infinite if the whole formula did
    reason: str = ""

    def note(self, progress: float, reason: str) -> None:
        if progress > self.progress:
            self.progress, self.reason = progress, reason

    def report(self, rule: str, root: Value) -> None:
        if self.progress >= FEWEST_OPS:
            debug(f"near miss: {rule} at {root.node.name}: {self.reason}")


def with_last_line(function: Callable[[], T]) -> tuple[T, str]:
    """What a rewrite returns, and the place and the text of the test that led there."""
    place = [("", 0)]

    def watch(frame: FrameType, event: str, _: object) -> None:
        if (
            event == "return"
            and frame.f_back
            and frame.f_back.f_code is function.__code__
        ):
            place[0] = frame.f_code.co_filename, frame.f_lineno

    before = sys.getprofile()
    sys.setprofile(watch)
    try:
        result = function()
    finally:
        sys.setprofile(before)
    file, line = place[0]
    if linecache.getline(file, line).strip() == "return None":
        line -= 1
    return result, f"{Path(file).name}:{line}: {linecache.getline(file, line).strip()}"
