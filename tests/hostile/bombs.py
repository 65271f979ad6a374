"""Small files that declare enormous work. Run as a script, it converts each under a cap."""

import json
import resource
import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

import tf2torch
from tf2torch.contracts.limits import MOST_NAME_LENGTH, MOST_NESTING, MOST_NODES

MEMORY_BYTES = 3 << 30
CPU_SECONDS = 90  # for all of them, and the imports
FLOAT = tf.float32.as_datatype_enum


def traced(build):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 1], name="x")
        tf.identity(build(x), name="out")
    return graph.as_graph_def()


def nested_calls(depth, calls):
    graph = traced(lambda x: x)
    graph.node[-1].op = f"f{depth}"
    graph.node[-1].ClearField("attr")
    for level in range(depth + 1):
        function = graph.library.function.add()
        function.signature.name = f"f{level}"
        function.signature.input_arg.add(name="x", type=FLOAT)
        function.signature.output_arg.add(name="y", type=FLOAT)
        last = "x"
        for index in range(calls if level else 0):
            function.node_def.add(name=f"c{index}", op=f"f{level - 1}", input=[last])
            last = f"c{index}:y:0"
        function.ret["y"] = last
    return graph


def declared_constant():
    graph = traced(lambda x: x + tf.constant([1.0], name="c"))
    constant = next(node for node in graph.node if node.name == "c")
    constant.attr["value"].tensor.tensor_shape.dim[0].size = 1 << 36
    return graph


def doubling(x):
    constant = tf.constant([1.0, 2.0])
    for _ in range(36):
        constant = tf.concat([constant, constant], 0)
    return x + constant


def many_nodes():
    return GraphDef.FromString(
        GraphDef(node=[{"op": "NoOp"}]).SerializeToString() * (MOST_NODES + 1)
    )


def many_outputs():
    graph = traced(
        lambda x: tf.split(x, 1, 1, name="s")[0] + tf.unstack(x, axis=1, name="u")[0]
    )
    next(node for node in graph.node if node.name == "u").attr["num"].i = 2**31 - 1
    return graph


BOMBS = {
    "nodes": many_nodes,
    "inlined size": lambda: nested_calls(40, calls=2),
    "nesting": lambda: nested_calls(MOST_NESTING * 20, calls=1),
    "name length": lambda: traced(
        lambda x: tf.tanh(x, name="n" * MOST_NAME_LENGTH * 2)
    ),
    "outputs of one node": many_outputs,
    "declared constant": declared_constant,
    "filled constant": lambda: traced(lambda x: x @ tf.fill([1, 1 << 34], 2.0)),
    "tiled constant": lambda: traced(lambda x: x + tf.tile([[1.0, 2.0]], [1, 1 << 30])),
    "broadcast constant": lambda: traced(
        lambda x: x + tf.reshape(tf.range(1e5)[:, None] * tf.range(1e5), [-1])
    ),
    "doubled constant": lambda: traced(doubling),
}


def ending(name, folder):
    (source := folder / "model.pb").write_bytes(BOMBS[name]().SerializeToString())
    try:
        return tf2torch.convert(
            source, folder / "net.py", force=True
        ).verification.status
    except tf2torch.Refusal as refusal:
        return f"refused: {refusal}"
    except Exception as error:
        return repr(error)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    for name in BOMBS:
        print(json.dumps({name: ending(name, Path(sys.argv[1]))}), flush=True)
