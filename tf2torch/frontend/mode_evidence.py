"""What a graph's structure says of which value of a switch means training."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterator

from tf2torch.frontend.constants import small_array
from tf2torch.frontend.dropout_sites import DropoutSite, dropout_sites, dropped_share
from tf2torch.ir.dtypes import FLOATS
from tf2torch.tfgraph.conds import Conds, Guard
from tf2torch.tfgraph.nodes import Tensor, TfNode
from tf2torch.tfgraph.traits import (
    ASSIGNMENTS,
    MERGES,
    SELECTS,
    VARIABLES,
    is_random,
)
from tf2torch.tfgraph.walks import is_moving_average, original

_SAME_TRUTH = ("ReadVariableOp", "Squeeze", "Cast", "Reshape")
_SAME_VALUES = ("ReadVariableOp", "ExpandDims", "Squeeze", "Reshape")


class Strength(enum.Enum):
    SURE = "dropout, batch statistics or a moving average"
    LIKELY = "other noise or another assignment, which inference has at times too"
    FAINT = "a frozen batch norm, which training has at times too"


class Evidence:
    """For each switch, the votes that true, rather than false, trains."""

    def __init__(self, conds: Conds, counts_as_flag: set[str]) -> None:
        """`counts_as_flag` are the numbers that may be compared with 0 or 1 as flags."""
        self.nodes, self.conds, self._numeric = conds.nodes, conds, counts_as_flag
        self.votes = {strength: Counter[Tensor]() for strength in Strength}
        self.sites = dropout_sites(self.nodes)
        self._sources: dict[Tensor, tuple[Tensor, bool]] = {}
        for site in self.sites:
            self._vote(conds.guards[site.noise], Strength.SURE, 4)
            self._vote_on_rate(site)
        for node in self.nodes.values():
            for guard, strength, weight in self._shown_by(node):
                self._vote(guard, strength, weight)

    def _vote(self, guard: Guard, strength: Strength, weight: int) -> None:
        for predicate, holds in guard:
            if predicate not in self._sources:
                self._sources[predicate] = self._source(predicate)
            source, negated = self._sources[predicate]
            self.votes[strength][source] += weight if holds != negated else -weight

    def _vote_on_rate(self, site: DropoutSite) -> None:
        """A switch may reach a rate through arithmetic, as in `1 - 0.5 * cast(flag)`."""
        for feed in site.feeds:
            is_number = self.nodes[feed].attrs.get("dtype") in FLOATS
            if is_number and feed not in self._numeric:
                continue
            on, off = (dropped_share(self.conds, site, feed, v) for v in (1, 0))
            if on is not None and off is not None and min(on, off) == 0 < on + off < 1:
                self.votes[Strength.SURE][Tensor(feed)] += 4 if on else -4

    def _shown_by(self, node: TfNode) -> Iterator[tuple[Guard, Strength, int]]:
        guard = self.conds.guards[node.name]
        if node.op in MERGES:
            sides = [(self.conds.guard_of(t) - guard, t) for t in node.inputs]
            yield from self._choice_of_statistic(sides)
        elif node.op in SELECTS and len(node.inputs) == 3:
            test, *choices = node.inputs
            guards = (frozenset({(test, holds)}) for holds in (True, False))
            yield from self._choice_of_statistic(list(zip(guards, choices)))
        elif not guard:
            return
        elif node.op.startswith("FusedBatchNorm"):
            trains = node.attrs["is_training"]
            yield (guard, Strength.SURE, 4) if trains else (guard, Strength.FAINT, -4)
        elif node.op in ASSIGNMENTS and is_moving_average(self.nodes, node):
            yield guard, Strength.SURE, 4
        elif node.op in ASSIGNMENTS or is_random(node.op):
            yield guard, Strength.LIKELY, 4

    def _choice_of_statistic(
        self, sides: list[tuple[Guard, Tensor]]
    ) -> Iterator[tuple[Guard, Strength, int]]:
        """The side that takes a stored tensor in place of a computed one is for eval."""
        sources = [
            (guard, self.nodes[original(self.nodes, tensor, _SAME_VALUES).node])
            for guard, tensor in sides
        ]
        stored = [guard for guard, node in sources if _is_stored(node)]
        is_moment = any(n.op == "Mean" or "BatchNorm" in n.op for _, n in sources)
        strength = Strength.SURE if is_moment else Strength.LIKELY
        if len(stored) < len(sides):
            yield from ((guard, strength, -1) for guard in stored)

    def _source(self, predicate: Tensor) -> tuple[Tensor, bool]:
        """The tensor that decides a predicate, and whether it is true when that is false."""
        negated = False
        while True:
            predicate = original(self.nodes, predicate, _SAME_TRUTH)
            node = self.nodes[predicate.node]
            if (negates := self._negates(node)) is None:
                return predicate, negated
            predicate, negated = node.inputs[0], negated != negates

    def _negates(self, node: TfNode) -> bool | None:
        """Whether a node turns its first input's truth around. None if it does more."""
        if node.op == "LogicalNot" and node.inputs:
            return True
        if node.op not in ("Equal", "NotEqual", "LogicalAnd") or len(node.inputs) != 2:
            return None
        other = small_array(self.nodes, node.inputs[1])
        if other is None or other.size != 1 or other.item() not in (0, 1):
            return None
        if node.op == "LogicalAnd":
            return False if other.item() else None
        # An integer that is compared with 0 is as often a counter as a flag.
        compared = original(self.nodes, node.inputs[0]).node
        if node.attrs.get("T") != "bool" and compared not in self._numeric:
            return None
        return bool(other.item()) != (node.op == "Equal")


def _is_stored(node: TfNode) -> bool:
    if node.op == "Const" and (value := node.attrs.get("value")) is not None:
        return node.attrs.get("dtype") in FLOATS and bool(value.tensor_content)
    return node.op in VARIABLES
