"""Flattening is checked by running the graph in TensorFlow before and after."""

import time

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import function as defun

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.limits import MOST_NESTING
from tf2torch.tfgraph.inline import flatten, to_graph_def
from tf2torch.tfgraph.nodes import Tensor, ancestors

X = np.array([[1.5, -2.0, 0.25], [0.5, 3.0, -1.0]], np.float32)
function = tf.function(autograph=False)


def graph_of(build):
    """`build(x, n, v)` takes a matrix, a count and a variable."""
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [2, 3], "x")
        n = tf.compat.v1.placeholder(tf.int32, [], "n")
        v = tf.Variable(2.0, name="v")
        tf.identity(build(x, n, v), name="out")
        tf.identity(v, name="state")
    return graph.as_graph_def()


def run(graph_def, n):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        session.run("v/Assign")
        return session.run("out:0", {"x:0": X, "n:0": n}), session.run("state:0")


def nested_calls(x, n, v):
    inner = function(lambda a: tf.split(a * v, 3, axis=1))
    return function(lambda a: inner(a)[2] - inner(a + 1)[1])(x)


def named_outputs(x, n, v):
    return function(lambda a: tf.cast(tf.math.top_k(a, 2).indices, tf.float32))(x)


def old_defun(x, n, v):
    halves = defun.Defun(tf.float32, func_name="Halves")(lambda a: (a / 2, a * a))
    return defun.Defun(tf.float32, func_name="Outer")(lambda a: halves(a)[1] + 1)(x)


def ordered_updates(x, n, v):
    bump, read = function(lambda: [v.assign_add(1.0), None][1]), function(lambda: v * x)
    return function(lambda: [bump(), read(), bump()][1])()


def nested_conds(x, n, v):
    def taken():
        v.assign_add(1.0)
        return tf.cond(n > 2, lambda: x * v, lambda: tf.ones([2, 3]))

    return function(lambda: tf.cond(n > 0, taken, lambda: x))()


def case(x, n, v):
    branches = [lambda: x + 1, lambda: x * v.assign(5.0), lambda: tf.zeros([2, 3])]
    return function(lambda: tf.switch_case(n - 1, branches))()


def nested_loops(x, n, v):
    def step(i, total):
        inner = tf.while_loop(lambda j, a: j < i, lambda j, a: (j + 1, a + x), (0, x))
        return i + 1, tf.cond(i % 2 < 1, lambda: total + inner[1], lambda: x * v)

    return function(lambda: tf.while_loop(lambda i, _: i < n, step, (0, x))[1])()


def loop_with_updates(x, n, v):
    def step(i, total):
        function(lambda: [v.assign(v * 2), None][1])()
        return i + 1, total + v

    return function(lambda: tf.while_loop(lambda i, _: i < n, step, (0, x))[1])()


def scan(x, n, v):
    return function(lambda: tf.scan(lambda a, row: a * v + row, x))()


def call_in_old_control_flow(x, n, v):
    double = function(lambda a: a * 2 + 1)

    def step(i, a):
        return i + 1, tf.cond(i > 0, lambda: double(a), lambda: a)

    tf.compat.v1.disable_control_flow_v2()
    try:
        return tf.while_loop(lambda i, _: i < n, step, (0, x))[1]
    finally:
        tf.compat.v1.enable_control_flow_v2()


@pytest.mark.parametrize(
    "build",
    [
        nested_calls,
        named_outputs,
        old_defun,
        ordered_updates,
        nested_conds,
        case,
        nested_loops,
        loop_with_updates,
        scan,
        call_in_old_control_flow,
    ],
)
def test_the_flat_graph_computes_and_assigns_the_same(build):
    graph = graph_of(build)
    assert graph.library.function
    flat = to_graph_def(flatten(graph, ["out", "state", "v/Assign", "x", "n"]))
    assert not flat.library.function
    for n in (0, 1, 2, 4):
        for got, want in zip(run(flat, n), run(graph, n)):
            np.testing.assert_array_equal(got, want)


def test_scopes_survive_and_call_names_do_not():
    def build(x, n, v):
        def layer(a):
            with tf.name_scope("block"):
                return function(tf.nn.relu)(a)

        return function(layer)(x)

    graph = graph_of(build)
    nodes = flatten(graph, ["out"])
    assert nodes["block/Relu"].inputs == [Tensor("x")]
    assert nodes["PartitionedCall"].op == "IdentityN"
    assert set(nodes) < set(flatten(graph, None))


@pytest.mark.parametrize("build", [ordered_updates, nested_conds, loop_with_updates])
def test_updates_are_reached_from_the_output(build):
    nodes = flatten(graph_of(build), None)
    reached = {nodes[name].op for name in ancestors(nodes, ["out"])}
    assert any(op.startswith("Assign") for op in reached)


def test_an_unchanged_loop_variable_enters_as_a_constant():
    nodes = flatten(graph_of(scan), ["out"])
    enters = [n for n in nodes.values() if n.op == "Enter"]
    (variable,) = [n for n in enters if n.attrs["T"] == "resource"]
    assert variable.attrs["is_constant"] and variable.inputs == [Tensor("v")]
    assert len({n.attrs["frame_name"] for n in enters}) == 1


def plain_graph(*nodes):
    graph = tf.compat.v1.GraphDef()
    graph.node.add(name="x", op="Placeholder")
    graph.node.add(name="good", op="SomePrivateOp", input=["x"])
    for name, op, *inputs in nodes:
        graph.node.add(name=name, op=op, input=inputs)
    return graph


def calling_graph(callees):
    """Function `f<i>` calls each of `callees[i]`, one after the other."""
    graph = plain_graph(("bad", "f0", "x"))
    for index, called in enumerate(callees):
        function = graph.library.function.add()
        function.signature.name = f"f{index}"
        function.signature.input_arg.add(name="a", type=1)
        function.signature.output_arg.add(name="b", type=1)
        function.ret["b"] = "a"
        for position, callee in enumerate(called):
            function.node_def.add(
                name=f"c{position}", op=f"f{callee}", input=[function.ret["b"]]
            )
            function.ret["b"] = f"c{position}:b:0"
    return graph


def function_without_dtypes():
    graph = calling_graph([[]])
    graph.library.function[0].signature.output_arg[0].type = 0
    return graph


def call_of_nothing():
    graph = plain_graph(("bad", "PartitionedCall", "x"))
    graph.node[-1].attr["f"].func.name = "gone"
    return graph


@pytest.mark.parametrize(
    "graph, cause",
    [
        (plain_graph(("bad", "Relu", "gone")), "reads 'gone'"),
        (plain_graph(("bad", "Relu", "x"), ("bad", "Tanh", "x")), "defined twice"),
        (plain_graph(("a", "Add", "x", "a"), ("bad", "Relu", "a")), "'a' depends on"),
        (call_of_nothing(), "'gone', a function that the file lacks"),
        (function_without_dtypes(), "no dtype"),
        (calling_graph([[1], [0]]), "recursive"),
        (calling_graph([[i + 1] * 2 for i in range(40)] + [[]]), "limit of 500,000"),
        (calling_graph([[i + 1] for i in range(5000)] + [[]]), f"of {MOST_NESTING}"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_refused_only_where_it_is_needed(graph, cause):
    for roots in (["bad"], None):
        with pytest.raises(Refusal, match=cause):
            flatten(graph, roots)
    assert list(flatten(graph, ["good"])) == ["x", "good"]
    assert list(flatten(graph, ["x"], keep_rest=True)) == ["x", "good"]


def test_an_unknown_root_is_refused_with_the_nearest_names():
    with pytest.raises(Refusal, match="nearest are 'good'"):
        flatten(plain_graph(), ["god"])


def test_a_long_chain_takes_linear_time():
    chain = [(f"n{i + 1}", "Relu", f"n{i}") for i in range(100_000)]
    graph = plain_graph(("n0", "Relu", "x"), *chain)
    start = time.process_time()
    assert len(flatten(graph, ["n100000"])) == 100_002
    assert time.process_time() - start < 20
