"""cuDNN's recurrent networks, whose weights are one opaque vector.

The vector holds an input and a recurrent matrix for each layer and direction, then two
biases for each. Their gates are in PyTorch's order, since PyTorch follows cuDNN.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.dtypes import short_fraction
from tf2torch.ir.graph import Value
from tf2torch.ir.symbols import Dim
from tf2torch.ir.weights import Weight
from tf2torch.ops.dropout import Dropout
from tf2torch.ops.elementwise import filled_with
from tf2torch.ops.joining import Concat, Split, Unstack, concat
from tf2torch.ops.recurrent import CellForm, Recurrent
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import Reshape, Transpose, reshape, with_rank
from tf2torch.ops.slicing import Slice, Span, sliced
from tf2torch.ops.values import stored

_ATTRS = "rnn_mode direction dropout seed seed2"
# Each mode's cell, and its number of gates.
_MODES = {
    "lstm": (CellForm("LSTM", True), 4),
    "gru": (CellForm("GRU", True), 3),
    "rnn_tanh": (CellForm("RNN", True), 1),
    "rnn_relu": (CellForm("RNN", True, "relu"), 1),
}
DEEPEST_PACKING = 12  # ops between a variable and the vector
MOST_LAYERS = 256

Size = tuple[int, ...]


def _as_weight(value: Value, depth: int = DEEPEST_PACKING) -> Weight:
    """What Keras cuts out of its own variables to fill the vector."""
    op, shape, inputs = value.node.op, value.static_shape, value.node.inputs
    if value.weight is not None:
        return value.weight
    if shape is not None and isinstance(number := filled_with(value), int | float):
        return Weight.full(shape, number, value.dtype)
    is_move = isinstance(op, Concat | Reshape | Slice | Split | Transpose | Unstack)
    if shape is None or not depth or not is_move or len(set(inputs)) > 4:
        raise Unsupported("its weights are computed at run time")
    parts = [_as_weight(x, depth - 1) for x in inputs]
    if isinstance(op, Concat):
        return Weight.concat(parts, op.axis)
    (whole,) = parts
    if isinstance(op, Transpose):
        return whole.permute(*op.order)
    for axis, start, length in _cuts(value):
        if not isinstance(start, int) or not isinstance(length, int):
            raise Unsupported("its weights are computed at run time")
        first = slice(start, None).indices(whole.shape[axis])[0]
        whole = _narrowed(whole, axis, first, length)
    return whole.reshape(*shape)


def _narrowed(whole: Weight, axis: int, start: int, length: int) -> Weight:
    """Keras joins a bias to zeros and cuts them apart again. The zeros must not train."""
    offset = 0
    for part in (
        whole.operands if (whole.step, whole.arguments) == ("concat", (axis,)) else ()
    ):
        if offset <= start and start + length <= offset + part.shape[axis]:
            return _narrowed(part, axis, start - offset, length)
        offset += part.shape[axis]
    return whole.narrow(axis, start, length)


def _cuts(part: Value) -> Iterator[tuple[int, Dim | None, Dim]]:
    """For each axis that is cut, the start and the length. A stride has no start."""
    op, sizes = part.node.op, iter(part.dims)
    if isinstance(op, Unstack):
        yield op.axis, part.index, 1
    elif isinstance(op, Split):
        earlier = part.node.outputs[: part.index]
        yield op.axis, sum(x.dims[op.axis] for x in earlier), part.dims[op.axis]
    elif isinstance(op, Slice):
        for axis, entry in enumerate(op.entries):
            if isinstance(entry, Span):
                yield axis, (entry.start or 0) if entry.step == 1 else None, next(sizes)
            else:
                yield axis, entry, 1


def _take(pieces: Sequence[Weight], shapes: Sequence[Size]) -> list[Weight]:
    """Cut what the pieces hold, one after another, into tensors of these shapes."""
    starts = list(itertools.accumulate((piece.size for piece in pieces), initial=0))
    tensors, done = [], 0
    for shape in shapes:
        end = done + math.prod(shape)
        parts = [
            piece.reshape(piece.size).narrow(0, low - start, high - low)
            for piece, start in zip(pieces, starts)
            if (low := max(done, start)) < (high := min(end, start + piece.size))
        ]
        row = math.prod(shape[1:])
        if all(part.size % row == 0 for part in parts):
            parts = [part.reshape(part.size // row, *shape[1:]) for part in parts]
        joined = Weight.concat(parts, 0) if parts[1:] else parts[0]
        tensors.append(joined.reshape(*shape))
        done = end
    return tensors


def _unpack(
    vector: Value, x: Value, state: Value, gates: int, directions: int
) -> list[Weight]:
    """The four tensors of each layer and direction, in the order of nn.LSTM's keys."""
    count, units, width = state.dims[0], state.dims[2], x.dims[2]
    if not isinstance(count, int) or not isinstance(units, int):
        raise Unsupported("the size of its state is computed at run time")
    if not 0 < count <= MOST_LAYERS or count % directions or units < 1:
        raise Unsupported(f"it has {count} states of {units} units")
    rows, later = gates * units, [units * directions] * (count - directions)
    parts = vector.node.inputs if vector.made_by(Concat) else [vector]
    pieces = [_as_weight(part) for part in parts]
    given = sum(piece.size for piece in pieces)
    if not isinstance(width, int):
        width = (given // rows - sum(later) - count * (units + 2)) // directions
    widths = [width] * directions + later
    shapes: list[Size] = [s for n in widths for s in ((rows, n), (rows, units))]
    shapes += [(rows,)] * (2 * count)
    needed = sum(map(math.prod, shapes))
    # The variable's shape is recorded only in a checkpoint, and there may be none.
    if pieces[0].step == "variable" and pieces[0].shape == ():
        pieces, given = [replace(pieces[0], shape=(needed,))], needed
    if given != needed or width < 1:
        raise Unsupported(f"it has {given:,} weights, and its sizes need {needed:,}")
    x.node.require(x.dims[2], width)
    tensors = _take(pieces, shapes)
    return [
        tensors[2 * i + j]
        for i in range(count)
        for j in (0, 1, 2 * count, 2 * count + 1)
    ]


@lifts(
    *("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3"),
    attrs=f"{_ATTRS} is_training time_major",
    limits="The weights are stored, and there is no projection. Each layer is one `nn.LSTM`, "
    "`nn.GRU` or `nn.RNN`. The reserve-space outputs are not available.",
)
def lift_cudnn_rnn(tf: TfOp) -> list[Value]:
    form, gates = _MODES[tf.attrs["rnn_mode"]]
    directions = 1 + (tf.attrs["direction"] == "bidirectional")
    x = with_rank(tf.inputs[0], 3)
    states = [with_rank(s, 3) for s in tf.inputs[1 : 1 + len(form.state_names)]]
    are_zeros = all(
        filled_with(s) == 0 and not (s.weight and s.weight.trainable) for s in states
    )
    time_axis = 0 if tf.attrs.get("time_major", True) else 1
    declared = states[0].dims
    # TensorFlow calls these [batch, layers, units], and hands them to cuDNN untransposed.
    is_ambiguous = time_axis == 1 and declared[1] != 1
    if is_ambiguous and not are_zeros:
        raise Unsupported("it is batch major, and is given several first states")
    if time_axis:
        states = [reshape(s, (s.dims[1], s.dims[0], s.dims[2])) for s in states]
    weights = iter(_unpack(tf.inputs[3], x, states[0], gates, directions))
    lengths = [with_rank(value, 1) for value in tf.inputs[4:]]
    op = Recurrent(form, time_axis, bool(lengths), directions)
    rate = short_fraction(tf.attrs["dropout"]) * tf.attrs["is_training"]
    finals = []
    count = states[0].dims[0]
    assert isinstance(count, int)
    for first in range(0, count, directions):
        x = tf.add(Dropout(rate, always=True), x) if first and rate else x
        own = Span(first, first + directions)
        initial = [] if are_zeros else [sliced(state, [own]) for state in states]
        held = [stored(tf.graph, w) for w in itertools.islice(weights, len(op.keys))]
        x, *last = tf.add_many(op, x, *lengths, *initial, *held)
        for state, name in zip(last, form.state_names):
            state.hint = name
        finals.append(last)
    joined = [] if is_ambiguous else [concat(column, 0) for column in zip(*finals)]
    return [x, *(reshape(s, declared) if time_axis else s for s in joined)]


@lifts(
    *("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2"),
    attrs=_ATTRS,
    limits="There is no projection.",
)
def lift_packing(tf: TfOp) -> Value:
    return concat([reshape(part, [-1]) for part in tf.inputs[3:]], 0)
