"""What depends on what, in the part of a graph that computes results from data."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Collection, Iterable

from tf2torch.tfgraph.gradients import differentiated, gradient_nodes
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, consumers
from tf2torch.tfgraph.traits import FEEDERS, MEASURES, writes_variable
from tf2torch.tfgraph.walks import forward_order

_RECORDS = re.compile("^Save|Summary")


class Reach:
    def __init__(
        self,
        nodes: Nodes,
        given: Collection[Tensor],
        implied: Collection[Tensor],
        modes: Collection[Tensor],
    ) -> None:
        """Data enters at feeders, `given` and `implied`. `modes` are fed, but no data."""
        self.nodes, self.users, self.given = nodes, consumers(nodes), set(given)
        self.position = {name: index for index, name in enumerate(nodes)}
        self.gradients = gradient_nodes(nodes.values())
        self.differentiated = differentiated(nodes, self.gradients)
        machinery = (
            name
            for name, node in nodes.items()
            if name in self.gradients
            or writes_variable(node.op)
            or _RECORDS.search(node.op)
        )
        # Gradients, updates, savers and summaries, with all that follows from them.
        self.aside = self.downstream(machinery, aside=True)
        self.order = [n for n in forward_order(nodes) if n.name not in self.aside]
        read = {tensor for node in nodes.values() for tensor in node.inputs}
        fed = {t for t in read if nodes[t.node].op in FEEDERS and t not in modes}
        self.sources = {*fed, *given, *implied}
        self._sources_in_order = sorted(self.sources)
        self.data = self.fed_by(self.sources, MEASURES)

    def downstream(
        self, names: Iterable[str], stop: Collection[str] = (), aside: bool = False
    ) -> set[str]:
        """The nodes and all that read them, short of the ops `stop` and of any queue."""
        found: set[str] = set()
        pending = [self.nodes[name] for name in names]
        while pending:
            node = pending.pop()
            if node.name in found or node.op in stop or node.op in FEEDERS:
                continue
            if aside or node.name not in self.aside:
                found.add(node.name)
                pending += self.users[node.name]
        return found

    def fed_by(self, tensors: Iterable[Tensor], stop: Collection[str] = ()) -> set[str]:
        readers = (u.name for t in tensors for u in self.users[t.node] if t in u.inputs)
        return self.downstream(readers, stop)

    def upstream(
        self, names: Iterable[str], ends: Callable[[TfNode], bool] = lambda node: False
    ) -> set[str]:
        """The nodes and all that they read, as far as the sources and where `ends` holds."""
        found, pending = set[str](), list(names)
        while pending:
            node = self.nodes[pending.pop()]
            if node.name not in found:
                found.add(node.name)
                if not (ends(node) or node.op in FEEDERS):
                    pending += [t.node for t in node.inputs if t not in self.sources]
        return found

    def behind(self, own: Callable[[TfNode], int]) -> dict[str, int]:
        """For each node, the union of the sets of bits that it and all before it own."""
        masks = {node.name: own(node) for node in self.order}
        is_settled = False
        while not is_settled:  # a loop's back edges need another round
            is_settled = True
            for node in (node for node in self.order if node.op not in FEEDERS):
                before = mask = masks[node.name]
                for tensor in node.inputs:
                    mask |= 0 if tensor in self.sources else masks.get(tensor.node, 0)
                masks[node.name] = mask
                is_settled &= mask == before
        return masks

    @functools.cached_property
    def _source_masks(self) -> dict[str, int]:
        bits = {tensor: 1 << i for i, tensor in enumerate(self._sources_in_order)}
        return self.behind(lambda node: sum(bits.get(t, 0) for t in set(node.inputs)))

    def sources_of(self, names: Iterable[str]) -> set[Tensor]:
        masks = (self._source_masks.get(name, 0) for name in names)
        digits = reversed(f"{functools.reduce(operator.or_, masks, 0):b}")
        return {t for t, digit in zip(self._sources_in_order, digits) if digit == "1"}
