import json
import shlex

import pytest
import tensorflow as tf
from harness import tf1
from projects import convolutional, dense, save

import tf2torch
from tf2torch.api.inspection import ModeSwitch
from tf2torch.cli import main


def paste(inspection, folder, monkeypatch):
    """Run the suggested command as a shell would."""
    monkeypatch.chdir(folder)
    program, *arguments = shlex.split(inspection.command)
    assert program == "tf2torch" and main(arguments) == 0


def test_a_checkpoint_is_described(tmp_path, monkeypatch):
    inspection = tf2torch.inspect(save(tmp_path / "it's a model", convolutional))
    assert (inspection.format, inspection.modes) == ("MetaGraph", "both")
    assert inspection.written_by == f"TensorFlow {tf.__version__}"
    assert [(p.tensor, p.shape) for p in inspection.inputs] == [
        ("image:0", ["N", "H", "W", 2])
    ]
    assert inspection.outputs[-1].tensor == "out:0"
    assert inspection.mode_switches == [ModeSwitch("training:0", "self.training")]
    assert [layer.parameters for layer in inspection.layers] == [72, 8, 108]
    assert inspection.trainable == 188 and not inspection.unsupported
    assert [path.name for path in tmp_path.iterdir()] == ["it's a model"]
    paste(inspection, tmp_path, monkeypatch)


def test_the_text_ends_with_the_command_and_json_has_the_same_facts(tmp_path, capsys):
    source = str(save(tmp_path, convolutional))
    assert main(["inspect", source]) == 0
    text = capsys.readouterr().out
    assert main(["inspect", source, "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert text.splitlines()[-1].strip() == facts["command"]
    for layer in facts["layers"]:
        assert any(
            line.split()[:2] == [layer["name"], layer["kind"]]
            for line in text.splitlines()
        )
    assert "training:0  becomes self.training" in text


def test_unsupported_preprocessing_is_cut_off(tmp_path, monkeypatch):
    def build():
        lines = tf1.placeholder(tf.string, [None, 5])
        (numbers,) = tf.io.decode_csv(lines, [0.0], name="numbers")
        tf.tanh(dense(numbers, "w", 4), name="out")

    inspection = tf2torch.inspect(save(tmp_path, build))
    assert [(p.op, p.nodes) for p in inspection.unsupported] == [
        ("DecodeCSV", ["numbers"])
    ]
    assert inspection.command.endswith("--inputs numbers:0")
    paste(inspection, tmp_path, monkeypatch)


def test_an_unsupported_op_between_layers_becomes_a_stub(tmp_path, monkeypatch):
    def build():
        x = dense(tf1.placeholder(tf.float32, [None, 5]), "w", 4)
        tf.tanh(dense(tf.math.special.dawsn(x), "v", 3), name="out")

    inspection = tf2torch.inspect(save(tmp_path, build))
    assert len(inspection.layers) == 2
    assert inspection.command.endswith("--allow-unsupported")
    paste(inspection, tmp_path, monkeypatch)


def test_a_lost_checkpoint_suggests_no_weights(tmp_path, monkeypatch):
    source = save(tmp_path, convolutional)
    for path in set(tmp_path.iterdir()) - {source}:
        path.unlink()
    inspection = tf2torch.inspect(source)
    assert "no weights were found" in inspection.notes[-1]
    paste(inspection, tmp_path, monkeypatch)


def test_a_broken_graph_is_described_as_far_as_it_can_be(capsys):
    with tf.Graph().as_default() as graph:
        tf.tanh(tf1.placeholder(tf.float32, [None, 5], name="x"), name="out")
    graph_def = graph.as_graph_def()
    graph_def.node[-1].input.append("out")
    inspection = tf2torch.inspect(graph_def)
    assert "cycle" in inspection.obstacle and inspection.command is None
    assert [(port.tensor, port.shape) for port in inspection.inputs] == [
        ("x:0", [None, 5])
    ]


def test_an_unknown_name_is_refused(tmp_path):
    with pytest.raises(tf2torch.Refusal, match="nearest are 'out'"):
        tf2torch.inspect(save(tmp_path, convolutional), outputs=["outs"])


def test_signatures_are_listed_even_with_no_default(tmp_path, monkeypatch):
    def traced(function):
        return tf.function(lambda x: {"y": function(x)}).get_concrete_function(
            tf.TensorSpec([None, 3])
        )

    signatures = {"squash": traced(tf.tanh), "rectify": traced(tf.nn.relu)}
    tf.saved_model.save(tf.Module(), tmp_path / "export", signatures)
    inspection = tf2torch.inspect(tmp_path / "export")
    assert (inspection.signatures, inspection.signature) == (
        ["rectify", "squash"],
        "rectify",
    )
    paste(inspection, tmp_path, monkeypatch)
