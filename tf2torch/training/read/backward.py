"""Find the backward passes of a graph, and the loss that each one starts from."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from tf2torch.ir.dtypes import FLOATS
from tf2torch.tfgraph.gradients import gradient_nodes
from tf2torch.tfgraph.nodes import (
    Nodes,
    Tensor,
    TfNode,
    ancestors,
    consumers,
    output_dtypes,
)
from tf2torch.tfgraph.traits import FEEDERS, MEASURES
from tf2torch.tfgraph.walks import forward_order

_SEED = re.compile(r"(Fill|grad_ys)(_\d+)*")
_MIRROR = re.compile(r"(.+)_grad(?:_\d+)?/")
_LOSS_WORD = re.compile(r"(?i)loss|cost|objective")
# These may hand their gradient to their operands without adding a node.
_SUMS = ("Add", "AddV2", "AddN", "Sub", "Identity", "ReadVariableOp")
MOST_GUESSES = 32


@dataclass(frozen=True)
class Term:
    """A part of what is minimised: `factor * sum(tensor * weights)`."""

    tensor: Tensor
    weights: Tensor | None = None  # `grad_ys`, which get no gradient themselves
    factor: float = 1.0


@dataclass(frozen=True, eq=False)
class Pass:
    """The nodes of one call of `tf.gradients`, or of a tape."""

    scope: str
    seeds: tuple[str, ...]
    nodes: frozenset[str]


def spread(
    starts: Iterable[str], following: Callable[[str], Iterable[str]]
) -> set[str]:
    """The starts, and all that `following` leads to from them."""
    found = set(starts)
    pending = list(found)
    while pending:
        fresh = set(following(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


class Backward:
    def __init__(self, nodes: Nodes) -> None:
        self.nodes, self.users = nodes, consumers(nodes)
        self.position = {name: index for index, name in enumerate(nodes)}
        self.scopes = gradient_nodes(nodes.values())
        self.passes: dict[str, Pass] = {}  # by node
        for name in filter(self._is_seed, self.scopes):
            self._add_pass(name)
        seeded = {found.scope for found in self.passes.values()}
        for scope in sorted(set(self.scopes.values()) - seeded):
            self._add_unseeded(scope)

    def mirrored(self, name: str) -> str | None:
        """The node that a gradient's node is named after."""
        scope = self.scopes.get(name, name)
        found = _MIRROR.match(name, len(scope))
        # A graph that was imported carries its prefix in front of both.
        outer = (scope[: slash.end()] for slash in re.finditer("/", scope))
        names = (prefix + found[1] for prefix in ("", *outer)) if found else ()
        return next((own for own in names if own in self.nodes), None)

    def terms(
        self, found: Pass, gradients: Mapping[str, Collection[Tensor]]
    ) -> list[Term]:
        """`gradients` are by variable. Empty where the graph does not tell."""
        trained = spread(gradients, self._differentiable_users)
        if not found.seeds:
            return self._unseeded_terms(found, trained, gradients)
        terms = []
        for seed in (self.nodes[name] for name in found.seeds):
            weights = seed.inputs[0] if seed.op == "Identity" else None
            size = self.nodes[seed.inputs[0].node]
            if seed.op == "Fill" and size.op == "Shape":
                terms.append(Term(size.inputs[0]))
            elif (loss := self._named_loss(seed.name, trained, gradients)) or (
                loss := self._last_computed(found, trained, gradients)
            ):
                terms.append(Term(loss, weights))
        return terms if len(terms) == len(found.seeds) else []

    def _is_seed(self, name: str) -> bool:
        is_named = _SEED.fullmatch(name, len(self.scopes[name]))
        return bool(is_named) and self.nodes[name].op in ("Fill", "Identity")

    def _add_pass(self, seed: str) -> None:
        scope = self.scopes[seed]

        def following(name: str) -> list[str]:
            return [
                u.name for u in self.users[name] if self.scopes.get(u.name) == scope
            ]

        reached = spread([seed], following)
        joined = dict.fromkeys(self.passes[n] for n in reached if n in self.passes)
        seeds = sorted({seed, *(s for other in joined for s in other.seeds)})
        whole = frozenset(reached).union(*(other.nodes for other in joined))
        self.passes |= dict.fromkeys(whole, Pass(scope, tuple(seeds), whole))

    def _add_unseeded(self, scope: str) -> None:
        """A tape adds up the parts of a gradient outside its scope."""
        inside = {name for name, own in self.scopes.items() if own == scope}
        for node in self.nodes.values() if scope.endswith("tape/") else ():
            if node.op == "AddN" and any(t.node in inside for t in node.inputs):
                inside.add(node.name)
                self.scopes[node.name] = scope
        self.passes |= dict.fromkeys(inside, Pass(scope, (), frozenset(inside)))

    def _unseeded_terms(
        self, found: Pass, trained: set[str], gradients: Collection[str]
    ) -> list[Term]:
        """Before TensorFlow 1.5, `grad_ys` went straight into the first gradient."""
        inside = sorted(found.nodes, key=self.position.__getitem__)
        if top := next(filter(None, map(self.mirrored, inside)), None):
            own = ancestors(self.nodes, [top])
            read = (
                t for n in inside for t in self.nodes[n].inputs if t.node not in own
            )
            weights = next((t for t in read if t.node not in found.nodes), None)
            if weights and not found.scope.endswith("tape/"):
                return [Term(Tensor(top), weights)]
        loss = self._last_computed(found, trained, gradients)
        return [Term(loss)] if loss else []

    def _differentiable_users(self, name: str) -> Iterable[str]:
        for user in self.users[name]:
            stops = user.op == "StopGradient" or user.op in MEASURES
            dtypes = output_dtypes(user) or ["float32"]
            if not stops and not {*FLOATS, "resource", "variant"}.isdisjoint(dtypes):
                yield user.name

    def _receivers(
        self, seed: str, gradients: Mapping[str, Collection[Tensor]]
    ) -> Counter[str]:
        """The nodes and variables whose gradient has the seed itself as a term."""
        found: Counter[str] = Counter()
        pending = [seed]
        for name in pending:
            found.update(v for v, own in gradients.items() if Tensor(name) in own)
            inside = [user for user in self.users[name] if user.name in self.scopes]
            found.update({n for user in inside if (n := self.mirrored(user.name))})
            for user in inside:
                if user.op == "AddN" and not self.mirrored(user.name):
                    pending += [user.name] * user.inputs.count(Tensor(name))
        return found

    def _named_loss(
        self, seed: str, trained: set[str], gradients: Mapping[str, Collection[Tensor]]
    ) -> Tensor | None:
        """The tensor from which the seed would reach just the nodes that it does reach."""
        copies = self._copies(trained)
        receivers = Counter(
            copies.get(n, n) for n in self._receivers(seed, gradients).elements()
        )
        if trained.isdisjoint(receivers):
            return None
        mirrored = filter(None, map(self.mirrored, self.passes[seed].nodes))
        named = {copies.get(name, name) for name in mirrored}
        reach: dict[str, Counter[str] | None] = {}
        for node in forward_order(self.nodes):
            is_end = node.name in named or node.name in gradients
            reach[node.name] = _reach(node, is_end, trained, receivers, reach)
        alike = [n for n, own in reach.items() if own and set(own) == set(receivers)]
        exact = [name for name in alike if reach[name] == receivers] or alike
        exact.sort(key=self.position.__getitem__)
        exact = [n for n in exact if self.position[n] < self.position[seed]] or exact[
            :1
        ]
        return Tensor(self._best_named(exact)) if exact else None

    def _copies(self, trained: set[str]) -> dict[str, str]:
        """A graph that imported itself numbers its copies, but not inside gradients' names."""
        copies: dict[str, str] = {}
        for name in sorted(
            trained.difference(self.scopes), key=self.position.__getitem__
        ):
            stem = name
            while found := re.fullmatch(r"(.+)_\d+", stem):
                source = self.nodes.get(stem := found[1])
                if source and stem not in trained and source.op == self.nodes[name].op:
                    copies.setdefault(stem, name)
        return copies

    def _best_named(self, names: list[str]) -> str:
        """These differ only by terms that nothing trains. The first has none."""
        called = [n for n in names if _LOSS_WORD.search(n.rpartition("/")[2])]
        sources = {n for n in ancestors(self.nodes, names[:1]) if self._is_fed(n)}
        for name in reversed(called):
            if {n for n in ancestors(self.nodes, [name]) if self._is_fed(n)} == sources:
                return name
        return names[0]

    def _is_fed(self, name: str) -> bool:
        return self.nodes[name].op in FEEDERS

    def _last_computed(
        self, found: Pass, trained: set[str], variables: Collection[str]
    ) -> Tensor | None:
        """Where names tell nothing: the last tensor to need all that the pass reads."""
        read = {t.node for name in found.nodes for t in self.nodes[name].inputs}
        needed = (read & trained).difference(self.scopes).union(variables)
        first = min(map(self.position.__getitem__, found.nodes))
        earlier = [
            n for n in trained if self.position[n] < first and n not in self.scopes
        ]
        for name in sorted(earlier, key=self.position.__getitem__)[:-MOST_GUESSES:-1]:
            if needed <= ancestors(self.nodes, [name], controls=False):
                return Tensor(name)
        return None


def _reach(
    node: TfNode,
    is_end: bool,
    trained: set[str],
    receivers: Counter[str],
    known: Mapping[str, Counter[str] | None],
) -> Counter[str] | None:
    """What would receive a seed put at `node`. None if that cannot be what happened."""
    operands = (
        node.inputs[: 1 if node.op == "Sub" else None] if node.op in _SUMS else []
    )
    parts = [known.get(tensor.node) for tensor in operands]
    if is_end:
        passed = (part for part in parts if part and set(part) <= set(receivers))
        return sum(passed, Counter([node.name]))
    if not operands or None in parts:
        return None if node.name in trained else Counter()
    return sum(filter(None, parts), Counter())
