"""Match tensors of a Keras model's inference trace with those of its training trace."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, ancestors, output_dtypes
from tf2torch.tfgraph.traits import FEEDERS, MEASURES, VARIABLES
from tf2torch.tfgraph.walks import original


class Trace:
    """The nodes that one call of the model runs."""

    def __init__(self, nodes: Nodes, results: Iterable[Tensor]) -> None:
        self.nodes, self.results = nodes, list(results)
        self.names = ancestors(nodes, [t.node for t in self.results], controls=False)

    def leaving(self, scope: str) -> list[Tensor]:
        """The tensors that the nodes under `scope` hand to the rest of the model."""
        outside = (
            node
            for name, node in self.nodes.items()
            if name in self.names and not name.startswith(scope)
        )
        read = (t for node in outside if node.op not in MEASURES for t in node.inputs)
        tensors = (t for t in (*read, *self.results) if t.node.startswith(scope))
        return list(dict.fromkeys(tensors))

    def twin_of(self, tensor: Tensor, other: Trace) -> Tensor | None:
        """The tensor of this trace that stands where `tensor` does in the other."""
        if tensor.node in self.names or self.nodes[tensor.node].op in FEEDERS:
            return tensor
        if tensor in other.results:
            return self.results[other.results.index(tensor)]
        # Within a layer the traces may differ, but each layer's result has its twin.
        scope = tensor.node.rpartition("/")[0]
        while scope:
            theirs, ours = other.leaving(scope + "/"), self.leaving(scope + "/")
            if len(theirs) == len(ours) == 1 and self._same(theirs[0], tensor):
                return ours[0]
            scope = scope.rpartition("/")[0] if not ours else ""
        wanted = _as_traced(self.nodes[tensor.node])
        alike = [n for n in self.names if _as_traced(self.nodes[n]) == wanted]
        if len(alike) == 1 and self._weights(alike) >= self._weights([tensor.node]):
            return Tensor(alike[0], tensor.port)
        source = original(self.nodes, tensor)
        return None if source == tensor else self.twin_of(source, other)

    def _same(self, a: Tensor, b: Tensor) -> bool:
        return original(self.nodes, a) == original(self.nodes, b)

    def _weights(self, names: Collection[str]) -> set[str]:
        """The variables behind the nodes, less moving statistics, which modes may skip."""
        behind = ancestors(self.nodes, names, controls=False)
        return {n for n in behind if self.nodes[n].op in VARIABLES and n in self.names}


def _as_traced(node: TfNode) -> tuple[str, str, str, list[str] | None]:
    """What a node was before inlining numbered it to tell the two traces apart."""
    leaf = node.name_in_file.rpartition(":")[2].rpartition("/")[2]
    return node.name.rpartition("/")[0], leaf, node.op, output_dtypes(node)


def training_twins(
    nodes: Nodes,
    inference: Iterable[Tensor],
    training: Iterable[Tensor],
    tensors: Iterable[Tensor],
) -> dict[Tensor, Tensor] | None:
    """The twin of each tensor, given both traces' results. None if one has no twin."""
    ours, theirs = Trace(nodes, training), Trace(nodes, inference)
    twins = {tensor: ours.twin_of(tensor, theirs) for tensor in tensors}
    found = {tensor: twin for tensor, twin in twins.items() if twin}
    return found if len(found) == len(twins) else None
