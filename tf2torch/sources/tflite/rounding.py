"""Where a quantised model rounds, and how far its integer kernels may be off there."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tf2torch.contracts.errors import Unsupported
from tf2torch.sources.tflite.calls import Call
from tf2torch.sources.tflite.names import tensor_name
from tf2torch.sources.tflite.nodes import Operand
from tf2torch.sources.tflite.tensors import Grid, LiteTensor

# These give only values that they were given, or zeros.
_PICKING = frozenset(
    """BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION DEPTH_TO_SPACE EMBEDDING_LOOKUP
    EXPAND_DIMS GATHER GATHER_ND MAXIMUM MAX_POOL_2D MINIMUM MIRROR_PAD PACK PAD QUANTIZE
    REDUCE_MAX REDUCE_MIN RESHAPE RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SLICE SPACE_TO_BATCH_ND
    SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNPACK""".split()  # noqa: SIM905
)
_RESCALING = ("CONCATENATION", "QUANTIZE")
# Fixed-point multipliers round twice, and some ops use a table.
MOST_STEPS = {"int8": 2, "uint8": 2, "int16": 64}
# These round their gates and their state on every step, which the module does not.
_ROUND_WITHIN = ("LSTM", "RNN", "SVDF", "WHILE", "IF")
MOST_STEPS_AFTER_LOOP = {"int8": 8, "uint8": 8, "int16": 2048}


class Rounding(NamedTuple):
    tensor: int  # its index in the subgraph
    grid: Grid
    most_steps: int


def _differ(a: Grid | None, b: Grid | None) -> bool:
    return bool(a and b and max(abs(x - y) for x, y in zip(a.ends, b.ends)) > a.scale)


def is_on_grid(call: Call, tensor: LiteTensor, value: Operand) -> bool:
    """Whether an op's result needs no rounding."""
    if not tensor.is_scaled:
        return True
    if value.dtype != "float32" or call.kind not in _PICKING:
        return False
    given = [x for x in call.inputs if x is not None and x.dtype == "float32"]
    # The other kernels copy the integers, which would then stand for other numbers.
    if call.kind not in _RESCALING and any(_differ(x.grid, tensor.grid) for x in given):
        raise Unsupported("whose result has another grid than its operand")
    if tensor.grid is None:  # rows of a table that has a scale for each
        return all(x.is_scaled for x in given)
    return not call.activation and all(
        x.grid is not None
        and x.grid.ends == tensor.grid.ends
        and x.grid.scale == tensor.grid.scale
        for x in given
    )


def rounded(call: Call, position: int, value: Operand) -> Operand:
    """A result of the op, on the grid of its tensor."""
    tensor, subgraph, tf = call.outputs[position], call.subgraph, call.tf
    if not tensor.is_scaled:
        return value
    if (grid := tensor.grid) is None:
        raise Unsupported("with a scale for each channel of its result")
    if value.dtype != "float32":  # the op gave the integers themselves
        levels = tf("Sub", tf("Cast", value, DstT="float32"), float(grid.zero_point))
        return tf("Mul", levels, grid.scale)
    name = tensor_name(tensor.name)
    scale, zero_point = (
        tf.constant(
            np.float32(number),
            f"{name}/quantizer/{word}",
            subgraph.place(call, word, position),
        )
        for word, number in (("scale", grid.scale), ("zero_point", grid.zero_point))
    )
    if subgraph.shared.is_plain:
        tf.scope = f"{name}/quantizer"
        value = tf.renamed(tf.clamp(value, *grid.ends), name)
    else:
        node = tf.node(name, "TFLiteQuantize", [value, scale, zero_point])
        node.attr["levels"].s = grid.dtype.encode()
        (value,) = tf.results(node, ["float32"])
    limits = MOST_STEPS_AFTER_LOOP if call.kind.endswith(_ROUND_WITHIN) else MOST_STEPS
    # A function's tensors cannot be fetched, and its nodes' names are its own.
    key = (
        value.node
        if tf.function is None
        else f"{tf.function.signature.name}:{value.node}"
    )
    subgraph.shared.roundings[key] = Rounding(tensor.index, grid, limits[grid.dtype])
    return value
