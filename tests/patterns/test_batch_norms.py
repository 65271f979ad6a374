"""Each spelling of batch norm is one stock layer that trains as TensorFlow's did."""

import re

import numpy as np
import pytest
import tensorflow as tf
from harness import assert_close, compare, convert, normal, tf1, variable
from mode_helpers import Switched, kinds, scale
from tensorflow.python.training.moving_averages import assign_moving_average
from tf_keras.src.legacy_tf_layers import normalization as layers
from torch import nn

from tf2torch.contracts.errors import Refusal

IMAGES = (8, 9, 7, 3)
# The known n/(n-1) on the moving variance, for the 504 values per channel of IMAGES.
BIASED = 1.5e-3


def weights(channels=3):
    return (
        scale("gamma", channels),
        variable("beta", channels),
        variable("mean", channels, trainable=False),
        scale("variance", channels, trainable=False),
    )


def update_later(*pairs, decay=0.9, **options):
    for moving, value in pairs:
        update = assign_moving_average(
            moving, value, decay, **{"zero_debias": False, **options}
        )
        tf1.add_to_collection(tf1.GraphKeys.UPDATE_OPS, update)


def fused(x, training, op=tf.raw_ops.FusedBatchNormV3, decay=0.9, **options):
    gamma, beta, mean, variance = weights()
    shared = {"x": x, "scale": gamma, "offset": beta, "epsilon": 0.01, **options}
    y, *batch = tf.cond(
        training,
        lambda: list(op(mean=[], variance=[], **shared)[:3]),
        lambda: list(op(mean=mean, variance=variance, is_training=False, **shared)[:3]),
    )
    update_later(*zip((mean, variance), batch), decay=decay)
    return y


def unfused(x, training, moments=tf.nn.moments, axes=(0, 1, 2)):
    gamma, beta, mean, variance = weights()
    batch = moments(x, list(axes))
    update_later(*zip((mean, variance), batch))
    chosen = tf.cond(
        training,
        lambda: tuple(batch),
        lambda: (tf.identity(mean), tf.identity(variance)),
    )
    return tf.nn.batch_normalization(x, *chosen, beta, gamma, 0.01)


def sufficient_statistics(x, axes):
    """`tf.nn.moments` of TensorFlow 1.0 and 1.1."""
    shift = tf.stop_gradient(tf.reduce_mean(x, axes, keepdims=True))
    count, first, second, _ = tf.nn.sufficient_statistics(x, axes, shift)
    return tf.nn.normalize_moments(
        count, first, second, tf.reshape(shift, tf.shape(first))
    )


def shifted_means(x, axes):
    """`tf.nn.moments` of TensorFlow 1.2."""
    shift = tf.stop_gradient(tf.reduce_mean(x, axes, keepdims=True))
    first = tf.reduce_mean(x - shift, axes, keepdims=True)
    second = tf.reduce_mean(tf.math.squared_difference(x, shift), axes, keepdims=True)
    return tf.squeeze(first + shift, axes), tf.squeeze(second - tf.square(first), axes)


def raw_moments(x, axes):
    mean = tf.reduce_mean(x, axes)
    return mean, tf.reduce_mean(x**2, axes) - mean * mean


def with_ema(x, training):
    ema, batch = tf.train.ExponentialMovingAverage(0.9), tf.nn.moments(x, [0, 1, 2])

    def updated():
        with tf.control_dependencies([ema.apply(list(batch))]):
            return tuple(map(tf.identity, batch))

    mean, variance = tf.cond(
        training, updated, lambda: tuple(tf.identity(ema.average(m)) for m in batch)
    )
    return scale("gamma", 3) * (x - mean) / tf.sqrt(variance + 0.01) + variable(
        "beta", 3
    )


def with_where(x, training):
    gamma, beta, *moving = weights()
    batch = tf.nn.moments(x, [0, 1, 2])
    update_later(*zip(moving, batch))
    chosen = [
        tf1.where(tf.reshape(training, [1]), new[None], tf.expand_dims(old, 0))
        for new, old in zip(batch, moving)
    ]
    return tf.nn.batch_normalization(
        x, *(tf.squeeze(c, [0]) for c in chosen), beta, gamma, 0.01
    )


def assert_stock(net, kind=nn.BatchNorm2d):
    assert net.kinds == [kind.__name__]
    (layer,) = net.converted.layers(kind)
    assert (layer.eps, layer.momentum) == (0.01, 0.1)
    assert "self.training" not in net.source


@pytest.mark.parametrize(
    "op",
    [
        pytest.param(op, marks=pytest.mark.covers(op))
        for op in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
    ],
)
@pytest.mark.parametrize("old_conds", [True, False])
def test_fused(op, old_conds):
    net = Switched(
        lambda x, t: fused(x, t, getattr(tf.raw_ops, op)),
        *IMAGES,
        old_conds=old_conds,
        flag="p",
    )
    assert_stock(net)
    assert not net.converted.conversion.differences
    net.compare_training()


@pytest.mark.parametrize(
    "moments", [tf.nn.moments, sufficient_statistics, shifted_means, raw_moments]
)
def test_unfused(moments):
    net = Switched(lambda x, t: unfused(x, t, moments), *IMAGES, flag="p")
    assert_stock(net)
    assert "n/(n-1)" in " ".join(net.converted.conversion.differences)
    net.compare_training(BIASED)


@pytest.mark.parametrize("build", [with_ema, with_where])
def test_written_by_hand(build):
    net = Switched(build, *IMAGES, flag="p")
    assert_stock(net)
    net.compare_training(BIASED)


@pytest.mark.parametrize(
    ("shape", "options", "kind"),
    [
        ((500, 3), {}, nn.BatchNorm1d),
        ((50, 10, 3), {}, nn.BatchNorm1d),
        ((50, 3, 10), {"axis": 1}, nn.BatchNorm1d),
        ((8, 9, 3, 7), {"axis": 2}, nn.BatchNorm2d),
        ((4, 5, 6, 7, 3), {}, nn.BatchNorm3d),
        (IMAGES, {"scale": False}, nn.BatchNorm2d),
        (IMAGES, {"center": False, "fused": False}, nn.BatchNorm2d),
    ],
)
def test_layers(shape, options, kind):
    def build(x, training):
        return layers.batch_normalization(
            x, training=training, momentum=0.9, epsilon=0.01, **options
        )

    net = Switched(build, *shape)
    assert_stock(net, kind)
    assert net.converted.trainable == (3 if {"scale", "center"} & set(options) else 6)
    net.compare_training(BIASED)


def test_features_reshaped_around_the_fused_op():
    net = Switched(
        lambda x, t: tf.reshape(fused(tf.reshape(x, [-1, 1, 1, 3]), t), tf.shape(x)),
        8,
        3,
    )
    assert_stock(net, nn.BatchNorm1d)
    assert not re.search(r"reshape|squeeze|flatten|None\]", net.source)
    net.compare_training()


def test_zero_debiasing_is_a_stated_difference():
    def build(x, training):
        gamma, beta, *moving = weights()
        batch = tf.nn.moments(x, [0, 1, 2])
        update_later(*zip(moving, batch), zero_debias=True)
        chosen = tf.cond(
            training, lambda: list(batch), lambda: list(map(tf.identity, moving))
        )
        return tf.nn.batch_normalization(x, *chosen, beta, gamma, 0.01)

    net = Switched(build, *IMAGES)
    assert_stock(net)
    assert "zero-debiased" in " ".join(net.converted.conversion.differences)
    net.compare(False)
    net.compare(True)


def test_scheduled_momentum_is_a_stated_difference():
    def build(x, training):
        step = tf1.Variable(3.0, trainable=False, name="step")
        return fused(x, training, decay=1 - 0.5 ** (step / 10))

    net = Switched(build, *IMAGES)
    assert net.kinds == ["BatchNorm2d"]
    assert "momentum is fixed" in " ".join(net.converted.conversion.differences)
    net.compare(False)


def test_renorm_keeps_its_own_arithmetic():
    net = Switched(
        lambda x, t: layers.batch_normalization(
            x, training=t, momentum=0.9, renorm=True
        ),
        *IMAGES,
    )
    assert not net.converted.layers(nn.BatchNorm2d)
    net.compare(False)
    net.compare(True)


def test_computed_gamma_follows_a_bare_layer():
    def build(x, training):
        _, beta, *moving = weights()
        batch = tf.nn.moments(x, [0, 1, 2])
        update_later(*zip(moving, batch))
        chosen = tf.cond(
            training, lambda: list(batch), lambda: list(map(tf.identity, moving))
        )
        return tf.nn.batch_normalization(x, *chosen, beta, x[:, :1, :1], 0.01)

    net = Switched(build, *IMAGES)
    assert_stock(net)
    net.compare_training(BIASED)


def test_training_only_graph_evaluates_with_its_moving_statistics():
    def build(x, _):
        gamma, beta, *moving = weights()
        y, *batch = tf1.nn.fused_batch_norm(x, gamma, beta, epsilon=0.01)
        update_later(*zip(moving, batch))
        tf.identity(
            tf.nn.batch_normalization(x, *moving, beta, gamma, 0.01), "inference"
        )
        return y

    net = Switched(build, *IMAGES)
    assert_stock(net)
    net.compare(True)
    assert_close(net.run(False), net.session.run("inference:0", {net.x: net.sample()}))


def test_batch_statistics_in_both_modes():
    def build(x, training):
        y = layers.batch_normalization(x, training=True)
        return tf.cond(training, lambda: y * 2, lambda: y)

    net = Switched(build, *IMAGES)
    assert not net.converted.layers(nn.BatchNorm2d)[0].track_running_stats
    net.compare(True)
    net.compare(False)


@pytest.mark.parametrize("second", ["switched", True, False])
def test_towers_share_one_layer(second):
    def build(x, training):
        layer = layers.BatchNormalization(momentum=0.9, epsilon=0.01)
        first = layer(x, training=training)
        return first * layer(
            x * x, training=training if second == "switched" else second
        )

    net = Switched(build, *IMAGES)
    assert_stock(net)
    assert net.converted.trainable == 6
    net.compare(False)
    if second:
        net.compare_gradients()
    else:
        assert "as each call runs" in " ".join(net.converted.conversion.differences)


def constants():
    return [tf.constant(normal(3, seed=seed) ** 2 + 0.5) for seed in range(4)]


@pytest.mark.covers("BatchNormWithGlobalNormalization")
@pytest.mark.parametrize("scales", [True, False])
def test_global_normalization(scales):
    with tf.Graph().as_default() as graph:
        x = tf1.placeholder("float32", IMAGES, "x")
        mean, variance, beta, gamma = operands = constants()
        y = tf.nn.batch_norm_with_global_normalization(
            x, mean, variance, beta, gamma, 0.01, scales
        )
    old = graph.as_graph_def()
    inputs = [each.op.name for each in (x, *operands)]
    node = old.node.add(name="y", op="BatchNormWithGlobalNormalization", input=inputs)
    node.attr["T"].type = tf.float32.as_datatype_enum
    node.attr["variance_epsilon"].f = 0.01
    node.attr["scale_after_normalization"].b = scales
    converted = convert(old, outputs=["y"])
    assert kinds(converted) == ["BatchNorm2d"]
    assert_close(
        converted(normal(*IMAGES))[0],
        tf1.Session(graph=graph).run(y, {x: normal(*IMAGES)}),
    )


@pytest.mark.covers("_FusedBatchNormEx")
@pytest.mark.parametrize("sides", [0, 1])
def test_fused_with_its_activation(sides):
    with tf.Graph().as_default() as graph:
        x = tf1.placeholder("float32", IMAGES, "x")
        normalized = tf1.nn.fused_batch_norm(
            x, *constants(), is_training=False, name="y"
        )[0]
        y = tf.nn.relu(normalized + x * sides)
    optimised = graph.as_graph_def()
    (node,) = (node for node in optimised.node if node.name == "y")
    node.op = "_FusedBatchNormEx"
    node.input.extend(["x"] * sides)
    node.attr["num_side_inputs"].i = sides
    node.attr["activation_mode"].s = b"Relu"
    converted = convert(optimised, outputs=["y"])
    assert kinds(converted) == ["BatchNorm2d"]
    assert_close(
        converted(normal(*IMAGES))[0],
        tf1.Session(graph=graph).run(y, {x: normal(*IMAGES)}),
    )


def test_frozen_graph_trains_with_an_assumed_momentum():
    converted = compare(
        lambda x: tf.nn.batch_normalization(x, *constants(), 0.01), normal(*IMAGES)
    )
    assert kinds(converted) == ["BatchNorm2d"]
    assert converted.trainable == 6
    assert "momentum=0.01 is assumed" in " ".join(converted.conversion.notes)


def test_scaling_of_the_input_never_follows_the_batch():
    def build(x):
        mean, variance, *_ = constants()
        return (x - mean) / tf.sqrt(variance + 1e-6)

    converted = compare(build, x := normal(*IMAGES))
    (evaluated,) = converted(x)
    converted.model.train()
    np.testing.assert_array_equal(converted(x)[0], evaluated)


def test_epsilon_of_zero_runs_and_a_negative_one_is_refused():
    def build(epsilon):
        return lambda x: tf1.nn.fused_batch_norm(x, *constants()[:2], epsilon=epsilon)[
            0
        ]

    assert kinds(compare(build(0.0), normal(*IMAGES))) == ["BatchNorm2d"]
    with pytest.raises(Refusal, match="its epsilon is -1"):
        compare(build(-1.0), normal(*IMAGES))


def test_gamma_that_every_run_assigns_is_refused():
    def build(x):
        gamma, beta, *moving = weights()
        y = tf.nn.batch_normalization(x, *moving, beta, gamma, 0.01)
        with (
            tf.control_dependencies([y]),
            tf.control_dependencies([gamma.assign(gamma * 2)]),
        ):
            return tf.identity(y)

    with pytest.raises(Refusal, match="assigns a weight of the layer"):
        compare(build, normal(*IMAGES))


def test_statistics_over_other_axes_are_not_batch_norm():
    def build(x):
        return tf.nn.batch_normalization(
            x, *tf.nn.moments(x, [0, 1], keepdims=True), None, None, 0.01
        )

    assert kinds(compare(build, normal(*IMAGES))) == []
