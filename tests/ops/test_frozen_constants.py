"""Which constants of a frozen graph are parameters again."""

import numpy as np
import tensorflow as tf
import tf_keras
from harness import assert_close, convert, tf1, variable
from tensorflow.python.framework.convert_to_constants import (
    convert_variables_to_constants_v2,
)
from torch import nn

IDS = np.int32([[0, 6, 2], [1, 1, 5]])


def test_a_frozen_keras_model_trains_what_it_trained():
    layers = tf_keras.layers
    model = tf_keras.Sequential(
        [
            layers.Embedding(7, 4),
            layers.Reshape((3, 1, 4)),
            layers.BatchNormalization(),
            layers.Dense(2),
        ]
    )
    function = tf.function(model).get_concrete_function(
        tf.TensorSpec([None, 3], tf.int32)
    )
    converted = convert(
        convert_variables_to_constants_v2(function).graph.as_graph_def(), io_layout="tf"
    )
    assert_close(converted(IDS)[0], model(IDS))
    assert len(converted.layers(nn.Embedding)) == 1
    assert converted.trainable == 7 * 4 + 2 * 4 + 4 * 2 + 2


def test_a_frozen_lookup_in_a_resource_variable_is_an_embedding():
    with tf.Graph().as_default() as graph, tf1.Session() as session:
        ids = tf1.placeholder(tf.int32, [None])
        rows = tf.nn.embedding_lookup(variable("e", 7, 4, use_resource=True), ids)
        y = tf.identity(rows @ variable("w", 4, 2, use_resource=True), "y")
        session.run(tf1.global_variables_initializer())
        want = session.run(y, {ids: IDS[0]})
        frozen = tf1.graph_util.convert_variables_to_constants(
            session, graph.as_graph_def(), ["y"]
        )
    converted = convert(frozen)
    assert_close(converted(IDS[0])[0], want)
    assert converted.trainable == 7 * 4 + 4 * 2
