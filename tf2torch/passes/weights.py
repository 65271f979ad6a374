"""Settle which tensors are stored, so that each variable is stored once."""

from __future__ import annotations

from collections import defaultdict

from tf2torch.ir.graph import Graph, Node, Value, in_order
from tf2torch.ir.symbols import TRAINING
from tf2torch.ir.weights import VIEWS, Weight
from tf2torch.ops.axes import inverse
from tf2torch.ops.control import State, Store, select
from tf2torch.ops.reshaping import Reshape, Transpose, reshape, transpose
from tf2torch.ops.values import Stored, stored


def fold_constants(graph: Graph) -> None:
    """Store what is computed from constants alone."""
    for node in reversed(graph.nodes()):
        for value in node.outputs if node in graph.members else ():
            if value.weight is not None and not isinstance(node.op, Stored):
                graph.replace(value, stored(graph, value.weight, value.array))


def keep_state(graph: Graph) -> None:
    """Make the variables that are stored to and read back into state; drop other stores."""
    stores = {n.op.variable.base: n for n in graph.roots if isinstance(n.op, Store)}
    live: list[Node] = []
    while True:
        nodes = [
            node
            for node in in_order([graph.result, *live])
            if isinstance(node.op, Stored)
        ]
        reads = [
            (n.output, w) for n in nodes if (w := n.output.weight) and w.base in stores
        ]
        needed = list(dict.fromkeys(stores[weight.base] for _, weight in reads))
        if len(needed) == len(live):
            break
        live = needed
    for node in set(stores.values()) - set(live):
        graph.remove_root(node)
    for value, weight in reads:
        graph.replace(value, _viewed(graph.add(State(weight.base)), weight))
    for node in live:
        assert isinstance(node.op, Store)
        if node.op.variable.trainable:
            graph.differences[
                f"The graph assigns {node.op.variable.label} as it runs, so it is a buffer, which no optimiser trains."
            ] = None
        if node.op.optional:
            state = graph.add(State(node.op.variable.base))
            graph.set_inputs(node, [select(graph, TRAINING, node.inputs[0], state)])


def tie_weights(graph: Graph) -> None:
    """Where a parameter is used in several arrangements, store one and derive the rest."""
    uses: dict[Weight, list[Value]] = defaultdict(list)
    for node in graph.nodes():
        if isinstance(node.op, Stored) and node.op.weight.trainable:
            uses[node.op.weight.base].append(node.output)
    for values in uses.values():
        if len(values) == 1:
            continue
        kept = next(
            (v for v in values if any(u.op.layer(u) for u in v.users)), values[0]
        )
        assert kept.weight is not None
        # The views belong to the scope that needs them.
        needing = (u for v in values if v is not kept for u in v.users)
        graph.naming = next(needing, kept.node).name
        base = _unviewed(kept, kept.weight)
        for value in values:
            if value is not kept and value.weight is not None:
                graph.replace(value, _viewed(base, value.weight))
    graph.sweep()


def _viewed(base: Value, weight: Weight) -> Value:
    """Apply the permutes and reshapes of `weight` at run time."""
    if weight.step not in VIEWS:
        return base
    return _view(_viewed(base, weight.operands[0]), weight.step, weight.arguments)


def _unviewed(value: Value, weight: Weight) -> Value:
    while weight.step in VIEWS:
        (operand,) = weight.operands
        undoing = (
            inverse(weight.arguments) if weight.step == "permute" else operand.shape
        )
        value, weight = _view(value, weight.step, undoing), operand
    return value


def _view(x: Value, step: str, arguments: tuple[int, ...]) -> Value:
    if x.weight is None:
        return transpose(x, arguments) if step == "permute" else reshape(x, arguments)
    # The builders would fold the step back into the weight.
    return x.node.graph.add(
        Transpose(arguments) if step == "permute" else Reshape(arguments), x
    )
