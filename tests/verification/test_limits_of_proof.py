"""A correct module is never called wrong, and an unproven one never right."""

import contextlib
import re

import numpy as np
import pytest
import tensorflow as tf
import torch
from harness import normal, tf1, variable
from projects import convolutional, dense, project

import tf2torch
from tf2torch.verification.trials import Trials


def rows(width=5, dtype=tf.float32):
    return tf1.placeholder(dtype, [None, width], name="x")


def test_round_off_in_an_ill_conditioned_model_is_no_fault(tmp_path):
    def build():
        tf.subtract(dense(rows(300) + 3e4, "w", 8), tf.constant(exact), name="out")

    weights = np.float32(normal(300, 8, seed=ord("w")) * 0.5)
    exact = np.float32(weights.sum(0) * 3e4)
    net = project(tmp_path, build)
    verification = net.verify()
    assert verification.status == "verified"
    assert 1e-4 < verification.outputs[0].error < verification.outputs[0].tolerance
    net.after_init("layers[0].register_forward_hook(lambda m, x, y: y * 1.001)")
    assert net.verify().status == "differs"


def test_a_mismatch_on_one_input_alone_is_reported_as_a_near_tie(tmp_path):
    net = project(tmp_path, lambda: tf.argmax(dense(rows(), "w", 4), 1, name="out"))
    net.after_init(
        "first = []",
        "def flip(_, x, y):",
        "    first.append(x[0])",
        "    same = x[0].shape == first[0].shape and torch.allclose(x[0], first[0])",
        "    return y + 1 if same else y",
        "self.register_forward_hook(flip)",
    )
    verification = net.verify()
    assert verification.status == "verified"
    assert "near tie" in verification.notes[0]


def test_inputs_that_give_nan_are_replaced(tmp_path):
    net = project(
        tmp_path, lambda: tf.identity(dense(tf.math.log(rows()), "w", 4), name="out")
    )
    verification = net.verify()
    assert verification.status == "verified"
    assert "positive" in verification.trials[0]


def test_outputs_that_are_always_nan_prove_nothing(tmp_path):
    net = project(
        tmp_path, lambda: tf.sqrt(-1 - tf.abs(dense(rows(), "w", 4)), name="out")
    )
    verification = net.verify()
    assert verification.status == "not verified"
    assert "empty or NaN" in verification.reason


def test_indices_stay_inside_their_table(tmp_path):
    net = project(
        tmp_path,
        lambda: tf.gather(variable("table", 7, 3), rows(dtype=tf.int32), name="out"),
    )
    assert net.verify().status == "verified"


def test_a_training_only_graph_is_compared_in_train_mode(tmp_path):
    verification = project(tmp_path, lambda: convolutional(training=True)).verify()
    assert verification.status == "verified"
    assert all(each.training for each in verification.comparisons)
    assert "saved for training only" in verification.notes[0]


def unfused_training_only():
    x = dense(rows(), "w", 4)
    batch = tf.nn.moments(x, [0])
    for name, value in zip(("mean", "variance"), batch):
        moving = variable(name, 4, scale=0.1, shift=1, trainable=False)
        tf1.assign_sub(moving, (moving - value) * 0.25)
    tf.tanh(
        tf.nn.batch_normalization(
            x, *batch, variable("beta", 4), variable("gamma", 4), 1e-3
        ),
        name="out",
    )


@pytest.mark.parametrize(
    "build", [lambda: convolutional(training=True), unfused_training_only]
)
def test_its_inference_module_is_compared_on_the_moving_statistics(tmp_path, build):
    net = project(tmp_path, build, for_inference=True)
    verification = net.verify()
    assert verification.status == "verified"
    assert "on its moving statistics" in verification.notes[0]
    with pytest.raises(tf2torch.Refusal, match="gave up"):
        net.verify(train=True)


def test_an_architecture_is_compared_on_made_up_weights(tmp_path):
    net = project(tmp_path, convolutional, no_weights=True)
    verification = net.verify(train=True)
    assert verification.status == "verified"
    assert "made-up weights" in verification.notes[0]
    net.after_init("layers[0].padding_mode = 'replicate'")
    assert net.verify().status == "differs"


def test_a_stub_is_not_verified_until_it_is_filled_in(tmp_path):
    def build():
        tf.tanh(tf.math.special.dawsn(dense(rows(), "w", 4)), name="out")

    net = project(tmp_path, build, allow_unsupported=True)
    verification = net.verify()
    assert verification.status == "not verified"
    assert "stub" in verification.reason and "Dawsn" in verification.reason
    stub = re.search(r"\bunsupported\w*", net.module.read_text())[0]
    filled = f"""
def {stub}(*arguments, **_):
    import tensorflow as tf, torch
    x = next(each for each in arguments if isinstance(each, torch.Tensor))
    return torch.from_numpy(tf.math.special.dawsn(x.numpy()).numpy())
"""
    net.module.write_text(net.module.read_text() + filled)
    assert net.verify().status == "verified"


def test_an_assertion_that_no_made_up_input_meets_asks_for_data(tmp_path):
    def build():
        x = rows()
        with tf.control_dependencies([tf.Assert(tf.reduce_min(x) > 1e3, [x])]):
            tf.identity(dense(x, "w", 4), name="out")

    net = project(tmp_path, build)
    verification = net.verify()
    assert verification.status == "not verified"
    assert "assertion failed" in verification.reason
    np.savez(data := tmp_path / "inputs.npz", x=normal(3, 5) + 2e3)
    assert net.verify(data=data).status == "verified"


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float64])
def test_the_tolerance_suits_the_dtype(tmp_path, dtype):
    weights = normal(64, 4).astype(dtype.as_numpy_dtype)
    net = project(tmp_path, lambda: tf.tanh(rows(64, dtype) @ weights / 8, name="out"))
    assert net.verify().status == "verified"
    factor = 1.00001 if dtype == tf.float64 else 3
    net.after_init(f"self.register_forward_hook(lambda m, x, y: y * {factor})")
    assert net.verify().status == "differs"


@pytest.mark.parametrize("resource", [False, True])
def test_a_variable_can_be_the_training_flag(tmp_path, resource):
    def build():
        flag = tf1.Variable(
            False, name="is_training", trainable=False, use_resource=resource
        )
        x = dense(rows(), "w", 40)
        tf.identity(
            tf.cond(flag, lambda: tf.nn.dropout(x, 0.25), lambda: x), name="out"
        )

    verification = project(tmp_path, build).verify(train=True)
    assert (verification.status, len(verification.of("dropout"))) == ("verified", 1)


def test_outputs_come_from_the_files_own_calls(tmp_path, monkeypatch):
    """A fault in the inliner reaches the module and the flat graph alike."""
    from tf2torch.tfgraph import expansion

    class Swapping(expansion.Expander):
        def expand(self, call, *rest):
            call.inputs.reverse()
            return super().expand(call, *rest)

    def build():
        x = rows()
        tf.identity(tf.function(lambda a, b: a - b)(x, x * x), name="out")

    assert project(tmp_path / "sound", build).verify().status == "verified"
    monkeypatch.setattr("tf2torch.tfgraph.inline.Expander", Swapping)
    assert project(tmp_path / "faulty", build).verify().status == "differs"


def test_a_keras_model_is_compared_with_both_of_its_traces(tmp_path):
    import tf_keras as keras

    layers = keras.layers
    model = keras.Sequential(
        [
            layers.Conv2D(3, 2, input_shape=(5, 4, 2)),
            layers.BatchNormalization(),
            layers.Dropout(0.5),
        ]
    )
    tf2torch.convert(model, tmp_path / "net.py", verify=False)
    verification = tf2torch.verify(model, tmp_path / "net.py", train=True)
    assert verification.status == "verified"
    counts = [
        len(verification.of(s)) for s in ("output", "statistic", "gradient", "dropout")
    ]
    assert counts == [2, 2, 4, 1]


def test_an_output_that_round_off_swamps_is_not_verified_beside_a_sound_one(tmp_path):
    def build():
        x = dense(dense(rows(30), "first", 300), "w", 8)
        tf.identity(x, name="sound")
        tf.sin((tf.abs(x) + 1) * 1e8, name="out")

    verification = project(tmp_path, build, outputs=["sound", "out"]).verify()
    assert verification.status == "not verified"
    assert "output out is far from TensorFlow's" in verification.reason


def test_outputs_that_ignore_the_input_prove_nothing(tmp_path):
    def build():
        dead = tf.nn.relu(-tf.abs(dense(rows(), "w", 4)))
        tf.add(dead, variable("bias", 4), name="out")

    verification = project(tmp_path, build).verify()
    assert (verification.status, verification.checks) == ("not verified", [])
    assert "constant" in verification.reason


@contextlib.contextmanager
def in_double():
    torch.set_default_dtype(torch.float64)
    yield
    assert torch.get_default_dtype() == torch.float64
    torch.set_default_dtype(torch.float32)


def test_the_callers_torch_modes_change_no_verdict(tmp_path):
    net = project(tmp_path, lambda: tf.tanh(dense(rows(), "w", 4), name="out"))
    usual = net.verify(train=True)
    autocast, meta = torch.autocast("cpu"), torch.device("meta")
    for mode in (torch.no_grad(), torch.inference_mode(), autocast, meta, in_double()):
        with mode:
            assert net.verify(train=True) == usual


def test_what_the_time_limit_cut_off_is_named(tmp_path, monkeypatch):
    compare = Trials.compare

    def slow(self, training, gradients=False):
        compared = compare(self, training, gradients)
        self.reference.process.allow(0)
        return compared

    monkeypatch.setattr(Trials, "compare", slow)
    verification = (net := project(tmp_path, convolutional)).verify(train=None)
    assert verification.status == "verified"
    assert verification.reason.startswith("eval mode only. Train mode was not compared")
    verification = net.verify(train=True)
    assert (verification.status, verification.checks) == ("not verified", ["eval"])
    missed = [note.partition(":")[0] for note in verification.notes]
    assert missed[:2] == ["Did not compare a second size", "Did not compare train mode"]
