"""Fold a normalisation, its statistics and their moving averages into one batch norm."""

from __future__ import annotations

from typing import Literal

from tf2torch.ir.graph import Graph, Value
from tf2torch.ir.weights import Weight
from tf2torch.ops.normalization import BatchNorm, Normalize
from tf2torch.ops.reductions import Reduce
from tf2torch.ops.values import stored, uniform_value
from tf2torch.patterns.bias import per_channel
from tf2torch.patterns.matcher import Match, apply_rules, call, rule
from tf2torch.patterns.moving_averages import Average, moving_averages, plain


def fold_batch_norms(graph: Graph) -> None:
    averages = {average.statistic: average for average in moving_averages(graph)}
    absorbed: list[Average] = []

    @rule(call("Normalize"))
    def batch_norm(m: Match) -> Value | None:
        x, mean, variance, *affine = m.root.node.inputs
        if (axis := _channel_axis(x, mean)) is None or m.root.shape != x.shape:
            return None
        gamma, beta = (_parameter(value, x, axis) for value in affine)
        trained = [plain(value, True) for value in (mean, variance)]
        evaluated = [plain(value, False) for value in (mean, variance)]
        from_batch = _are_moments(x, axis, *trained)
        moving = _as_weights(evaluated, x, axis)
        if gamma is None or beta is None or per_channel(variance, x, axis) is None:
            return None
        mode: Literal["switch", "batch", "moving"]
        if trained == evaluated and (from_batch or moving):
            mode = "batch" if from_batch else "moving"
        elif from_batch and moving:
            mode = "switch"
        else:
            return None

        updates = [averages[value] for value in trained if value in averages]
        momentum, biased = None, False
        if len(updates) == 2 and updates[0].momentum == updates[1].momentum:
            named = tuple(
                update.variable.reshape(update.variable.size) for update in updates
            )
            if moving in (None, named):
                moving, momentum = (named[0], named[1]), updates[0].momentum
                biased = not updates[1].unbiased
                absorbed.extend(updates)
        epsilon = m.root.made_by(Normalize).epsilon  # type: ignore[union-attr]
        op = BatchNorm(axis != 1, epsilon, mode, moving, momentum, biased)
        return graph.add(op, x, gamma, beta)

    apply_rules(graph, [batch_norm])
    for store in dict.fromkeys(average.store for average in absorbed):
        graph.remove_root(store)


def _channel_axis(x: Value, mean: Value) -> int | None:
    if x.shape is None or not 2 <= x.rank <= 5:
        return None
    fitting = (
        axis for axis in (x.rank - 1, 1) if per_channel(mean, x, axis) is not None
    )
    return next((axis for axis in fitting if isinstance(x.dims[axis], int)), None)


def _parameter(value: Value, x: Value, axis: int) -> Value | None:
    """Gamma or beta as a stored vector. One that the layer lacks is frozen."""
    vector, channels = per_channel(value, x, axis), x.dims[axis]
    if vector is not None and vector.weight is not None:
        return vector
    if (number := uniform_value(value)) is None or not isinstance(channels, int):
        return None
    return stored(x.node.graph, Weight.full([channels], number, x.dtype))


def _are_moments(x: Value, axis: int, mean: Value, variance: Value) -> bool:
    axes = tuple(other for other in range(x.rank) if other != axis)
    return all(
        (op := value.made_by(Reduce))
        and (op.method, op.axes) == (method, axes)
        and value.node.inputs[0] is x
        for method, value in (("mean", mean), ("var", variance))
    )


def _as_weights(
    statistics: list[Value], x: Value, axis: int
) -> tuple[Weight, Weight] | None:
    mean, variance = (value.weight for value in statistics)
    if (
        mean is None
        or variance is None
        or not mean.size == variance.size == x.dims[axis]
    ):
        return None
    # Statistics that an optimiser trains are parameters, which nn.BatchNorm cannot hold.
    if any(
        w.trainable and s.step == "variable"
        for w in (mean, variance)
        for s in w.sources
    ):
        return None
    return mean.reshape(mean.size), variance.reshape(variance.size)
