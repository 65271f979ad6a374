import functools
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from source_helpers import X, dense, load, run_signature, v1
from tf2torch.templates.weights.reading import read_saved_model
from tf2torch.templates.weights.reading_graph import parse_graph_file
from tf2torch.templates.weights.writing import write_saved_model

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.checks import check_weights

SPEC = tf.TensorSpec([None, 4])


class Scaler(tf.Module):
    def __init__(self):
        self.parts = [{"gain": tf.Variable([1.0, 2, 3, 4])}, tf.Variable(0.5, False)]
        self.offset = tf.constant([5.0, 6, 7, 8])

    @tf.function(autograph=False)
    def __call__(self, x, training=False):
        y = x * self.parts[0]["gain"] + self.offset
        return {"y": y * self.parts[1] if training else y}


def save_scaler(path, signatures=()):
    scaler = Scaler()
    traces = [
        scaler.__call__.get_concrete_function(SPEC, mode) for mode in (True, False)
    ]
    tf.saved_model.save(scaler, str(path), dict.fromkeys(signatures, traces[1]))
    return scaler


def test_a_module_is_found_by_any_of_its_files(tmp_path):
    scaler = save_scaler(tmp_path / "1700000000", ["serving_default", "other"])
    for path in [tmp_path, *tmp_path.rglob("*")]:
        if path.name != "assets":
            model = load(path)
            np.testing.assert_array_equal(run_signature(model, X)["y"], scaler(X)["y"])
    flags = {v.label: v.trainable for v in model.variables.values()}
    assert flags == {"parts/0/gain": True, "parts/1": False}
    assert model.signature_keys == ("other", "serving_default")


def test_several_signatures_need_a_choice(tmp_path):
    save_scaler(tmp_path, ["encode", "decode"])
    for key in (None, "encoder"):
        with pytest.raises(Refusal, match="--signature: 'decode', 'encode'"):
            load(tmp_path, signature=key)
    assert load(tmp_path, signature="encode").signature.key == "encode"


def test_a_reusable_module_with_no_signature_gives_both_modes(tmp_path):
    scaler = save_scaler(tmp_path)
    model = load(tmp_path)
    assert list(model.signature.inputs) == ["x"]
    for training in (False, True):
        got = run_signature(model, X, training=training)["y"]
        np.testing.assert_array_equal(got, scaler(X, training)["y"])


def test_a_module_with_no_trace_is_refused(tmp_path):
    tf.saved_model.save(Scaler(), str(tmp_path))
    with pytest.raises(Refusal, match="no traced function"):
        load(tmp_path)


def test_a_trace_whose_structure_is_damaged_is_passed_over(tmp_path):
    save_scaler(tmp_path)
    saved = parse_graph_file(tmp_path / "saved_model.pb")
    for trace in saved.meta_graphs[0].object_graph_def.concrete_functions.values():
        trace.output_signature.Clear()
    (tmp_path / "saved_model.pb").write_bytes(saved.SerializeToString())
    with pytest.raises(Refusal, match="cannot be called"):
        load(tmp_path)


def test_lost_variables_are_named(tmp_path):
    save_scaler(tmp_path, ["serving_default"])
    shutil.rmtree(tmp_path / "variables")
    model = load(tmp_path)
    with pytest.raises(Refusal, match="copy the whole folder"):
        check_weights(model, model.variables)


def save_tagged(path, *tag_sets):
    builder = v1.saved_model.Builder(str(path))
    for index, tags in enumerate(tag_sets):
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [None, 4])
            y = dense(x, partitioner=v1.fixed_size_partitioner(2))
            session.run(v1.global_variables_initializer())
            signature = v1.saved_model.predict_signature_def({"x": x}, {"y": y + index})
            add = builder.add_meta_graph
            if index == 0:
                add = functools.partial(builder.add_meta_graph_and_variables, session)
                first = session.run(y, {x: X})
            add(tags, {"predict": signature})
    builder.save()
    return first


@pytest.mark.parametrize(
    "tag_sets, tags, chosen",
    [
        ([["train"], ["serve"]], None, 1),
        ([["train"], []], None, 1),
        ([["eval"]], None, 0),
        ([["serve"], ["gpu", "serve"]], ("serve", "gpu"), 1),
        ([["serve"], []], ("",), 1),
    ],
)
def test_tags_choose_a_graph_of_tensorflow_1(tmp_path, tag_sets, tags, chosen):
    first = save_tagged(tmp_path / "m", *tag_sets)
    model = load(tmp_path / "m", tags=tags)
    np.testing.assert_allclose(run_signature(model, X)["y"], first + chosen, atol=1e-6)


def test_the_graph_tagged_train_gives_the_training_outputs(tmp_path):
    first = save_tagged(tmp_path / "m", [], ["train"])
    got = run_signature(load(tmp_path / "m"), X, training=True)["y"]
    np.testing.assert_allclose(got, first + 1, atol=1e-6)
    assert load(tmp_path / "m", tags=("train",)).signature.training_outputs is None


def test_unknown_tags_are_refused_with_those_there(tmp_path):
    save_tagged(tmp_path / "m", ["train"], ["eval"])
    with pytest.raises(Refusal, match="--tags 'eval', or --tags 'train'"):
        load(tmp_path / "m")


def two_headed(package, outputs=list):
    """Neither its inputs nor its outputs are in sorted order."""
    package.utils.set_random_seed(0)
    layers = package.layers
    z, a = package.Input((4,), name="z"), package.Input((4,), name="a")
    hidden = layers.Dense(3, name="frozen", trainable=False)(z - 2 * a)
    heads = [
        layers.BatchNormalization(name="norm")(hidden),
        layers.Dense(2, name="head")(hidden),
    ]
    return package.Model([z, a], outputs(heads))


@pytest.mark.parametrize("outputs", [list, lambda heads: dict(zip("pq", heads))])
def test_keras_2_keeps_its_training_trace_order_and_frozen_layers(tmp_path, outputs):
    network = two_headed(tf_keras, outputs)
    network.compile("adam", "mse")
    network.train_on_batch([X, X], outputs([X[:, :3], X[:, :2]]))
    network.save(str(tmp_path))
    model = load(tmp_path, training=True)
    assert list(model.signature.inputs) == ["z", "a"]
    for training in (False, True):
        got = run_signature(model, X, X * X, training=training)
        want = tf.nest.flatten(network([X, X * X], training=training))
        for key, value in zip(model.signature.outputs, want, strict=True):
            np.testing.assert_allclose(got[key], value, atol=1e-6)
    trainable = {v.label for v in model.variables.values() if v.trainable}
    assert trainable == {"norm/gamma", "norm/beta", "head/kernel", "head/bias"}
    assert model.keras_config["class_name"] == "Functional"
    assert model.keras_training_config["loss"] == "mse"
    assert model.keras_optimizer.iterations == 1
    np.testing.assert_array_equal(
        model.keras_optimizer.slots["head/kernel"][1], network.optimizer._velocities[2]
    )


def test_a_signature_of_the_authors_own_gets_no_training_trace(tmp_path):
    network = tf_keras.Sequential([tf_keras.layers.Dense(2, input_shape=(4,))])
    serve = tf.function(lambda x: network(x / 255), input_signature=[SPEC])
    network.save(str(tmp_path), signatures=serve)
    assert load(tmp_path).signature.training_outputs is None


def test_keras_3_export(tmp_path):
    network = two_headed(keras)
    network.export(str(tmp_path), verbose=False)
    model = load(tmp_path)
    got = run_signature(model, X * X, X)
    for key, value in zip(model.signature.outputs, network([X, X * X]), strict=True):
        np.testing.assert_allclose(got[key], value, atol=1e-6)
    assert sum(v.trainable for v in model.variables.values()) == 4


def test_tensorflow_loads_what_is_written_back(tmp_path):
    save_scaler(tmp_path / "old", ["serving_default"])
    (tmp_path / "old" / "assets" / "words.txt").write_text("kept")
    (key,) = (key for key in read_saved_model(tmp_path / "old") if "gain" in key)
    write_saved_model(tmp_path / "old", {key: np.full(4, 9.0)}, tmp_path / "new")
    loaded = tf.saved_model.load(str(tmp_path / "new"))
    np.testing.assert_allclose(
        loaded(X, True)["y"], (X * 9 + [5, 6, 7, 8]) / 2, rtol=1e-6
    )
    assert (tmp_path / "new" / "assets" / "words.txt").read_text() == "kept"
    with pytest.raises(ValueError, match="exists"):
        write_saved_model(tmp_path / "old", {}, tmp_path / "new")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "old"]
