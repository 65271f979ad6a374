"""What `--for-inference` does to the mode, and to how the module is set up."""

from __future__ import annotations

from dataclasses import replace

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.symbols import TRAINING_SYMBOL, substitute
from tf2torch.ops.attention import Attention
from tf2torch.ops.control import Select, Store, in_mode, select
from tf2torch.ops.convolution import Convolution
from tf2torch.ops.dropout import Dropout
from tf2torch.ops.normalization import BatchNorm
from tf2torch.ops.values import FromNumbers


def drop_training(graph: Graph) -> None:
    """Keep only what eval mode computes."""
    for node in graph.nodes():
        graph.naming = node.name
        if node not in graph.members:
            continue
        if isinstance(node.op, Store) and node.op.optional:
            graph.remove_root(node)
        elif isinstance(node.op, BatchNorm) and node.op.mode == "switch":
            node.op = replace(node.op, mode="moving")
        elif isinstance(node.op, Attention):
            node.op = replace(node.op, rate=None)
        elif (value := _in_eval_mode(node)) is not None:
            graph.replace(node.output, value)
    graph.sweep()


def _in_eval_mode(node: Node) -> Value | None:
    op = node.op
    if isinstance(op, Dropout):
        return None if op.always else node.inputs[0]
    if not any(TRAINING_SYMBOL in expr.symbols for expr in op.exprs()):
        return None
    if isinstance(op, Select):
        condition = substitute(op.condition, {TRAINING_SYMBOL: False})
        return select(node.graph, condition, node.inputs[0], node.inputs[1], op.group)
    return in_mode(node.output, False) if isinstance(op, FromNumbers) else None


def setup_lines(graph: Graph) -> list[str]:
    """The statements that end the module's constructor."""
    lines = ["self.requires_grad_(False).eval()"]
    nodes = graph.nodes()
    has_images = any(
        isinstance(node.op, Convolution) and len(node.op.stride) == 2 for node in nodes
    )
    # `to` refuses this format if the module holds any tensor of rank 5.
    if has_images and not any(_holds_rank_five(node) for node in nodes):
        lines.append(
            "self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]"
        )
    return lines


def _holds_rank_five(node: Node) -> bool:
    return not node.inputs and any(len(y.shape or ()) == 5 for y in node.outputs)
