"""TensorFlow runs apart, on the pruned graph, with no effect outside it."""

import subprocess
import sys

import pytest
import tensorflow as tf
from harness import tf1
from projects import dense, project

from tf2torch.contracts.verification import Unverifiable
from tf2torch.verification import process
from tf2torch.verification.safety import is_harmless


def after(effect, inside_a_call=False):
    """A model whose output waits for `effect()`."""

    def guarded(x):
        with tf.control_dependencies([effect()]):
            return tf.tanh(x)

    def build():
        x = dense(tf1.placeholder(tf.float32, [None, 5]), "w", 4)
        tf.identity((tf.function(guarded) if inside_a_call else guarded)(x), name="out")

    return build


def test_an_abort_is_reported_and_the_next_run_recovers(tmp_path):
    doomed = project(
        tmp_path / "doomed", after(lambda: tf.raw_ops.Abort(error_msg="no"))
    )
    verification = doomed.verify()
    assert verification.status == "not verified"
    assert verification.reason.startswith("TensorFlow aborted (Abort_op")
    assert project(tmp_path / "sound", after(tf.no_op)).verify().status == "verified"


def test_an_abort_while_differentiating_falls_back_on_estimates(tmp_path, monkeypatch):
    call = process.ReferenceProcess.call

    def crashing(self, method, *arguments):
        if method == "gradients":
            self._child.kill()
        return call(self, method, *arguments)

    monkeypatch.setattr(process.ReferenceProcess, "call", crashing)
    verification = project(tmp_path, after(tf.no_op)).verify(train=True)
    assert (verification.status, len(verification.of("gradient"))) == ("verified", 1)
    assert "TensorFlow aborted" in verification.notes[-1]


def test_a_loop_that_never_ends_is_stopped():
    with tf.Graph().as_default() as graph:
        endless = tf.while_loop(lambda x: x < 1, lambda x: x * 2, [0.0])[0]
    child = process.ReferenceProcess(fork=False)
    child.call("open", graph.as_graph_def().SerializeToString())
    child.allow(0.5)
    with pytest.raises(Unverifiable, match="still running after"):
        child.call("run", {}, [endless.name], [], [])
    assert not child.running


@pytest.mark.parametrize("inside_a_call", [False, True])
@pytest.mark.parametrize(
    "write",
    [
        lambda path: tf.io.write_file(path, "text"),
        lambda path: tf.print("text", output_stream=f"file://{path}"),
    ],
)
def test_a_graph_cannot_write_files(tmp_path, write, inside_a_call):
    target = tmp_path / "written"
    net = project(tmp_path, after(lambda: write(str(target)), inside_a_call))
    assert net.verify().status == "verified"
    assert not target.exists()


@pytest.mark.parametrize(
    "op",
    [
        *("ReadFile", "WriteFile", "MatchingFiles", "SaveV2", "RestoreV2", "PrintV2"),
        *(
            "PyFunc",
            "PyFuncStateless",
            "EagerPyFunc",
            "ImmutableConst",
            "DebugIdentity",
        ),
        *("RemoteCall", "IteratorGetNext", "TextLineDataset", "NeverHeardOf"),
    ],
)
def test_ops_that_reach_outside_are_barred(op):
    assert not is_harmless(op)


def test_a_fresh_command_prints_nothing_of_tensorflows(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    net = project(tmp_path, after(tf.no_op))
    command = [sys.executable, "-m", "tf2torch", "verify", net.source, net.module]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert done.stdout.startswith("Result: verified")


@pytest.mark.slow
@pytest.mark.parametrize("dies_in", ["close", "run"])
def test_a_child_that_is_killed_is_restarted(tmp_path, monkeypatch, dies_in):
    call, killed = process.ReferenceProcess.call, []

    def dying(self, method, *arguments):
        if method == dies_in and not killed:
            killed.append(self._child.kill())
        return call(self, method, *arguments)

    monkeypatch.setattr(process.ReferenceProcess, "call", dying)
    assert project(tmp_path, after(tf.no_op)).verify().status == "verified"
    assert killed
