"""Choose the local variables of one function: `x` and `y`, and names for what lives on."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Iterable, Mapping

from tf2torch.emit.names import all_global_names
from tf2torch.ir.graph import Value
from tf2torch.modules.names import numbered

SCRATCH = ("x", "y", "z")
BRIEF = 4  # lines over which a reader keeps track of a scratch name


class Locals:
    """`last_use` gives, for each value, the number of the last line that needs it."""

    def __init__(
        self,
        defined_at: Mapping[Value, int],
        last_use: Mapping[Value, int],
        preferred: Mapping[Value, str],
        reserved: Iterable[str],
    ) -> None:
        self.defined_at, self.last_use = defined_at, last_use
        self.preferred = dict(preferred)
        self._lasting = sorted(
            at for v, at in defined_at.items() if last_use.get(v, 0) > at + 1
        )
        self.reserved = all_global_names() | set(reserved)
        self.names: dict[Value, str] = {}
        self.bound: dict[str, Value] = {}  # what each name certainly holds now
        self._busy_until: dict[str, int] = {}
        self._kinds: dict[str, tuple[str, bool]] = {}
        self._numbered: dict[str, list[tuple[int, int]]] = {}

    def bind(self, value: Value, name: str, until: int = 0) -> str:
        self.names[value], self.bound[name] = name, value
        self._kinds[name] = _kind(value)
        self._busy_until[name] = max(self.last_use.get(value, 0), until)
        return name

    def assign(
        self, value: Value, line: int, reads: Iterable[Value], hint: str, alone: bool
    ) -> str:
        """Name the result of a statement that reads these values."""
        wanted = [self.preferred[value]] if value in self.preferred else []
        if wanted == [hint] and len(hint) > 2:
            return self.choose(value, line, wanted, hint)  # `mask2` says more than `y`
        if value.kind == "tensor" and alone and self._is_passing(value):
            read = [self.names.get(other, "") for other in reads]
            wanted += ["x", *(name for name in read if name in SCRATCH), *SCRATCH]
        return self.choose(value, line, wanted, hint)

    def _is_passing(self, value: Value) -> bool:
        """Whether it dies soon, or before any other lasting value is made."""
        line, last = self.defined_at[value], self.last_use.get(value, 0)
        following = bisect.bisect_right(self._lasting, line)
        is_alone = following == len(self._lasting) or self._lasting[following] >= last
        return is_alone or last - line <= BRIEF

    def is_free(self, name: str, value: Value, line: int) -> bool:
        """Whether `name` can take `value` once the reads on this line are done."""
        same_type = self._kinds.get(name, _kind(value)) == _kind(value)
        return (
            same_type
            and self._busy_until.get(name, 0) <= line
            and name not in self.reserved
        )

    def choose(
        self, value: Value, line: int, wanted: Iterable[str], stem: str, until: int = 0
    ) -> str:
        """The first of `wanted` that is free, or else `stem`, with a number if need be."""
        until = max(until, self.last_use.get(value, 0), line + 1)
        for name in (*wanted, stem):
            if self.is_free(name, value, line):
                return self.bind(value, name, until)
        taken = self._numbered.setdefault(stem, [])
        number = len(taken) + 2
        if taken and self.is_free(numbered(stem, taken[0][1]), value, line):
            _, number = heapq.heappop(taken)
        while not self.is_free(numbered(stem, number), value, line):
            number += 1
        heapq.heappush(taken, (until, number))
        return self.bind(value, numbered(stem, number), until)


def _kind(value: Value) -> tuple[str, bool]:
    """One name keeps one type, for type checkers."""
    return value.kind, value.kind == "number" and value.dtype.startswith("int")
