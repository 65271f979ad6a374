"""Find runs of steps that recur."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from tf2torch.emit.steps import Family, Step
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
    pays: Callable[[Motif], bool] = lambda motif: is_worth_a_class(
        motif.steps, motif.count
    )


def collapse_motifs(
    parents: Sequence[Family], pinned: set[Step], search: Search
) -> None:
    for _ in range(MOST_ROUNDS):
        motifs: dict[Hashable, Motif] = {}
        prefixes: dict[Hashable, int] = {}
        for parent in parents:
            _gather(parent, pinned, search, motifs, prefixes)
        found = [
            m
            for m in motifs.values()
            if m.count > 1 and search.pays(m) and search.accepts(m)
        ]
        if not found:
            return
        best, family = max(found, key=lambda motif: motif.merit), Family(search.kind)
        for parent, spans in best.spans.items():
            collapse(parent, spans, [family] * len(spans))


def _gather(
    parent: Family,
    pinned: set[Step],
    search: Search,
    motifs: dict[Hashable, Motif],
    prefixes: dict[Hashable, int],
) -> None:
    steps = parent.bodies[0].steps
    last_use = last_uses(steps)
    tokens = [prefixes.setdefault(token(step), len(prefixes)) for step in steps]
    conditional = {
        value for step in steps if step.conditional for value in step.results
    }
    with_members = [position for position, step in enumerate(steps) if step.member]
    starts = {
        start for p in with_members for start in range(max(p - LONGEST_LEAD, 0), p + 1)
    }
    for start in sorted(starts):
        if is_activation(steps[start]):  # which belongs to the layer before it
            continue
        numbers: dict[Value, int] = {}
        live: list[Value] = []
        inputs = majors = 0
        prefix = -1
        for position in range(start, min(start + search.longest, len(steps) - 1)):
            step = steps[position]
            fresh = [value for value in step.operands if value not in numbers]
            inputs += len(set(fresh))
            majors += bool(step.member and step.member.is_major)
            is_shortcut = step.member and step.member.role == "shortcut"
            if (
                step in pinned
                or is_shortcut
                or inputs > MOST_INPUTS
                or majors > search.most_majors
            ):
                break
            if not conditional.isdisjoint(fresh):
                break
            operands = tuple(numbers.setdefault(v, len(numbers)) for v in step.operands)
            prefix = prefixes.setdefault(
                (prefix, tokens[position], operands), len(prefixes)
            )
            numbers.update({v: len(numbers) + i for i, v in enumerate(step.results)})
            live = [v for v in (*live, *step.results) if last_use.get(v, 0) > position]
            if position == start or not 0 < len(live) <= MOST_OUTPUTS or not inputs:
                continue
            if conditional.isdisjoint(live) and not _is_part_of_a_run(
                tokens, start, position + 1
            ):
                key = prefix, tuple(numbers[value] for value in live)
                if key not in motifs:
                    motifs[key] = Motif(steps[start : position + 1], inputs + len(live))
                spans = motifs[key].spans.setdefault(parent, [])
                if not spans or spans[-1][1] <= start:
                    spans.append((start, position + 1))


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
