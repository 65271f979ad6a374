"""What a refusal suggests converts, and keeps the trained weights."""

import shlex

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from harness import (
    assert_close,
    convert,
    convert_session,
    normal,
    session_of,
    tf1,
    variable,
)
from torch import nn

from tf2torch import Refusal

X = normal(3, 4)


def in_python(x):
    return tf.ensure_shape(tf.numpy_function(np.sort, [x], x.dtype), x.shape)


def features():
    return tf1.placeholder(tf.float32, [None, 4], "x")


def layers(x, between=tf.tanh):
    return between(x @ variable("a", 4, 4)) @ variable("b", 4, 2)


def many_columns():
    columns = [in_python(features()[:, :1]) for _ in range(12)]
    return layers(tf.concat(columns, 1)[:, :4] + sum(columns))


def in_a_branch():
    x = features()
    return layers(tf.cond(tf.reduce_sum(x) > 0, lambda: in_python(x), lambda: x))


def suggested(session):
    """The keywords of each cut that the refusal names."""
    with pytest.raises(Refusal) as refusal:
        convert_session(session)
    for line in str(refusal.value).splitlines():
        if " them with --" in line:
            options = {}
            for word in shlex.split(line.partition(" them with ")[2]):
                if word.startswith("--"):
                    names = options[word[2:]] = []
                else:
                    names.append(word)
            yield options


@pytest.mark.parametrize(
    "build",
    [
        lambda: layers(in_python(features())),
        lambda: in_python(layers(features())) + 1,
        lambda: in_python(layers(in_python(features()))) + 1,
        lambda: (tf.exp(y := layers(features()), "kept"), in_python(y) + 1),
        many_columns,
        in_a_branch,
    ],
)
def test_each_cut_converts_with_every_weight(build):
    session = session_of(build)
    cuts = list(suggested(session))
    assert cuts
    for options in cuts:
        assert convert_session(session, **options).trainable == 24


def test_no_cut_is_suggested_that_loses_weights():
    assert not list(suggested(session_of(lambda: layers(features(), in_python))))


def stack(package):
    kinds = package.layers
    return package.Sequential(
        [
            package.Input((4,)),
            kinds.Dense(6, "tanh", name="dense"),
            kinds.Dense(5, "relu", name="dense_1"),
            kinds.Dropout(0.2, name="drop"),
            kinds.Dense(3, "tanh", name="dense_1_1"),
            kinds.Dense(2, name="head"),
        ]
    )


@pytest.mark.parametrize("package", [keras, tf_keras])
def test_a_keras_layers_name_stands_for_its_result(package):
    model = stack(package)
    net = convert(model, inputs=["dense"], outputs=["dense_1_1"], verify=True)
    want = hidden = normal(3, 6)
    for layer in model.layers[1:4]:
        want = layer(want)
    assert_close(*net(hidden), want)
    assert [layer.p for layer in net.layers(nn.Dropout)] == [0.2]
    assert net.conversion.verification.status == "verified"


@pytest.mark.parametrize("package", [keras, tf_keras])
def test_a_saved_model_knows_its_layers_too(package, tmp_path):
    model = stack(package)
    model.export(str(tmp_path))
    want = model.layers[1](model.layers[0](X))
    assert_close(*convert(tmp_path, outputs=["dense_1"])(X), want)


def test_a_layer_that_computes_nothing_is_refused():
    with pytest.raises(Refusal, match="Name the layer before it"):
        convert(stack(keras), outputs=["drop"])
