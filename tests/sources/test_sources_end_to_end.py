"""SavedModels and Keras files, from the source to a module that trains, and back."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from harness import assert_close, convert, normal, tf1
from source_helpers import X, dense, graph_def_of, run_script, save_checkpoint
from torch import nn

from tf2torch.contracts.errors import Refusal

IMAGES = normal(4, 7, 6, 3)
pytestmark = pytest.mark.filterwarnings("ignore")


def classifier(package, seed=0, dropout=0.0):
    layers = package.layers
    package.utils.set_random_seed(seed)
    network = package.Sequential(
        [
            package.Input((7, 6, 3), name="image"),
            layers.Conv2D(5, 3, 2, "same", name="stem"),
            layers.BatchNormalization(trainable=False, name="fixed"),
            layers.Conv2D(4, 2, activation="hard_sigmoid", name="body"),
            layers.BatchNormalization(momentum=0.8, name="norm"),
            layers.Flatten(),
            layers.Dropout(dropout),
            layers.Dense(2, name="head"),
        ]
    )
    network.set_weights(
        [w + np.abs(normal(*w.shape, seed=seed)) / 9 for w in network.get_weights()]
    )
    return network


both_modes = pytest.mark.parametrize(
    "package, name",
    [(tf_keras, "export"), (tf_keras, "m.h5"), (keras, "m.keras")],
    ids=["SavedModel", "h5", "keras"],
)


@both_modes
def test_a_keras_model_trains_as_it_did_and_its_weights_go_back(
    tmp_path, monkeypatch, package, name
):
    network, source = classifier(package), tmp_path / name
    network.save(str(source))
    converted = convert(source, tmp_path, verify=True)
    model = converted.model
    assert converted.conversion.verification.status == "verified"
    assert isinstance(model.stem, nn.Conv2d) and isinstance(model.head, nn.Linear)
    assert model.norm.momentum == pytest.approx(0.2)
    assert converted.trainable == sum(w.numpy().size for w in network.trainable_weights)

    model.train()
    fixed_mean = model.fixed.running_mean.clone()
    assert_close(converted(IMAGES)[0], network(IMAGES, training=True), 1e-4)
    assert_close(
        model.norm.running_mean.numpy(), network.get_layer("norm").moving_mean.numpy()
    )
    assert torch.equal(model.fixed.running_mean, fixed_mean)

    with torch.no_grad():
        for parameter in model.parameters():
            parameter += (
                torch.from_numpy(normal(*parameter.shape))
                / 10
                * parameter.requires_grad
            )
    torch.save(model.eval().state_dict(), tmp_path / "tuned.pt")
    tuned = tmp_path / f"tuned_{name}"
    run_script(
        tmp_path,
        monkeypatch,
        "--to-tensorflow",
        tmp_path / "tuned.pt",
        source,
        "-o",
        tuned,
    )
    assert_close(converted(IMAGES)[0], package.models.load_model(str(tuned))(IMAGES))


@both_modes
def test_the_dropout_rate_comes_from_the_training_trace(tmp_path, package, name):
    classifier(package, dropout=0.3).save(str(tmp_path / name))
    (dropout,) = convert(tmp_path / name).layers(nn.Dropout)
    assert dropout.p == pytest.approx(0.3)


def test_an_export_for_inference_says_what_it_assumed(tmp_path):
    network = classifier(keras)
    network.export(str(tmp_path), verbose=False)
    converted = convert(tmp_path)
    assert_close(converted(IMAGES)[0], network(IMAGES))
    assert len(converted.layers(nn.BatchNorm2d)) == 2
    remarks = converted.conversion.notes + converted.conversion.differences
    assert any("momentum" in remark for remark in remarks)


@pytest.mark.parametrize("package, name", [(tf_keras, "w.h5"), (keras, "w.weights.h5")])
def test_the_script_of_a_model_in_memory_reads_a_weights_only_file(
    tmp_path, monkeypatch, package, name
):
    converted = convert(classifier(package), tmp_path)
    assert "import keras" not in converted.script
    later = classifier(package, seed=1)
    later.save_weights(str(tmp_path / name))
    run_script(tmp_path, monkeypatch, tmp_path / name, "-o", tmp_path / "later.pt")
    converted.model.load_state_dict(torch.load(tmp_path / "later.pt"))
    assert_close(converted(IMAGES)[0], later(IMAGES))


def test_the_script_of_a_module_with_a_large_captured_constant(tmp_path, monkeypatch):
    module, basis = tf.Module(), tf.constant(normal(4, 900))
    module.w = tf.Variable(normal(900, 2))
    module.serve = tf.function(
        lambda x: tf.tanh(x @ basis) @ module.w,
        [tf.TensorSpec([None, 4])],
        autograph=False,
    )
    tf.saved_model.save(module, str(tmp_path / "export"), module.serve)
    converted = convert(tmp_path / "export", tmp_path)
    assert converted.trainable == 1800
    run_script(tmp_path, monkeypatch, tmp_path / "export", "-o", tmp_path / "again.pt")
    converted.model.load_state_dict(torch.load(tmp_path / "again.pt"))
    assert_close(converted(X)[0], module.serve(X))


def test_a_partitioned_variable_goes_there_and_back(tmp_path, monkeypatch):
    partitioner = tf1.fixed_size_partitioner(2)
    want = save_checkpoint(tmp_path / "m", lambda x: dense(x, partitioner=partitioner))
    converted = convert(tmp_path / "m", tmp_path, outputs=["y"])
    assert "keras" not in converted.script.lower()
    assert_close(converted(X)[0], want)
    state = {key: value * 2 for key, value in converted.model.state_dict().items()}
    torch.save(state, tmp_path / "tuned.pt")
    run_script(
        tmp_path,
        monkeypatch,
        "--to-tensorflow",
        tmp_path / "tuned.pt",
        tmp_path / "m",
        "-o",
        tmp_path / "tuned",
    )
    with tf.Graph().as_default(), tf1.Session() as session:
        tf1.train.import_meta_graph(str(tmp_path / "tuned.meta")).restore(
            session, str(tmp_path / "tuned")
        )
        assert_close(session.run("y:0", {"x:0": X}), want * 2)


def test_a_fault_off_the_path_does_not_stop_a_conversion(tmp_path):
    want = save_checkpoint(tmp_path / "m")
    graph = graph_def_of(tmp_path / "m.meta")
    graph.node.add(name="stray", op="Relu", input=["gone"])
    assert_close(convert(graph, checkpoint=tmp_path, outputs=["y"])(X)[0], want)


def parse_csv(records):
    return tf.stack(tf.io.decode_csv(records, [0.0] * 4), axis=1)


def test_a_signature_that_parses_is_refused_with_the_tensor_to_cut_at(tmp_path):
    module = tf.Module()
    module.w = tf.Variable(normal(4, 2))
    module.serve = tf.function(
        lambda records: parse_csv(records) @ module.w,
        [tf.TensorSpec([None], tf.string)],
        autograph=False,
    )
    tf.saved_model.save(module, str(tmp_path), module.serve)
    with pytest.raises(Refusal) as refusal:
        convert(tmp_path)
    cuts = re.findall("--inputs (.*)", str(refusal.value))
    assert cuts
    for cut in cuts:
        converted = convert(tmp_path, inputs=cut.split(), verify=True)
        assert converted.conversion.verification.status == "verified"
        assert len(converted.layers(nn.Linear)) == 1


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(
            tf.Variable,
            marks=pytest.mark.covers("Case", "If", "StatefulPartitionedCall"),
        ),
        pytest.param(
            np.array,
            marks=pytest.mark.covers("StatelessCase", "StatelessIf", "PartitionedCall"),
        ),
    ],
)
def test_a_concrete_function_with_calls_and_branches(make):
    w = make(normal(4, 4))
    project = tf.function(lambda x: x @ w, autograph=False)

    @tf.function(autograph=False)
    def choose(x, index):
        y = tf.switch_case(index, [lambda: project(x), lambda: -x, lambda: x * x])
        return tf.cond(index > 1, lambda: project(y), lambda: y)

    converted = convert(choose.get_concrete_function(X, tf.constant(0)))
    for index in np.int32([-1, 0, 1, 2, 7]):
        assert_close(converted(X, index)[0], choose(X, index))
