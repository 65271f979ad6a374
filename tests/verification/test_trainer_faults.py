"""Faults planted in a generated Trainer, or in its state, are each found and named."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from harness import normal, tf1, variable

import tf2torch


def save(build, folder, steps=0):
    """`build` gives a train op, which takes some steps before the checkpoint is written."""
    with tf.Graph().as_default() as graph, tf1.Session() as session:
        train_op = build()
        session.run(tf1.global_variables_initializer())
        fed = [
            op.outputs[0] for op in graph.get_operations() if op.type == "Placeholder"
        ]
        for seed in range(steps):
            batch = {x: normal(6, *x.shape[1:], seed=seed) for x in fed}
            session.run(train_op, batch)
        return tf1.train.Saver().save(session, str(folder / "model.ckpt"))


def regression():
    """A frozen weight, a bias that a batch norm cancels, a penalty and a schedule."""
    x = tf1.placeholder(tf.float32, [None, 3, 3, 2], name="x")
    label = tf1.placeholder(tf.float32, [None, 3], name="label")
    frozen = variable("first/kernel", 1, 1, 2, 4)
    x = tf.tanh(tf.nn.conv2d(x, frozen, 1, "VALID"))
    x = tf.nn.conv2d(x, variable("second/kernel", 2, 2, 4, 4), 1, "VALID")
    x = tf.nn.bias_add(x, variable("second/bias", 4))
    x, *moments = tf1.nn.fused_batch_norm(
        x, variable("bn/gamma", 4, shift=1), variable("bn/beta", 4)
    )
    updates = []
    for name, moment in zip(("mean", "variance"), moments):
        average = variable(f"bn/moving_{name}", 4, scale=0.1, shift=1, trainable=False)
        updates.append(tf1.assign_sub(average, (average - moment) * 0.1))
        tf1.add_to_collection("update_ops", updates[-1])
    kernel = variable("head/kernel", 16, 3)
    y = tf.matmul(tf.reshape(tf.nn.relu(x), [-1, 16]), kernel, name="y")
    loss = tf.reduce_mean(tf.square(y - label)) + 0.03125 * tf.nn.l2_loss(kernel)
    step = tf1.train.get_or_create_global_step()
    rate = tf1.train.piecewise_constant(step, [1000], [0.01, 0.001])
    with tf.control_dependencies(updates):
        optimizer = tf1.train.AdamOptimizer(rate)
        return optimizer.minimize(loss, step, tf1.trainable_variables()[1:])


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regression")
    source = save(regression, folder, steps=2)
    conversion = tf2torch.convert(
        source, folder / "net.py", outputs=["y"], training=True
    )
    return source, folder, conversion.verification


@pytest.fixture
def planted(converted, tmp_path):
    """Verifies a copy, with code added to its Trainer or its state edited."""
    source, folder, _ = converted
    for path in folder.glob("net*"):
        shutil.copy(path, tmp_path)

    def verify(members="pass", edit=None):
        with (tmp_path / "net_training.py").open("a") as file:
            file.write(f"\n\nclass Trainer(Trainer):\n    {members}\n")
        if edit:
            edit(state := torch.load(tmp_path / "net_training.pt"))
            torch.save(state, tmp_path / "net_training.pt")
        return tf2torch.verify(source, tmp_path / "net.py")

    return verify


def test_losses_changes_and_slots_are_compared(converted):
    _, _, result = converted
    assert result.status == "verified" and "trainer" in result.checks
    assert [each.name for each in result.of("loss")] == ["step"]
    moved = {each.tensor for each in result.of("change") if each.informative}
    assert moved >= {"second/kernel", "head/kernel", "bn/moving_variance"}
    assert "first/kernel" in {each.tensor for each in result.of("change")} - moved
    slots = {each.tensor for each in result.of("slot")}
    assert slots >= {"head/kernel/Adam", "head/kernel/Adam_1", "global_step"}


def around_step(before="pass", after="pass"):
    return f"""def step(self, **batch):
        first, *_, last = (p.data for p in self.net.parameters())
        {before}
        loss = super().step(**batch)
        {after}
        return loss"""


FAULTS = {
    "a loss term": (
        "def loss(self, *a, **k): return super().loss(*a, **k) + 0.01",
        "loss in step 1",
    ),
    "a penalty without its gradient": (
        """def loss(self, *a, **k):
        penalty = list(self.net.parameters())[-1].square().sum() / 64
        return super().loss(*a, **k) - penalty + penalty.detach()""",
        "update of",
    ),
    "a rate that is 1% off": (
        around_step("old = last.clone()", "last.lerp_(old, 0.01)"),
        "update of",
    ),
    "a frozen weight that moves": (around_step(after="first *= 0.9999"), "update of"),
    "statistics that stay": (
        around_step(
            "old = [b.clone() for b in self.net.buffers()]",
            "[b.copy_(o) for b, o in zip(self.net.buffers(), old)]",
        ),
        "running_",
    ),
    "state that is lost after a step": (
        around_step(after="self.optimizer.state.clear()"),
        "in step 2",
    ),
    "an exception": (around_step("1 / 0"), "raised ZeroDivisionError"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_trainer(fault, planted):
    members, named = FAULTS[fault]
    result = planted(members)
    assert result.status == "differs" and "trainer" not in result.checks
    assert named in result.reason


def swap_slots(state):
    own = list(state["slots"].values())[-1]
    own["exp_avg"], own["exp_avg_sq"] = own["exp_avg_sq"], own["exp_avg"].abs()


def leave_slots_untransposed(state):
    own = max(state["slots"].values(), key=lambda own: own["exp_avg"].ndim)
    own["exp_avg"] = own["exp_avg"].transpose(0, 1).contiguous()


@pytest.mark.parametrize(
    "edit, named",
    [
        (swap_slots, "update of"),
        (leave_slots_untransposed, "update of"),
        (lambda state: state["slots"].clear(), "update of"),
        (lambda state: state.update(global_step=7), "global_step"),
    ],
)
def test_a_fault_in_the_state(edit, named, planted):
    result = planted(edit=edit)
    assert result.status == "differs" and named in result.reason


def test_a_trainer_without_its_state_is_not_verified(planted, tmp_path):
    (tmp_path / "net_training.pt").unlink()
    result = planted()
    assert result.status == "not verified" and "net_training.pt" in result.reason


def linear(second_optimiser=False, dropout=0, rate=0.1):
    x = tf1.placeholder(tf.float32, [None, 4], name="x")
    label = tf1.placeholder(tf.float32, [None, 2], name="label")
    a, b = variable("a", 4, 3), variable("b", 3, 2)
    hidden = tf.tanh(x @ a)
    y = tf.matmul(tf.nn.dropout(hidden, dropout), b, name="y")
    loss = tf.reduce_mean(tf.square(y - label), name="loss")
    tf1.train.MomentumOptimizer(rate, 0.9).minimize(loss, var_list=[b])
    if second_optimiser:
        tf1.train.AdamOptimizer().minimize(tf.reduce_mean(tf.abs(y)), var_list=[a])


def convert_linear(folder, options=(), **settings):
    source = save(lambda: linear(**settings), folder)
    return tf2torch.convert(
        source, folder / "net.py", outputs=["y"], training=True, **dict(options)
    ).verification


def test_an_optimiser_that_has_no_step_is_found(tmp_path):
    assert convert_linear(tmp_path, {"verify": False}) is None
    (other := tmp_path / "other").mkdir()
    source = save(lambda: linear(second_optimiser=True), other)
    result = tf2torch.verify(source, tmp_path / "net.py")
    assert result.status == "differs"
    assert "ApplyAdam" in result.reason or "update of fc1.weight" in result.reason


@pytest.mark.parametrize(
    "options, settings",
    [
        ({"loss": "loss"}, {"second_optimiser": True}),
        ({"no_weights": True}, {}),
        ({}, {"dropout": 0.25}),
    ],
)
def test_no_false_alarm(options, settings, tmp_path):
    result = convert_linear(tmp_path, options, **settings)
    assert result.status == "verified" and "trainer" in result.checks


def test_steps_that_move_nothing_prove_nothing(tmp_path):
    result = convert_linear(tmp_path, rate=1e-12)
    assert result.status == "not verified" and "round-off" in result.reason


def test_a_model_in_memory_is_left_as_it_was(tmp_path):
    layers = tf_keras.layers
    model = tf_keras.Sequential(
        [layers.Input((3,)), layers.BatchNormalization(), layers.Dense(2)]
    )
    model.compile("adam", "mse")
    before = model.get_weights()
    result = tf2torch.convert(model, tmp_path / "net.py", training=True).verification
    assert result.status == "verified" and "trainer" in result.checks
    assert all(map(np.array_equal, model.get_weights(), before))
    assert int(model.optimizer.iterations) == 0 and len(model.optimizer.variables) == 1
    assert model.train_function is None and not model.compiled_loss.built
    assert not model.metrics


@pytest.mark.parametrize(
    "package, fuller, named",
    [
        (keras, "scale", "scales its loss"),
        (tf_keras, "scale", "scales its loss"),
        (keras, "averages", "averages a weight"),
    ],
)
def test_optimiser_state_that_three_steps_do_not_show(package, fuller, named, tmp_path):
    def make(setting):
        optimizer = package.optimizers.SGD(0.1, use_ema=setting == "averages")
        if setting == "scale":
            optimizer = package.mixed_precision.LossScaleOptimizer(optimizer)
        dense = package.layers.Dense(2, kernel_initializer="ones", name="dense")
        model = package.Sequential([package.Input((3,), name="x"), dense], name="m")
        model.compile(optimizer, "mse")
        return model

    tf2torch.convert(make(None), tmp_path / "net.py", training=True, verify=False)
    result = tf2torch.verify(make(fuller), tmp_path / "net.py")
    assert result.status == "differs" and named in result.reason


def test_a_slow_variable_that_the_loss_reads_must_be_kept(tmp_path):
    def build():
        x = tf1.placeholder(tf.float32, [None, 4], name="x")
        y = tf.matmul(x, variable("kernel", 4, 2), name="y")
        share = tf1.Variable(0.0, False, name="share", use_resource=True)
        loss = tf.multiply(tf.reduce_mean(y * y), 1 + share, name="loss")
        train_op = tf1.train.GradientDescentOptimizer(0.1).minimize(loss)
        with tf.control_dependencies([train_op]):
            tf.group(share.assign_add(1e-6))

    source, module = save(build, tmp_path), tmp_path / "net.py"
    conversion = tf2torch.convert(source, module, outputs=["y"], training=True)
    assert conversion.verification.status == "verified"
    trainer = tmp_path / "net_training.py"
    trainer.write_text(trainer.read_text().replace("1e-06", "0.0"))
    result = tf2torch.verify(source, module)
    assert result.status == "differs" and "share" in result.reason


def test_a_loss_that_waits_for_a_target_network_reads_it_first(tmp_path):
    def build():
        x = tf1.placeholder(tf.float32, [None, 4], name="x")
        online, target = variable("a", 4, 4), variable("b", 4, 4, trainable=False)
        y, wanted = tf.matmul(x, online, name="y"), tf.tanh(x @ target) @ target
        with tf.control_dependencies([target.assign(0.9 * target + 0.1 * online)]):
            loss = tf.reduce_mean(tf.square(y - wanted))
        tf1.train.GradientDescentOptimizer(0.1).minimize(loss)

    source = save(build, tmp_path)
    result = tf2torch.convert(source, tmp_path / "net.py", outputs=["y"], training=True)
    assert "trainer" in result.verification.checks
