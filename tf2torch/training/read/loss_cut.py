"""Divide what a loss needs between the module and the loss function."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tf2torch.frontend.endpoints import Endpoint, Endpoints
from tf2torch.frontend.lifter import Subject
from tf2torch.tfgraph.nodes import Tensor, TfNode
from tf2torch.tfgraph.traits import (
    ENTERS,
    EXITS,
    FEEDERS,
    MEASURES,
    VARIABLES,
    is_random,
)
from tf2torch.tfgraph.walks import (
    forward_order,
    needed_nodes,
    original,
)

_LAYER_OPS = re.compile(
    r"Conv|Pool|BatchNorm|LRN|LSTM|GRU|Merge|Exit|Tensor(Array|List)"
)
_TOTALS = frozenset({"L2Loss", "Sum", "Mean", "Max", "Min"})


@dataclass(frozen=True)
class GraphLoss:
    tensor: Tensor
    whole: Endpoints  # as if the module returned the loss
    labels: list[Endpoint]
    results: list[Tensor]  # what the loss takes from the module
    variables: set[str]  # the variable nodes that the loss function reads itself


def cut_loss(subject: Subject, whole: Endpoints) -> GraphLoss:
    """The module keeps each layer that sees no label, and the loss function the rest."""
    nodes, own = subject.nodes, subject.endpoints
    inputs = {endpoint.tensor for endpoint in own.inputs}
    labels = [endpoint for endpoint in whole.inputs if endpoint.tensor not in inputs]
    traits = _Traits(subject, whole, {label.tensor for label in labels})
    loss, returned = whole.outputs[0].tensor, [original(nodes, t) for t in own.results]
    results: list[Tensor] = []
    while True:
        roots = [
            tensor.node
            for tensor in (*own.results, *results)
            if tensor not in whole.cut
        ]
        in_module = set(needed_nodes(nodes, roots, whole.cut, controls=False))
        found, reads = traits.frontier(loss, in_module, {*returned, *results})
        if set(found) <= set(results):
            break
        results = found
    variables = {
        read: original(nodes, read, ("ReadVariableOp",)).node for read in reads
    }
    # A variable that only the loss reads still belongs with the module's weights.
    found += [read for read, variable in variables.items() if variable not in in_module]
    return GraphLoss(loss, whole, labels, found, set(variables.values()))


class _Traits:
    """Sets of node names, by what the nodes depend on."""

    def __init__(self, subject: Subject, whole: Endpoints, labels: set[Tensor]) -> None:
        self.nodes, self.guards, self.cut = (
            subject.nodes,
            subject.conds.guards,
            whole.cut,
        )
        inputs = {endpoint.tensor for endpoint in whole.inputs}
        self.labelled: set[str] = set()
        self.learned: set[str] = (
            set()
        )  # on a layer or on chance, so not to be computed twice
        self.layers: set[str] = set()
        self.depth: dict[str, int] = {}  # of loops
        data: set[str] = set()
        weights: set[str] = set()
        for node in forward_order(self.nodes):
            name, read = node.name, set(node.inputs)
            sources = {tensor.node for tensor in read - self.cut}
            depth = max((self.depth.get(source, 0) for source in sources), default=0)
            self.depth[name] = depth + (node.op in ENTERS) - (node.op in EXITS)
            if read & labels or sources & self.labelled:
                self.labelled.add(name)
            if read & inputs or sources & data:
                data.add(name)
            elif node.op in VARIABLES or (sources & weights and node.op not in _TOTALS):
                weights.add(name)
            weighted = name in data and bool(sources & weights)
            if weighted or sources & self.learned or is_random(node.op):
                self.learned.add(name)
                if weighted or _LAYER_OPS.search(node.op):
                    self.layers.add(name)

    def frontier(
        self, loss: Tensor, in_module: set[str], returned: set[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Walk back from the loss, to the module's tensors and to the reads of variables."""
        results, reads, pending, seen = [], [], [loss], {loss}
        for tensor in pending:
            node = self.nodes[tensor.node]
            if tensor in self.cut or node.op in FEEDERS:
                continue
            if tensor in returned or self._is_the_modules(node, in_module):
                results.append(tensor)
            elif self._reads_variable(node):
                reads.append(tensor)
            else:
                fresh = [t for t in dict.fromkeys(node.inputs) if t not in seen]
                seen.update(fresh)
                pending += fresh
        return results, reads

    def _is_the_modules(self, node: TfNode, in_module: set[str]) -> bool:
        name = node.name
        if (
            name not in self.learned
            or name in self.labelled
            or self.depth[name]
            or self.guards[name]
        ):
            return False
        passes_on = node.op in MEASURES - {
            "ZerosLike",
            "OnesLike",
        } or node.op.startswith("Identity")
        is_size = node.attrs.get("T") in ("int32", "int64")
        return not passes_on and (
            name in self.layers or (name in in_module and not is_size)
        )

    def _reads_variable(self, node: TfNode) -> bool:
        if node.op not in ("Identity", "ReadVariableOp", "Variable", "VariableV2"):
            return False
        source = self.nodes[
            original(self.nodes, Tensor(node.name), ("ReadVariableOp",)).node
        ]
        return source.op in VARIABLES
