"""Kinds are checked, rules keep types, and the debug switch explains what happened."""

import ast
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from harness import compare, normal, variable

from tf2torch.ir.debug import graph_text
from tf2torch.ir.graph import Graph
from tf2torch.ir.op import Type, kinds
from tf2torch.ir.symbols import Symbol
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.registry import Registration, registry
from tf2torch.ops.values import Input
from tf2torch.patterns.matcher import call


def test_a_misspelt_kind_raises():
    call("PRelu")
    with pytest.raises(ValueError, match="PReLU"):
        call("PReLU")


def test_every_kind_that_the_source_names_exists():
    import tf2torch.pipeline

    named = []
    for path in Path(tf2torch.__file__).parent.rglob("*.py"):
        source = path.read_text()
        for node in ast.walk(ast.parse(source if ".is_a(" in source else "")):
            match node:
                case ast.Call(ast.Attribute(attr="is_a"), arguments):
                    named += [a.value for a in arguments if isinstance(a, ast.Constant)]
    assert len(kinds(*named)) > 10


def test_the_ops_of_one_conversion_do_not_reach_another():
    own = Registration(lambda tf: tf.inputs[0], frozenset(), "", "own")
    assert registry({"Relu": own, "Dawsn": own})["Relu"] is own
    assert registry()["Relu"] is not own and "Dawsn" not in registry()


def test_a_graph_as_text():
    graph = Graph()
    graph.naming = "x"
    x = graph.add(Input(Type("float32", (Symbol("N").expr * 2, 4))))
    graph.naming = "half"
    graph.set_inputs(graph.result, [pointwise("mul", x, 0.5)])
    graph.inputs.append(x)
    assert graph_text(graph).splitlines() == [
        "%0: float32[2*N, 4] = Input()  # x",
        "%1: float32[] = Stored(weight=0.5)",
        "%2: float32[2*N, 4] = mul(%0, %1)  # half",
        "Return(%2)",
    ]


def gelu(x, gate=tf.math.erf):
    return x * (0.5 * (1 + gate(x * 0.5**0.5)))


def shared_gate(x):
    gate = tf.sigmoid(x, name="gate")
    return x * gate, tf.exp(gate, name="other")


def softmax_of_two_axes(x):
    powers = tf.exp(x)
    return powers / tf.reduce_sum(powers, [0, 1], keepdims=True)


@pytest.mark.parametrize(
    ("build", "rule", "reason"),
    [
        (lambda x: gelu(x, tf.sin), "gelu", "is not erf"),
        (shared_gate, "silu", "exp at other uses a value inside the match"),
        (softmax_of_two_axes, "softmax", "if len(total.axes) != 1"),
    ],
)
def test_near_misses(build, rule, reason, monkeypatch, capsys):
    monkeypatch.setenv("TF2TORCH_DEBUG", "1")
    compare(build, normal(2, 3), gradients=False)
    lines = capsys.readouterr().err.splitlines()
    assert any(f"near miss: {rule} at" in line and reason in line for line in lines)


def test_a_constant_that_adds_an_axis_keeps_it():
    def build(x):
        power = tf.reduce_mean(tf.square(x), -1, keepdims=True)
        return x * tf.math.rsqrt(power + np.float32([[[1e-3]]])) * variable("g", 3)

    assert compare(build, normal(2, 3))(normal(2, 3))[0].shape == (1, 2, 3)


def test_a_factor_just_short_of_one_is_kept():
    converted = compare(
        lambda x: tf.atanh(x * 0.9999999), np.float32([1, -1]), gradients=False
    )
    assert "0.9999999" in converted.source
