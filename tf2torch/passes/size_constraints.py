"""Which input sizes a graph accepts: samples for verification, and words for people."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Mapping

from tf2torch.ir.graph import Graph, defined_symbols
from tf2torch.ir.symbols import Dim, Expr, Symbol, substitute
from tf2torch.ops.reach import unconditional

LARGEST_TRIED = 1100  # one by one, from the least that leaves every tensor a size
LARGEST_LEAST = 1 << 22
SMALLEST_SAMPLE = 8  # smaller images leave too little for a comparison to see
SMALLEST_SECOND_SAMPLE = 33  # still more than one pixel after five halvings
MOST_CHECKS = 400
Sizes = Mapping[Symbol, int]


class SizeConstraints:
    def __init__(self, graph: Graph) -> None:
        self.symbols = list(
            dict.fromkeys(s for x in graph.inputs for s in defined_symbols(x))
        )
        self.batches = [s for s in self.symbols if s.name.startswith("N")]
        self.others = [s for s in self.symbols if s not in self.batches]
        nodes = graph.nodes()
        certain = filter(unconditional(nodes).__contains__, nodes)
        dims = (dim for node in certain for y in node.outputs for dim in y.shape or ())
        free = set(self.symbols)

        def decidable(number: object) -> bool:
            return isinstance(number, Expr) and number.symbols <= free

        gaps = dict.fromkeys(a - b for a, b in graph.requirements)
        self.zero = [gap for gap in gaps if decidable(gap)][:MOST_CHECKS]
        self.positive = [dim for dim in dict.fromkeys(dims) if decidable(dim)][
            -MOST_CHECKS:
        ]
        self.either_one: list[tuple[Dim, Dim]] = []
        self.too_small = dict.fromkeys(self.others, 0)
        self.samples = self._samples()
        if not self.samples:
            self.too_small = {s: self._largest_too_small(s) for s in self.others}
            self.samples = self._samples() if any(self.too_small.values()) else []
        if not self.samples:
            # Sizes that broadcast are nearly always meant to be equal, so that is tried first.
            self.either_one = [
                (a, b)
                for a, b in graph.requirements
                if (a, b) in graph.broadcasts and decidable(a - b)
            ][:MOST_CHECKS]
            loose = {a - b for a, b in self.either_one}
            self.zero = [gap for gap in self.zero if gap not in loose]
            self.samples = self._samples() if loose else []
        self._accepted: dict[Symbol, list[int]] = {}

    def accepts(self, sizes: Sizes) -> bool:
        try:
            fits = all(substitute(gap, sizes) == 0 for gap in self.zero)
            pairs = (
                {substitute(dim, sizes) for dim in pair} for pair in self.either_one
            )
            fits = fits and all(len(pair - {1}) < 2 for pair in pairs)
            return fits and all(substitute(dim, sizes) > 0 for dim in self.positive)
        except ZeroDivisionError:
            return False

    def _largest_too_small(self, symbol: Symbol) -> int:
        """Networks for sound and genomes can crop thousands of steps from their input."""
        ample = dict.fromkeys(self.symbols, LARGEST_LEAST)

        def leaves_something(size: int) -> bool:
            try:
                sizes = ample | {symbol: size}
                return all(substitute(dim, sizes) > 0 for dim in self.positive)
            except ZeroDivisionError:
                return False

        count = bisect.bisect(range(1, LARGEST_LEAST), False, key=leaves_something)
        return count if count < LARGEST_LEAST - 1 else 0

    def _samples(self) -> list[dict[Symbol, int]]:
        """Two accepted sets of sizes, as unlike each other and as uneven as can be."""
        found: list[dict[Symbol, int]] = []
        least = SMALLEST_SAMPLE
        for batches in ((2, 1, 4, 6, 8, 16), (3, 4, 2, 1, 12, 32)):
            sizes = (
                [*range(least, LARGEST_TRIED), *range(1, least)] if self.others else [0]
            )
            even = (
                dict.fromkeys(self.batches, batch)
                | {symbol: small + size for symbol, small in self.too_small.items()}
                for batch, size in itertools.product(batches, sizes)
            )
            sample = next(filter(self.accepts, even), None)
            if sample is None:
                break
            for previous, symbol in itertools.pairwise(self.others):
                start = self._spare(sample, previous) + 1
                larger = (
                    sample | {symbol: self.too_small[symbol] + size}
                    for size in range(start, 2 * start + 8)
                )
                sample = next(filter(self.accepts, larger), sample)
            least = max((self._spare(sample, s) for s in self.others), default=0) + 2
            least = max(least, SMALLEST_SECOND_SAMPLE if len(self.others) <= 2 else 0)
            found += [sample] if sample not in found else []
        return found

    def _spare(self, sizes: Sizes, symbol: Symbol) -> int:
        return sizes[symbol] - self.too_small.get(symbol, 0)

    def sentences(self) -> list[str]:
        if not self.samples:
            return []
        if self.others[1:] and all(len(self.accepted(s)) == 1 for s in self.others):
            # Each is fixed by the others, as where the graph reshapes them to one size.
            sizes = " and ".join(
                f"{s.name} = {self.samples[0][s]}" for s in self.others
            )
            return [f"The sizes must fit the layers, as {sizes} do."]
        by_rule: dict[str, list[str]] = {}
        for symbol in self.others:
            if rule := self._rule(symbol):
                by_rule.setdefault(rule, []).append(symbol.name)
        return [
            f"{' and '.join(names)} must {'each ' * (len(names) > 1)}be {rule}."
            for rule, names in by_rule.items()
        ]

    def _limit(self, symbol: Symbol) -> int:
        return self.samples[0][symbol] + self._spare(self.samples[0], symbol) + 34

    def accepted(self, symbol: Symbol) -> list[int]:
        """The smallest values of one size that fit, with the others as in the first sample."""
        if symbol not in self._accepted:
            sizes = range(self.too_small.get(symbol, 0) + 1, self._limit(symbol))
            sample = self.samples[0]
            self._accepted[symbol] = [
                n for n in sizes if self.accepts(sample | {symbol: n})
            ]
        return self._accepted[symbol]

    def _rule(self, symbol: Symbol) -> str | None:
        limit, valid = self._limit(symbol), self.accepted(symbol)
        step = valid[1] - valid[0] if len(valid) > 1 else 0
        if not step or valid != list(range(valid[0], limit, step)):
            listed = ", ".join(map(str, valid[:6]))
            return f"a size that the layers fit, such as {listed}"
        least = "" if valid[0] <= step else f"at least {valid[0]}"
        if step == 1:
            return least or None
        remainder = f" plus {valid[0] % step}" if valid[0] % step else ""
        return f"a multiple of {step}{remainder}{least and ', and '}{least}"
