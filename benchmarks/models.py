"""Builds the models that the benchmarks use by default: `models.py NAME PATH`."""

import os
import sys
from collections.abc import Callable
from typing import Any

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tensorflow.python.framework.convert_to_constants import (
    convert_variables_to_constants_v2,
)

tf1 = tf.compat.v1


def segmentation(path: str) -> None:
    """A TF1 training graph: five scales with cond batch norms, each scaled up again."""
    tf1.disable_v2_behavior()
    image = tf1.placeholder(tf.float32, [None, None, None, 1], name="image")
    label = tf1.placeholder(tf.int32, [None, None, None], name="label")
    training = tf1.placeholder(tf.bool, [], name="training")

    def unit(x: Any, channels: int, stride: int = 1) -> Any:
        x = tf1.layers.conv2d(x, channels, 3, stride, "same", use_bias=False)
        return tf.nn.relu(tf1.layers.batch_normalization(x, training=training))

    x, branches = image, []
    for level, depth in enumerate([2, 2, 3, 3, 3]):
        for index in range(depth):
            x = unit(x, 16 << level, 2 if level and not index else 1)
        branch, scale = unit(x, 32), 1 << level
        if level:
            branch = tf1.layers.conv2d_transpose(
                branch, 32, 2 * scale - 1, scale, "same"
            )
        branches.append(branch)
    x = unit(unit(tf.concat(branches, -1), 64), 64)
    logits = tf.identity(tf1.layers.conv2d(x, 6, 1), name="logits")
    tf1.train.AdamOptimizer().minimize(
        tf1.losses.sparse_softmax_cross_entropy(label, logits)
    )
    _save_checkpoint(path)


def resnet50(path: str) -> None:
    keras.applications.ResNet50(weights=None, classifier_activation=None).save(path)


def lstm(path: str) -> None:
    layers = [keras.layers.LSTM(256, return_sequences=True) for _ in range(2)]
    keras.Sequential([keras.Input((100, 64)), *layers, keras.layers.Dense(10)]).save(
        path
    )


def transformer(path: str) -> None:
    x = tokens = keras.Input((128, 256))
    for _ in range(6):
        attended = keras.layers.MultiHeadAttention(8, 32)(x, x)
        x = keras.layers.LayerNormalization()(x + attended)
        hidden = keras.layers.Dense(1024, "gelu")(x)
        x = keras.layers.LayerNormalization()(x + keras.layers.Dense(256)(hidden))
    keras.Model(tokens, x).save(path)


def small(path: str, count: int) -> None:
    """Small networks of several sizes, as Keras files and as frozen graphs in turn."""
    os.makedirs(path)
    for index in range(count):
        width, layers = 4 + index // 4, keras.layers
        network = keras.Sequential([keras.Input((16, 16, 3))])
        for _ in range(1 + index % 3):
            network.add(layers.Conv2D(width, 3, activation="relu"))
        network.add(layers.Flatten())
        network.add(layers.Dense(10))
        if index % 2:
            network.save(f"{path}/model{index:03}.h5")
            continue
        function = tf.function(network).get_concrete_function(network.input.type_spec)
        frozen = convert_variables_to_constants_v2(function).graph
        tf.io.write_graph(frozen, path, f"model{index:03}.pb", as_text=False)


def heavy(path: str) -> None:
    """2 GiB of weights, in 32 dense layers."""
    tf1.disable_v2_behavior()
    x = tf1.placeholder(tf.float32, [None, 4096], name="x")
    for _ in range(32):
        x = tf1.layers.dense(x, 4096, tf.nn.relu)
    _save_checkpoint(path)


def _save_checkpoint(path: str) -> None:
    with tf1.Session() as session:
        session.run(tf1.global_variables_initializer())
        tf1.train.Saver().save(session, f"{path}/model.ckpt")


def chain(path: str, nodes: int) -> None:
    graph, add, last = _frozen_graph()
    while len(graph.node) < nodes:
        last = add(("Tanh", "Neg", "Sin")[len(graph.node) % 3], last)
    tf.io.write_graph(graph, path, "model.pb", as_text=False)


def blocks(path: str, nodes: int) -> None:
    graph, add, last = _frozen_graph()
    while len(graph.node) < nodes:
        y = last
        for activation in ("Relu", "Tanh"):
            y = add("MatMul", y, add("Const", shape=(8, 8)))
            y = add(activation, add("BiasAdd", y, add("Const", shape=(8,))))
        last = add("AddV2", last, y)
    tf.io.write_graph(graph, path, "model.pb", as_text=False)


def _frozen_graph() -> tuple[Any, Callable[..., str], str]:
    """Written as protos, since TensorFlow's Python takes minutes over 100,000 nodes."""
    with tf.Graph().as_default() as start:
        tf1.placeholder(tf.float32, [None, 8], name="x")
    graph, random = start.as_graph_def(), np.random.default_rng(0)

    def add(op: str, *inputs: str, shape: tuple[int, ...] = ()) -> str:
        node = graph.node.add(name=f"{op}_{len(graph.node)}", op=op, input=inputs)
        node.attr["dtype" if shape else "T"].type = tf.float32.as_datatype_enum
        if shape:
            values = random.normal(size=shape).astype("float32")
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(values))
        return str(node.name)

    return graph, add, "x"


if __name__ == "__main__":
    name, _, size = sys.argv[1].partition("-")
    keras.utils.set_random_seed(0)
    globals()[name](sys.argv[2], *([int(size)] if size else []))
