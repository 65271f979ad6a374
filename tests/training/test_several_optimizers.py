"""Each train op becomes a method, and towers become one network."""

import re
from pathlib import Path

import pytest
import tensorflow as tf
import torch
from harness import tf1, variable
from resuming import (
    classifier,
    cross_entropy,
    in_two_processes,
    minimising,
    port,
    resume,
    saved_run,
)

train = tf1.train


def adam():
    return train.AdamOptimizer(0.05, 0.5, epsilon=0.01)


class Gan:
    def __init__(self, with_norms=False, z=None):
        self.z = tf1.placeholder(tf.float32, [None, 2], name="z") if z is None else z
        self.real = tf1.placeholder(tf.float32, [None, 3], name="real")
        self.with_norms, self.updates = with_norms, []
        self.g = [variable("generator/kernel", 2, 3)]
        self.d = [
            variable("discriminator/kernel", 3, 4, use_resource=False),
            variable("discriminator/head", 4, 1, use_resource=False),
        ]
        self.fake = tf.tanh(self.normalised(self.z @ self.g[0]), name="fake")
        on_fake, on_real = self.critic(self.fake), self.critic(self.real)
        softplus = tf.math.softplus
        self.d_loss = tf.reduce_mean(
            softplus(on_fake) + softplus(-on_real), name="d_loss"
        )
        self.g_loss = tf.reduce_mean(softplus(-on_fake), name="g_loss")

    def normalised(self, x):
        if not self.with_norms:
            return x
        moving = [
            variable(f"generator/bn/moving_{n}", 3, trainable=False)
            for n in ("mean", "variance")
        ]
        moments = tf.nn.moments(x, [0])
        self.updates = [
            v.assign_sub(0.1 * (v - new)) for v, new in zip(moving, moments)
        ]
        return tf.nn.batch_normalization(x, *moments, None, None, 0.1)

    def critic(self, x):
        return tf.tanh(x @ self.d[0]) @ self.d[1]


def taking_turns(with_norms=False):
    gan = Gan(with_norms)
    d_step = adam().minimize(gan.d_loss, var_list=gan.d)
    with tf.control_dependencies(gan.updates):
        g_step = adam().minimize(gan.g_loss, train.get_or_create_global_step(), gan.g)
    return [gan.d_loss, gan.g_loss], [d_step, g_step]


def test_a_gan_has_a_method_for_each_train_op(tmp_path):
    resumed = resume(
        lambda: taking_turns(True), tmp_path, outputs=["fake"], verify=True
    )
    steps = [
        (s.method, s.loss, [p.name for p in s.inputs])
        for s in resumed.conversion.training_steps
    ]
    assert steps == [
        ("step_discriminator", "d_loss:0", ["z", "real"]),
        ("step_generator", "g_loss:0", ["z"]),
    ]
    assert "trainer" in resumed.conversion.verification.checks
    assert "statistics_kept" in resumed.source
    state = resumed.trainer.state_dict()
    assert state["global_step"] == 8
    assert [
        len(state[f"{n}_optimizer_slots"]) for n in ("discriminator", "generator")
    ] == [
        2,
        1,
    ]


@pytest.mark.parametrize("real_label", [1.0, 0.9])
def test_a_discriminator_whose_statistics_both_steps_move(real_label, tmp_path):
    def build():
        gan = Gan()
        moving = [
            variable(f"discriminator/bn/{name}", 3, trainable=False, use_resource=False)
            for name in ("moving_mean", "moving_variance")
        ]

        def judged(x):
            moments = tf.nn.moments(x, [0])
            updates = [v.assign_sub(0.1 * (v - new)) for v, new in zip(moving, moments)]
            x = tf.nn.batch_normalization(x, *moments, None, None, 0.1)
            return gan.critic(x), updates

        def loss(logits, labels):
            return tf.reduce_mean(
                tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)
            )

        (fake, on_fake), (real, on_real) = judged(gan.fake), judged(gan.real)
        d_loss = loss(fake, tf.zeros_like(fake))
        d_loss += loss(real, tf.ones_like(real) * real_label)
        g_loss = loss(fake, tf.ones_like(fake))
        with tf.control_dependencies(on_fake):
            g_step = adam().minimize(g_loss, var_list=gan.g)
            with tf.control_dependencies(on_real):
                d_step = adam().minimize(d_loss, var_list=gan.d)
        return [g_loss, d_loss], [g_step, d_step]

    # TensorFlow leaves the two updates of one step in no order, which the verifier allows for.
    *_, checkpoint = saved_run(build, tmp_path, 2)
    resumed = port(checkpoint, tmp_path, outputs=["fake"], verify=True)
    verification = resumed.conversion.verification
    assert verification.status == "verified" and "trainer" in verification.checks
    assert resumed.source.count("F.binary_cross_entropy_with_logits") == 3


def test_the_guides_loop(tmp_path, monkeypatch):
    *_, checkpoint = saved_run(taking_turns, tmp_path, 1)
    resumed = port(checkpoint, tmp_path, outputs=["fake"])
    guide = (Path(__file__).parents[2] / "docs/training.md").read_text()
    block = re.search(r"## Train a GAN.*?```python\n(.*?)```", guide, re.DOTALL)[1]
    classes = {"Net": type(resumed.trainer.net), "Trainer": type(resumed.trainer)}
    scope = {**classes, "torch": torch, "batches": torch.randn(3, 4, 3)}
    monkeypatch.chdir(tmp_path)
    exec(block, scope)
    assert scope["trainer"].global_step == 4


WORKER = """
import os
import torch
import torch.distributed as dist
from net import Net
from net_training import Trainer

os.chdir(os.path.dirname(__file__))
dist.init_process_group("gloo")
model, share = Net(), slice(dist.get_rank(), None, 2)
model.load_state_dict(torch.load("net.pt"))
trainer = Trainer(torch.nn.parallel.DistributedDataParallel(model))
trainer.load_state_dict(torch.load("net_training.pt"))
for words, real in torch.load("batches.pt"):
    trainer.step_discriminator(words=words[share], real=real[share])
    trainer.step_generator(words=words[share])
torch.save(model.state_dict(), f"tuned{dist.get_rank()}.pt")
dist.destroy_process_group()
"""


def test_two_processes_take_the_steps_of_one_with_two_optimizers(tmp_path):
    """The generator's table has a sparse gradient, of which each process sees a part."""

    def build():
        words = tf1.placeholder(tf.int32, [None], name="words")
        table = variable("generator/table", 12, 2)
        gan = Gan(z=tf.gather(table, words))
        d_step = adam().minimize(gan.d_loss, var_list=gan.d)
        variables = [table, *gan.g]
        gradients, _ = tf.clip_by_global_norm(tf.gradients(gan.g_loss, variables), 0.05)
        g_step = train.MomentumOptimizer(0.5, 0.9).apply_gradients(
            zip(gradients, variables)
        )
        return [gan.d_loss, gan.g_loss], [d_step, g_step]

    trainer = resume(build, tmp_path, outputs=["fake"]).trainer
    torch.manual_seed(0)
    batches = [(torch.randint(12, (6,)), torch.randn(6, 3)) for _ in range(3)]
    torch.save(batches, tmp_path / "batches.pt")
    torch.save(trainer.net.state_dict(), tmp_path / "net.pt")
    torch.save(trainer.state_dict(), tmp_path / "net_training.pt")
    (tmp_path / "worker.py").write_text(WORKER)
    in_two_processes(tmp_path / "worker.py")
    for words, real in batches:
        trainer.step_discriminator(words=words, real=real)
        trainer.step_generator(words=words)
    for rank in (0, 1):
        tuned = torch.load(tmp_path / f"tuned{rank}.pt")
        torch.testing.assert_close(tuned, trainer.net.state_dict())


@pytest.mark.slow
def test_one_optimizer_on_two_losses_shares_its_slots(tmp_path):
    def build():
        logits, optimizer = classifier(), adam()
        losses = [cross_entropy(logits), tf.reduce_mean(logits**2, name="small_loss")]
        return losses, [optimizer.minimize(loss) for loss in losses]

    state = resume(build, tmp_path).trainer.state_dict()
    assert sum(key.endswith("slots") for key in state) == 1
    assert state["beta1_power"] == pytest.approx(0.5**17)


@pytest.mark.parametrize(
    "gated", ["gradients", pytest.param("update", marks=pytest.mark.slow)]
)
def test_a_train_op_that_waits_for_another_runs_it(gated, tmp_path):
    """As in pix2pix, whose backward pass sees the critic's new weights."""

    def build():
        gan = Gan()
        gradients = tf.gradients(gan.g_loss, gan.g) if gated == "update" else []
        with tf.control_dependencies(gradients):
            d_step = adam().minimize(gan.d_loss, var_list=gan.d)
        with tf.control_dependencies([d_step]):
            gradients = gradients or tf.gradients(gan.g_loss, gan.g)
            g_step = adam().apply_gradients(zip(gradients, gan.g))
        return [gan.d_loss, gan.g_loss], [d_step, g_step]

    resumed = resume(build, tmp_path, outputs=["fake"], verify=True)
    assert "trainer" in resumed.conversion.verification.checks
    assert "self.step_discriminator(z, real)" in resumed.source


@pytest.mark.parametrize(
    "at", ["between", pytest.param("real", marks=pytest.mark.slow)]
)
def test_a_loss_that_holds_a_gradient(at, tmp_path):
    def build():
        gan = Gan()
        x = 0.3 * gan.real + 0.7 * gan.fake if at == "between" else gan.real
        (slope,) = tf.gradients(gan.critic(x), x)
        loss = gan.d_loss + tf.reduce_mean((tf.norm(slope, axis=1) - 1) ** 2)
        steps = [
            adam().minimize(loss, var_list=gan.d),
            adam().minimize(gan.g_loss, var_list=gan.g),
        ]
        return [loss, gan.g_loss], steps

    assert "create_graph=True" in resume(build, tmp_path, outputs=["fake"]).source


@pytest.mark.slow
def test_a_chain_of_three_runs_each_once(tmp_path):
    def build():
        logits, losses, steps = classifier(resource=True), [], []
        for index, weight in enumerate(tf1.trainable_variables()):
            losses.append(tf.reduce_mean((logits - index) ** 2))
            with tf.control_dependencies(steps[-1:]):
                steps.append(adam().minimize(losses[-1], var_list=[weight]))
        return losses, steps

    assert resume(build, tmp_path).source.count("self.step_") == 2


def test_several_rates_on_one_loss_are_one_step(tmp_path):
    def build():
        loss, (first, second, third) = (
            cross_entropy(classifier()),
            tf1.trainable_variables(),
        )
        gradients = tf.tuple(tf.gradients(loss, [first, second, third]))
        optimizers = [
            train.MomentumOptimizer(0.01, 0.9),
            train.MomentumOptimizer(0.1, 0.9),
            adam(),
        ]
        pairs = zip(gradients, (first, second, third))
        return loss, tf.group(
            [o.apply_gradients([pair]) for o, pair in zip(optimizers, pairs)]
        )

    trainer = resume(build, tmp_path).trainer
    assert [group["lr"] for group in trainer.optimizer.param_groups] == [0.01, 0.1]
    assert type(trainer.optimizer2).__name__ == "TensorFlowAdam"


@pytest.mark.slow
def test_train_ops_of_another_network_are_left_out(tmp_path):
    def build():
        taking_turns()
        return minimising(cross_entropy(classifier()))

    conversion = resume(build, tmp_path).conversion
    assert [step.method for step in conversion.training_steps] == ["step"]
    assert any("other networks" in note for note in conversion.notes)


def towers(kind):
    """Two towers on the halves of a batch, or on batches of their own."""

    def batch():
        x = tf1.placeholder(tf.float32, [None, 4], name="x")
        return x, tf1.placeholder(tf.int32, [None], name="label")

    def network(x):
        return tf.tanh(x @ weights[0]) @ weights[1]

    weights, whole = [variable("hidden", 4, 5), variable("head", 5, 3)], batch()
    shares = (
        [whole, batch()] if kind == "fed" else zip(*(tf.split(x, 2) for x in whole))
    )
    scores, losses, gradients = [], [], []
    for index, (x, label) in enumerate(shares):
        with tf1.name_scope(f"tower_{index}"):
            scores.append(network(x))
            each = tf.nn.sparse_softmax_cross_entropy_with_logits(label, scores[-1])
            losses.append(tf.reduce_mean(each) ** 2)  # which no one pass would equal
            gradients.append(tf.gradients(losses[-1], weights))
    logits = {
        "split": network(whole[0]),
        "joined": tf.concat(scores, 0),
        "fed": scores[0],
    }
    tf.identity(logits[kind], name="logits")
    means = tf.tuple([tf.reduce_mean(tf.stack(own), 0) for own in zip(*gradients)])
    return tf.add_n(losses) / 2, adam().apply_gradients(zip(means, weights))


@pytest.mark.parametrize(("kind", "outputs"), [("split", 1), ("joined", 3)])
def test_towers_that_share_out_a_batch(kind, outputs, tmp_path):
    conversion = resume(lambda: towers(kind), tmp_path).conversion
    assert conversion.training_steps[0].loss == "truediv:0"
    assert len(conversion.outputs) == outputs


@pytest.mark.slow
def test_towers_with_batches_of_their_own_take_one_batch(tmp_path):
    *_, checkpoint = saved_run(lambda: towers("fed"), tmp_path, 2)
    conversion = port(checkpoint, tmp_path, outputs=["logits"], verify=True).conversion
    assert [each.name for each in conversion.training_inputs] == ["x", "label"]
    assert "trainer" in conversion.verification.checks
    assert "DistributedDataParallel on 2 processes" in conversion.differences[0]
