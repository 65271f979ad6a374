"""Builders for the tests of loops and recurrent layers."""

import contextlib
import re

import numpy as np
import tensorflow as tf
import torch
from harness import assert_close, convert, normal

tf1 = tf.compat.v1


@contextlib.contextmanager
def control_flow(version):
    """Build frames and TensorArrays (1), or While and TensorLists (2)."""
    (tf1.disable_control_flow_v2 if version == 1 else tf1.enable_control_flow_v2)()
    # Otherwise a session that has run cannot take the gradients as well.
    tf1.experimental.output_all_intermediates(True)
    try:
        yield
    finally:
        tf1.enable_control_flow_v2()
        tf1.experimental.output_all_intermediates(None)


def seeded_scope():
    """A variable scope in which no variable, biases included, starts as zeros."""

    def seeded(getter, name, **options):
        values = normal(*options["shape"], seed=sum(name.encode())) * 0.5
        return getter(
            name, **options | {"initializer": tf1.constant_initializer(values)}
        )

    return tf1.variable_scope("net", custom_getter=seeded)


def forward_of(converted):
    """The source of every `forward`."""
    return "".join(
        re.findall(
            r"def forward.*?\n\n(?=    def|\n|$)", converted.source + "\n", re.DOTALL
        )
    )


def recurrent_layers(converted):
    kinds = torch.nn.RNNBase | torch.nn.RNNCellBase
    return [type(layer).__name__ for layer in converted.layers(kinds)]


def compare_keras(model, *arrays, source=None, **options):
    """Give a Keras model seeded weights, convert it, and compare outputs and size."""
    model.set_weights(
        [
            normal(*w.shape, seed=index) * 0.5
            for index, w in enumerate(model.get_weights())
        ]
    )
    converted = convert(source(model) if source else model, **options)
    assert_same_outputs(converted, model, *arrays)
    assert converted.trainable == sum(np.prod(w.shape) for w in model.trainable_weights)
    return converted


def assert_same_outputs(converted, model, *arrays):
    wanted = tf.nest.flatten(model(list(arrays) if arrays[1:] else arrays[0]))
    for got, want in zip(converted(*arrays), wanted, strict=True):
        assert_close(got, np.asarray(want))
