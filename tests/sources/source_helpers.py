"""Small models to save, and a way to run what was read from them."""

import runpy
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from tf2torch.contracts.options import Options
from tf2torch.sources.checks import check_weights
from tf2torch.sources.load import load_model
from tf2torch.tfgraph.inline import flatten, to_graph_def

v1 = tf.compat.v1
X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)


def load(source, **options):
    paths = {k: str(v) if isinstance(v, Path) else v for k, v in options.items()}
    return load_model(source, Options(**paths))


def run(model, feeds, fetches):
    """TensorFlow's results for the loaded graph and the loaded weights."""
    fetched = tf.nest.flatten(fetches)
    nodes = flatten(model.graph, [t.partition(":")[0] for t in [*fetched, *feeds]])
    needed = [
        n for n in nodes if n in model.variables and model.variables[n].key != "seed"
    ]
    check_weights(model, needed)
    with tf.Graph().as_default() as graph, v1.Session() as session:
        tf.import_graph_def(to_graph_def(nodes), name="")
        for name in nodes.keys() & model.variables.keys():
            variable, holder = model.variables[name], graph.get_tensor_by_name(
                name + ":0"
            )
            value = np.zeros(variable.shape, variable.dtype)
            if variable.stored:
                value = model.weights[variable.key]
            if variable.offset:
                value = tf.slice(value, variable.offset, variable.shape)
            if holder.dtype == tf.resource:
                session.run(tf.raw_ops.AssignVariableOp(resource=holder, value=value))
            else:
                session.run(v1.assign(holder, value, validate_shape=False))
        return session.run(fetches, feeds)


def run_signature(model, *values, training=False):
    signature = model.signature
    outputs = signature.training_outputs if training else signature.outputs
    return run(model, dict(zip(signature.inputs.values(), values)), outputs)


def run_script(folder, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["net_weights.py", *map(str, arguments)])
    runpy.run_path(str(folder / "net_weights.py"), run_name="__main__")


def dense(x, width=3, seed=0, **settings):
    """A TensorFlow 1 layer with the variables fc/w and fc/b."""
    random = v1.random_normal_initializer(seed=seed)
    with v1.variable_scope("fc", initializer=random, **settings):
        w, b = v1.get_variable("w", [4, width]), v1.get_variable("b", [width])
    return tf.add(tf.matmul(x, w), b, name="y")


def save_checkpoint(prefix, build=dense, saver=v1.train.Saver, meta=True):
    """Save a graph from "x" to "y", and return its result for X."""
    with tf.Graph().as_default(), v1.Session() as session:
        build(v1.placeholder(tf.float32, [None, 4], "x"))
        session.run(v1.global_variables_initializer())
        saver().save(session, str(prefix), write_meta_graph=meta)
        return session.run("y:0", {"x:0": X})


def assert_computes(model, want):
    np.testing.assert_array_equal(run(model, {"x:0": X}, "y:0"), want)


def graph_def_of(meta_file):
    return v1.MetaGraphDef.FromString(Path(meta_file).read_bytes()).graph_def
