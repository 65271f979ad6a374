"""Find what the converter leaves of layer norms and batch norms."""

from __future__ import annotations

from typing import Any

from tf2torch.sources.tflite.calls import Call
from tf2torch.sources.tflite.nodes import Operand
from tf2torch.sources.tflite.tensors import LiteTensor

# A formula is a name to bind, a number that fills a tensor, (op, *operands), or a list
# of choices. Keras 2 runs a layer norm as a batch norm whose channels are the rows.
_ROWS = ("TRANSPOSE", ("RESHAPE", "x", "shape"), "order")
_MEAN = ("MEAN", _ROWS, "axes")
_VARIANCE = ("MEAN", ("SQUARED_DIFFERENCE", _ROWS, _MEAN), "axes")
_RSQRT = ("RSQRT", ("ADD", _VARIANCE, "epsilon"))
_FACTOR = [_RSQRT, ("MUL", _RSQRT, 1), ("MUL", 1, _RSQRT)]
_SUM = ("ADD", ("MUL", _ROWS, _FACTOR), ("SUB", 0, ("MUL", _MEAN, _FACTOR)))
_LAYER_NORM = ("TRANSPOSE", _SUM, "back")
_LAYERS = (
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "FULLY_CONNECTED",
    "BATCH_MATMUL",
    "TRANSPOSE_CONV",
)

Places = dict[str, tuple[Call, int]]  # the op and the operand that each name stands for


def _matches(call: Call, formula: tuple[Any, ...], found: Places) -> bool:
    kind, *operands = formula
    if call.kind != kind or len(call.inputs) != len(operands):
        return False
    is_plain = not (call.activation or call.outputs[0].is_scaled)
    return is_plain and all(
        _operand_matches(call, position, operand, found)
        for position, operand in enumerate(operands)
    )


def _operand_matches(call: Call, position: int, formula: Any, found: Places) -> bool:
    tensor = call.tensor(position)
    maker = call.subgraph.producers.get(tensor)
    if isinstance(formula, list):
        return any(_operand_matches(call, position, each, found) for each in formula)
    if isinstance(formula, str):
        first, place = found.setdefault(formula, (call, position))
        return first.tensor(place) is tensor
    if isinstance(formula, int):
        array = (
            maker.array(1) if maker and maker.kind == "FILL" else call.array(position)
        )
        return array is not None and bool((array == formula).all())
    return maker is not None and _matches(maker, formula, found)


def layer_norm(call: Call) -> Operand | None:
    """The result of a TRANSPOSE that ends a layer norm, spelled along the last axis."""
    found: Places = {}
    if not _matches(call, _LAYER_NORM, found):
        return None
    order, axes, back, epsilon = (
        found[name][0].array(found[name][1])
        for name in ("order", "axes", "back", "epsilon")
    )
    reshape, _ = found["x"]
    before, rows = reshape.tensor(0).shape, reshape.outputs[0].shape
    if (
        any(array is None for array in (order, axes, back, epsilon))
        or epsilon.size != 1
    ):
        return None
    expected = [0, 2, 3, 1], [0, 1, 2], [0, 3, 1, 2]
    if (order.tolist(), axes.tolist(), back.tolist()) != expected:
        return None
    if not (before and before[-1]) or (rows[:1], rows[2:]) != ((1,), (before[-1], 1)):
        return None
    tf, x = call.tf, reshape[0]
    mean = tf("Mean", x, -1, keep_dims=True)
    variance = tf("Mean", tf("SquaredDifference", x, mean), -1, keep_dims=True)
    factor = tf("Rsqrt", tf("AddV2", variance, float(epsilon.item())))
    return tf("Reshape", tf("Mul", tf("Sub", x, mean), factor), [1, -1, before[-1], 1])


def _is_per_channel(call: Call | None, kind: str) -> bool:
    """Whether it is this op, between a computed tensor and a stored vector of floats."""
    if call is None or call.kind != kind or len(call.inputs) != 2:
        return False
    x, vector = call.tensor(0), call.subgraph.stored(call.tensor(1))
    if vector is None or vector.dtype != "float32" or call.subgraph.stored(x):
        return False
    return (
        len(x.shape) > 1
        and vector.size > 1
        and vector.shape[-1:] == x.shape[-1:] == (vector.size,)
    )


def _made_by(call: Call, tensor: LiteTensor) -> Call | None:
    maker = call.subgraph.producers.get(tensor)
    is_view = maker and maker.kind in ("RESHAPE", "SQUEEZE", "BATCH_TO_SPACE_ND")
    return call.subgraph.producers.get(maker.tensor(0)) if maker and is_view else maker


def learnt_role(call: Call) -> str | None:
    """What the stored operand of a MUL or an ADD was, where the model learnt it.

    That is a norm's scale or offset, or a bias. What comes before any layer scales the input.
    """
    if (
        not _is_per_channel(call, call.kind)
        or call.tensor(0) not in call.subgraph.learnt
    ):
        return None
    if call.kind == "MUL":
        is_paired = _is_per_channel(call.subgraph.sole_user(call.outputs[0]), "ADD")
        return "gamma" if is_paired else None
    maker = _made_by(call, call.tensor(0))
    if _is_per_channel(maker, "MUL"):
        return "beta"
    return "bias" if maker and maker.kind in _LAYERS else None
