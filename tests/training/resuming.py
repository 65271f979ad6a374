"""Train in TensorFlow, convert, go on in both frameworks, and compare them."""

import os
import socket
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
import torch
from harness import assert_close, convert, import_file, normal, tf1, to_torch, variable

import tf2torch

BEFORE, AFTER = 3, 5  # steps


@dataclass
class Resumed:
    conversion: tf2torch.Conversion
    trainer: object
    source: str  # from the schedule or the Trainer on, without the copied definitions
    recipes: dict
    arrays: dict = None  # the variables as TensorFlow left them

    @property
    def loss_source(self):
        return self.source.partition("def loss")[2].partition("def step")[0]

    def step(self, arrays, index=0):
        step = self.conversion.training_steps[index]
        batch = {p.name: to_torch(arrays[p.tensor], p) for p in step.inputs}
        return getattr(self.trainer, step.method)(**batch).item()

    def assert_weights(self, arrays, tolerance):
        for key, parameter in self.trainer.net.state_dict().items():
            # PyTorch always corrects the bias of the variance that it averages.
            if not key.endswith(("num_batches_tracked", "running_var")):
                want = self.recipes[key].evaluate(arrays)
                assert_close(parameter.numpy(), want, tolerance)


def port(source, folder, load_state=True, **options):
    converted = convert(source, folder, training=True, **options)
    trainer = import_file(folder / "net_training.py").Trainer(converted.model.train())
    if load_state:
        trainer.load_state_dict(
            torch.load(folder / "net_training.pt", weights_only=True)
        )
    text = (folder / "net_training.py").read_text()
    own = ("def scheduled_rate", "class Graph", "class Trainer")
    start = min(text.index(opening) for opening in own if opening in text)
    recipes = import_file(folder / "net_weights.py").WEIGHTS
    return Resumed(converted.conversion, trainer, text[start:], recipes)


def classifier(resource=False):
    """Logits [N, 3] of 4 by 5 images, through weights that PyTorch holds in another order."""
    image = tf1.placeholder(tf.float32, [None, 4, 5, 2], name="image")
    kernel = variable("conv/kernel", 3, 3, 2, 6, use_resource=resource)
    x = tf.tanh(tf.nn.conv2d(image, kernel, 1, "VALID"))
    x = tf.matmul(
        tf.reshape(x, [-1, 36]), variable("dense/kernel", 36, 3, use_resource=resource)
    )
    return tf.add(x, variable("dense/bias", 3, use_resource=resource), name="logits")


def cross_entropy(logits):
    label = tf1.placeholder(tf.int32, logits.shape[:-1], name="label")
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(label, logits)
    return tf.reduce_mean(losses, name="loss")


def embedding_classifier(resource=False):
    tokens = tf1.placeholder(tf.int32, [None, 4], name="tokens")
    x = tf.nn.embedding_lookup(variable("table", 6, 5, use_resource=resource), tokens)
    kernel = variable("kernel", 5, 3, use_resource=resource)
    return tf.matmul(tf.reduce_mean(x, 1), kernel, name="logits")


def lstm():
    """What BasicLSTMCell computes, with its forget bias added at run time."""
    x = tf1.placeholder(tf.float32, [None, 3, 2], name="x")
    kernel, bias = variable("lstm/kernel", 6, 16), variable("lstm/bias", 16)

    def step(state, row):
        gates = tf.nn.bias_add(tf.concat([row, state[1]], 1) @ kernel, bias)
        i, g, f, o = tf.split(gates, 4, 1)
        cell = state[0] * tf.sigmoid(f + 1.0) + tf.sigmoid(i) * tf.tanh(g)
        return cell, tf.tanh(cell) * tf.sigmoid(o)

    zeros = tf.zeros([tf.shape(x)[0], 4])
    _, outputs = tf.scan(step, tf.transpose(x, [1, 0, 2]), (zeros, zeros))
    return tf.identity(outputs, name="logits")


def made_up_feed(graph, seed):
    feed = {}
    for op in graph.get_operations():
        if op.type == "Placeholder":
            x = op.outputs[0]
            values = normal(*(size or 6 for size in x.shape), seed=seed + len(op.name))
            if x.dtype.is_integer or x.dtype.is_bool:
                values = np.abs(values * 100) % 3 if x.shape.rank else np.array(1)
            elif not x.shape.rank:
                values = np.array(0.05 / (1 + seed))
            feed[x.name] = values.astype(x.dtype.as_numpy_dtype)
    return feed


def run_in_turn(session, ops, feed):
    for op in ops if isinstance(ops, list) else [ops]:
        session.run(op, feed)


def saved_run(build, folder, steps):
    """`build` gives a loss and a train op. This gives their session and a checkpoint."""
    with tf.Graph().as_default() as graph:
        loss, train_op = build()
        session = tf1.Session()
        session.run(tf1.global_variables_initializer())
        for seed in range(steps):
            run_in_turn(session, train_op, made_up_feed(graph, seed))
        checkpoint = tf1.train.Saver().save(session, str(folder / "model.ckpt"))
    return session, (loss, train_op), checkpoint


def resume(
    build, folder, before=BEFORE, outputs=("logits",), tolerance=2e-5, **options
):
    """With no steps before, the Trainer starts from its own fresh state.

    `build` may give lists of losses and train ops, which then take turns.
    """
    session, (loss, train_op), checkpoint = saved_run(build, folder, before)
    resumed = port(
        checkpoint, folder, load_state=before > 0, outputs=outputs, **options
    )
    for seed in range(before, before + AFTER):
        feed = made_up_feed(session.graph, seed)
        turns = zip(loss, train_op) if isinstance(loss, list) else [(loss, train_op)]
        for index, (own_loss, own_op) in enumerate(turns):
            want, got = session.run(own_loss, feed).sum(), resumed.step(feed, index)
            run_in_turn(session, own_op, feed)
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=1e-6)
    variables = {v.op.name: v for v in session.graph.get_collection("variables")}
    resumed.arrays = session.run(variables)
    resumed.assert_weights(resumed.arrays, tolerance)
    return resumed


def minimising(loss, optimizer=None, **options):
    optimizer = optimizer or tf1.train.GradientDescentOptimizer(0.1)
    step = tf1.train.get_or_create_global_step()
    return loss, optimizer.minimize(loss, step, **options)


def in_two_processes(script, *arguments):
    """What a script prints under torchrun, on the loopback interface."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    done = subprocess.run(
        [*launcher, script, *arguments],
        env={**os.environ, "GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
