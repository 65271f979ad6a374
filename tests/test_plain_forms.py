"""What the authored style writes more plainly still computes what TensorFlow does."""

import inspect
import re

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from harness import (
    assert_close,
    compare,
    convert,
    convert_session,
    normal,
    session_of,
    tf1,
    variable,
)
from torch import nn

X = normal(3, 6)


def authored(build, *arrays, **options):
    return compare(build, *arrays, style="authored", **options)


def dense(x, name, width):
    with tf.name_scope(name):
        return x @ variable("kernel", x.shape[-1], width) + variable("bias", width)


def positive_rows(x):
    places = tf.reshape(tf.where(x[:, 0] > 0), [-1])
    return tf.gather(x, tf.cast(places, tf.int32))


def two_rows(x):
    rows = positive_rows(x)
    rows = tf.gather(rows, tf.range(tf.minimum(2, tf.shape(rows)[0])))
    return tf.concat([rows, tf.zeros([2 - tf.shape(rows)[0], 6])], 0)


def gpt2_mask(x):
    allowed = tf.cast(tf.range(3)[:, None] >= tf.cast(x[0], tf.int32), tf.float32)
    return tf.nn.softmax(x * allowed - 1e4 * (1 - allowed))


def without_shear(x):
    zeros = tf.zeros(tf.shape(x)[:1])
    return tf.cos(x[:, 0]) + tf.tan(zeros * 0.1) * tf.sin(x[:, 1]) + (zeros + 2)


@pytest.mark.parametrize(
    ("build", "written", "left_out"),
    [
        (positive_rows, "in0[", "nonzero"),
        (two_rows, "pad_or_clip(", "arange"),
        (two_rows, ", 2)", "torch.cat"),
        (gpt2_mask, "torch.where(", "1 - "),
        (without_shear, ".cos() + 2", "tan"),
        (lambda x: tf.concat([tf.concat([x, -x], 1), x * 2], 1), "[in0, -in0, ", "x ="),
        (lambda x: tf.squeeze(x[:, 2:3], 1), "[:, 2]", "squeeze"),
        (lambda x: tf.maximum(x, np.full(6, 0.5, "f4")), "min=0.5", "Buffer"),
        (lambda x: x / np.sqrt(8) * (1 / 255), "math.sqrt(8) * (1 / 255)", "2.828"),
    ],
)
def test_a_plainer_form(build, written, left_out):
    more = [(-np.abs(X),), (np.abs(X),)]
    source = authored(build, X, shapes=[(None, 6)], more=more).source
    assert written in source and left_out not in source


def test_a_module_made_on_meta_keeps_its_constants():
    net = authored(lambda x: dense(x - np.float32(range(6)), "fc", 2), X)
    with torch.device("meta"):
        empty = type(net.model)()
    empty.load_state_dict(net.model.state_dict(), assign=True)
    x = torch.from_numpy(X)
    torch.testing.assert_close(empty(x), net.model(x))
    assert "[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]" in net.source


def test_a_scope_of_arithmetic_is_a_module_that_takes_no_tensor_to_measure():
    def build(x):
        y = dense(tf.tanh(dense(x, "first", 4)), "second", 4)
        with tf.name_scope("Decode"):
            y += tf.fill([tf.shape(x)[0], 1], 3.0)
            for function in (tf.sin, tf.cos, tf.tanh, tf.atan, tf.sigmoid, tf.exp):
                y = function(y) * y + 1
        return dense(tf.tanh(dense(y, "third", 4)), "fourth", 2)

    net = authored(build, X, shapes=[(None, 6)], tolerance=1e-4)
    assert type(net.model.decode).__name__ == "Decode"
    assert list(inspect.signature(net.model.decode.forward).parameters) == ["x"]


def test_a_scope_with_two_heads_in_a_branch_is_a_module():
    def build(x):
        def refined():
            with tf.name_scope("refine"):
                y = tf.tanh(dense(x, "trunk", 4))
                return dense(y, "score", 6), dense(y, "offset", 6)

        y = tf.tanh(dense(x, "first", 6))
        return tf.cond(tf.reduce_sum(x) > 0, refined, lambda: (y, -y))

    net = authored(build, np.abs(X), more=[(-np.abs(X),)], gradients=False)
    assert "refine.offset.weight" in net.model.state_dict()


def test_blocks_that_differ_only_in_a_crop_are_one_class():
    def build(x):
        for index, (start, stop) in enumerate([(0, 5), (1, 4), (2, 7)]):
            with tf.name_scope(f"up_{index}"):
                y = tf.tanh(dense(x, f"widen_{index + 1}", 8))
                x = dense(y[:, start:stop], f"narrow_{index + 1}", 6)
        return x

    net = authored(build, X)
    assert len({type(m) for m in net.model.modules() if hasattr(m, "widen")}) == 1
    assert "[:, self.start : self.stop]" in net.source


@pytest.mark.parametrize("style", ["compact", "authored"])
def test_many_columns_are_the_rows_of_a_table(style):
    def build(*columns):
        pairs = enumerate(columns, 1)
        return tf.concat(
            [tf.tanh((x[:, None] - n * 0.7) / (n + 0.3)) for n, x in pairs], 1
        )

    source = compare(build, *normal(9, 4), style=style).source
    assert "for column, offset, scale in [" in source and "(in1, 1.4, 2.3)," in source


def test_a_cells_gates_have_names():
    lstm = tf_keras.layers.LSTM(
        3, recurrent_activation="hard_sigmoid", implementation=1
    )
    model = tf_keras.Sequential([tf_keras.Input((4, 2)), lstm])
    net = convert(model, style="authored")
    assert_close(net(normal(2, 4, 2))[0], model(normal(2, 4, 2)))
    gates = re.findall(r"(\w+)_gate = keras_hard_sigmoid", net.source)
    assert gates == ["input", "forget", "output"] and "class LSTMCell" in net.source


def test_a_detectors_values_have_names():
    def build(deltas, anchors, logits):
        dy, dx, dh, dw = tf.unstack(deltas, axis=1)
        y1, x1, y2, x2 = tf.unstack(anchors, axis=1)
        y, x = y1 + dy * (y2 - y1), x1 + dx * (x2 - x1)
        h, w = tf.exp(dh) * (y2 - y1) / 2, tf.exp(dw) * (x2 - x1) / 2
        boxes, scores = tf.stack([y - h, x - w, y + h, x + w], 1), tf.sigmoid(logits)
        kept = tf.image.non_max_suppression(boxes, scores, 3)
        return tf.gather(boxes, kept), tf.gather(scores, kept)

    arrays = normal(5, 4), normal(5, 4, seed=1), normal(5)
    source = authored(build, *arrays, gradients=False).source
    for start in ("dy, dx, dh, dw =", "y1, x1, y2, x2 =", "center_y =", "kept ="):
        assert start in source


def test_attention_with_a_position_bias_is_fused():
    def build(x, mask):
        positions = tf.range(tf.shape(x)[1])
        distances = tf.minimum(tf.abs(positions[None] - positions[:, None]), 2)
        bias = tf.transpose(tf.gather(variable("table", 3, 2), distances), [2, 0, 1])
        bias = bias[None] + (1 - mask[:, None, None]) * -1e9
        shape = [tf.shape(x)[0], -1, 2, 3]
        q, k, v = (
            tf.transpose(tf.reshape(dense(x, n, 6), shape), [0, 2, 1, 3]) for n in "qkv"
        )
        return tf.nn.softmax(tf.matmul(q, k, transpose_b=True) + bias) @ v

    mask = np.float32([[1, 1, 1, 0], [1, 1, 1, 1]])
    net = authored(build, normal(2, 4, 6), mask, shapes=[(None, None, 6), (None, None)])
    assert "F.scaled_dot_product_attention(query, key, value, mask" in net.source


def test_a_saved_models_unnamed_layers_take_their_attributes_names(tmp_path):
    class Model(tf_keras.Model):
        def __init__(self):
            super().__init__()
            self.project = tf_keras.layers.Dense(4)
            self.memory = tf_keras.layers.LSTM(3)
            self.classify = tf_keras.layers.Dense(2)

        def call(self, x):
            return self.classify(self.memory(self.project(x)))

    model, x = Model(), normal(2, 3, 5)
    wanted = model(x)
    spec = tf.TensorSpec((None, 3, 5))
    tf.saved_model.save(
        model, tmp_path / "saved", tf.function(model.call).get_concrete_function(spec)
    )
    net = convert(tmp_path / "saved", style="authored")
    assert_close(net(x)[0], wanted)
    assert [name for name, _ in net.model.named_children()] == [
        "project",
        "memory",
        "classify",
    ]
    assert isinstance(net.model.memory, nn.LSTM)


def test_an_iterators_columns_take_their_scopes_names():
    with tf.Graph().as_default() as graph:
        parts = []
        for name in ("age", "height"):
            x = tf1.placeholder(tf.float32, [None]) * 2
            with tf.name_scope(f"input_layer/{name}_indicator"):
                parts.append(tf.tanh(x[:, None]))
        tf.concat(parts, 1, name="joined")
    net = convert(graph.as_graph_def(), style="authored")
    assert [port.name for port in net.conversion.inputs] == ["age", "height"]


@pytest.mark.parametrize("spelling", ["shared keys", "heads in the batch"])
def test_attention_with_rotary_positions(spelling):
    def build(x):
        def heads(name, count):
            y = tf.reshape(dense(x, name, 4 * count), [batch, length, count, 4])
            return tf.transpose(y, [0, 2, 1, 3])

        def turned(y):
            return y * cos + tf.concat([-y[..., 2:], y[..., :2]], -1) * sin

        batch, length, _ = tf.unstack(tf.shape(x))
        positions = tf.cast(tf.range(length), tf.float32)
        angles = tf.einsum("i,j->ij", positions, np.float32([1, 0.1]))
        angles = tf.concat([angles, angles], 1)
        cos, sin = tf.cos(angles), tf.sin(angles)
        count = 2 if spelling == "shared keys" else 4
        q, k, v = turned(heads("q", 4)), turned(heads("k", count)), heads("v", count)
        if spelling == "shared keys":
            k, v = tf.repeat(k, 2, 1), tf.repeat(v, 2, 1)
        else:
            q, k, v = (tf.reshape(y, [batch * 4, length, 4]) for y in (q, k, v))
        y = tf.nn.softmax(tf.matmul(q, k, transpose_b=True)) @ v
        return tf.reshape(y, [batch, 4, length, 4])

    net = authored(build, normal(2, 5, 6), shapes=[(None, None, 6)], tolerance=1e-4)
    forward = net.source.partition("def forward")[2]
    assert "apply_rotary(" in forward and "scaled_dot_product_attention" in forward
    assert ("repeat_interleave(2" in forward) == (spelling == "shared keys")
    assert "flatten(0, 1)" not in forward and "frequencies" in net.model.state_dict()
    x = torch.randn(3, 5, 6)
    torch.testing.assert_close(torch.fx.symbolic_trace(net.model)(x), net.model(x))


@pytest.mark.parametrize("name, tables", [("type_embeddings", 2), ("kernel", 1)])
def test_berts_two_kinds_of_lookup(name, tables):
    def build(ids, kinds):
        flat = tf.reshape(ids[..., None], [-1])
        words = tf.reshape(tf.gather(variable("words", 7, 4), flat), [-1, 3, 4])
        return words + tf.one_hot(kinds, 2) @ variable(name, 2, 4)

    ids = np.int32([[1, 6, 3], [0, 2, 5]])
    net = authored(build, ids, ids % 2, shapes=[(None, 3)] * 2, gradients=False)
    assert len(net.layers(nn.Embedding)) == tables
    assert "squeeze" not in net.source.partition("def forward")[2]


def test_a_packed_state_becomes_a_stock_layer():
    def build(x):
        kernel, bias = variable("kernel", 5, 12), variable("bias", 12)

        def step(time, state):
            c, h = tf.split(state, 2, 1)
            gates = tf.nn.bias_add(tf.concat([rows.read(time), h], 1) @ kernel, bias)
            i, g, f, o = tf.split(gates, 4, 1)
            c = c * tf.sigmoid(f + 1.0) + tf.sigmoid(i) * tf.tanh(g)
            return time + 1, tf.concat([c, tf.tanh(c) * tf.sigmoid(o)], 1)

        length, state = tf.shape(x)[0], tf.zeros([tf.shape(x)[1], 6])
        rows = tf.TensorArray(tf.float32, length).unstack(x)
        return tf.while_loop(lambda time, _: time < length, step, (0, state))[1]

    x, shapes = normal(4, 3, 2), [(None, None, 2)]
    assert len(authored(build, x, shapes=shapes).layers(nn.LSTM)) == 1
    assert len(compare(build, x, shapes=shapes).layers(nn.LSTMCell)) == 1


def test_a_slice_of_open_length_is_spelled_once():
    def build(x, count):
        rows = positive_rows(x)
        limit = tf.where(tf.shape(rows)[0] > 1, 1, -1)
        cut = [tf.slice(y, [0, 0], [count[0], -1]) for y in (x, x + 1, x * 2)]
        return tf.concat([*cut, tf.slice(rows, [0, 0], [limit, -1])], 0)

    more = [[X, np.int32([-1])], [abs(X), np.int32([1])], [-abs(X), np.int32([1])]]
    net = authored(build, X, np.int32([2]), more=more, gradients=False)
    assert net.source.count("== -1") == 1


def test_ports_are_named_for_their_tables_and_as_lengths():
    def build():
        ids, kinds = (tf1.placeholder(tf.int32, [None, 3]) for _ in range(2))
        x = tf.gather(variable("word_embeddings", 7, 4), ids)
        x += tf.gather(variable("token_type_embeddings", 2, 4), kinds)
        mask = tf.sequence_mask(tf1.placeholder(tf.int32, [None]), 3, tf.float32)
        tf.identity(x * mask[..., None], "y")

    net = convert_session(session_of(build), outputs=["y"], style="authored")
    names = [port.name for port in net.conversion.inputs]
    assert names == ["word_ids", "token_type_ids", "lengths"]
