"""Join what training and inference compute, with a select only where they differ."""

from __future__ import annotations

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from tf2torch.ir.check import check_graph
from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.symbols import TRAINING
from tf2torch.ops.control import assuming, select
from tf2torch.ops.reach import reached_in, selects_mode
from tf2torch.patterns.pairing import Pairing, before_dropout, constant_key, renamed


def drop_settled_selects(graph: Graph) -> None:
    """Drop the selects on the mode that only one mode reaches."""
    if not any(map(selects_mode, graph.members)):
        return
    reached = [reached_in(graph, training) for training in (True, False)]
    for node in graph.nodes():
        sides = [node in nodes for nodes in reached]
        if selects_mode(node) and node in graph.members and sum(sides) == 1:
            graph.replace(node.output, node.inputs[sides.index(True)])


def merge_modes(graph: Graph) -> None:
    """Make each inference node do the work of its counterpart in training too."""
    if not any(map(selects_mode, graph.members)):
        return
    drop_settled_selects(graph)
    nodes = graph.nodes()
    in_training, in_eval = reached_in(graph, True), reached_in(graph, False)
    trained = [node for node in nodes if node in in_training and node not in in_eval]
    evaluated = [node for node in nodes if node in in_eval and node not in in_training]
    pairing = Pairing(graph, trained, evaluated, guesses=True)
    if _makes_cycle(nodes, pairing):
        pairing = Pairing(graph, trained, evaluated, guesses=False)
    _Merger(graph, pairing).merge(nodes)
    graph.sweep()
    check_graph(graph)


def _makes_cycle(nodes: Sequence[Node], pairing: Pairing) -> bool:
    """Whether the traces run some of their paired layers in opposite orders."""
    merged = {node: other for node, (other, _) in pairing.pairs.items()}
    sorter: TopologicalSorter[Node] = TopologicalSorter()
    for node in nodes:
        needs = (merged.get(x.node, x.node) for x in node.operands)
        sorter.add(merged.get(node, node), *needs)
    try:
        sorter.prepare()
    except CycleError:
        return True
    return False


class _Merger:
    def __init__(self, graph: Graph, pairing: Pairing) -> None:
        self.graph, self.pairing = graph, pairing
        self.merged = {
            ours: theirs
            for node, (other, _) in pairing.pairs.items()
            for ours, theirs in zip(node.outputs, other.outputs)
        }
        self.selects: dict[tuple[Value, Value], Value] = {}

    def merge(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self._redirect(node)
        for node, (other, op) in self.pairing.pairs.items():
            self.graph.naming, other.op = other.name, op
            joined = list(map(self._joined, node.inputs, other.inputs))
            _rewire(other, joined, other.anchors)
        for node in filter(selects_mode, nodes):
            if node in self.graph.members and (both := _for_both(*node.inputs)):
                self.graph.replace(node.output, both)

    def _redirect(self, node: Node) -> None:
        """Have a node read the merged values, and their sizes."""
        symbols = self.pairing.symbols
        if symbols:
            node.op = renamed(node.op, symbols)
            for value in node.outputs:
                value.shape = renamed(value.shape, symbols)
        inputs = [self.merged.get(x, x) for x in node.inputs]
        anchors = [self.merged.get(x, x) for x in node.anchors]
        if inputs + anchors != node.operands:
            _rewire(node, inputs, anchors)

    def _joined(self, trained: Value, evaluated: Value) -> Value:
        pair = trained, evaluated
        if pair not in self.selects:
            self.selects[pair] = _for_both(*pair) or select(self.graph, TRAINING, *pair)
        return self.selects[pair]


def _for_both(trained: Value, evaluated: Value) -> Value | None:
    """The one of the two that is right in both modes, if either is."""
    if (key := constant_key(trained)) and key == constant_key(evaluated):
        return evaluated
    if trained.is_a("FromNumbers") and trained.node.op == evaluated.node.op:
        return evaluated
    source: Value | None = trained
    while source is not None:
        if evaluated in (source, assuming(source, TRAINING, False)):
            return trained
        source = before_dropout(source)
    return None


def _rewire(node: Node, inputs: list[Value], anchors: list[Value]) -> None:
    """Unlike `Graph.set_inputs`, this erases nothing: other pairs may yet need it."""
    for value in node.operands:
        value.users.pop(node, None)
    node.inputs, node.anchors = inputs, anchors
    for value in node.operands:
        value.users[node] = None
