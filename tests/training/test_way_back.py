"""TensorFlow runs what `net_weights.py --to-tensorflow` wrote as PyTorch runs the original."""

import runpy
import sys
from unittest import mock

import keras
import pytest
import tensorflow as tf
import tf_keras
import torch
from harness import assert_close, convert, normal, tf1
from resuming import classifier, cross_entropy, lstm, minimising, saved_run

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")


def run_script(folder, *arguments):
    with mock.patch.object(sys, "argv", ["net_weights.py", *map(str, arguments)]):
        runpy.run_path(str(folder / "net_weights.py"), run_name="__main__")


def tune(converted, folder):
    torch.manual_seed(0)
    for name, tensor in converted.model.state_dict(keep_vars=True).items():
        if tensor.requires_grad or "running" in name:
            tensor.data += 0.2 * torch.rand_like(tensor)
    torch.save(converted.model.state_dict(), folder / "tuned.pt")


def round_trip(source, folder, output, **options):
    converted = convert(source, folder, **options)
    tune(converted, folder)
    run_script(folder, "--to-tensorflow", folder / "tuned.pt", source, "-o", output)
    return converted


def restored(graph, checkpoint):
    with graph.as_default():
        session = tf1.Session()
        tf1.train.Saver().restore(session, str(checkpoint))
    return session


def adam_run():
    return minimising(cross_entropy(classifier()), tf1.train.AdamOptimizer())


def test_checkpoint(tmp_path):
    session, _, checkpoint = saved_run(adam_run, tmp_path, 2)
    converted = round_trip(
        checkpoint, tmp_path, tmp_path / "back/tuned.ckpt", outputs="logits"
    )
    x = normal(2, 4, 5, 2)
    back = restored(session.graph, tmp_path / "back/tuned.ckpt")
    assert_close(converted(x)[0], back.run("logits:0", {"image:0": x}))
    (step,) = session.graph.get_collection("global_step")
    assert back.run(step) == 2, "what the module does not hold is kept"


def test_the_forget_bias_is_taken_out_again(tmp_path):
    session, _, checkpoint = saved_run(lambda: (lstm(), tf.no_op()), tmp_path, 0)
    converted = round_trip(
        checkpoint, tmp_path, tmp_path / "tuned.ckpt", outputs="logits"
    )
    assert converted.layers(torch.nn.LSTM)
    x = normal(5, 3, 2)
    back = restored(session.graph, tmp_path / "tuned.ckpt")
    assert_close(converted(x)[0], back.run("logits:0", {"x:0": x}))


def keras_network(package):
    package.utils.set_random_seed(0)
    layers = package.layers
    return package.Sequential(
        [
            layers.Input((4, 5, 2), name="x"),
            layers.SeparableConv2D(3, 2, depth_multiplier=2),
            layers.BatchNormalization(scale=False),
            layers.Conv2DTranspose(4, 2),
            layers.Flatten(),
            layers.Dense(3, name="y"),
        ]
    )


@pytest.mark.parametrize(
    ("package", "suffix"),
    [(keras, ".keras"), (keras, ".h5"), (tf_keras, ".keras"), (tf_keras, ".h5")],
)
def test_keras_file(package, suffix, tmp_path):
    source, output = tmp_path / f"model{suffix}", tmp_path / f"tuned{suffix}"
    keras_network(package).save(source)
    converted, x = round_trip(source, tmp_path, output), normal(2, 4, 5, 2)
    assert_close(converted(x)[0], package.models.load_model(output)(x).numpy())


def test_saved_model(tmp_path):
    keras_network(tf_keras).save(tmp_path / "model")
    converted = round_trip(tmp_path / "model", tmp_path, tmp_path / "tuned")
    x, loaded = normal(2, 4, 5, 2), tf.saved_model.load(str(tmp_path / "tuned"))
    assert_close(
        converted(x)[0], loaded.signatures["serving_default"](x=x)["y"].numpy()
    )


def test_weights_move_between_two_conversions(tmp_path):
    *_, checkpoint = saved_run(adam_run, tmp_path, 0)
    first = round_trip(
        checkpoint, tmp_path / "a", tmp_path / "tuned.ckpt", outputs="logits"
    )
    second = convert(
        checkpoint, tmp_path / "b", outputs="logits", io_layout="tf", flat=True
    )
    run_script(tmp_path / "b", tmp_path / "tuned.ckpt", "-o", tmp_path / "moved.pt")
    second.model.load_state_dict(torch.load(tmp_path / "moved.pt"))
    assert_close(second(normal(2, 4, 5, 2))[0], first(normal(2, 4, 5, 2))[0])


def assert_refused(folder, source, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        run_script(
            folder,
            "--to-tensorflow",
            folder / "tuned.pt",
            source,
            "-o",
            folder / "out.keras",
        )
    assert message in capsys.readouterr().err
    assert not list(folder.glob("out*"))


def test_a_frozen_graph_is_refused(tmp_path, capsys):
    session, _, _ = saved_run(adam_run, tmp_path, 0)
    frozen = tf1.graph_util.convert_variables_to_constants(
        session, session.graph_def, ["logits"]
    )
    (tmp_path / "frozen.pb").write_bytes(frozen.SerializeToString())
    tune(convert(tmp_path / "frozen.pb", tmp_path), tmp_path)
    assert_refused(tmp_path, tmp_path / "frozen.pb", "frozen graph", capsys)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: [*model.children()][-1].__init__(80, 7), "weight has shape"),
        (
            lambda model: model.add_module("extra", torch.nn.Linear(1, 1)),
            "another network",
        ),
        (
            lambda model: [p.data.add_(1) for p in model.parameters()],
            "no variable for it",
        ),
    ],
    ids=["new head", "new layer", "trained a gamma that the graph lacks"],
)
def test_what_the_graph_cannot_hold_is_refused(change, message, tmp_path, capsys):
    keras_network(keras).save(tmp_path / "model.keras")
    model = convert(tmp_path / "model.keras", tmp_path).model
    change(model)
    torch.save(model.state_dict(), tmp_path / "tuned.pt")
    assert_refused(tmp_path, tmp_path / "model.keras", message, capsys)
