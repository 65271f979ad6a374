"""Fold a lifted loss into PyTorch's own functions, and print it."""

from __future__ import annotations

from collections.abc import Sequence

from tf2torch.ir.graph import Graph
from tf2torch.ir.op import Order
from tf2torch.ops.reductions import reduce
from tf2torch.passes.layout import lay_out
from tf2torch.passes.weights import fold_constants
from tf2torch.patterns.matcher import apply_rules
from tf2torch.patterns.stages import fold_patterns
from tf2torch.training.read.loss_patterns import STAGES, Loss
from tf2torch.training.read.penalties import Penalty, fold_penalties
from tf2torch.training.write.functions import graph_lines
from tf2torch.training.write.parameters import Parameters


def simplify_loss(graph: Graph, parameters: Parameters) -> None:
    """A loss that is no scalar is summed, as its gradients are."""
    (total,) = graph.outputs
    summed = reduce("sum", total, range(len(total.shape or ())))
    graph.set_inputs(graph.result, [summed])
    fold_patterns(graph, has_switch=False)
    for rules in STAGES:
        apply_rules(graph, rules)
    fold_penalties(graph, parameters)
    fold_constants(graph)


def loss_lines(
    graph: Graph, orders: Sequence[Order], names: Sequence[str], parameters: Parameters
) -> list[str]:
    """`orders` says how each input is held, and `names` what it is called."""
    lay_out(graph, list(orders), [None])
    terms = {}
    for node in graph.nodes():
        if isinstance(node.op, Loss):
            is_entropy = "entropy" in node.op.function
            terms[node.output] = "entropy" if is_entropy else "error"
        elif isinstance(node.op, Penalty):
            terms[node.output] = "penalty"
    return graph_lines(graph, names, terms, parameters)
