"""Choose the local variables of one function: `x` and `y`, and names for what lives on."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Mapping

from tf2torch.emit.names import global_names, numbered
from tf2torch.ir.graph import Value

SCRATCH = ("x", "y", "z")


class Variables:
    """`last_use` gives, for each value, the number of the last line that needs it."""

    def __init__(self, last_use: Mapping[Value, int], reserved: Iterable[str]) -> None:
        self.last_use = last_use
        self.reserved = global_names() | set(reserved)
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
