import numpy as np
import pytest
import tensorflow as tf
import torch
from harness import compare, convert_session, normal, tf1
from op_cases import raw

import tf2torch

COUNT = 4000
CHANCES = np.log(np.float32([[0.1, 0.6, 0.3]]))


def drawn(build):
    """Convert `build(shape)`, and give the module and two draws of each side."""
    with tf.Graph().as_default():
        x = tf1.placeholder(tf.float32, [None], "x")
        y = tf.identity(build(tf.shape(x)), "y")
        session = tf1.Session()
        session.run(tf1.global_variables_initializer())
    converted = convert_session(session, inputs=["x"], outputs=["y"])
    feed = np.zeros(COUNT, "float32")
    torch.manual_seed(0)
    return converted, converted(feed)[0], converted(feed)[0], session.run(y, {x: feed})


def from_counter():
    seed = tf1.get_variable(
        "seed", initializer=[1, 2], trainable=False, use_resource=True
    )
    return seed.assign_add([0, 1])


def from_random_op():
    return tf.random.uniform([2], maxval=1000, dtype=tf.int32, seed=1)


def stateless(op, **options):
    def build(shape):
        return getattr(raw, op)(shape=shape, seed=from_counter(), **options)

    return build


def from_generator(op, **options):
    def build(shape):
        state = tf1.Variable(np.int64([1, 2, 3]), trainable=False, use_resource=True)
        philox = np.int64(1)
        return getattr(raw, op)(
            resource=state.handle, algorithm=philox, shape=shape, **options
        )

    return build


DRAWS = {
    "StatefulUniform": from_generator("StatefulUniform", dtype=tf.float32),
    "StatefulStandardNormalV2": from_generator("StatefulStandardNormalV2"),
    "StatefulTruncatedNormal": from_generator("StatefulTruncatedNormal"),
    "StatefulUniformInt": from_generator("StatefulUniformInt", minval=-2, maxval=4),
    "RandomGamma": lambda shape: tf.random.gamma(shape, 2.5, seed=1),
    "RandomPoissonV2": lambda shape: tf.random.poisson(
        shape, 3.0, dtype=tf.int32, seed=1
    ),
    "ParameterizedTruncatedNormal": lambda shape: raw.ParameterizedTruncatedNormal(
        shape=shape, means=1.0, stdevs=0.5, minvals=4.0, maxvals=9.0, seed=1
    ),
    "RandomUniform": lambda shape: tf.random.uniform(shape, -1, 3, seed=1),
    "RandomUniformInt": lambda shape: tf.random.uniform(shape, -2, 4, tf.int32, seed=1),
    "RandomStandardNormal": lambda shape: tf.random.normal(
        shape, dtype=tf.float64, seed=1
    ),
    "TruncatedNormal": lambda shape: tf.random.truncated_normal(shape, seed=1),
    "Multinomial": lambda shape: tf.random.categorical(
        CHANCES, shape[0], tf.int32, seed=1
    ),
    "RandomShuffle": lambda shape: tf.random.shuffle(tf.range(shape[0]), seed=1),
    "StatelessRandomUniform": stateless("StatelessRandomUniform"),
    "StatelessRandomUniformInt": stateless(
        "StatelessRandomUniformInt", minval=1, maxval=5
    ),
    "StatelessRandomNormal": stateless("StatelessRandomNormal"),
    "StatelessTruncatedNormal": stateless("StatelessTruncatedNormal"),
    "StatelessMultinomial": lambda shape: tf.random.stateless_categorical(
        CHANCES, shape[0], from_counter()
    ),
    "StatelessRandomUniformV2 StatelessRandomGetKeyCounter": lambda shape: tf.random.stateless_uniform(
        shape, from_counter()
    ),
    "StatelessRandomUniformIntV2": lambda shape: tf.random.stateless_uniform(
        shape, from_random_op(), 0, 6, tf.int64
    ),
    "StatelessRandomNormalV2 RngReadAndSkip": lambda shape: tf.random.Generator.from_seed(
        1
    ).normal(
        shape
    ),
    "StatelessTruncatedNormalV2": lambda shape: tf.random.stateless_truncated_normal(
        shape, from_random_op()
    ),
}


@pytest.mark.parametrize(
    "ops", [pytest.param(ops, marks=pytest.mark.covers(*ops.split())) for ops in DRAWS]
)
def test_draws_have_the_distribution_of_tensorflow(ops):
    converted, got, again, want = drawn(DRAWS[ops])
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert not np.array_equal(got, again)
    assert not converted.model.state_dict().keys() - {"constant"}, "a seed is left"
    levels = np.unique(want)
    shares = [
        np.searchsorted(np.sort(x, None), levels, "right") / COUNT for x in (got, want)
    ]
    # Kolmogorov-Smirnov, at a significance of 0.001.
    assert abs(shares[0] - shares[1]).max() < 1.95 * np.sqrt(2 / COUNT)


def test_a_constant_seed_gives_the_numbers_of_tensorflow():
    def build(x):
        return [
            x * tf.random.stateless_uniform([4], [1, 2]),
            x + raw.StatelessRandomNormal(shape=[4], seed=[3, 4]),
            x
            + tf.cast(
                tf.random.stateless_uniform([4], [1, 2], 0, 9, tf.int32), tf.float32
            ),
        ]

    assert "rand" not in compare(build, normal(3, 4)).source


def test_a_constant_seed_with_a_free_size_is_refused():
    with pytest.raises(tf2torch.Refusal, match="cannot repeat the numbers of its seed"):
        drawn(lambda shape: tf.random.stateless_uniform(shape, [1, 2]))
