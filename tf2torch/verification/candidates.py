"""A candidate sampler that takes its luck from the shared numbers.

The chance of each class still comes from TensorFlow's own kernel.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

SAMPLERS = ("LogUniformCandidateSampler", "UniformCandidateSampler")
TIE_BREAK = 1e-13  # for each place, as the shared numbers repeat


def sampler_function(node: Any, numbers: Callable[[Any], Any]) -> Any:
    """A FunctionDef to stand for the NodeDef. `numbers` gives uniform ones by shape."""
    import tensorflow as tf

    classes, count = (node.attr[name].i for name in ("range_max", "num_sampled"))
    unique = node.attr["unique"].b

    def shared_sample(true_classes: Any) -> Any:
        every = tf.range(classes, dtype=tf.int64)
        _, chances, _ = getattr(tf.raw_ops, node.op)(
            true_classes=every[:, None],
            num_true=1,
            num_sampled=1,
            unique=False,
            range_max=classes,
        )
        chances = tf.cast(chances[:, 0], tf.float64)
        expected = count * chances
        if unique:
            waits = TIE_BREAK * tf.cast(every, tf.float64) - tf.math.log(
                numbers([classes])
            )
            early, drawn = tf.math.top_k(-waits / chances, count)
            rate = tf.reduce_sum(tf.gather(chances, drawn) * (early - early[-1]))
            tries = count + tf.round(rate)
            expected = tf.where(tries > count, 1 - (1 - chances) ** tries, expected)
        else:
            drawn = tf.searchsorted(tf.cumsum(chances)[:-1], numbers([count]))
        expected = tf.cast(expected, tf.float32)
        counts = (tf.gather(expected, each) for each in (true_classes, drawn))
        return tf.cast(drawn, tf.int64), *counts

    traced = tf.function(shared_sample, autograph=False).get_concrete_function(
        tf.TensorSpec(None, tf.int64)
    )
    copy = type(traced.function_def).FromString(traced.function_def.SerializeToString())
    copy.signature.name = f"tf2torch_{node.op}_{classes}_{count}_{unique}_table"
    return copy
