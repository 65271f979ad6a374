"""A fault in the converter's reading of a file must not reach the reference too."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from harness import normal, tf1
from projects import convolutional, dense, save

import tf2torch
from tf2torch.frontend import endpoints
from tf2torch.sources import load
from tf2torch.sources.keras import tracing
from tf2torch.tfgraph import expansion


def verification(source, folder, **options):
    return tf2torch.convert(
        source, folder / "net.py", force=True, **options
    ).verification


def rows():
    return tf1.placeholder(tf.float32, [None, 4], name="x")


def small_keras(package):
    layers = package.layers
    stack = [layers.Dense(4), layers.BatchNormalization(), layers.Dropout(0.25)]
    return package.Sequential([package.Input((4,)), *stack, layers.Dense(4)])


class TwoMatrices(tf.Module):
    def __init__(self):
        self.a, self.b = (tf.Variable(normal(4, 4, seed=seed)) for seed in (1, 2))

    @tf.function
    def __call__(self, x, training=False):
        x = tf.tanh(x @ self.a)
        return (tf.nn.dropout(x, 0.5) if training else x) @ self.b


def two_matrices_saved(folder):
    module = TwoMatrices()
    for training in (False, True):
        module.__call__.get_concrete_function(tf.TensorSpec([None, 4]), training)
    tf.saved_model.save(module, str(folder / "saved"), signatures={})
    return folder / "saved"


def two_matrices_checkpoint(folder):
    return save(folder, lambda: tf.tanh(dense(tf.tanh(dense(rows(), "a", 4)), "b", 4)))


@pytest.mark.parametrize(
    ("make", "reference"),
    [
        (two_matrices_checkpoint, "the file's graph, restored by its own saver"),
        (two_matrices_saved, "tf.saved_model.load"),
    ],
)
def test_variables_with_each_others_keys(tmp_path, monkeypatch, make, reference):
    source = make(tmp_path)
    sound = verification(source, tmp_path)
    assert (sound.status, sound.reference) == ("verified", reference)

    def swap(model, ema):
        (a, first), (b, second) = model.variables.items()
        model.variables[a] = dataclasses.replace(first, key=second.key)
        model.variables[b] = dataclasses.replace(second, key=first.key)

    monkeypatch.setattr(load, "choose_shadows", swap)
    assert verification(source, tmp_path).status == "differs"


def switched_dropout():
    x, training = dense(rows(), "w", 8), tf1.placeholder(tf.bool, [], name="training")
    tf.identity(
        tf.cond(training, lambda: tf.nn.dropout(x, 0.25), lambda: x), name="out"
    )


@pytest.mark.parametrize("build", [switched_dropout, convolutional])
def test_a_flag_that_is_the_wrong_way_round(tmp_path, monkeypatch, build):
    source = save(tmp_path, build)
    assert "train" in verification(source, tmp_path, outputs=["out"]).checks
    choose = endpoints._choose_modes

    def reverse(chosen, *rest):
        choose(chosen, *rest)
        chosen.flags = {flag: not holds for flag, holds in chosen.flags.items()}

    monkeypatch.setattr(endpoints, "_choose_modes", reverse)
    result = verification(source, tmp_path, outputs=["out"])
    assert result.status == "differs"
    assert "eval mode" in result.reason


@pytest.mark.parametrize("package", [keras, tf_keras])
def test_a_training_trace_that_does_not_train(tmp_path, monkeypatch, package):
    network = small_keras(package)
    before = network.get_weights()
    sound = verification(network, tmp_path)
    assert (sound.status, sound.reference) == ("verified", "the Keras model")
    assert sound.checks == ["eval", "sizes", "train"]
    assert all(map(np.array_equal, before, network.get_weights()))

    build = tracing.from_traces
    monkeypatch.setattr(
        tracing, "from_traces", lambda traces, *rest: build([traces[0]] * 2, *rest)
    )
    result = verification(network, tmp_path)
    assert result.status == "differs"
    assert "in train mode" in result.reason


def test_a_trace_that_takes_its_inputs_in_another_order(tmp_path, monkeypatch):
    a, b = keras.Input((4,), name="a"), keras.Input((4,), name="b")
    network = keras.Model([a, b], keras.layers.Dense(4)(a) - b)
    build = tracing.from_traces
    monkeypatch.setattr(
        tracing,
        "from_traces",
        lambda traces, inputs, *rest: build(
            traces, dict(reversed(inputs.items())), *rest
        ),
    )
    assert verification(network, tmp_path).status == "differs"


def test_an_inliner_that_swaps_operands_behind_dropout(tmp_path, monkeypatch):
    class Swapping(expansion.Expander):
        def expand(self, call, *rest):
            call.inputs.reverse()
            return super().expand(call, *rest)

    def build():
        x = rows()
        call = tf.function(lambda a, b: tf.nn.dropout(a, 0.25) - b)
        tf.identity(call(x, x * x), name="out")

    source = save(tmp_path, build)
    assert verification(source, tmp_path).status == "verified"
    monkeypatch.setattr("tf2torch.tfgraph.inline.Expander", Swapping)
    assert verification(source, tmp_path).status == "differs"


def test_a_loaded_saved_model_writes_no_file(tmp_path):
    target = tmp_path / "written"

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def serve(x):
        tf.io.write_file(str(target), "text")
        return tf.tanh(x @ module.a)

    module = TwoMatrices()
    tf.saved_model.save(module, str(tmp_path / "saved"), signatures=serve)
    result = verification(tmp_path / "saved", tmp_path)
    assert (result.status, result.reference) == ("verified", "tf.saved_model.load")
    assert not target.exists()


def test_a_file_with_no_train_mode_says_so(tmp_path):
    module = TwoMatrices()
    serve = tf.function(lambda x: x @ module.a).get_concrete_function(
        tf.TensorSpec([None, 4])
    )
    tf.saved_model.save(module, str(tmp_path / "saved"), signatures=serve)
    conversion = tf2torch.convert(tmp_path / "saved", tmp_path / "net.py", verify=False)
    (sentence,) = conversion.differences
    assert "dropout" in sentence
    assert sentence in (tmp_path / "net.py").read_text()


@pytest.mark.parametrize(("version", "drops"), [("3.8.0", True), ("3.16.0", False)])
def test_a_recorded_mode_means_what_it_did_to_the_keras_that_saved_it(
    tmp_path, monkeypatch, version, drops
):
    x = keras.Input((4,))
    inner = keras.Model(x, keras.layers.Dropout(0.25)(x, training=False))
    y = keras.Input((4,))
    network = keras.Model(y, inner(keras.layers.Dense(4)(y), training=False))
    monkeypatch.setattr("keras.src.saving.saving_lib.keras_version", version)
    network.save(tmp_path / "m.keras")
    result = verification(tmp_path / "m.keras", tmp_path)
    assert (result.status, len(result.of("dropout"))) == ("verified", drops)
