"""Compare a converted graph with TensorFlow in both modes, and as it trains."""

import numpy as np
import tensorflow as tf
import torch
from harness import (
    assert_close,
    convert_session,
    normal,
    tf1,
    to_numpy,
    to_torch,
    variable,
)


def scale(name, *shape, **options):
    """Positive values near 1, as a gamma or a variance has."""
    return variable(name, *shape, scale=0.1, shift=1.0, **options)


def kinds(converted):
    """The class names of the layers, sorted."""
    leaves = [m for m in converted.model.modules() if not list(m.children())]
    return sorted(type(m).__name__ for m in leaves if m is not converted.model)


class Switched:
    """`build(x, training)` in a session, and the module that it converts to."""

    def __init__(self, build, *shape, flag="training", old_conds=True, **options):
        self.shape = shape
        if old_conds:
            tf1.disable_control_flow_v2()
        try:
            with tf.Graph().as_default():
                self.x = tf1.placeholder("float32", [None, *shape[1:]], "x")
                self.flag = tf1.placeholder("bool", [], flag)
                self.y = tf.identity(build(self.x, self.flag), "y")
                self.seed = tf1.placeholder("float32")
                (self.gradient,) = tf.gradients(self.y, self.x, self.seed)
                self.updates = tf1.get_collection(tf1.GraphKeys.UPDATE_OPS)
                self.session = tf1.Session()
                self.session.run(tf1.global_variables_initializer())
        finally:
            tf1.enable_control_flow_v2()
        self.converted = convert_session(self.session, outputs=["y"], **options)
        self.model, self.source = self.converted.model, self.converted.source
        self.kinds = kinds(self.converted)

    def sample(self, seed=0):
        return normal(*self.shape, seed=seed) * 2 + 1

    def run(self, training, seed=0):
        """The module's output."""
        self.model.train(training)
        return self.converted(self.sample(seed))[0]

    def compare(self, training, seed=0, tolerance=2e-5):
        feed = {self.x: self.sample(seed), self.flag: training}
        want = self.session.run(self.y, feed)
        if training:
            self.session.run(self.updates, feed)
        assert_close(self.run(training, seed), want, tolerance)

    def compare_gradients(self):
        ports = self.converted.conversion
        x = to_torch(self.sample(), ports.inputs[0]).requires_grad_()
        y = self.model.train()(x)
        seed = normal(*to_numpy(y, ports.outputs[0]).shape, seed=7)
        (got,) = torch.autograd.grad(y, x, to_torch(seed, ports.outputs[0]))
        feed = {self.x: self.sample(), self.flag: True, self.seed: seed}
        want = self.session.run(self.gradient, feed)
        assert_close(to_numpy(got, ports.inputs[0]), want, 1e-4)

    def compare_training(self, tolerance=2e-5):
        """Both modes agree, and eval mode still does once the statistics have moved."""
        self.compare(False)
        before = self.run(False)
        for seed in range(3):
            self.compare(True, seed)
        self.compare(False, tolerance=tolerance)
        moved = np.abs(self.run(False) - before).max() / np.abs(before).max()
        assert moved > 20 * tolerance
        self.compare_gradients()
