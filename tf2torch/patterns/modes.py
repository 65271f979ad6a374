"""Join what training and inference compute, leaving the mode to layers that follow it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Op
from tf2torch.ir.symbols import TRAINING
from tf2torch.ops.control import Select, assuming, select
from tf2torch.ops.dropout import Dropout
from tf2torch.ops.normalization import BatchNorm

ASSUMED_MOMENTUM = 0.01  # the default of Keras and tf.layers
Pair = tuple[Value, Value]  # a value in training, and its counterpart in inference


def merge_modes(graph: Graph) -> None:
    """Push each select on the mode up both its sides, for as long as they agree."""
    merger = _Merger(graph)
    for node in graph.nodes():
        if (
            isinstance(node.op, Select)
            and node.op.condition == TRAINING
            and node in graph.members
        ):
            trained, evaluated = node.inputs
            if _joint_op(trained, evaluated) or trained is evaluated:
                graph.replace(node.output, merger.merged((trained, evaluated)))
    graph.sweep()


def _joint_op(trained: Value, evaluated: Value) -> Op | None:
    """The op that is the first's in training and the second's in inference."""
    a, b = trained.node.op, evaluated.node.op
    if isinstance(a, Dropout) and a != b:
        return replace(a, always=False)
    if trained.index != evaluated.index or len(trained.node.inputs) != len(
        evaluated.node.inputs
    ):
        return None
    if (
        isinstance(a, BatchNorm)
        and isinstance(b, BatchNorm)
        and (a.mode, b.mode) == ("batch", "moving")
    ):
        alike = (a.epsilon, a.channels_last) == (b.epsilon, b.channels_last)
        alike &= all(map(_is_same, trained.node.inputs[1:], evaluated.node.inputs[1:]))
        return (
            replace(a, mode="switch", moving=b.moving)
            if alike and a.moving in (None, b.moving)
            else None
        )
    pairs = list(zip(trained.node.inputs, evaluated.node.inputs))
    # A select between weights would keep a layer from owning them.
    fits = all(
        _is_same(x, y) or (x.shape == y.shape and not x.weight and not y.weight)
        for x, y in pairs
    )
    return a if a == b and pairs and fits else None


def _is_same(a: Value, b: Value) -> bool:
    if a.array is not None and b.array is not None:
        return a.dtype == b.dtype and np.array_equal(a.array, b.array)
    return a is b or (a.weight is not None and a.weight == b.weight)


class _Merger:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.values: dict[Pair, Value] = {}
        self.nodes: dict[tuple[Node, Node], Node] = {}

    def merged(self, root: Pair) -> Value:
        self.values.clear()
        self.nodes.clear()
        pending = [root]
        while pending:
            pair = pending[-1]
            trained, evaluated = assuming(pair[0], TRAINING, True), assuming(
                pair[1], TRAINING, False
            )
            op = None if _is_same(trained, evaluated) else _joint_op(trained, evaluated)
            sides = (
                [evaluated]
                if isinstance(op, Dropout) and op != evaluated.node.op
                else evaluated.node.inputs
            )
            operands = list(zip(trained.node.inputs, sides)) if op else []
            if missing := [
                operand for operand in operands if operand not in self.values
            ]:
                pending += missing
                continue
            pending.pop()
            if pair not in self.values:
                self.values[pair] = self._joined(trained, evaluated, op, operands)
        return self.values[root]

    def _joined(
        self, trained: Value, evaluated: Value, op: Op | None, operands: list[Pair]
    ) -> Value:
        if op is None:
            same = _is_same(trained, evaluated)
            return (
                evaluated if same else select(self.graph, TRAINING, trained, evaluated)
            )
        key = trained.node, evaluated.node
        if key not in self.nodes:
            self.graph.naming = (
                trained if isinstance(op, Dropout) else evaluated
            ).node.name
            self.nodes[key] = self.graph.add_node(
                op, *(self.values[pair] for pair in operands)
            )
        value = self.nodes[key].outputs[trained.index]
        value.tensors = list(evaluated.tensors)
        return value


def settle_modes(graph: Graph, has_switch: bool) -> str:
    """Give layers the mode that the file lacks, and say which it holds."""
    layers = [
        node for node in graph.nodes() if isinstance(node.op, BatchNorm | Dropout)
    ]
    trains = any(_only_trains(node.op) for node in layers)
    modes = "both" if has_switch else "training" if trains else "inference"
    if modes == "training":
        graph.notes[
            "The graph only trains. Eval mode drops nothing out, and normalises with the "
            "statistics that the graph updates."
        ] = None
    for node in layers:
        op = node.op
        if isinstance(op, Dropout) and modes == "training":
            op = replace(op, always=False)
        if isinstance(op, BatchNorm):
            if (
                modes == "inference"
                and op.mode == "moving"
                or modes == "training"
                and _only_trains(op)
            ):
                op = replace(op, mode="switch")
            if op.mode == "switch" and op.momentum is None:
                op = replace(op, momentum=ASSUMED_MOMENTUM)
                note = "The file does not record how batch norm updates its statistics"
                graph.notes[f"{note}; momentum={ASSUMED_MOMENTUM} is assumed."] = None
        node.op = op
    return modes


def _only_trains(op: Op) -> bool:
    if isinstance(op, BatchNorm):
        return op.mode == "batch" and op.moving is not None
    return isinstance(op, Dropout) and op.always
