from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from harness import compare, normal

from tf2torch import Refusal
from tf2torch.ops.out_of_scope import FAMILIES, why_unsupported
from tf2torch.ops.registry import registry
from tf2torch.reporting.op_table import op_table
from tf2torch.tfgraph.nodes import op_definition

# Of tf.contrib, Addons and TensorFlow Lite, which today's TensorFlow does not define.
FOREIGN = [
    "GatherTree",
    "ImageProjectiveTransform",
    "Resampler",
    "MaxPoolingWithArgmax2D",
    "MaxUnpooling2D",
]
TESTS = Path(__file__).parents[1]


def test_every_registered_op_is_compared_with_tensorflow(declared_ops):
    marked = {path for path in TESTS.rglob("test_*.py") if "covers" in path.read_text()}
    if not marked <= set(declared_ops):
        pytest.skip("needs the whole suite to be collected")
    assert sorted(set(registry()).difference(*declared_ops.values())) == []


def test_the_page_of_ops_is_current():
    page = (TESTS.parent / "docs" / "ops.md").read_text()
    assert page == op_table(), "python -m tf2torch.reporting.op_table > docs/ops.md"


def test_every_registered_op_is_one_of_tensorflow():
    unknown = {op for op in registry() if op_definition(op) is None}
    others = "Addons>", "TFLite", "tf2torch>"
    assert {op for op in unknown if not op.startswith(others)} == set(FOREIGN)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.does)
def test_the_examples_of_a_family_are_out_of_scope(family):
    for op in family.examples.split():
        assert op_definition(op) and op not in registry()
        assert family.does in why_unsupported(op)


def as_text(x):
    text = tf.strings.unicode_transcode(tf.strings.as_string(x), "UTF-8", "UTF-8")
    return tf.strings.to_number(text)


def in_python(x):
    return tf.numpy_function(np.sort, [x], tf.float32)


def in_8_bits(x):
    return tf.quantization.dequantize(*tf.quantization.quantize(x, 0, 1, tf.quint8))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (as_text, "UnicodeTranscode at 'UnicodeTranscode': it works on strings"),
        (in_python, "PyFunc at 'PyFunc': it calls Python"),
        (in_8_bits, "QuantizeV2 at 'QuantizeV2': it computes in 8 bits"),
    ],
)
def test_an_op_out_of_scope_is_refused_with_where_to_cut(step, message):
    with pytest.raises(Refusal, match=message) as refusal:
        compare(lambda x: step(tf.tanh(x)) * 2, normal(2, 3))
    assert "--outputs Tanh:0" in str(refusal.value)


def test_an_attribute_that_is_not_understood_is_refused():
    def build(x):
        return tf.raw_ops.Cast(x=x, DstT=tf.bfloat16, Truncate=True)

    with pytest.raises(Refusal, match="its attribute Truncate is not understood"):
        compare(build, normal(2, 3))
