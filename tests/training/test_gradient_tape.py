"""A traced GradientTape step goes on in PyTorch as it does in TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from harness import import_file, normal
from resuming import port
from test_keras_steps import cases, stack

import tf2torch


def traced_step(package, optimizer, *layers):
    """The step and its Checkpoint. Its metric is dropped by Python, as a local one is."""
    model = stack(
        package, package.layers.Dense(4, "tanh"), *layers, package.layers.Dense(3)
    )
    mean = package.metrics.Mean()

    @tf.function
    def step(x, label):
        with tf.GradientTape() as tape:
            logits = model(x, training=True)
            loss = tf.reduce_mean(
                tf.nn.sparse_softmax_cross_entropy_with_logits(label, logits)
            )
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        mean.update_state(loss)
        return loss

    specs = tf.TensorSpec((None, 5)), tf.TensorSpec((None,), tf.int32)
    return step.get_concrete_function(*specs), tf.train.Checkpoint(
        model=model, optimizer=optimizer
    )


def batch(seed):
    return normal(6, 5, seed=seed), np.int32(np.arange(seed, seed + 6) % 3)


def run(step, *seeds):
    return [float(step(*map(tf.constant, batch(seed)))) for seed in seeds]


@pytest.mark.parametrize(
    ("package", "module"),
    cases(
        (keras, keras.optimizers),
        (tf_keras, tf_keras.optimizers),
        (tf_keras, tf_keras.optimizers.legacy),
    ),
)
def test_it_resumes_from_its_checkpoint(package, module, tmp_path):
    step, checkpoint = traced_step(package, module.Adam(0.05))
    run(step, 0, 1)
    saved = checkpoint.write(tmp_path / "ckpt")
    want = run(step, 2, 3, 4)  # which moves the variables on from the file

    resumed = port((step, checkpoint), tmp_path, checkpoint=saved)
    got = [
        resumed.trainer.step(*map(torch.as_tensor, batch(seed))) for seed in (2, 3, 4)
    ]
    np.testing.assert_allclose(got, want, rtol=2e-5)
    assert "F.cross_entropy" in resumed.loss_source
    recipes = import_file(tmp_path / "net_weights.py").WEIGHTS.values()
    names = {name for recipe in recipes for name in recipe.names}
    assert names <= dict(tf.train.list_variables(saved)).keys()


@pytest.mark.slow
def test_a_function_alone_with_dropout_is_verified(tmp_path):
    step, _ = traced_step(
        keras, keras.optimizers.SGD(0.1, 0.9), keras.layers.Dropout(0.2)
    )
    run(step, 0)
    result = tf2torch.convert(step, tmp_path / "net.py", training=True).verification
    assert result.status == "verified"
    assert "trainer" in result.checks


def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path):
    step, checkpoint = traced_step(tf_keras, tf_keras.optimizers.legacy.SGD())
    other = tf.train.Checkpoint(net=checkpoint.model).write(tmp_path / "ckpt")
    for source, message in (
        ((step, checkpoint), "has no 'model/"),
        ((step, tf.train.Checkpoint()), "does not hold"),
        (step, "Give the pair"),
    ):
        with pytest.raises(tf2torch.Refusal, match=message):
            port(source, tmp_path, checkpoint=other)


def two_tapes():
    """Each loss is also scaled for a log, between its tape and its gradient."""
    dense = tf_keras.layers.Dense
    maker = tf_keras.Sequential([dense(5, "tanh", input_shape=[2])], name="maker")
    critic = tf_keras.Sequential(
        [dense(3, "tanh", input_shape=[5]), dense(1)], "critic"
    )
    optimizers = [tf_keras.optimizers.legacy.Adam(0.05) for _ in range(2)]

    def step(real, z):
        with tf.GradientTape() as first, tf.GradientTape() as second:
            fooled = tf.reduce_mean(critic(maker(z)))
            with tf.GradientTape() as inner:
                inner.watch(real)
                scores = critic(real)
            penalty = tf.reduce_mean(inner.gradient(scores, real) ** 2)
            losses = tf.square(1 - fooled), fooled - tf.reduce_mean(scores) + penalty
        logged = losses[0] / 7, losses[0] + losses[1]
        tapes = zip((first, second), losses, (maker, critic))
        gradients = [tape.gradient(y, net.weights) for tape, y, net in tapes]
        for optimizer, own, net in zip(optimizers, gradients, (maker, critic)):
            optimizer.apply_gradients(zip(own, net.weights))
        return logged

    specs = [tf.TensorSpec((None, 5)), tf.TensorSpec((None, 2))]
    return tf.function(step, specs), ["step_maker", "step_critic"], "maker/"


def loss_in_a_function():
    layers = tf_keras.layers.SimpleRNN(3), tf_keras.layers.Dense(2)
    model = tf_keras.Sequential([tf_keras.Input((3, 2)), *layers], name="net")
    optimizer = tf_keras.optimizers.legacy.SGD(0.1)
    loss_of = tf.function(lambda x: tf.reduce_mean(tf.square(model(x) - x[:, 0])))

    def step(x):
        with tf.GradientTape() as tape:
            loss = loss_of(x)
        logged = loss / 7
        optimizer.apply_gradients(
            zip(tape.gradient(loss, model.weights), model.weights)
        )
        return logged

    return tf.function(step, [tf.TensorSpec((None, 3, 2))]), ["step"], "net/dense"


@pytest.mark.parametrize("make", [two_tapes, loss_in_a_function])
def test_each_tape_finds_its_loss_and_the_module_returns_the_models(make, tmp_path):
    step, methods, first_output = make()
    conversion = tf2torch.convert(step, tmp_path / "net.py", training=True)
    assert "trainer" in conversion.verification.checks, conversion.verification.reason
    assert [each.method for each in conversion.training_steps] == methods
    assert conversion.outputs[0].tensor.startswith(first_output)


def test_keras_3_squares_each_lookup_and_a_fresh_trainer_starts_at_zero(tmp_path):
    layers = keras.layers.Embedding(3, 4), keras.layers.Flatten()
    model = stack(keras, *layers, keras.layers.Dense(2), dtype="int32")
    optimizer = keras.optimizers.Adam(0.05)

    @tf.function(input_signature=[tf.TensorSpec((None, 5), tf.int32)])
    def step(tokens):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(tokens) - 1))
        optimizer.apply(tape.gradient(loss, model.weights), model.weights)
        return loss

    fresh = port(step, tmp_path, load_state=False).trainer
    tokens = np.int32(np.arange(20).reshape(4, 5) % 3)
    got = [fresh.step(torch.as_tensor(tokens)) for _ in range(4)]
    np.testing.assert_allclose(got, [step(tokens) for _ in range(4)], rtol=1e-4)


def test_a_model_with_only_its_own_step_is_pointed_to_that_step(tmp_path):
    class Own(tf_keras.Sequential):
        def train_step(self, data):
            return {}

    (model := Own([tf_keras.layers.Dense(2, input_shape=[3])])).compile("sgd")
    with pytest.raises(tf2torch.Refusal, match=r"tf.function\(model.train_step\)"):
        port(model, tmp_path)
