"""--style authored rebuilds the author's modules, and computes what TensorFlow does."""

import inspect

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from harness import assert_close, compare, convert, normal, tf1
from torch import nn

TOKENS = np.int32([[3, 1, 4, 1, 5], [2, 7, 1, 8, 2]])
MASK = np.float32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])


def weight(name, *shape):
    seed = sum((tf1.get_variable_scope().name + name).encode())
    return tf1.get_variable(name, initializer=normal(*shape, seed=seed) * 0.3)


def dense(x, name, width):
    with tf1.variable_scope(name):
        return x @ weight("kernel", x.shape[-1], width) + weight("bias", width)


def transformer(tokens, mask):
    with tf1.variable_scope("model"):
        table = weight("wte", 9, 4)
        x, keys = tf.gather(table, tokens), []
        bias = (1 - mask[:, None]) * -1e4
        for index in range(3):
            with tf1.variable_scope(f"layer_{index}"):
                with tf1.variable_scope("attention"):
                    q, k, v = (dense(x, name, 4) for name in "qkv")
                    scores = tf.matmul(q, k, transpose_b=True) + bias
                    y = dense(tf.nn.softmax(scores) @ v, "o", 4)
                x += y
                with tf1.variable_scope("mlp"):
                    y = dense(tf.tanh(dense(x, "up", 6)), "down", 4)
                x += y
                keys.append(k)
        return tf.matmul(x, table, transpose_b=True), tf.stack(keys, 1)


def test_a_transformer_keeps_its_modules_and_stores_a_tied_table_once():
    net = compare(
        transformer, TOKENS, MASK, shapes=[(None, None)] * 2, style="authored"
    )
    keys = list(net.model.state_dict())
    assert {"layer.2.attention.q.weight", "layer.0.mlp.down.bias"} <= set(keys)
    assert [key for key in keys if "wte" in key] == ["wte.weight"]
    assert isinstance(net.model.layer, nn.ModuleList)
    assert len({type(layer) for layer in net.model.layer}) == 1
    assert "for layer in self.layer:" in net.source
    assert "F.linear(x, self.wte.weight)" in net.source

    with torch.device("meta"):
        empty = type(net.model)()
    empty.load_state_dict(net.model.state_dict(), assign=True)
    arguments = torch.from_numpy(TOKENS), torch.from_numpy(MASK)
    torch.testing.assert_close(empty(*arguments)[0], net.model(*arguments)[0])


def test_the_compact_style_recommends_it_only_where_there_are_modules():
    def notes(build):
        return " ".join(compare(build, TOKENS, MASK, gradients=False).conversion.notes)

    assert "--style authored" in notes(transformer)
    assert "--style authored" not in notes(
        lambda _, x: dense(dense(x, "fc1", 3), "fc2", 2)
    )


def test_a_gans_parts_can_be_called_alone():
    def part(name, x, width):
        with tf1.variable_scope(name, reuse=tf1.AUTO_REUSE):
            return tf.tanh(dense(tf.tanh(dense(x, "hidden", 5)), "last", width))

    def gan(noise, real):
        fake = part("generator", noise, 3)
        return fake, part("discriminator", real, 1), part("discriminator", fake, 1)

    noise, real = normal(2, 4), normal(2, 3)
    net = compare(gan, noise, real, style="authored")
    assert [name for name, _ in net.model.named_children()] == [
        "generator",
        "discriminator",
    ]
    fake = net.model.generator(torch.from_numpy(noise))
    assert_close(net.model.discriminator(fake).detach().numpy(), net(noise, real)[2])


def test_scopes_that_take_turns_or_branch_still_compute_the_same():
    def build(x):
        y = dense(dense(dense(x, "left/first", 4), "right/first", 4), "left/second", 4)
        y = dense(y, "right/second", 4)
        sides = [dense(x, f"choice/{name}", 4) for name in ("yes", "no")]
        return y + tf.cond(tf.reduce_sum(x) > 0, lambda: sides[0], lambda: sides[1] * 2)

    x = np.abs(normal(2, 4))
    net = compare(build, x, more=[[-x]], style="authored")
    assert {"left_first.weight", "right_second.weight"} <= set(net.model.state_dict())


def test_nested_keras_models_are_modules_and_ports_have_roles():
    layers = tf_keras.layers

    def part(name, width):
        x = tf_keras.Input((4,))
        return tf_keras.Model(
            x, layers.Dense(width)(layers.Dense(5, "relu")(x)), name=name
        )

    ids, extra = tf_keras.Input((5,)), tf_keras.Input((4,))
    x = layers.GlobalAveragePooling1D()(layers.Embedding(9, 4)(ids)) + extra
    model = tf_keras.Model(
        [ids, extra], layers.Softmax()(part("decoder", 3)(part("encoder", 4)(x)))
    )
    net = convert(model, style="authored")
    assert [(p.name, p.dtype) for p in net.conversion.inputs] == [
        ("token_ids", "int64"),
        ("features", "float32"),
    ]
    assert [port.name for port in net.conversion.outputs] == ["probabilities"]
    assert net.model.decoder(torch.zeros(2, 4)).shape == (2, 3)
    feed = [TOKENS.astype("int64"), normal(2, 4)]
    assert_close(net(*feed)[0], model(feed).numpy())


def test_a_saved_models_arguments_come_in_the_authors_order(tmp_path):
    module = tf.Module()
    specs = [
        tf.TensorSpec([None, 2], name=name) for name in ("query", "document", "prior")
    ]
    module.score = tf.function(
        lambda query, document, prior: query * 2 - document / prior, specs
    )
    tf.saved_model.save(module, tmp_path, module.score)
    for style, names in (
        ("authored", "query document prior"),
        ("compact", "document prior query"),
    ):
        net = convert(tmp_path, style=style)
        assert list(inspect.signature(net.model.forward).parameters) == names.split()
        values = {"query": 3.0, "document": 4.0, "prior": 2.0}
        assert (
            net(*(np.full((1, 2), values[n], "f") for n in names.split()))[0][0, 0] == 4
        )


def test_stacked_recurrent_layers_are_one_layer():
    layers, x = tf_keras.layers, tf_keras.Input((None, 3))
    y, h, _ = layers.LSTM(4, return_sequences=True, return_state=True)(x)
    y = layers.LSTM(4)(layers.LSTM(4, return_sequences=True)(y))
    model, sequences = tf_keras.Model(x, [y, h]), normal(2, 5, 3)
    net = convert(model, style="authored")
    assert [layer.num_layers for layer in net.layers(nn.LSTM)] == [3]
    for got, want in zip(net(sequences), model(sequences), strict=True):
        assert_close(got, want.numpy())


def narrowed(x):
    return tf.cast(x, tf.float16)


def rounded(x):
    return tf.quantization.fake_quant_with_min_max_args(x, -1, 1, num_bits=4)


@pytest.mark.parametrize("adapt", [narrowed, rounded])
def test_narrowed_and_rounded_weights_stay_in_stock_layers(adapt):
    other = adapt if adapt is narrowed else tf.identity

    def build(x):
        x = tf.nn.conv2d(other(x), adapt(weight("conv/kernel", 3, 3, 2, 4)), 2, "SAME")
        x = tf.reduce_max(tf.nn.bias_add(x, other(weight("conv/bias", 4))), [1, 2])
        x = x @ adapt(weight("fc/kernel", 4, 3)) + other(weight("fc/bias", 3))
        return tf.cast(x, tf.float32)

    # float16 has three digits.
    options = {"tolerance": 3e-3 if adapt is narrowed else 1e-5, "gradients": False}
    net = compare(build, normal(2, 6, 6, 2), style="authored", **options)
    assert [type(layer).__base__ for layer in net.model.children()] == [
        nn.Conv2d,
        nn.Linear,
    ]
    assert [p.dtype for p in net.model.parameters()] == [torch.float32] * 4


def test_rotary_frequencies_are_a_buffer():
    def build(x):
        positions = tf.cast(tf.range(tf.shape(x)[1]), tf.float32)[:, None]
        return x * tf.cos(
            positions @ tf.constant(0.7 ** np.arange(20)[None], tf.float32)
        )

    net = compare(build, normal(2, 5, 20), shapes=[(None, None, 20)], style="authored")
    assert (net.layers(nn.Linear), net.trainable) == ([], 0)
