"""Graphs that TensorFlow 1's own tool froze so that TensorFlow cannot load them."""

import pytest
import tensorflow as tf
from harness import assert_close, convert, normal, tf1
from torch import nn

X = normal(5, 3, 4)


def variable(name, *shape, resource=True):
    value = abs(normal(*shape, seed=len(name)))
    return tf1.Variable(value, name=name, use_resource=resource)


def read_in_a_loop(x):
    kernel = variable("kernel", 4, 4)
    return tf1.while_loop(
        lambda step, _: step < tf.shape(x)[1],
        lambda step, h: (step + 1, tf.tanh(h @ kernel + x[:, step])),
        (0, x[:, 0]),
    )[1]


def embedding(x):
    ids = tf.cast(tf.clip_by_value(x * 3, 0, 5), tf.int32)
    return tf.nn.embedding_lookup(variable("table", 6, 2), ids)


def batch_norm(x, resource):
    names = ("g", "be", "mean", "variance")
    gamma, beta, *moving = (variable(name, 4, resource=resource) for name in names)
    x = x[:, None]

    def in_training():
        y, *batch = tf1.nn.fused_batch_norm(x, gamma, beta)
        updates = [tf1.assign_sub(m, (m - b) * 0.1) for m, b in zip(moving, batch)]
        with tf.control_dependencies(updates):
            return tf.identity(y)

    def in_inference():
        return tf1.nn.fused_batch_norm(x, gamma, beta, *moving, is_training=False)[0]

    flag = tf1.placeholder_with_default(False, (), "training")
    return tf.cond(flag, in_training, in_inference)


def half_frozen(session):
    """Variables become constants, and only the reads that take one directly are mended."""
    graph = tf1.graph_util.extract_sub_graph(session.graph_def, ["y"])
    values = {v.op.name: session.run(v) for v in tf1.global_variables()}
    for node in graph.node:
        if node.name in values:
            node.op = "Const"
            node.ClearField("attr")
            node.attr["dtype"].type = tf.float32.as_datatype_enum
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(values[node.name]))
        elif node.op == "ReadVariableOp" and node.input[0] in values:
            node.op = "Identity"
            node.attr["T"].type = node.attr["dtype"].type
            del node.attr["dtype"]
    return graph


@pytest.mark.parametrize(
    "build, layer",
    [
        (read_in_a_loop, nn.Linear),
        (embedding, nn.Embedding),
        (lambda x: batch_norm(x, resource=True), nn.BatchNorm2d),
        (lambda x: batch_norm(x, resource=False), nn.BatchNorm2d),
    ],
    ids=["loop", "embedding", "resource batch norm", "reference batch norm"],
)
def test_it_converts_as_the_graph_ran_before_freezing(build, layer, monkeypatch):
    from tensorflow.python.ops import control_flow_util

    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)
    with tf.Graph().as_default(), tf1.Session() as session:
        x = tf1.placeholder(tf.float32, [None, None, 4], "x")
        y = tf.identity(build(x) + variable("bias", 1), "y")
        session.run(tf1.global_variables_initializer())
        want, graph = session.run(y, {x: X}), half_frozen(session)
    with tf.Graph().as_default(), pytest.raises(ValueError, match="incompatible"):
        tf.import_graph_def(graph)

    given = graph.SerializeToString(deterministic=True)
    net = convert(graph, outputs=["y"], verify=True)
    assert graph.SerializeToString(deterministic=True) == given
    assert_close(net(X)[0], want)
    (found,) = net.layers(layer)
    assert found.weight.requires_grad
    verification = net.conversion.verification
    assert verification.status == "verified", verification.reason
