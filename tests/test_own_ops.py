"""Ops that users supply with `tf2torch.op`."""

import runpy
import textwrap

import numpy as np
import pytest
import tensorflow as tf
import torch

import tf2torch
from tf2torch import Refusal

v1 = tf.compat.v1
HEADING = "import tf2torch\nimport torch\nfrom torch import Tensor\n\n"


def graph_of(build, shape=(None, 4), rename=None):
    """`rename` turns the node "own" into an op that TensorFlow does not know."""
    with tf.Graph().as_default() as graph:
        tf.identity(build(v1.placeholder(tf.float32, shape, "x")), "y")
    graph_def = graph.as_graph_def()
    for node in graph_def.node:
        if rename and node.name == "own":
            node.op = rename
    return graph_def


@pytest.fixture
def convert(tmp_path):
    def run(graph, code, **options):
        (file := tmp_path / "mine.py").write_text(HEADING + textwrap.dedent(code))
        module = tmp_path / "net.py"
        result = tf2torch.convert(graph, module, code=file, force=True, **options)
        return result, module.read_text()

    return run


def leaky(x):
    return tf.nn.leaky_relu(x, 0.25, name="own")


def test_a_function_replaces_an_op_and_is_copied_with_what_it_uses(convert):
    code = """
        import operator
        import os

        ZERO = 0.0
        UNUSED = os.sep

        def Net(x):  # a name that generated code has another use for
            return operator.gt(x, ZERO)

        @tf2torch.op("LeakyRelu")
        def own(x: Tensor, *, alpha: float) -> Tensor:
            assert x.shape[-1] == 5  # TensorFlow's layout
            return torch.where(Net(x), x, x * alpha)
    """
    kernel = np.random.default_rng(0).normal(size=(3, 3, 5, 5)).astype("float32")

    def build(x):
        x = leaky(tf.nn.conv2d(x, kernel, 1, "SAME"))
        return tf.nn.conv2d(x, kernel * 2, 1, "SAME") + x

    result, text = convert(graph_of(build, (None, None, None, 5)), code)
    assert result.verification.status == "verified"
    assert result.outputs[0].shape == ["N", "H", "W", 5]
    assert "import operator" in text and "def Net_(x):  # a name" in text
    assert "alpha=0.25" in text
    assert not any(word in text for word in ("tf2torch", "UNUSED", "import os"))


def test_a_wrong_function_is_caught(convert):
    code = "@tf2torch.op('LeakyRelu')\ndef leak(x, alpha): return x.relu()"
    assert convert(graph_of(leaky), code)[0].verification.status == "differs"


def test_several_results_whose_sizes_depend_on_the_data(convert):
    code = """
        @tf2torch.op("UniqueWithCounts")
        def count(x):
            values, index, counts = x.unique(return_inverse=True, return_counts=True)
            return values, index.int(), counts.int()
    """

    def build(x):
        values, _, counts = tf.unique_with_counts(tf.round(tf.reshape(x, [-1])))
        return tf.reduce_sum(values * tf.cast(counts, tf.float32) ** 2)

    assert convert(graph_of(build), code)[0].verification.status == "verified"


def test_the_refusal_prints_a_function_that_works_once_filled_in(convert, tmp_path):
    graph = graph_of(lambda x: leaky(x) + 1, rename="Acme>SoftLeak")
    with pytest.raises(Refusal) as refusal:
        tf2torch.convert(graph, tmp_path / "net.py")
    code = textwrap.dedent(str(refusal.value).partition("--code:\n")[2])
    assert "def acme_soft_leak(x: Tensor, *, alpha=0.25) -> Tensor:" in code
    with pytest.raises(Refusal, match="raised NotImplementedError"):
        convert(graph, code)
    result, _ = convert(
        graph, code.replace("raise NotImplementedError", "return x[:, :2] * alpha")
    )
    assert result.verification.status == "not verified"
    assert "Acme>SoftLeak" in result.verification.reason
    assert result.outputs[0].shape == ["N", 2]
    net = runpy.run_path(tmp_path / "net.py")["Net"]()
    assert net(torch.full((1, 4), 8.0)).tolist() == [[3, 3]]


@pytest.mark.parametrize(
    ("op", "function", "message"),
    [
        ("LeakyRelu", "def f(x): return x", "attribute alpha is not understood"),
        ("LeakyRelu", "def f(x, y, alpha): return x", "does not fit its 1 input"),
        ("LeakyRelu", "def f(x, **attrs): return x.double()", "returns float64"),
        ("LeakyRelu", "def f(x, alpha): return None", "must return a tensor"),
        (
            "LeakyRelu",
            "def f(x, alpha): return x * a\nif True: a = 1",
            "a cannot be copied",
        ),
        ("Placeholder", "def f(): ...", "structure of a graph"),
    ],
)
def test_a_function_that_does_not_fit_is_refused(convert, op, function, message):
    with pytest.raises(Refusal, match=message):
        convert(graph_of(leaky), f"@tf2torch.op({op!r})\n{function}")


def test_an_op_lasts_for_one_conversion_and_an_unused_one_is_noted(convert, tmp_path):
    code = "@tf2torch.op('LeakyRelu', 'Leaky')\ndef mine(x, alpha): return x"
    result, text = convert(graph_of(leaky), code, verify=False)
    assert "mine(" in text and any("no op 'Leaky'" in note for note in result.notes)
    tf2torch.convert(graph_of(leaky), tmp_path / "other.py", verify=False)
    assert "mine" not in (tmp_path / "other.py").read_text()


def test_the_op_must_be_named():
    with pytest.raises(TypeError, match="Name the TensorFlow op"):
        tf2torch.op(leaky)
