"""TensorFlow 1's cells and kernels."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from harness import compare, convert_session, normal, variable
from loop_helpers import control_flow, forward_of, recurrent_layers, seeded_scope
from tf_keras.src.layers.rnn import legacy_cell_wrappers as wrappers
from tf_keras.src.layers.rnn import legacy_cells as cells

tf1 = tf.compat.v1
X, LENGTHS = normal(4, 6, 3), np.int32([5, 0, 2, 4])


def compare_rnn(run, *arrays, version=1, **options):
    def build(*inputs):
        with seeded_scope():
            return run(*inputs)

    with control_flow(version):
        converted = compare(build, *arrays, **options)
    sizes = [
        v.shape.num_elements()
        for v in converted.graph.get_collection("trainable_variables")
    ]
    assert converted.trainable == sum(sizes)
    return converted


def stack(*sizes):
    return cells.MultiRNNCell([cells.BasicLSTMCell(size) for size in sizes])


CELLS = {
    "as wide as its input": (lambda: cells.BasicLSTMCell(3, forget_bias=0.7), ["LSTM"]),
    "simple": (lambda: cells.BasicRNNCell(5), ["RNN"]),
    "stack": (lambda: stack(5, 2), ["LSTM"] * 2),
    "residual": (lambda: wrappers.ResidualWrapper(cells.LSTMCell(3)), ["LSTM"]),
    "gru": (lambda: cells.GRUCell(5), []),
    "peepholes": (lambda: cells.LSTMCell(5, use_peepholes=True, cell_clip=0.5), []),
    "projection": (lambda: cells.LSTMCell(5, num_proj=2), []),
}


@pytest.mark.parametrize("with_lengths", [False, True])
@pytest.mark.parametrize("name", CELLS)
def test_dynamic_rnn(name, with_lengths):
    make, layers = CELLS[name]

    def run(x, lengths):
        return tf1.nn.dynamic_rnn(
            make(), x, lengths if with_lengths else None, dtype="float32"
        )

    shapes, more = [[None, None, 3], [None]], [(normal(2, 3, 3), np.int32([3, 1]))]
    converted = compare_rnn(run, X, LENGTHS, shapes=shapes, more=more)
    assert recurrent_layers(converted) == layers
    code = forward_of(converted)
    assert ("for " in code) == (not layers)
    assert "transpose" not in code
    assert "UNWRITTEN" not in converted.source


@pytest.mark.parametrize("version", [1, 2])
def test_time_major_with_an_initial_state(version):
    def run(x, c, h, lengths):
        state = cells.LSTMStateTuple(c, h)
        return tf1.nn.dynamic_rnn(cells.LSTMCell(5), x, lengths, state, time_major=True)

    states = normal(4, 5), normal(4, 5, seed=1)
    converted = compare_rnn(run, normal(6, 4, 3), *states, LENGTHS, version=version)
    (lstm,) = converted.layers(torch.nn.LSTM)
    assert not lstm.batch_first


@pytest.mark.parametrize(
    "lengths", [None, LENGTHS, np.int64(LENGTHS)], ids=["none", "int32", "int64"]
)
def test_both_directions_are_one_layer(lengths):
    def run(x, lengths=None):
        pair = cells.LSTMCell(5), cells.LSTMCell(5)
        y, states = tf1.nn.bidirectional_dynamic_rnn(*pair, x, lengths, dtype="float32")
        return tf.concat(y, 2), states

    converted = compare_rnn(run, X, *[lengths] * (lengths is not None))
    assert [lstm.bidirectional for lstm in converted.layers(torch.nn.LSTM)] == [True]
    assert "flip" not in converted.source
    assert "reverse_sequences" not in converted.source


def test_a_state_in_one_tensor():
    def run(x):
        cell = cells.BasicLSTMCell(5, state_is_tuple=False)
        return tf1.nn.dynamic_rnn(cell, x, dtype="float32")

    assert recurrent_layers(compare_rnn(run, X)) == ["LSTMCell"]


@pytest.mark.parametrize("name", CELLS)
def test_static_rnn_is_rolled_up(name):
    make, layers = CELLS[name]

    def run(x):
        y, state = tf1.nn.static_rnn(make(), tf.unstack(x, axis=1), dtype="float32")
        w = variable("w", y[0].shape[1], 2)
        return tf.stack([tf.tanh(step @ w) for step in y], 1), state

    converted = compare_rnn(run, X, shapes=[[None, 6, 3]], gradients=False)
    assert recurrent_layers(converted) == layers
    assert len(forward_of(converted).splitlines()) < 24


SPLITS = {
    "slices": lambda x: [x[:, t] for t in range(6)],
    "squeezed": lambda x: [tf.squeeze(step, 1) for step in tf.split(x, 6, 1)],
    "rows": lambda x: tf.split(tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, 3]), 6),
}


@pytest.mark.parametrize("split", SPLITS)
def test_the_ways_to_cut_a_sequence_into_steps(split):
    def run(x):
        y, _ = tf1.nn.static_rnn(stack(5, 2), SPLITS[split](x), dtype="float32")
        return tf.reshape(tf.concat(y, 1), [-1, 2])

    converted = compare_rnn(run, X, shapes=[[None, 6, 3]], gradients=False)
    assert recurrent_layers(converted) == ["LSTM"] * 2
    assert "stack" not in forward_of(converted)


def test_static_rnn_in_both_directions():
    def run(x):
        pair, steps = (cells.LSTMCell(5), cells.LSTMCell(5)), tf.unstack(x, axis=1)
        return tf.stack(
            tf1.nn.static_bidirectional_rnn(*pair, steps, dtype="float32")[0], 1
        )

    converted = compare_rnn(run, X, shapes=[[None, 6, 3]])
    assert [lstm.bidirectional for lstm in converted.layers(torch.nn.LSTM)] == [True]
    assert len(forward_of(converted).splitlines()) < 8


def test_static_rnn_with_lengths():
    def run(x, lengths):
        steps = tf.unstack(x, axis=1)
        y, state = tf1.nn.static_rnn(cells.LSTMCell(5), steps, None, "float32", lengths)
        return tf.stack(y, 1), state

    converted = compare_rnn(run, X, LENGTHS, shapes=[[None, 6, 3], [None]])
    assert recurrent_layers(converted) == ["LSTM"]


def test_gates_are_known_by_what_they_do():
    def run(x):
        kernels = {gate: variable(f"w_{gate}", 6, 3) for gate in "abcd"}

        def step(state, x_t):
            c, h = state
            a, b, g, d = (tf.concat([h, x_t], 1) @ w for w in kernels.values())
            c = tf.tanh(g) * tf.sigmoid(d) + tf.sigmoid(b) * c
            return c, tf.sigmoid(a) * tf.tanh(c)

        return tf.scan(step, x, (tf.zeros([6, 3]),) * 2)[1]

    assert recurrent_layers(compare_rnn(run, X)) == ["LSTM"]


def test_a_decoder_keeps_its_loop_and_gets_a_stock_cell():
    def run(x):
        cell = cells.LSTMCell(3)

        def body(i, y, state):
            y, state = cell(tf.nn.softmax(y), state)
            return i + 1, y, state

        return tf.while_loop(
            lambda i, *_: i < 4, body, (0, x, cell.zero_state(2, "float32"))
        )[1]

    assert recurrent_layers(compare_rnn(run, normal(2, 3))) == ["LSTMCell"]


def test_a_kernel_with_another_use_stays_one_parameter():
    def run(x):
        cell = cells.BasicLSTMCell(5)
        y, _ = tf1.nn.dynamic_rnn(cell, x, dtype="float32")
        return y * tf.reduce_sum(cell.weights[0])

    assert recurrent_layers(compare_rnn(run, X)) == []


@pytest.mark.parametrize("make", [cells.BasicLSTMCell, cells.GRUCell])
def test_dropout_in_a_loop_follows_the_mode(make):
    with control_flow(1), tf.Graph().as_default(), seeded_scope():
        x = tf1.placeholder("float32", [None, None, 3], name="x")
        layers = [wrappers.DropoutWrapper(make(8), output_keep_prob=0.75) for _ in "ab"]
        y, _ = tf1.nn.dynamic_rnn(cells.MultiRNNCell(layers), x, dtype="float32")
        session = tf1.Session()
        session.run(tf1.global_variables_initializer())
    converted = convert_session(session, outputs=[y.name])
    assert [layer.p for layer in converted.layers(torch.nn.Dropout)] == [0.25] * 2
    assert recurrent_layers(converted) == ["LSTM"] * 2 * (make is cells.BasicLSTMCell)
    assert (converted(X)[0] != 0).all()
    torch.manual_seed(0)
    converted.model.train()
    dropped = converted(normal(20, 30, 3))[0] == 0
    assert dropped.mean() == pytest.approx(0.25, abs=0.03)
    assert (dropped[:, 0] != dropped[:, 1]).any()


def lstm_weights(trainable_peepholes):
    peepholes = {
        name: variable(name, 5) if trainable_peepholes else tf.zeros([5])
        for name in ("wci", "wcf", "wco")
    }
    return {"w": variable("w", 8, 20), "b": variable("b", 20), **peepholes}


@pytest.mark.parametrize(
    "op",
    [
        pytest.param(op, marks=pytest.mark.covers(op))
        for op in ("BlockLSTM", "BlockLSTMV2")
    ],
)
@pytest.mark.parametrize("plain", [True, False])
def test_block_lstm(op, plain):
    def run(x, c, h):
        steps = tf.cast(tf.shape(x)[0] - (0 if plain else 2), "int64")
        options = {"use_peephole": not plain, "cell_clip": -1 if plain else 0.6}
        outputs = getattr(tf.raw_ops, op)(
            seq_len_max=steps,
            x=x,
            cs_prev=c,
            h_prev=h,
            **lstm_weights(not plain),
            **options,
        )
        # Past the last step, TensorFlow sets only c and h.
        return (
            outputs.h
            if plain
            else [outputs.h, outputs.cs, outputs.i[:2], outputs.ci[:2]]
        )

    arrays, shapes = (X, normal(6, 5), normal(6, 5, seed=1)), [
        [None, 6, 3],
        [6, 5],
        [6, 5],
    ]
    # TensorFlow differentiates BlockLSTMV2 with the gates in BlockLSTM's order.
    gradients = plain and op == "BlockLSTM"
    converted = compare_rnn(run, *arrays, shapes=shapes, gradients=gradients)
    assert recurrent_layers(converted) == ["LSTM"] * plain


@pytest.mark.covers("LSTMBlockCell")
@pytest.mark.parametrize("plain", [True, False])
def test_lstm_block_cell(plain):
    def run(x, c, h):
        options = {"use_peephole": not plain, "cell_clip": -1 if plain else 0.6}
        outputs = tf.raw_ops.LSTMBlockCell(
            x=x, cs_prev=c, h_prev=h, **lstm_weights(not plain), **options
        )
        return (outputs.cs, outputs.h) if plain else list(outputs)

    arrays = normal(6, 3), normal(6, 5), normal(6, 5, seed=1)
    converted = compare_rnn(run, *arrays, gradients=False)
    assert recurrent_layers(converted) == ["LSTMCell"] * plain


@pytest.mark.covers("GRUBlockCell")
def test_gru_block_cell():
    def run(x, h):
        shapes = {"w_ru": (8, 10), "w_c": (8, 5), "b_ru": (10,), "b_c": (5,)}
        weights = {name: variable(name, *shape) for name, shape in shapes.items()}
        return list(tf.raw_ops.GRUBlockCell(x=x, h_prev=h, **weights))

    converted = compare_rnn(run, normal(6, 3), normal(6, 5), gradients=False)
    assert len(converted.layers(torch.nn.Linear)) == 2
