"""A TF1 training graph, from its files to a module that trains as it did."""

import json
import subprocess
import sys

import networks
import pytest
import tensorflow as tf
import torch
from harness import assert_close, convert, convert_session, import_file, normal, tf1
from torch import nn

from tf2torch.cli import main

IMAGE = normal(2, 6, 10, 3)


def run(session, training, fetches="logits:0"):
    return session.run(fetches, {"image:0": IMAGE, "training:0": training})


def with_training(session):
    """Add a loss, an accuracy, Adam and named predictions."""
    with session.graph.as_default(), networks.switch_and_merge():
        logits = session.graph.get_tensor_by_name("logits:0")
        label = tf1.placeholder(tf.int32, [None, None, None], name="label")
        loss = tf.reduce_mean(
            tf.nn.sparse_softmax_cross_entropy_with_logits(label, logits)
        )
        predicted = tf.argmax(
            tf.nn.softmax(logits, name="scores"), -1, tf.int32, name="best"
        )
        tf.reduce_mean(tf.cast(predicted == label, tf.float32), name="accuracy")
        tf1.train.AdamOptimizer().minimize(loss)
        session.run(tf1.global_variables_initializer())
    return session


@pytest.mark.parametrize("resource", [False, True])
def test_both_modes_and_the_moving_statistics_match(resource):
    session = networks.session_of(networks.segmentation, resource)
    net = convert_session(session)
    norms = net.layers(nn.BatchNorm2d)
    assert [(type(n), n.eps, n.momentum) for n in norms] == [
        (nn.BatchNorm2d, 1e-3, 0.05)
    ] * 5
    assert (
        len(net.layers(nn.Conv2d)) == 6
        and net.layers(nn.ConvTranspose2d)[0].bias is not None
    )
    assert "permute" not in net.source and "torch.tensor" not in net.source
    assert "H and W must each be a multiple of 2." in net.source
    assert_close(*net(IMAGE), run(session, False))

    net.model.train()
    updates = session.graph.get_collection(tf1.GraphKeys.UPDATE_OPS)
    for _ in range(3):
        assert_close(*net(IMAGE), run(session, True, ["logits:0", updates])[0], 1e-4)
    net.model.eval()
    assert_close(*net(IMAGE), run(session, False))


def test_endpoints_are_found_among_the_training_machinery():
    session = with_training(networks.session_of(networks.segmentation))
    conversion = convert_session(session, verify=True).conversion
    assert [port.tensor for port in conversion.inputs] == ["image:0"]
    assert [port.tensor for port in conversion.outputs] == [
        "logits:0",
        "scores:0",
        "best:0",
    ]
    assert conversion.verification.status == "verified"


def test_a_frozen_graph_has_parameters_again():
    session = networks.session_of(networks.segmentation, resource=False)
    frozen = tf1.graph_util.convert_variables_to_constants(
        session, session.graph.as_graph_def(), ["logits"]
    )
    net = convert(frozen)
    assert net.trainable == convert_session(session).trainable
    assert any("is assumed" in note for note in net.conversion.notes)
    net.model.train()
    assert_close(*net(IMAGE), run(session, True), 1e-4)


def test_io_layout_tf_is_a_drop_in():
    net = networks.converted(networks.segmentation, io_layout="tf")
    assert_close(
        net.model(torch.from_numpy(IMAGE)).detach().numpy(), run(net.session, False)
    )
    assert net.source.count("permute") == 2


def test_the_command_writes_files_that_convert_a_later_checkpoint(tmp_path, capsys):
    session = networks.session_of(networks.segmentation)
    with session.graph.as_default():
        saver = tf1.train.Saver()
        saver.save(session, str(tmp_path / "early"))
        session.run([v.assign(v * 1.5) for v in tf1.trainable_variables()])
        saver.save(session, str(tmp_path / "late"), write_meta_graph=False)
    command = [
        "convert",
        str(tmp_path / "early.meta"),
        "-o",
        str(tmp_path / "seg_net.py"),
    ]
    assert main([*command, "--report", str(tmp_path / "report.json")]) == 0
    assert "verified" in capsys.readouterr().out
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["inputs"][0]["permutation"] == [0, 3, 1, 2]

    written = {
        name: (tmp_path / name).read_bytes()
        for name in ("seg_net.py", "seg_net_weights.py")
    }
    assert main([*command, "--force", "--no-verify", "--quiet"]) == 0
    assert written == {name: (tmp_path / name).read_bytes() for name in written}
    assert not any(
        b"import tf2torch" in text or b"from tf2torch" in text
        for text in written.values()
    )

    script = [sys.executable, "seg_net_weights.py", "late", "-o", "late.pt"]
    subprocess.run(script, cwd=tmp_path, check=True, capture_output=True)
    model = import_file(tmp_path / "seg_net.py").SegNet().eval()
    model.load_state_dict(torch.load(tmp_path / "late.pt", weights_only=True))
    got = model(torch.from_numpy(IMAGE).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    assert_close(got.detach().numpy(), run(session, False))


def test_all_unsupported_ops_are_listed_and_nothing_is_written(tmp_path, capsys):
    with tf.Graph().as_default() as graph:
        x = tf1.placeholder(tf.float32, [None, 3, 3], name="x")
        y = tf.raw_ops.Dawsn(x=tf.tanh(x, name="squashed"), name="first")
        tf.exp(
            tf.linalg.sqrtm(tf.raw_ops.Dawsn(x=y, name="second"), name="third"),
            name="y",
        )
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert (
        main(["convert", str(tmp_path / "model.pb"), "-o", str(tmp_path / "net.py")])
        == 2
    )
    message = capsys.readouterr().err
    assert "Dawsn at 'first', 'second'" in message and "--outputs squashed:0" in message
    assert "MatrixSquareRoot at 'third'" in message
    assert [path.name for path in tmp_path.iterdir()] == ["model.pb"]
