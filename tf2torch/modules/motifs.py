"""Find runs of steps that recur."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from tf2torch.ir.graph import Value
from tf2torch.modules.blocks import (
    Span,
    collapse,
    family_of,
    is_activation,
    is_worth_a_class,
    last_uses,
    line_count,
    token,
)
from tf2torch.modules.steps import Family, Step

MOST_INPUTS = 3
MOST_OUTPUTS = 2
MOST_ROUNDS = 8
LONGEST_LEAD = 4  # steps before a run's first layer


@dataclass
class Motif:
    steps: list[Step]  # of its first occurrence
    ports: int  # inputs and outputs
    spans: dict[Family, list[Span]] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return sum(map(len, self.spans.values()))

    @property
    def merit(self) -> tuple[float, bool]:
        """The lines that it saves, less a price for each further argument or result."""
        first = self.steps[0].member
        saving = self.count * (line_count(self.steps) - 1 - 1.5 * (self.ports - 2))
        return saving - line_count(self.steps), bool(
            first and (first.is_major or first.block)
        )

    @property
    def inner_uses(self) -> Counter[Family]:
        """How many printed calls of each family its occurrences hold."""
        return Counter(
            [family for family in map(family_of, self.steps) if family] * self.count
        )


@dataclass(frozen=True)
class Search:
    kind: str  # of the families that it makes
    longest: int
    most_majors: int  # not counting those inside blocks
    accepts: Callable[[Motif], bool]
    must_pay: bool = True  # whether it takes only motifs that shorten the file

    def takes(self, motif: Motif) -> bool:
        pays = not self.must_pay or is_worth_a_class(motif.steps, motif.count)
        return motif.count > 1 and pays and self.accepts(motif)


def collapse_motifs(
    parents: Sequence[Family], pinned: set[Step], search: Search
) -> None:
    for _ in range(MOST_ROUNDS):
        census = _Census(pinned, search)
        for parent in parents:
            census.count(parent)
        if not (found := list(filter(search.takes, census.motifs.values()))):
            return
        best, family = max(found, key=lambda motif: motif.merit), Family(search.kind)
        for parent, spans in best.spans.items():
            collapse(parent, spans, [family] * len(spans))


class _Census:
    """Counts each run that could be a block. Runs that are wired alike are one motif."""

    def __init__(self, pinned: set[Step], search: Search) -> None:
        self.pinned, self.search = pinned, search
        self.motifs: dict[Hashable, Motif] = {}
        self._ids: dict[Hashable, int] = {}

    def _id(self, description: Hashable) -> int:
        return self._ids.setdefault(description, len(self._ids))

    def count(self, parent: Family) -> None:
        self.steps = steps = parent.bodies[0].steps
        self.last_use = last_uses(steps)
        self.tokens = [self._id(token(step)) for step in steps]
        self.conditional = {v for s in steps if s.conditional for v in s.results}
        for start, step in enumerate(steps):
            leads_to_layer = any(
                s.member for s in steps[start : start + LONGEST_LEAD + 1]
            )
            # An activation belongs to the layer before it.
            if leads_to_layer and not is_activation(step):
                for stop, key, ports in self._runs_from(start):
                    if key not in self.motifs:
                        self.motifs[key] = Motif(steps[start:stop], ports)
                    spans = self.motifs[key].spans.setdefault(parent, [])
                    if not spans or spans[-1][1] <= start:
                        spans.append((start, stop))

    def _runs_from(self, start: int) -> Iterator[tuple[int, Hashable, int]]:
        """For each: where it stops, its wiring, and its number of inputs and outputs."""
        numbers: dict[Value, int] = {}
        live: list[Value] = []  # the results that are read after the run
        inputs, majors, wiring = 0, 0, -1
        longest = self.steps[
            start : min(start + self.search.longest, len(self.steps) - 1)
        ]
        for stop, step in enumerate(longest, start + 1):
            fresh = {value for value in step.operands if value not in numbers}
            inputs += len(fresh)
            majors += bool(step.member and step.member.is_major)
            is_fixed = step in self.pinned or (
                step.member and step.member.role == "shortcut"
            )
            is_too_large = inputs > MOST_INPUTS or majors > self.search.most_majors
            if is_fixed or is_too_large or fresh & self.conditional:
                return
            operands = tuple(numbers.setdefault(v, len(numbers)) for v in step.operands)
            wiring = self._id((wiring, self.tokens[stop - 1], operands))
            numbers.update({v: len(numbers) + i for i, v in enumerate(step.results)})
            live = [
                v for v in (*live, *step.results) if self.last_use.get(v, 0) >= stop
            ]
            fits = stop > start + 1 and inputs and 0 < len(live) <= MOST_OUTPUTS
            fits = fits and self.conditional.isdisjoint(live)
            if fits and not _is_part_of_a_run(self.tokens, start, stop):
                yield stop, (wiring, *map(numbers.get, live)), inputs + len(live)


def _is_part_of_a_run(tokens: Sequence[int], start: int, stop: int) -> bool:
    """Whether it begins by repeating a shorter run, and leaves out some of the repeats."""
    window = tokens[start:stop]
    for period in range(1, len(window) // 2 + 1):
        unit = window[:period]
        if window[period] == window[0] and window[period : 2 * period] == unit:
            if tokens[max(start - period, 0) : start] == unit:
                return True
            if window[period:] == window[:-period]:
                return (
                    bool(len(window) % period) or tokens[stop : stop + period] == unit
                )
    return False
