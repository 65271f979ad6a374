"""Faults put into a generated module must be found, and traced to their layer."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from harness import tf1, variable
from projects import convolutional, dense, project

from tf2torch.cli import main


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    return project(tmp_path_factory.mktemp("pristine"), convolutional)


@pytest.fixture
def net(pristine, tmp_path):
    return pristine.copy_to(tmp_path)


def wrong_subjects(verification):
    return {each.subject for each in verification.comparisons if not each.agrees}


def test_the_untouched_module_agrees_in_everything(net):
    verification = net.verify(train=True)
    assert verification.status == "verified"
    assert verification.first_divergence is None
    assert len(verification.trials) == 3
    assert [each.training for each in verification.layers] == [False] * 3 + [True] * 3
    assert [each.tensor for each in verification.of("statistic")] == [
        "mean",
        "variance",
    ]
    gradients = {each.tensor for each in verification.of("gradient")}
    assert gradients == {"first", "gamma", "beta", "second"}
    assert not (net.module.parent / "__pycache__").exists()


@pytest.mark.parametrize(
    ("fault", "layer"),
    [
        ("layers[0].padding_mode = 'replicate'", 0),
        ("layers[1].eps = 1e-5", 1),
        ("layers[2].__class__ = nn.Conv2d; layers[2].padding = (1, 1)", 2),
        ("layers[2].stride = (1, 1)", 2),
    ],
)
def test_the_first_layer_to_diverge_is_named_with_its_node(net, fault, layer):
    expected = net.verify().layers[layer]
    net.after_init(fault)
    verification = net.verify()
    assert verification.status == "differs"
    assert verification.first_divergence.name == expected.name
    assert f"{expected.name} (TensorFlow's {expected.tensor})" in verification.reason


def test_a_fault_after_the_last_layer_names_the_output(net):
    net.replace("softmax(", "log_softmax(")
    verification = net.verify()
    assert wrong_subjects(verification) == {"output"}
    assert "output out" in verification.reason


def test_other_weights_are_found_out(net):
    state = torch.load(net.module.with_suffix(".pt"))
    key = [key for key, value in state.items() if value.dim() == 4][-1]
    state[key] = state[key].transpose(2, 3)
    torch.save(state, other := net.module.parent / "other.pt")
    assert net.verify(weights=other).first_divergence.tensor == "second_op:0"


@pytest.mark.parametrize(
    ("fault", "subjects"),
    [
        ("layers[1].momentum = 0.75", {"statistic"}),
        ("layers[0].weight.requires_grad_(False)", {"gradient"}),
        ("layers[1].register_forward_hook(lambda m, x, y: y.detach())", {"gradient"}),
        (
            "layers[1].train = lambda mode: layers[1]; layers[1].training = False",
            {"output", "layer", "statistic", "gradient"},
        ),
    ],
)
def test_training_faults_show_only_with_train(net, fault, subjects):
    net.after_init(fault)
    assert net.verify().status == "verified"
    verification = net.verify(train=True)
    assert (verification.status, wrong_subjects(verification)) == ("differs", subjects)


def test_gradients_through_a_saved_loop_are_estimated(tmp_path):
    def build():
        x = dense(tf1.placeholder(tf.float32, [None, 5]), "w", 4)
        tf1.disable_control_flow_v2()
        try:
            y = tf.while_loop(
                lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y) + x), (0, x)
            )[1]
        finally:
            tf1.enable_control_flow_v2()
        tf.identity(y, name="out")

    net = project(tmp_path, build)
    verification = net.verify(train=True)
    assert (verification.status, len(verification.of("gradient"))) == ("verified", 1)
    assert "finite differences" in verification.notes[1]
    net.after_init(
        "layers[0].register_forward_hook(lambda m, x, y: y * 0.8 + y.detach() * 0.2)"
    )
    assert wrong_subjects(net.verify(train=True)) == {"gradient"}


def test_a_module_that_raises_differs_at_that_line(net):
    net.after_init("layers[0].groups = 2")
    verification = net.verify()
    assert verification.status == "differs"
    assert "of net.py raised RuntimeError" in verification.reason


def test_the_command_exits_1_and_prints_the_layer(net, capsys):
    assert main(["verify", str(net.source), str(net.module)]) == 0
    net.after_init("layers[2].stride = (1, 1)")
    assert main(["verify", str(net.source), str(net.module), "--quiet"]) == 1
    assert "second_op:0" in capsys.readouterr().err


def test_a_harmless_move_of_work_between_layers_is_only_noted(net):
    net.after_init(
        "layers[0].register_forward_hook(lambda m, x, y: y * 2)",
        "layers[1].register_forward_pre_hook(lambda m, x: x[0] / 2)",
    )
    verification = net.verify()
    assert verification.status == "verified"
    assert "what follows agrees" in verification.notes[0]


def test_saturated_outputs_do_not_hide_a_fault(tmp_path):
    def build():
        x = dense(tf1.placeholder(tf.float32, [None, 5]), "w", 4)
        tf.sigmoid(tf.abs(x) + 50, name="out")

    net = project(tmp_path, build)
    assert "outputs were constant" in net.verify().reason
    net.after_init("layers[0].register_forward_hook(lambda m, x, y: y * 1.01)")
    verification = net.verify()
    assert (verification.status, wrong_subjects(verification)) == ("differs", {"layer"})


def test_a_fault_that_only_large_values_reach_needs_real_data(tmp_path):
    net = project(
        tmp_path,
        lambda: tf.nn.relu(
            dense(tf1.placeholder(tf.float32, [None, 5]), "w", 4), name="out"
        ),
    )
    net.after_init("layers[0].register_forward_hook(lambda m, x, y: y.clamp(max=50))")
    np.savez(
        data := tmp_path / "inputs.npz",
        np.random.default_rng(0).normal(size=(8, 5)) * 200,
    )
    assert net.verify().status == "verified"
    assert net.verify(data=data).status == "differs"


def test_a_module_that_mixes_samples_fails_at_a_second_batch_size(tmp_path):
    net = project(
        tmp_path,
        lambda: tf.tanh(dense(tf1.placeholder(tf.float32, [1, 5]), "w", 4), name="out"),
    )
    assert "a batch of 3 gave the same results" in net.verify().notes[0]
    net.after_init("layers[0].register_forward_hook(lambda m, x, y: y.cumsum(0))")
    verification = net.verify()
    assert verification.status == "differs"
    assert "at batch size 3" in verification.reason


def test_state_that_is_not_kept_shows_on_a_later_call(tmp_path):
    def build():
        total = variable("total", 1, 4, trainable=False)
        step = dense(tf1.placeholder(tf.float32, [1, 5]), "w", 4)
        tf.identity(tf1.assign_add(total, step), name="out")

    net = project(tmp_path, build)
    verification = net.verify()
    assert verification.status == "verified"
    assert "3 calls in turn" in verification.trials[0]
    net.after_init("self.register_forward_hook(lambda m, x, y: m.reset_state())")
    assert net.verify().status == "differs"


@pytest.mark.parametrize("keep_placeholder", [False, True])
def test_dropout_is_switched_off_and_its_rate_compared(tmp_path, keep_placeholder):
    def build():
        x = dense(tf1.placeholder(tf.float32, [None, 5]), "w", 40)
        if keep_placeholder:
            x = tf1.nn.dropout(x, rate=1 - tf1.placeholder(tf.float32, [], name="keep"))
        else:
            training = tf1.placeholder(tf.bool, [], name="training")
            x = tf.cond(training, lambda: tf.nn.dropout(x, 0.25), lambda: x)
        tf.identity(dense(x, "v", 3), name="out")

    net = project(tmp_path, build)
    verification = net.verify(train=True)
    assert verification.status == "verified"
    assert any("Dropout was switched off" in note for note in verification.notes)
    net.after_init("next(m for m in layers if isinstance(m, nn.Dropout)).p = 0.75")
    verification = net.verify(train=True)
    if keep_placeholder:  # the file has no rate, so any is right
        assert verification.status == "verified"
    else:
        assert wrong_subjects(verification) >= {"dropout", "output"}
        assert "rate 0.75, where TensorFlow has 0.25" in verification.reason


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (
            "layers[1].register_forward_hook(lambda m, x, y: [m.running_mean.mul_(1 + 1e-6), y][1])",
            "eval mode changes it",
        ),
        (
            "self.register_forward_hook(lambda m, x, y: [x[0].zero_(), y][1])",
            "argument image: the module writes into it",
        ),
    ],
)
def test_a_side_effect_is_a_fault_though_the_outputs_agree(net, fault, reason):
    net.after_init(fault)
    verification = net.verify()
    assert verification.status == "differs"
    assert reason in verification.reason


def test_a_fault_on_the_side_of_a_cond_that_ordinary_input_misses(tmp_path):
    def build():
        x = dense(tf1.placeholder(tf.float32, [None, 5]), "w", 4)
        is_large = tf.reduce_max(tf.abs(x)) > 5
        tf.identity(tf.cond(is_large, lambda: x * 0.375, lambda: x), name="out")

    net = project(tmp_path, build)
    assert net.verify().status == "verified"
    net.replace("0.375", "0.5")
    assert net.verify().status == "differs"


def test_a_fault_at_a_few_rounded_sizes(tmp_path):
    def build():
        x = tf1.placeholder(tf.float32, [None, None])
        kept = tf.cast(tf.cast(tf.shape(x)[1], tf.float32) * 0.7, tf.int32)
        tf.tanh(x[:, :kept], name="out")

    net = project(tmp_path, build)
    assert net.verify().status == "verified"
    net.after_init(
        "self.register_forward_hook(lambda m, x, y: y * (x[0].shape[1] % 10 != 7))"
    )
    assert net.verify().status == "differs"


def test_a_fault_that_only_padded_rows_show(tmp_path):
    def build():
        ids = tf1.placeholder(tf.int32, [None, 6])
        mask = tf.cast(tf.not_equal(ids, 0), tf.float32)[..., None]
        tf.reduce_sum(tf.gather(variable("table", 5000, 3), ids) * mask, 1, name="out")

    net = project(tmp_path, build)
    assert net.verify().status == "verified"
    net.replace("!= 0", "!= -1")
    assert net.verify().status == "differs"


def test_a_frozen_variable_that_trains_is_a_fault(tmp_path):
    def build():
        x = dense(tf1.placeholder(tf.float32, [None, 5]), "w", 4, trainable=False)
        tf.tanh(dense(x, "v", 3), name="out")

    net = project(tmp_path, build)
    assert net.verify(train=True).status == "verified"
    net.after_init("self.requires_grad_(True)")
    assert "it trains" in net.verify(train=True).reason
