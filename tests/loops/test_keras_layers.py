"""The recurrent layers of both Kerases."""

import keras as keras3
import numpy as np
import pytest
import tensorflow as tf
import tf_keras as keras2
import torch
from harness import normal
from loop_helpers import (
    assert_same_outputs,
    compare_keras,
    forward_of,
    recurrent_layers,
)

X = normal(4, 6, 3)
WORDS = np.int32([[3, 1, 0, 2, 0], [0, 0, 0, 0, 0], [0, 4, 4, 1, 2]])


@pytest.fixture(params=[keras2, keras3], ids=["keras2", "keras3"])
def keras(request):
    return request.param


def chain(keras, *layers, shape=(None, 3), **options):
    y = x = keras.Input(shape, **options)
    for layer in layers:
        y = layer(y)
    return keras.Model(x, y)


def saved_in(folder):
    def save(model):
        (model.save if isinstance(model, keras2.Model) else model.export)(str(folder))
        return folder

    return save


@pytest.mark.parametrize(
    ("name", "options", "stock"),
    [
        ("LSTM", {"return_sequences": True, "return_state": True}, "LSTM"),
        ("LSTM", {"go_backwards": True, "use_bias": False}, "LSTM"),
        ("LSTM", {"implementation": 1, "unroll": True}, "LSTM"),
        ("GRU", {"return_sequences": True, "return_state": True}, "GRU"),
        ("GRU", {"implementation": 1, "unroll": True}, "GRU"),
        ("SimpleRNN", {"activation": "relu", "return_sequences": True}, "RNN"),
    ],
)
def test_standard_layers_are_stock(keras, name, options, stock):
    model = chain(keras, getattr(keras.layers, name)(5, **options), shape=(6, 3))
    converted = compare_keras(model, X)
    assert recurrent_layers(converted) == [stock]
    assert "for " not in forward_of(converted)
    assert "self.training" not in converted.source


@pytest.mark.parametrize(
    ("name", "options", "products"),
    [
        ("LSTM", {"recurrent_activation": "hard_sigmoid", "implementation": 1}, 2),
        ("LSTM", {"activation": "relu", "unroll": True}, 2),
        ("GRU", {"reset_after": False}, 3),
        ("GRU", {"recurrent_activation": "hard_sigmoid"}, 2),
    ],
)
def test_other_cells_are_one_loop(keras, name, options, products):
    model = chain(keras, getattr(keras.layers, name)(5, **options), shape=(6, 3))
    converted = compare_keras(model, X)
    assert len(converted.layers(torch.nn.Linear)) == products
    assert forward_of(converted).count("for ") == 1
    assert "self.training" not in converted.source


def test_a_stack_with_dropout_between(keras):
    layers = keras.layers
    model = chain(
        keras,
        layers.Bidirectional(layers.GRU(4, return_sequences=True)),
        layers.Dropout(0.25),
        layers.RNN([layers.LSTMCell(3), layers.LSTMCell(4)], return_sequences=True),
        layers.Bidirectional(layers.LSTM(2)),
    )
    converted = compare_keras(model, X)
    assert recurrent_layers(converted) == ["GRU", "LSTM", "LSTM", "LSTM"]
    assert all(layer.batch_first for layer in converted.layers(torch.nn.RNNBase))
    for word in ("flip", "transpose", "self.training"):
        assert word not in forward_of(converted)


def test_an_encoder_gives_a_decoder_its_state(keras):
    source, target = keras.Input((None, 3)), keras.Input((None, 2))
    _, *state = keras.layers.LSTM(5, return_state=True)(source)
    y = keras.layers.LSTM(5, return_sequences=True)(target, initial_state=state)
    converted = compare_keras(keras.Model([source, target], y), X, normal(4, 2, 2))
    assert recurrent_layers(converted) == ["LSTM"] * 2
    assert "unsqueeze" not in forward_of(converted)


@pytest.mark.parametrize("sequences", [False, True])
def test_a_mask_may_have_holes(keras, sequences):
    layers = keras.layers
    model = chain(
        keras,
        layers.Embedding(5, 3, mask_zero=True),
        layers.Bidirectional(layers.LSTM(2, return_sequences=sequences)),
        shape=(None,),
        dtype="int32",
    )
    converted = compare_keras(model, WORDS)
    assert recurrent_layers(converted) == ["LSTMCell"] * 2
    assert "self.training" not in converted.source
    assert "UNWRITTEN" not in converted.source


def test_a_saved_training_graph_that_lost_its_mask_is_reported(tmp_path):
    model = chain(keras2, keras2.layers.Masking(), keras2.layers.GRU(2, dropout=0.5))
    x = X * np.float32([1, 1, 0, 1, 0, 0])[:, None]
    converted = compare_keras(model, x, source=saved_in(tmp_path))
    assert any("ignores the mask" in note for note in converted.conversion.notes)


@pytest.mark.parametrize("option", ["dropout", "recurrent_dropout"])
def test_dropout_is_drawn_as_in_keras(keras, option):
    layer = keras.layers.LSTM(5, return_sequences=True, **{option: 0.5})
    model = chain(keras, layer)
    converted = compare_keras(model, X)
    assert {dropout.p for dropout in converted.layers(torch.nn.Dropout)} == {0.5}
    assert forward_of(converted).count("for ") <= (option == "recurrent_dropout")

    # Equal steps tell a mask that is kept from one that is drawn again.
    x = np.tile(normal(1, 1, 3) * 2, [4000, 5, 1])
    torch.manual_seed(0)
    keras.utils.set_random_seed(0)
    converted.model.train()
    (got,), want = converted(x), np.asarray(tf.function(model)(x, training=True))
    for statistic in (np.mean, np.std):
        np.testing.assert_allclose(statistic(got, 0), statistic(want, 0), atol=0.025)


@pytest.mark.parametrize("saved", [False, True])
def test_a_stateful_model_keeps_its_state_in_buffers(keras, saved, tmp_path):
    layers = [
        keras.layers.LSTM(5, stateful=True, return_sequences=True),
        keras.layers.GRU(2, stateful=True),
    ]
    model = chain(keras, *layers, batch_size=4)
    converted = compare_keras(model, X, source=saved_in(tmp_path) if saved else None)
    assert recurrent_layers(converted) == ["LSTM", "GRU"]
    assert len(list(converted.model.buffers())) == 3
    assert_same_outputs(converted, model, X)

    converted.model.reset_state()
    for layer in layers:
        layer.reset_states()
    assert_same_outputs(converted, model, X)


def test_time_distributed_layers_are_rolled_up(keras):
    each = keras.layers.TimeDistributed
    model = chain(
        keras,
        each(keras.layers.Conv1D(2, 3)),
        each(keras.layers.Flatten()),
        keras.layers.LSTM(4, return_sequences=True),
        each(keras.layers.Dense(2, activation="softmax")),
        shape=(12, 5, 3),
    )
    code = forward_of(compare_keras(model, normal(2, 12, 5, 3)))
    assert (code.count("self.conv("), code.count("self.fc(")) == (1, 1)


def test_the_seed_of_a_dropout_in_a_cell_is_no_state():
    class Cell(keras3.layers.Layer):
        state_size = 4

        def build(self, _):
            self.dense = keras3.layers.Dense(4, activation="elu")
            self.dense.build((None, 7))
            self.dropout = keras3.layers.Dropout(0.25)

        def call(self, x, states, training=None):
            h = self.dense(keras3.ops.concatenate([x, *states], 1))
            h = self.dropout(h, training=training)
            return h, [h]

    converted = compare_keras(chain(keras3, keras3.layers.RNN(Cell())), X)
    assert [dropout.p for dropout in converted.layers(torch.nn.Dropout)] == [0.25]
    assert not list(converted.model.buffers())


def test_a_convolutional_lstm(keras):
    layer = keras.layers.ConvLSTM2D(2, 3, padding="same", return_sequences=True)
    model = chain(keras, layer, shape=(None, 5, 4, 3))
    converted = compare_keras(model, normal(2, 3, 5, 4, 3))
    assert forward_of(converted).count("for ") == 1
    assert [c.out_channels for c in converted.layers(torch.nn.Conv2d)].count(8) == 2
