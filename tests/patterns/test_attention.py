"""Dense layers on sequences, and attention."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from harness import assert_close, compare, convert, normal, variable
from mode_helpers import Switched, kinds, scale

FUSED = "F.scaled_dot_product_attention("
PADDING = np.float32([[1, 1, 1, 1, 0], [1, 1, 0, 0, 0], [1, 1, 1, 1, 1]])


@pytest.mark.parametrize(
    ("equation", "kernel", "bias"),
    [
        ("abc,cd->abd", (6, 7), (7,)),
        ("abc,cde->abde", (6, 2, 4), (2, 4)),
        ("abc,dce->adbe", (2, 6, 4), ()),
        ("abc,bcd->ad", (5, 6, 7), (7,)),
        ("abc,db->adc", (7, 5), ()),
    ],
)
def test_einsum_projection(equation, kernel, bias):
    def build(x):
        y = tf.einsum(equation, x, variable("kernel", *kernel))
        return y + variable("bias", *bias) if bias else y

    converted = compare(build, normal(3, 5, 6))
    assert kinds(converted) == ["Linear"]
    assert "nn.Parameter" not in converted.source


def test_tensordot():
    def build(x):
        return tf.tensordot(x, variable("kernel", 6, 7), 1) + variable("bias", 7)

    converted = compare(
        build, normal(3, 5, 6), shapes=[(None, None, 6)], more=[[normal(2, 1, 6)]]
    )
    assert "return self.fc(in0)" in converted.source


def dense(x, name, size):
    return tf.nn.bias_add(
        x @ variable(f"{name}/kernel", x.shape[-1], size),
        variable(f"{name}/bias", size),
    )


def bert_layer(rows, mask, name):
    """As BERT is published: on a matrix with a row for each token."""
    batch, length = tf.shape(mask)[0], tf.shape(mask)[2]
    query, key, value = (
        tf.transpose(
            tf.reshape(dense(rows, f"{name}/{part}", 8), [batch, length, 2, 4]),
            [0, 2, 1, 3],
        )
        for part in ("query", "key", "value")
    )
    scores = (
        tf.matmul(query, key, transpose_b=True) * 0.5 + (1.0 - mask[:, None]) * -10000.0
    )
    context = tf.transpose(tf.nn.softmax(scores) @ value, [0, 2, 1, 3])
    rows += tf.nn.gelu(
        dense(tf.reshape(context, [batch * length, 8]), f"{name}/output", 8)
    )
    moments = tf.nn.moments(rows, [1], keepdims=True)
    return tf.nn.batch_normalization(
        rows, *moments, variable(f"{name}/beta", 8), scale(f"{name}/gamma", 8), 1e-12
    )


def test_bert_keeps_its_sequence_axis():
    def build(x, padding):
        mask = tf.ones([tf.shape(x)[0], 5, 1]) * padding[:, None]
        rows = tf.reshape(x, [-1, 8])
        for name in ("layer_0", "layer_1"):
            rows = bert_layer(rows, mask, name)
        return tf.reshape(rows, tf.shape(x))

    converted = compare(
        build, normal(3, 5, 8), PADDING, shapes=[(None, 5, 8), (None, 5)], flat=True
    )
    assert kinds(converted) == ["LayerNorm"] * 2 + ["Linear"] * 8
    assert converted.source.count(FUSED) == 2
    assert converted.source.count("10000") == 1
    assert "reshape" not in converted.source


def attend(x, masked=lambda scores: scores, dropout=lambda weights: weights):
    scores = tf.matmul(x * 0.3, tf.sin(x), transpose_b=True)
    return dropout(tf.nn.softmax(masked(scores))) @ tf.cos(x)


@pytest.mark.parametrize(
    "masked",
    [
        lambda scores: scores,
        lambda scores: scores / 3 + variable("bias", 5, 5),
        lambda scores: scores - 1e9 * (1 - PADDING[:, None]),
        lambda scores: tf.where(np.tri(5, dtype=bool), scores, -1e9),
        lambda scores: tf.where(PADDING[:, None] > 0, scores, -np.inf),
    ],
)
def test_masks(masked):
    assert FUSED in compare(lambda x: attend(x, masked), normal(3, 5, 6)).source


def test_queries_that_see_no_key_keep_their_gradient():
    def build(x, padding):
        mask = tf.expand_dims(padding, 2) * tf.expand_dims(padding, 1)
        return attend(x, lambda scores: scores + (1 - tf.stop_gradient(mask)) * -1e9)

    assert FUSED not in compare(build, normal(3, 5, 6), PADDING).source


def test_weights_that_are_returned_stay_a_softmax():
    def build(x):
        weights = tf.nn.softmax(tf.matmul(x, x, transpose_b=True))
        return weights @ x, weights

    assert FUSED not in compare(build, normal(3, 5, 6)).source


def test_dropout_on_the_weights_follows_the_mode():
    def build(x, training):
        return attend(
            x,
            dropout=lambda w: tf.cond(
                training, lambda: tf.nn.dropout(w, 0.25), lambda: w
            ),
        )

    net = Switched(build, 3, 5, 6)
    assert FUSED in net.source and net.model.attn_dropout.p == 0.25
    net.compare(False)
    assert not np.allclose(net.run(True), net.run(False))
    net.model.attn_dropout.p = 0.0
    assert_close(net.run(True), net.run(False))


@pytest.mark.parametrize("library", [tf_keras, keras], ids=["keras2", "keras3"])
@pytest.mark.parametrize("causal", [False, True])
def test_keras_attention(library, causal):
    x, context = library.Input((None, 6)), library.Input((None, 7))
    layer = library.layers.MultiHeadAttention(2, 4, value_dim=3, dropout=0.25)
    model = library.Model([x, context], layer(x, context, use_causal_mask=causal))
    model.set_weights(
        [normal(*w.shape, seed=i) / 2 for i, w in enumerate(model.weights)]
    )
    converted = convert(model)
    assert kinds(converted) == ["Dropout", *["Linear"] * 4]
    assert converted.source.count(FUSED) == 1
    assert "self.training" not in converted.source
    assert "scale=" not in converted.source
    arrays = [normal(3, 5, 6), normal(3, 4, 7)]
    assert_close(converted(*arrays)[0], model(arrays))
