"""Graphs whose faults would show only in training, or only on a later call."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from harness import (
    assert_close,
    compare,
    convert_session,
    normal,
    session_of,
    tf1,
    variable,
)
from torch import nn


def features(*shape):
    return tf1.placeholder(tf.float32, shape, name="x")


def test_each_sample_of_a_freed_batch_draws_its_own_noise():
    def build():
        hidden = features(1, 8) @ variable("w", 8, 8)
        tf.add(hidden, tf.random.normal([1, 8]), name="y")

    first, second = convert_session(session_of(build), outputs=["y"]).model(
        torch.ones(2, 8)
    )
    assert not torch.equal(first, second)


@pytest.mark.parametrize("name", ["train_test", "eval_is_training"])
def test_a_flag_with_an_unclear_name_follows_what_it_switches(name):
    def build():
        x, flag = features(None, 8), tf1.placeholder(tf.bool, [], name=name)
        tf.identity(tf.cond(flag, lambda: tf.nn.dropout(x, 0.5), lambda: x), name="y")

    net = convert_session(session_of(build), outputs=["y"])
    assert [type(layer) for layer in net.layers(nn.Dropout)] == [nn.Dropout]
    assert_close(*net(normal(2, 8)), normal(2, 8))


def test_a_counter_that_only_other_state_reads_is_kept():
    def build():
        x = features(2, 3)
        count, mean = tf1.Variable(0, trainable=False), variable(
            "mean", 2, 3, trainable=False
        )
        step = (x - mean) / tf.cast(count.assign_add(1), tf.float32)
        before = mean + 0.5
        with tf.control_dependencies([before]):
            update = mean.assign_add(step)
        with tf.control_dependencies([update]):
            tf.multiply(x, before, name="y")

    net = convert_session(session_of(build), outputs=["y"])
    for seed in range(4):
        x = normal(2, 3, seed=seed)
        assert_close(*net(x), net.session.run("y:0", {"x:0": x}))


def test_state_does_not_alias_the_callers_tensor():
    def build():
        x, previous = features(1, 3), tf1.Variable(
            np.zeros((1, 3), "float32"), trainable=False
        )
        change = x - previous
        with (
            tf.control_dependencies([change]),
            tf.control_dependencies([previous.assign(x)]),
        ):
            tf.identity(change, name="y")

    model, frame = convert_session(session_of(build), outputs=["y"]).model, torch.zeros(
        1, 3
    )
    assert [model(frame.fill_(level))[0, 0].item() for level in (1, 3, 7)] == [1, 2, 4]


def test_a_weight_that_the_graph_assigns_is_reported():
    def build():
        weight = variable("w", 3, 3)
        tf.matmul(features(None, 3), weight.assign(weight / tf.norm(weight)), name="y")

    net = convert_session(session_of(build), outputs=["y"])
    assert "no optimiser trains" in net.conversion.differences[0]
    assert "zeros_like" not in net.source


def test_towers_that_pad_differently_stay_apart():
    def build(a, b):
        weights = [variable(f"w{index}", 2, 3, 3) for index in range(2)]

        def tower(x, pads):
            x = tf.pad(tf.nn.conv1d(x, weights[0], 1, "VALID"), [[0, 0], pads, [0, 0]])
            return tf.nn.conv1d(x, weights[1], 1, "VALID")

        return tower(a, [3, 0]) - tower(b, [1, 2])

    assert (
        len(compare(build, normal(2, 6, 3), normal(2, 6, 3, seed=1)).layers(nn.Conv1d))
        == 2
    )


def test_blocks_may_mix_a_fixed_rate_with_a_fed_one():
    def build():
        x, keep = features(None, 4), tf1.placeholder(tf.float32, [], name="keep")
        flag = tf1.placeholder(tf.bool, [], name="training")
        for index in range(6):
            y = tf.nn.relu(x @ variable(f"a{index}/w", 4, 4))
            if index:
                y = tf1.nn.dropout(y, keep_prob=keep)
            else:
                y = tf.cond(flag, lambda y=y: tf.nn.dropout(y, 0.1), lambda y=y: y)
            x += y @ variable(f"b{index}/w", 4, 4)
        tf.identity(x, name="y")

    net = convert_session(session_of(build), outputs=["y"], set={"keep": 0.75})
    assert [layer.p for layer in net.layers(nn.Dropout)] == [0.1] + [0.25] * 5


def test_state_that_no_input_changes_is_not_reset():
    def build():
        weight, u = variable("w", 3, 3), variable("u", 1, 3, trainable=False)
        direction = tf.nn.l2_normalize(u @ weight)
        with tf.control_dependencies([u.assign(direction)]):
            tf.multiply(features(None, 3), direction, name="y")

    net = convert_session(session_of(build), outputs=["y"])
    assert "reset_state" not in net.source and len(list(net.model.buffers())) == 1


def test_a_batch_whose_samples_mix_is_not_freed():
    net = compare(lambda x: x - tf.reduce_mean(x, [0, 1]), normal(1, 4, 3), verify=True)
    assert net.conversion.inputs[0].shape == [1, 4, 3]
    assert net.conversion.verification.status == "verified"


def test_sizes_that_must_broadcast_still_give_a_sample():
    def build(x):
        return x * tf.nn.avg_pool2d(x, 8, 8, "VALID")

    net = compare(
        build, normal(2, 8, 9, 3), shapes=[(None, None, None, 3)], verify=True
    )
    assert net.conversion.verification.status == "verified"


def test_no_gradient_passes_through_an_assignment():
    def build():
        x, mean = features(2, 3), variable("mean", 2, 3, trainable=False)
        with tf.control_dependencies([mean.assign(x / 2)]):
            tf.subtract(x * 3, mean.read_value(), name="y")

    x = torch.ones(2, 3, requires_grad=True)
    convert_session(session_of(build), outputs=["y"]).model(x).sum().backward()
    assert x.grad.unique().tolist() == [3]


def test_an_initialiser_that_takes_data_is_no_update():
    def build():
        x, centre = features(None, 3), variable("centre", 3, trainable=False)
        centre.assign(tf.reduce_mean(x, 0), read_value=False)
        tf.subtract(x, centre, name="y")

    net = convert_session(session_of(build), outputs=["y"])
    net.model.train()
    assert_close(net(normal(2, 3))[0], net(normal(2, 3))[0])


def test_an_update_that_cannot_be_converted_is_reported():
    def build():
        x, codes = features(None, 3), variable("codes", 4, 3, trainable=False)
        scores = tf.matmul(x, codes, transpose_b=True, name="y")
        update = codes.scatter_sub(tf.IndexedSlices(x, tf.argmax(scores, 1)))
        tf1.add_to_collection(tf1.GraphKeys.UPDATE_OPS, update.op)

    net = convert_session(session_of(build), outputs=["y"])
    assert net.conversion.differences == ["Training does not update codes."]
