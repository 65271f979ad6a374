"""The fused recurrent kernels, spelled out as the plain ops that the patterns fold."""

from __future__ import annotations

from collections.abc import Sequence

from tf2torch.ir.dtypes import short_float
from tf2torch.ir.graph import Value
from tf2torch.ops.control import Element
from tf2torch.ops.creation import Range
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.joining import Split, concat
from tf2torch.ops.linear import matmul
from tf2torch.ops.lists import stack_items
from tf2torch.ops.loops import close_loop, open_loop
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import reshape, with_rank

_LSTM_ATTRS = "forget_bias cell_clip use_peephole"


def _dense(x: Value, h: Value, kernel: Value, bias: Value) -> Value:
    joined = concat([with_rank(x, 2), with_rank(h, 2)], 1)
    return pointwise("add", matmul(joined, with_rank(kernel, 2)), bias)


def _chunks(tf: TfOp, x: Value, count: int) -> list[Value]:
    return tf.add_many(Split(1, (x.dims[1] // count,) * count), x)


def _lstm_step(tf: TfOp, x: Value, c: Value, h: Value) -> list[Value]:
    """The kernel's seven outputs: i, c, f, o, g, tanh(c) and h."""
    kernel, *peepholes, bias = tf.inputs[-5:]
    i, g, f, o = _chunks(tf, _dense(x, h, kernel, bias), 4)
    if tf.op == "BlockLSTMV2":
        f, g = g, f
    if forget_bias := short_float(tf.attrs.get("forget_bias", 0.0)):
        f = pointwise("add", f, forget_bias)

    def gate(value: Value, state: Value, index: int) -> Value:
        if tf.attrs["use_peephole"]:
            value = pointwise("add", value, pointwise("mul", state, peepholes[index]))
        return pointwise("sigmoid", value)

    i, f, g = gate(i, c, 0), gate(f, c, 1), pointwise("tanh", g)
    c = pointwise("add", pointwise("mul", f, c), pointwise("mul", i, g))
    if (clip := short_float(tf.attrs["cell_clip"])) > 0:
        c = pointwise("clamp", c, parameters=(-clip, clip))
    o, squashed = gate(o, c, 2), pointwise("tanh", c)
    return [i, c, f, o, g, squashed, pointwise("mul", o, squashed)]


_CLIP_LIMIT = (
    "A clipped cell state passes no gradient, where TensorFlow ignores the clip."
)


@lifts("LSTMBlockCell", attrs=_LSTM_ATTRS, limits=_CLIP_LIMIT)
def lift_lstm_cell(tf: TfOp) -> Sequence[Value]:
    return _lstm_step(tf, *tf.inputs[:3])


@lifts("BlockLSTM", "BlockLSTMV2", attrs=_LSTM_ATTRS, limits=_CLIP_LIMIT)
def lift_lstm(tf: TfOp) -> Sequence[Value]:
    (length,), x = tf.sizes(0), with_rank(tf.inputs[1], 3)
    initial, steps = [with_rank(state, 2) for state in tf.inputs[2:4]], x.dims[0]
    within = [tf.loop_step] if tf.loop_step else []
    step, c, h = open_loop(tf.graph, initial, within=within)
    outputs = _lstm_step(tf, tf.add(Element(0), x, step), c, h)
    loop = close_loop(step, [outputs[1], outputs[6]], outputs, trips=steps)
    sequences = [stack_items(items) for _, items in loop.collected]
    if length == steps:
        return sequences
    times = reshape(tf.add(Range(0, steps, 1, "int64")), (steps, 1, 1))
    is_run = pointwise("less", times, tf.scalar(length, "int64"))
    return [pointwise("where", is_run, y, tf.scalar(0, y.dtype)) for y in sequences]


@lifts("GRUBlockCell")
def lift_gru_cell(tf: TfOp) -> Sequence[Value]:
    x, h, gate_kernel, kernel, gate_bias, bias = tf.inputs
    r, z = _chunks(tf, pointwise("sigmoid", _dense(x, h, gate_kernel, gate_bias)), 2)
    n = pointwise("tanh", _dense(x, pointwise("mul", r, h), kernel, bias))
    rest = pointwise("sub", tf.scalar(1, h.dtype), z)
    new_h = pointwise("add", pointwise("mul", z, h), pointwise("mul", rest, n))
    return [r, z, n, new_h]
