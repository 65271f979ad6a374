"""What depends on what, in the part of a graph that computes results from data."""

from __future__ import annotations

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

    def sources_of(self, names: Iterable[str]) -> set[Tensor]:
        read = (t for name in self.upstream(names) for t in self.nodes[name].inputs)
        return self.sources.intersection(read)
