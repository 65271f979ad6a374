"""The fused recurrent ops, spelled as the loops and cells that the patterns fold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tf2torch.contracts.errors import Unsupported
from tf2torch.sources.tflite.calls import Call, activated, translates
from tf2torch.sources.tflite.control import assign, new_variable, read
from tf2torch.sources.tflite.nodes import Body, Operand

_TANH = 4
_SATURATED = 9.1  # float32 rounds the tanh of anything larger to 1
_FROM_ZERO = "Each call starts from a recurrent state of zero; TFLite keeps the last call's until it is reset."


@dataclass(frozen=True)
class _Cell:
    """One direction of an op. Its weights are the operands from `first` on."""

    call: Call
    first: int
    states: tuple[int, ...]  # the operands that hold them: h, and c for an LSTM
    norms: int | None = None  # the first operand that holds a layer norm's scale

    def step(
        self, tf: Body, x: Operand, states: Sequence[Operand], most_steps: int | None
    ) -> list[Operand]:
        """The next states. `most_steps` is how many there are from zero, if that is fixed."""
        if len(states) == 1:
            total = self._sum(tf, x, states[0], [0], [1], [2])
            return [self._activated(tf, total)]
        if not self.call.activation:  # the interpreter then skips part of the cell
            raise Unsupported("with no activation")
        h, c = states
        i, f, g, o = self._gates(tf, x, h)
        f = tf("Sigmoid", self._adjusted(tf, f, c, 1))
        i = (
            tf("Sub", 1.0, f)
            if i is None
            else tf("Sigmoid", self._adjusted(tf, i, c, 0))
        )
        g = self._activated(tf, self._adjusted(tf, g, c, 2))
        c = tf("AddV2", tf("Mul", f, c), tf("Mul", i, g))
        clip, is_tanh = self.call.option("cellClip"), self.call.activation == _TANH
        # With tanh a step adds at most 1, and a clip that high hides behind the next tanh.
        is_idle = clip <= 0 or (
            is_tanh and most_steps is not None and most_steps <= clip
        )
        kept = c if is_idle else tf.clamp(c, -clip, clip)
        o = tf("Sigmoid", self._adjusted(tf, o, kept, 3))
        h = tf(
            "Mul", o, self._activated(tf, c if is_tanh and clip > _SATURATED else kept)
        )
        return [self._projected(tf, h), kept]

    def _activated(self, tf: Body, x: Operand) -> Operand:
        return activated(tf, x, self.call.activation)

    def _has(self, offset: int) -> bool:
        return self.call.has(self.first + offset)

    def _weight(self, tf: Body, word: str, offsets: Sequence[int]) -> Operand:
        call, positions = self.call, [self.first + offset for offset in offsets]
        if (array := call.subgraph.array(call, positions)) is None:
            raise Unsupported("whose weights are computed at run time")
        place = call.subgraph.place(call, "values", *positions)
        return tf.constant(array, tf.inner(word), place)

    def _sum(
        self, tf: Body, x: Operand, h: Operand, *offsets: Sequence[int]
    ) -> Operand:
        kernel = self._weight(tf, "kernel", offsets[0])
        recurrent = self._weight(tf, "recurrent_kernel", offsets[1])
        total = tf(
            "AddV2",
            tf("MatMul", x, kernel, transpose_b=True),
            tf("MatMul", h, recurrent, transpose_b=True),
        )
        if not offsets[2]:
            return total
        return tf("BiasAdd", total, self._weight(tf, "bias", offsets[2]))

    @property
    def _is_normalised(self) -> bool:
        return self.norms is not None and self.call.has(self.norms + 1)

    def _gates(
        self, tf: Body, x: Operand, h: Operand
    ) -> tuple[Operand | None, Operand, Operand, Operand]:
        """The first is None where the input gate is coupled to the forget gate."""
        gates = range(0 if self._has(0) else 1, 4)
        biases = [] if self._is_normalised else [11 + gate for gate in gates]
        total = self._sum(tf, x, h, gates, [4 + gate for gate in gates], biases)
        *i, f, g, o = tf.add("Split", 1, total, num_split=len(gates))
        return next(iter(i), None), f, g, o

    def _adjusted(self, tf: Body, x: Operand, c: Operand, gate: int) -> Operand:
        """A gate with its peephole and its layer norm."""
        peephole = {0: 8, 1: 9, 3: 10}.get(gate)
        if peephole and self._has(peephole):
            x = tf("AddV2", x, tf("Mul", c, self._weight(tf, "peephole", [peephole])))
        if self.norms is None or not self._is_normalised:
            return x
        x = tf("Sub", x, tf("Mean", x, 1, keep_dims=True))
        variance = tf("Mean", tf("Square", x), 1, keep_dims=True)
        x = tf("Mul", x, tf("Rsqrt", tf("AddV2", variance, 1e-8)))
        scale = self._weight(tf, "gamma", [self.norms - self.first + gate])
        return tf("AddV2", tf("Mul", x, scale), self._weight(tf, "beta", [11 + gate]))

    def _projected(self, tf: Body, h: Operand) -> Operand:
        if not self._has(15):
            return h
        h = tf(
            "MatMul", h, self._weight(tf, "projection/kernel", [15]), transpose_b=True
        )
        if self._has(16):
            h = tf("BiasAdd", h, self._weight(tf, "projection/bias", [16]))
        clip = self.call.option("projClip")
        return tf.clamp(h, -clip, clip) if clip > 0 else h


def _scan(cell: _Cell, x: Operand, time_axis: int) -> Operand:
    """The cell's outputs at every step of `x`, which has time first."""
    call, tf, subgraph = cell.call, cell.call.tf, cell.call.subgraph
    tensors = [call.tensor(position) for position in cell.states]
    is_given = [
        tensor in subgraph.values or subgraph.stored(tensor) for tensor in tensors
    ]
    states = [
        (
            call[position]
            if given
            else tf("Fill", tf("Pack", [tf.size(x, 1), tensor.shape[-1]]), 0.0)
        )
        for position, tensor, given in zip(cell.states, tensors, is_given)
    ]
    if not all(is_given):
        subgraph.shared.differences[_FROM_ZERO] = None
    steps = tf.size(x, 0)
    rows = tf("TensorListFromTensor", x, -1)
    outputs = tf("TensorListReserve", -1, steps, element_dtype="float32")
    start = [tf.operand(0), steps, rows, outputs, *states]

    test, (time, count, *_) = tf.new_function("test", [each.dtype for each in start])
    cond = test.close([test("Less", time, count)])
    step, (time, count, rows, outputs, *states) = tf.new_function(
        "step", [each.dtype for each in start]
    )
    step.scope = tf.scope
    row = step("TensorListGetItem", rows, time, -1, element_dtype="float32")
    is_bounded = subgraph.shared.keeps_sizes and not any(is_given)
    most_steps = call.tensor(0).shape[time_axis] if is_bounded else None
    states = cell.step(step, row, states, most_steps)
    outputs = step("TensorListSetItem", outputs, time, states[0])
    body = step.close([step("AddV2", time, 1), count, rows, outputs, *states])
    _, _, _, outputs, *states = tf.add("While", start, cond=cond, body=body)
    # The op overwrites its states, and a later one may store them in variables.
    subgraph.values.update(
        (tensor, state)
        for tensor, state in zip(tensors, states)
        if tensor in subgraph.values
    )
    return tf("TensorListStack", outputs, -1, element_dtype="float32")


def _over_time(call: Call, cells: Sequence[_Cell]) -> list[Operand]:
    """A second cell runs backward."""
    if call.option("diagonalRecurrentTensors"):
        raise Unsupported("with diagonal recurrent weights")
    tf, is_time_major = call.tf, call.option("timeMajor")
    call.name_layer(cells[0].first + 1, call.kind.rpartition("_")[2].lower())

    def swapped(x: Operand) -> Operand:
        return x if is_time_major else tf("Transpose", x, [1, 0, 2])

    x, time_axis = swapped(call[0]), int(not is_time_major)
    results = [_scan(cells[0], x, time_axis)]
    for cell in cells[1:]:
        backward = _scan(cell, tf("ReverseV2", x, [0]), time_axis)
        results.append(tf("ReverseV2", backward, [0]))
    results = [swapped(y) for y in results]
    return [tf("ConcatV2", results, 2)] if call.option("mergeOutputs") else results


@translates("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(call: Call) -> Sequence[Operand]:
    return _over_time(call, [_Cell(call, 1, (18, 19), 20)])


@translates("UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(call: Call) -> Sequence[Operand]:
    return _over_time(call, [_Cell(call, 1, (4,))])


@translates("BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional(call: Call) -> Sequence[Operand]:
    is_lstm = call.kind.endswith("LSTM")
    if call.has(39 if is_lstm else 9):
        raise Unsupported("with a second input")
    if is_lstm:
        return _over_time(call, [_Cell(call, 1, (35, 36)), _Cell(call, 18, (37, 38))])
    return _over_time(call, [_Cell(call, 1, (4,)), _Cell(call, 5, (8,))])


def _state(call: Call, position: int) -> tuple[Operand, Operand]:
    """The variable for a tensor that the op keeps between calls, and its value."""
    subgraph, tensor = call.subgraph, call.tensor(position)
    if call.tf.function is not None or not tensor.is_state:
        raise Unsupported("whose state is not its own")
    if tensor not in subgraph.handles:
        zeros = np.zeros(
            call.fixed_shape(position, 2) if tensor.size < 2**20 else -1, np.float32
        )
        name = call.tf.inner("state")
        subgraph.handles[tensor] = new_variable(call, name, zeros, zeros.tolist())
    return subgraph.handles[tensor], read(call, subgraph.handles[tensor], "float32")


@translates("LSTM", "RNN")
def one_step(call: Call) -> Operand:
    """These take one step a call, so their state is all that joins the steps."""
    if call.option("kernelType"):
        raise Unsupported("with the basic kernel")
    cell = _Cell(call, 1, (18, 19), 20) if call.kind == "LSTM" else _Cell(call, 1, (4,))
    call.name_layer(2, call.kind.lower())
    handles, states = zip(*(_state(call, position) for position in cell.states))
    results = cell.step(call.tf, call[0], states, None)
    for handle, result in zip(handles, results):
        assign(call, handle, result)
    return results[0]


@translates("SVDF")
def svdf(call: Call) -> Operand:
    """Each filter weighs the features of a step, and then its own last few results."""
    call.name_layer(1, "svdf")
    tf, (filters, memory) = call.tf, call.fixed_shape(2, 2)
    handle, state = _state(call, 4)
    newest = tf("MatMul", call[0], call.weight("kernel", 1), transpose_b=True)
    older = tf("Reshape", state, [-1, filters, memory])
    older = tf.part(older, slice(None), slice(None), slice(1, None))
    recent = tf("ConcatV2", [older, tf("ExpandDims", newest, 2)], 2)
    assign(call, handle, tf("Reshape", recent, [-1, filters * memory]))
    y = tf("Sum", tf("Mul", recent, call.weight("time_weights", 2)), 2)
    rank = call.option("rank")
    y = tf("Sum", tf("Reshape", y, [-1, filters // rank, rank]), 2) if rank > 1 else y
    y = tf("BiasAdd", y, call.weight("bias", 3)) if call.has(3) else y
    return activated(tf, y, call.activation)
