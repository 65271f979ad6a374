"""Keras drops a cell's inputs by multiplying them with what dropout makes of ones."""

from __future__ import annotations

from tf2torch.ir.graph import Graph
from tf2torch.ops.dropout import Dropout
from tf2torch.ops.elementwise import filled_with
from tf2torch.ops.loops import loops_in


def fold_masks(graph: Graph) -> None:
    """Drop the input itself, unless one mask serves several steps or several inputs."""
    bodies = [loop.inside() for loop in loops_in(graph)]
    for node in graph.nodes():
        if not isinstance(node.op, Dropout) or filled_with(node.inputs[0]) != 1:
            continue
        mask = node.output
        mask.hint = "dropout_mask"
        product, *others = mask.users
        factors = [x for x in product.inputs if x is not mask]
        fits = [x.shape for x in factors] == [mask.shape]
        if others or not product.op.is_a("mul") or not fits:
            continue
        if all((node in body) == (product in body) for body in bodies):
            graph.naming = node.name
            dropped = graph.add_node(node.op, *factors, after=node.anchors)
            graph.replace(product.output, dropped.output)
