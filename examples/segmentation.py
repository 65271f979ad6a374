"""A small segmentation network in the style of TensorFlow 1, and a run that trains it."""

from pathlib import Path

from synthetic_images import CLASSES, make_batch

from tf2torch.reporting.quiet import import_tensorflow_quietly

import_tensorflow_quietly()
import tensorflow.compat.v1 as tf


def batch_norm(x, training):
    """What `tf.layers.batch_normalization` built: conds, and updates in a collection."""
    with tf.variable_scope("batch_normalization"):
        ones, zeros, shape = tf.ones_initializer(), tf.zeros_initializer(), x.shape[-1:]
        gamma = tf.get_variable("gamma", shape, initializer=ones)
        beta = tf.get_variable("beta", shape, initializer=zeros)
        moving = [
            tf.get_variable("moving_mean", shape, initializer=zeros, trainable=False),
            tf.get_variable(
                "moving_variance", shape, initializer=ones, trainable=False
            ),
        ]
        y, *statistics = tf.cond(
            training,
            lambda: tf.nn.fused_batch_norm(x, gamma, beta),
            lambda: tf.nn.fused_batch_norm(x, gamma, beta, *moving, is_training=False),
        )
        decay = tf.cond(training, lambda: 0.9, lambda: 1.0)
        for average, value in zip(moving, statistics):
            update = tf.assign_sub(average, (average - value) * (1 - decay))
            tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, update)
    return y


def convolve(x, channels, size=3, stride=1):
    kernel = tf.get_variable("conv2d/kernel", [size, size, x.shape[-1], channels])
    return tf.nn.conv2d(x, kernel, [1, stride, stride, 1], "SAME")


def block(x, name, channels, training, stride=1):
    with tf.variable_scope(name):
        return tf.nn.relu(batch_norm(convolve(x, channels, stride=stride), training))


def upsample(x, name, skip):
    """A transposed convolution to the size of `skip`, joined with it."""
    with tf.variable_scope(name):
        kernel = tf.get_variable("kernel", [3, 3, skip.shape[-1], x.shape[-1]])
        x = tf.nn.conv2d_transpose(
            x,
            kernel,
            tf.shape(x) * [1, 2, 2, 0] + [0, 0, 0, skip.shape[-1]],
            [1, 2, 2, 1],
        )
        x.set_shape(skip.shape)
        return tf.concat([x, skip], axis=-1)


def build():
    """Add the network, its loss and Adam to the default graph. Gives the loss and train op."""
    image = tf.placeholder(tf.float32, [None, None, None, 1], name="image")
    label = tf.placeholder(tf.int32, [None, None, None], name="label")
    training = tf.placeholder(tf.bool, [], name="training")

    full = block(image, "stem", 8, training)
    half = block(full, "down1", 16, training, stride=2)
    x = block(half, "down2", 32, training, stride=2)
    x = block(upsample(x, "up1", half), "merge1", 16, training)
    x = block(upsample(x, "up2", full), "merge2", 8, training)
    with tf.variable_scope("head"):
        bias = tf.get_variable(
            "conv2d/bias", [CLASSES], initializer=tf.zeros_initializer()
        )
        x = tf.nn.bias_add(convolve(x, CLASSES, size=1), bias)
    logits = tf.identity(x, name="logits")

    kernels = [v for v in tf.trainable_variables() if v.op.name.endswith("kernel")]
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=label, logits=logits)
    penalty = tf.add_n([tf.nn.l2_loss(kernel) for kernel in kernels])
    loss = tf.add(tf.reduce_mean(losses), 1e-4 * penalty, name="loss")
    step = tf.train.get_or_create_global_step()
    rate = tf.train.exponential_decay(0.003, step, 100, 0.5, staircase=True)
    with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
        return loss, tf.train.AdamOptimizer(rate).minimize(loss, step)


class TensorFlowRun:
    """Step `n` trains on `make_batch(n)`."""

    def __init__(self):
        with tf.Graph().as_default():
            tf.set_random_seed(0)
            tf.disable_control_flow_v2()
            try:
                self.loss, self.train_op = build()
            finally:
                tf.enable_control_flow_v2()
            self.saver, self.session = tf.train.Saver(), tf.Session()
            self.session.run(tf.global_variables_initializer())
        self.steps = 0

    def train(self, steps: int) -> list[float]:
        losses = []
        for seed in range(self.steps, self.steps + steps):
            image, label = make_batch(seed)
            feed = {"image:0": image, "label:0": label, "training:0": True}
            losses.append(float(self.session.run([self.loss, self.train_op], feed)[0]))
        self.steps += steps
        return losses

    def save(self, folder: Path) -> str:
        """Write a checkpoint with its graph, and give its prefix."""
        folder.mkdir(parents=True, exist_ok=True)
        with self.session.graph.as_default():
            return self.saver.save(self.session, str(folder / "model.ckpt"))
