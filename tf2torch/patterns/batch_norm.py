"""Fold a normalisation, its statistics and their moving averages into one batch norm."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.symbols import Expr
from tf2torch.ir.weights import Weight
from tf2torch.ops.axes import inverse
from tf2torch.ops.control import Store
from tf2torch.ops.normalization import BatchNorm, Normalize, Statistics, is_absent
from tf2torch.ops.reductions import Reduce
from tf2torch.ops.reshaping import transpose
from tf2torch.ops.values import Input, Stored
from tf2torch.patterns.matcher import Match, call, rule, var
from tf2torch.patterns.moments import is_constant_along
from tf2torch.patterns.moving_averages import Average, moving_averages, plain
from tf2torch.patterns.normalize import as_layer

ASSUMED_MOMENTUM = 0.01  # the default of Keras and tf.layers
Moving = tuple[Weight, Weight]


@dataclass(frozen=True)
class _FoundNorm:
    node: Node
    axis: int  # of the channels
    op: BatchNorm
    updates: Sequence[Average]


def fold_batch_norms(graph: Graph, any_sizes: bool) -> None:
    averages: dict[Value, list[Average]] = defaultdict(list)
    for average in moving_averages(graph, any_sizes):
        for statistic in average.statistics:
            averages[statistic].append(average)
    norms = [node for node in graph.nodes() if isinstance(node.op, Normalize)]
    found = [each for node in norms if (each := _recognise(node, averages))]
    absorbed = {update.store: None for each in found for update in each.updates}
    # Statistics that change in some other way, as renorm's do, stay state with plain ops.
    restless = {
        node.op.variable.base
        for node in graph.roots
        if isinstance(node.op, Store) and node not in absorbed
    }
    for each in found:
        if restless.isdisjoint(weight.base for weight in each.op.moving or ()):
            graph.naming = each.node.name
            graph.replace(each.node.output, _layer(each))
    for store in absorbed:
        graph.remove_root(store)
    graph.sweep()


def _layer(found: _FoundNorm) -> Value:
    x, axis = found.node.inputs[0], found.axis
    order = list(range(x.rank))
    if not found.op.channels_last:
        order.insert(1, order.pop(axis))

    def layer(gamma: Value, beta: Value) -> Value:
        y = x.node.graph.add(found.op, transpose(x, order), gamma, beta)
        return transpose(y, inverse(order))

    return as_layer(found.node.output, [axis], layer)


def _recognise(node: Node, averages: dict[Value, list[Average]]) -> _FoundNorm | None:
    assert isinstance(node.op, Normalize)
    x, *statistics = node.inputs[:3]
    if (axis := _channel_axis(x, statistics)) is None or node.output.shape != x.shape:
        return None
    trained = [plain(value, True) for value in statistics]
    evaluated = [plain(value, False) for value in statistics]
    from_batch, moving = _are_moments(x, axis, trained), _as_weights(evaluated)
    mode: Statistics
    if trained == evaluated and (from_batch or moving):
        mode = "batch" if from_batch else "moving"
    elif from_batch and moving:
        mode = "switch"
    else:
        return None
    op = BatchNorm(axis == x.rank - 1 > 1, node.op.epsilon, mode, moving)
    updates = _updates([averages.get(value, []) for value in trained], moving)
    if updates is None:
        return None
    if updates:
        mean, variance = (each.variable.reshape(each.variable.size) for each in updates)
        caveats = tuple(dict.fromkeys(updates[0].caveats + updates[1].caveats))
        op = replace(
            op, moving=(mean, variance), momentum=updates[0].momentum, caveats=caveats
        )
    return _FoundNorm(node, axis, op, updates)


def _updates(
    candidates: Sequence[list[Average]], moving: Moving | None
) -> list[Average] | None:
    """The averages of the mean and the variance. None if a layer cannot keep them."""
    if not any(candidates):
        return []
    chosen = []
    for index, averages in enumerate(candidates):
        named = [
            a for a in averages if not moving or a.variable.base == moving[index].base
        ]
        # A zero-debiased average comes with a plain one into its hidden variable.
        chosen += sorted(named, key=lambda average: -len(average.caveats))[:1]
    if len(chosen) < 2:
        return None
    a, b = (average.momentum for average in chosen)
    return chosen if a == b or (a and b and abs(a - b) < 1e-6) else None


def _channel_axis(x: Value, statistics: Sequence[Value]) -> int | None:
    if x.shape is None or not 2 <= x.rank <= 5:
        return None
    for axis in (x.rank - 1, *range(1, x.rank - 1)):
        others = [other for other in range(x.rank) if other != axis]
        size = x.dims[axis]
        if isinstance(size, int) and all(
            is_constant_along(value, x, others) and (size == 1 or size in value.dims)
            for value in statistics
        ):
            return axis
    return None


def _are_moments(x: Value, axis: int, statistics: Sequence[Value]) -> bool:
    axes = tuple(other for other in range(x.rank) if other != axis)
    return all(
        (op := value.made_by(Reduce))
        and (op.method, op.axes) == (method, axes)
        and value.node.inputs[0] is x
        for method, value in zip(("mean", "var"), statistics)
    )


def _as_weights(statistics: Sequence[Value]) -> Moving | None:
    mean, variance = (value.weight for value in statistics)
    if mean is None or variance is None:
        return None
    return mean.reshape(mean.size), variance.reshape(variance.size)


@rule(
    call(
        "Reshape", call("BatchNorm", var("x"), var("gamma"), var("beta")).named("norm")
    )
)
def reshaped_batch_norm(m: Match) -> Value | None:
    """The fused op takes images only, so other ranks are reshaped around it."""
    op, inner, shape = m.op("norm", BatchNorm), m["x"], m.root.dims
    if not inner.is_a("Reshape") or inner.node.inputs[0].shape != shape:
        return None
    channels = slice(-1, None) if op.channels_last else slice(2)
    if not 2 <= len(shape) <= 5 or shape[channels] != inner.dims[channels]:
        return None
    m.graph.naming = m["norm"].node.name
    op = replace(op, channels_last=op.channels_last and len(shape) > 2)
    return m.graph.add(op, inner.node.inputs[0], m["gamma"], m["beta"])


def only_trains(node: Node) -> bool:
    """Whether it is a batch norm that updates moving statistics and never uses them."""
    return (
        isinstance(node.op, BatchNorm)
        and node.op.mode == "batch"
        and bool(node.op.moving)
    )


def settle_batch_norms(graph: Graph, modes: str) -> None:
    """Give each layer the mode that the file lacks, and all its calls one set of options."""
    layers: dict[object, dict[Node, BatchNorm]] = defaultdict(dict)
    for node in graph.nodes():
        if isinstance(node.op, BatchNorm):
            affine = tuple(
                x.weight for x in node.inputs[1:] if x.weight and x.weight.sources
            )
            layers[affine or node.op.moving or node][node] = node.op
    for calls in layers.values():
        statistics = {op.moving for op in calls.values() if op.moving}
        groups = (
            [calls] if len(statistics) <= 1 else [{n: op} for n, op in calls.items()]
        )
        for group in groups:
            _settle_layer(graph, group, modes)
    _allow_one_value(graph)
    _note_other_readers(graph)


def _allow_one_value(graph: Graph) -> None:
    """All the layers that always use the batch's statistics stay of one class."""
    norms = {
        node: node.op
        for node in graph.members
        if isinstance(node.op, BatchNorm) and node.op.mode == "batch"
    }
    sizes = (op.split(node.inputs[0]) for node, op in norms.items())
    if any(
        all(n == 1 or isinstance(n, Expr) for n in (batch, *spatial))
        for batch, _, spatial in sizes
    ):
        for node, op in norms.items():
            node.op = replace(op, lone=True)


def _note_other_readers(graph: Graph) -> None:
    ops = [node.op for node in graph.nodes()]
    updated = (
        op.moving or ()
        for op in ops
        if isinstance(op, BatchNorm) and op.mode == "switch"
    )
    owned = {
        source for moving in updated for weight in moving for source in weight.sources
    }
    read = (
        source for op in ops if isinstance(op, Stored) for source in op.weight.sources
    )
    for source in filter(owned.__contains__, read):
        graph.differences[
            f"{source.label} is also read outside its batch norm, and training does not update that copy."
        ] = None


def _settle_layer(graph: Graph, calls: dict[Node, BatchNorm], modes: str) -> None:
    leader = max(calls.values(), key=lambda op: (bool(op.momentum), bool(op.moving)))
    own = {node: _final_mode(node, op, leader, modes) for node, op in calls.items()}
    switches = "switch" in own.values() or len(set(own.values())) > 1
    variables = [
        s for w in leader.moving or () for s in w.sources if s.step == "variable"
    ]
    if leader.momentum is None and any(variable.trainable for variable in variables):
        graph.differences[
            "Batch norm's moving statistics are buffers, though the file marks them as trainable."
        ] = None
    if switches and leader.momentum is None:
        leader = replace(leader, momentum=ASSUMED_MOMENTUM)
        note = "The file does not record how batch norm updates its statistics"
        graph.notes[f"{note}; momentum={ASSUMED_MOMENTUM} is assumed."] = None
    for node, op in calls.items():
        node.op = replace(
            leader,
            channels_last=op.channels_last,
            epsilon=op.epsilon,
            mode=own[node],
            borrowed=switches and own[node] != "switch",
        )


def _final_mode(node: Node, op: BatchNorm, leader: BatchNorm, modes: str) -> Statistics:
    x, gamma, beta = node.inputs
    scales_input = x.made_by(Input) and is_absent(gamma, 1) and is_absent(beta, 0)
    if modes == "inference" and op.mode == "moving" and not scales_input:
        return "switch"
    if modes == "training" and op.mode == "batch" and leader.moving:
        return "switch"
    return op.mode
