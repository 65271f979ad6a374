"""Fold 1-D convolutions and pools, which TensorFlow runs as 2-D ones on an axis of size 1."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tf2torch.ir.graph import Node, Value
from tf2torch.ops.axes import Spatial
from tf2torch.ops.convolution import Convolution
from tf2torch.ops.pooling import Pool
from tf2torch.ops.reshaping import Reshape, reshape, squeeze, unsqueeze
from tf2torch.patterns.matcher import Match, call, rule

_PER_AXIS_FIELDS = ("kernel", "stride", "dilation", "padding", "sizes")
MOST_STEPS = 16  # between the two reshapes; keeps the search linear in the graph


@rule(call("Reshape"), shared=True)
def one_dimensional_layers(m: Match) -> Value | None:
    """Take the unit axis out of a run of layers between two reshapes."""
    run = _run_before(m.root.node.inputs[0])
    layers = [node for node in run if isinstance(node.op, Spatial)]
    if not layers:
        return None
    first = run[0].inputs[0]
    ends = (first.node.inputs[0] if first.weight is None else first, m.root)
    if not any(end.shape is not None and end.rank == 3 for end in ends):
        return None
    axes = [{_unit_axis(node, index) for index in (0, 1)} - {None} for node in layers]
    if not (common := [axis for axis in (1, 2, 3) if all(axis in own for own in axes)]):
        return None
    y = squeeze(first, common[:1])
    for node in run:
        m.graph.naming = node.name
        y = _without_axis(node, y, common[0])
        m.graph.replace(node.output, unsqueeze(y, common[0]))
    return reshape(y, m.root.dims)


def _run_before(value: Value) -> list[Node]:
    """The 2-D layers and their biases that lead from a reshape to `value`."""
    run: list[Node] = []
    while len(run) < MOST_STEPS and value.shape is not None and value.rank == 4:
        node = value.node
        if isinstance(node.op, Reshape):
            return run[::-1]
        is_bias = (
            node.op.is_a("add")
            and node.inputs[1].weight is not None
            and node.inputs[0].shape == value.shape
        )
        if not is_bias and not isinstance(node.op, Convolution | Pool):
            break
        run.append(node)
        value = node.inputs[0]
    return []


def _unit_axis(node: Node, index: int) -> int | None:
    """The axis of a layer's spatial dimension, if the layer does nothing along it."""
    op = node.op
    assert isinstance(op, Convolution | Pool)
    axis = index + (1 if op.channels_last else 2)
    if isinstance(op, Pool):
        is_idle = op.kernel[index] == 1
    else:
        is_unpadded = op.padding == "same" or op.padding[index] == (0, 0)
        is_idle = op.kernel(node)[index] == 1 and is_unpadded
    sizes = (node.inputs[0].dims[axis], node.output.dims[axis])
    return axis if is_idle and sizes == (1, 1) else None


def _without_axis(node: Node, x: Value, axis: int) -> Value:
    op, operands = node.op, node.inputs[1:]
    if not isinstance(op, Spatial):
        (bias,) = operands
        own_axis = axis - (4 - bias.rank)
        return node.graph.add(
            op, x, squeeze(bias, [own_axis]) if own_axis >= 0 else bias
        )
    index = axis - (1 if op.channels_last else 2)
    changes: dict[str, Any] = {
        name: (value[1 - index],)
        for name, value in vars(op).items()
        if name in _PER_AXIS_FIELDS and isinstance(value, tuple)
    }
    weights = [squeeze(weight, [2 + index]) for weight in operands[:1]]
    return node.graph.add(replace(op, **changes), x, *weights, *operands[1:])


RULES = [one_dimensional_layers]
