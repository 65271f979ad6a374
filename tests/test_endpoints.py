"""Inputs, outputs and mode switches, found with no flags and chosen with them."""

import numpy as np
import pytest
import tensorflow as tf
from harness import (
    assert_close,
    compare,
    convert_session,
    normal,
    session_of,
    tf1,
    variable,
)

from tf2torch import Refusal

X = normal(3, 4)


def classifier(x=None):
    x = tf1.placeholder(tf.float32, [None, 4], name="x") if x is None else x
    hidden = tf.nn.relu(x @ variable("a", 4, 5), name="hidden")
    return hidden @ variable("b", 5, 2) + variable("c", 2)


def tensors(ports):
    return [port.tensor for port in ports]


def test_a_graph_that_only_trains_returns_its_last_layer():
    def build():
        target = tf1.placeholder(tf.float32, [None, 2], name="target")
        loss = tf.reduce_mean(tf.square(classifier() - target), name="loss")
        tf1.summary.scalar("loss", loss)
        tf1.train.MomentumOptimizer(0.1, 0.9).minimize(loss)

    net = convert_session(session_of(build))
    assert (tensors(net.conversion.inputs), tensors(net.conversion.outputs)) == (
        ["x:0"],
        ["add:0"],
    )
    assert_close(*net(X), net.session.run("add:0", {"x:0": X}))


def test_an_iterator_becomes_an_input_and_its_label_does_not():
    def build():
        data = tf1.data.Dataset.from_tensors((X, np.zeros(3, "int32")))
        x, label = tf1.data.make_one_shot_iterator(data).get_next()
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(label, classifier(x))
        tf1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean(losses))

    net = convert_session(session_of(build))
    assert tensors(net.conversion.inputs) == ["IteratorGetNext:0"]
    assert_close(*net(X), net.session.run("add:0"))


def test_a_queue_becomes_an_input():
    def build():
        queue = tf.queue.FIFOQueue(9, [tf.float32], shapes=[[4]])
        tf.identity(classifier(queue.dequeue_many(3, name="batch")), name="y")

    net = convert_session(session_of(build), verify=True)
    assert net.conversion.inputs[0].shape == ["N", 4]
    assert net.conversion.verification.status == "verified"


def test_an_inner_tensor_can_be_an_input():
    net = convert_session(session_of(classifier), inputs=["hidden[?,5]"])
    assert net.trainable == 12
    assert_close(
        *net(normal(2, 5)), net.session.run("add:0", {"hidden:0": normal(2, 5)})
    )


def test_set_fixes_a_placeholder():
    def build():
        tf.multiply(
            classifier(), tf1.placeholder(tf.float32, [], name="scale"), name="y"
        )

    net = convert_session(session_of(build), outputs=["y"], set={"scale": 2.5})
    assert tensors(net.conversion.inputs) == ["x:0"] and "2.5" in net.source
    assert_close(*net(X), net.session.run("y:0", {"x:0": X, "scale:0": 2.5}))


def test_an_unknown_name_is_refused_with_the_nearest():
    with pytest.raises(Refusal, match=r"no tensor 'hiden'.*nearest are 'hidden'"):
        convert_session(session_of(classifier), outputs=["hiden"])


def test_an_unknown_rank_comes_from_the_consumers():
    def build(x):
        return tf.nn.conv2d(x / 255, variable("w", 3, 3, 2, 4), 1, "SAME")

    net = compare(build, normal(2, 5, 7, 2), shapes=[None])
    assert net.conversion.inputs[0].shape == ["N", "H", "W", 2]


def test_a_fixed_batch_is_freed_where_it_only_passes_through():
    net = compare(
        lambda x: tf.reshape(x, [3, 20]) @ variable("w", 20, 2), normal(3, 4, 5)
    )
    assert net.conversion.inputs[0].shape == ["N", 4, 5]
    assert_close(net(normal(3, 4, 5)[:2])[0], net(normal(3, 4, 5))[0][:2])


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x + normal(3, 4),
        lambda x: x - x[:1] * x[2],
        lambda x: tf.reshape(x, [6, 2]),
    ],
)
def test_a_fixed_batch_that_matters_stays(build):
    assert compare(build, X).conversion.inputs[0].shape == [3, 4]


def test_an_iterator_takes_the_name_of_the_placeholder_around_it():
    def build():
        data = tf1.data.make_one_shot_iterator(tf1.data.Dataset.from_tensors(X))
        classifier(tf1.placeholder_with_default(data.get_next(), [None, 4], "rows"))

    net = convert_session(session_of(build))
    assert [port.name for port in net.conversion.inputs] == ["rows"]
    assert not any("keeps its default" in note for note in net.conversion.notes)
    assert_close(*net(X), net.session.run("add:0"))


def test_a_network_that_crops_thousands_of_steps_is_verified_on_enough():
    def build(x):
        x = tf.nn.conv1d(x, variable("w", 3, 2, 4), 1, "SAME")[:, 5000:-5000]
        return tf.nn.conv1d(x, variable("v", 2, 4, 3), 1, "VALID")

    shapes = [(None, None, 2)]
    net = compare(build, normal(1, 10003, 2), shapes=shapes, verify=True)
    assert net.conversion.verification.status == "verified"
    assert "L must be at least 10002." in net.source
