"""Small TF1-style networks for the tests."""

import contextlib
import itertools

import tensorflow as tf
from harness import convert_session, tf1, variable


@contextlib.contextmanager
def switch_and_merge():
    """Build conds as TensorFlow 1 did."""
    was_enabled = tf1.control_flow_v2_enabled()
    tf1.disable_control_flow_v2()
    try:
        yield
    finally:
        if was_enabled:
            tf1.enable_control_flow_v2()


class Layers:
    """Layers under the names that tf.layers gives when the author gives none."""

    def __init__(self, resource=True):
        self.training = tf1.placeholder(tf.bool, [], name="training")
        self.counter, self.resource = itertools.count(1), resource

    def weight(self, layer, name, *shape, **options):
        return variable(
            f"{layer}/{name}", *shape, use_resource=self.resource, **options
        )

    def conv(self, x, channels, kernel=3, stride=1, name=None):
        name = name or f"conv2d_{next(self.counter)}"
        shape = (kernel, kernel, x.shape[-1], channels)
        return tf.nn.conv2d(
            x, self.weight(name, "kernel", *shape, scale=0.2), stride, "SAME"
        )

    def bn(self, x, name=None):
        name, size = name or f"batch_normalization_{next(self.counter)}", x.shape[-1]
        gamma, beta = self.weight(name, "gamma", size, shift=1), self.weight(
            name, "beta", size
        )
        mean = self.weight(name, "moving_mean", size, trainable=False)
        var = self.weight(
            name, "moving_variance", size, scale=0.1, shift=1, trainable=False
        )
        fused = tf1.nn.fused_batch_norm
        y, *statistics = tf.cond(
            self.training,
            lambda: fused(x, gamma, beta, epsilon=1e-3),
            lambda: fused(x, gamma, beta, mean, var, epsilon=1e-3, is_training=False),
        )
        rate = tf.where(self.training, 0.05, 0.0)
        for moving, statistic in zip((mean, var), statistics):
            update = tf1.assign_sub(moving, (moving - statistic) * rate)
            tf1.add_to_collection(tf1.GraphKeys.UPDATE_OPS, update)
        return y

    def unit(self, x, channels, stride=1):
        return tf.nn.relu(self.bn(self.conv(x, channels, stride=stride)))

    def up(self, x, like, channels):
        name = f"conv2d_transpose_{next(self.counter)}"
        kernel = self.weight(name, "kernel", 3, 3, channels, x.shape[-1])
        n, h, w = (tf.shape(x)[axis] for axis in range(3))
        y = tf.nn.conv2d_transpose(x, kernel, [n, h * 2, w * 2, channels], 2)
        return tf.concat([like, y + self.weight(name, "bias", channels)], -1)


def segmentation(layers, image):
    x1 = layers.unit(layers.unit(image, 4), 4)
    x2 = layers.unit(layers.unit(x1, 6, stride=2), 6)
    return layers.conv(layers.unit(layers.up(x2, x1, 3), 5), 2, kernel=1)


def resnet(layers, image):
    x = layers.unit(image, 4)
    for width, stride in [(4, 1), (4, 1), (6, 2), (6, 1), (6, 1), (6, 1)]:
        y = layers.bn(layers.conv(layers.unit(x, width, stride), width))
        if stride > 1:
            x = layers.bn(layers.conv(x, width, 1, stride))
        x = tf.nn.relu(x + y)
    return tf.reduce_mean(x, [1, 2]) @ layers.weight("dense", "kernel", 6, 5)


def scoped(layers, image):
    x = layers.conv(image, 4, name="net/stem")
    for block, unit in itertools.product((1, 2), (1, 2)):
        scope = f"net/block{block}/unit_{unit}/squeeze_unit"
        y = tf.nn.relu(
            layers.bn(
                layers.conv(x, 2 + block, 1, name=f"{scope}/reduce"),
                f"{scope}/reduce/BatchNorm",
            )
        )
        x = x + layers.conv(y, 4, name=f"{scope}/expand")
    return x


def session_of(network, resource=True, shape=(None, None, None, 3)):
    """A session on `network`, whose input is image:0 and whose output is logits:0."""
    with tf.Graph().as_default(), switch_and_merge():
        image = tf1.placeholder(tf.float32, shape, name="image")
        tf.identity(network(Layers(resource), image), name="logits")
        session = tf1.Session()
        session.run(tf1.global_variables_initializer())
    return session


def converted(network, **options):
    return convert_session(session_of(network), **options)
