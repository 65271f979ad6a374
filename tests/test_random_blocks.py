"""Networks of repeated blocks, put together at random, still compute what TensorFlow does."""

import itertools
import os

import tensorflow as tf
from harness import compare, normal, variable
from hypothesis import given, settings
from hypothesis import strategies as st

EXAMPLES = int(os.environ.get("TF2TORCH_RANDOM_BLOCKS", "12"))


class Parts:
    """Each method is a kind of block. `side` is an input that any of them may read."""

    def __init__(self, side, named):
        self.side, self.named, self.scope = side, named, ""
        self.counter, self.skips = itertools.count(), []

    def conv(self, x, width, kernel=1, stride=1):
        index = next(self.counter)
        name = f"part{index % 3}_{index}" if self.named else f"conv2d_{index}"
        weight = variable(
            f"{name}/kernel", kernel, kernel, x.shape[-1], width, scale=0.3
        )
        return tf.nn.conv2d(x, weight, stride, "SAME")

    def plain(self, x, width, stride):
        return tf.tanh(self.conv(x, width, 3, stride))

    def pair(self, x, width, stride):
        return tf.nn.avg_pool2d(
            self.plain(self.plain(x, width, 1), width, 1), 2, stride, "SAME"
        )

    def gate(self, x, width, stride):
        pooled = tf.reduce_mean(x, [1, 2], keepdims=True)
        return x * tf.sigmoid(self.conv(tf.nn.elu(self.conv(pooled, 2)), x.shape[-1]))

    def residual(self, x, width, stride):
        y = self.conv(self.plain(x, width + 1, stride), width)
        fits = (x.shape[-1], stride) == (width, 1)
        return tf.tanh(y + (x if fits else self.conv(x, width, 1, stride)))

    def inverted(self, x, width, stride):
        y = self.conv(
            self.gate(self.plain(self.plain(x, 7, 1), 7, stride), 0, 0), width
        )
        return x + y if (x.shape[-1], stride) == (width, 1) else y

    def masked(self, x, width, stride):
        return x + self.conv(self.plain(x, width, 1) * self.side, x.shape[-1])

    def branches(self, x, width, stride):
        deep = self.plain(self.plain(x, 2, 1), width, stride)
        return tf.concat(
            [self.plain(x, 1, stride), deep, self.conv(x, 2, 1, stride)], -1
        )

    def tapped(self, x, width, stride):
        y = self.plain(x, width, 1) * tf.sigmoid(self.conv(x, width))
        self.skips.append(tf.reduce_mean(self.conv(y, 2), [1, 2]))
        return x + self.conv(y, x.shape[-1])

    def scaled(self, x, width, stride):
        scale = variable(f"scale_{next(self.counter)}", x.shape[-1])
        ramp = tf.cast(tf.range(tf.shape(x)[2]), tf.float32)[:, None] / 9
        return x + self.conv(self.plain(x, width, 1) + ramp, x.shape[-1]) * scale


KINDS = [
    "plain",
    "pair",
    "gate",
    "residual",
    "inverted",
    "masked",
    "branches",
    "tapped",
    "scaled",
]
stages = st.tuples(
    st.lists(st.sampled_from(KINDS), min_size=1, max_size=2),
    st.integers(1, 4),  # repeats
    st.integers(3, 5),  # width
    st.integers(1, 2),  # stride
)


@settings(max_examples=EXAMPLES)
@given(
    st.lists(stages, min_size=1, max_size=3),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["compact", "authored"]),
)
def test_grouping_keeps_the_function(stages, named, twice, style):
    def build(x, side):
        parts = Parts(tf.sigmoid(side)[:, None, None], named)
        for stage, (kinds, repeats, width, stride) in enumerate(stages * (1 + twice)):
            for unit, kind in itertools.product(range(repeats), kinds):
                parts.scope = f"stage{stage}/unit_{unit}"
                with tf.name_scope(f"{parts.scope}/" if named else ""):
                    x = getattr(parts, kind)(x, width, 1 if unit else stride)
        return x, tf.add_n([tf.concat([side, side], 1), *parts.skips])

    shapes = [(None, None, None, 3), (None, 1)]
    compare(
        build,
        normal(2, 9, 11, 3),
        normal(2, 1),
        shapes=shapes,
        gradients=False,
        tolerance=1e-4,
        style=style,
    )
