import itertools

import numpy as np
import pytest
import tensorflow as tf
from harness import assert_close, convert, normal
from op_cases import case, each_case, raw
from torch import nn

X = normal(3, 5, 4) * 2
RANGES = [(-1.0, 2.1), (0.3, 2.5), (-3.0, -0.5), (0.0, 6.0)]
LEVELS = [{"num_bits": 8}, {"num_bits": 3, "narrow_range": True}]


def fixed_ranges(x):
    return [
        tf.quantization.fake_quant_with_min_max_args(x, *ends, **levels)
        for ends, levels in itertools.product(RANGES, LEVELS)
    ]


def learnt_ranges(x, low, high):
    return [
        tf.quantization.fake_quant_with_min_max_vars(x, low[0], high[0], 4),
        tf.quantization.fake_quant_with_min_max_vars_per_channel(x, low, high, 5, True),
    ]


def rounded(kernel):
    def build(x):
        return [
            kernel(
                input=x,
                input_min=-1.0,
                input_max=2.1,
                num_bits=5,
                signed_input=signed,
                range_given=given,
                narrow_range=narrow,
            )
            for signed, given, narrow in itertools.product([False, True], repeat=3)
        ]

    return build


def rounded_by_axis(x):
    ends = {"input_min": -abs(normal(5)), "input_max": abs(normal(5)) + 1}
    return [
        raw.QuantizeAndDequantizeV3(
            input=x, **ends, num_bits=4, range_given=given, axis=1
        )
        for given in (False, True)
    ]


def halves(x):
    ends = {"input_min": -128.0, "input_max": 127.0, "range_given": True}
    return [
        raw.QuantizeAndDequantizeV2(input=x, **ends, round_mode=mode)
        for mode in ("HALF_UP", "HALF_TO_EVEN")
    ]


LOWS, HIGHS = np.float32([-1, -2, 0.1, -0.4]), np.float32([2.1, -1, 3, 0.7])

test_rounding = each_case(
    [
        case("FakeQuantWithMinMaxArgs", fixed_ranges, X),
        case(
            "FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
            learnt_ranges,
            X,
            LOWS,
            HIGHS,
            free=False,
        ),
        case(
            "FakeQuantWithMinMaxVars",
            lambda x: tf.quantization.fake_quant_with_min_max_vars(x, 0.0, 0.0),
            X,
        ),
        *(
            case(op, rounded(getattr(raw, op)), X)
            for op in (f"QuantizeAndDequantizeV{n}" for n in (2, 3, 4))
        ),
        case(
            "QuantizeAndDequantizeV3",
            rounded_by_axis,
            X,
        ),
        case(
            "QuantizeAndDequantizeV2", halves, np.float32([-1.5, -0.5, 0.5, 1.5, 2.5])
        ),
    ]
)


@pytest.mark.covers("Dequantize")
@pytest.mark.parametrize("in_file", [True, False])
@pytest.mark.parametrize(
    ("mode", "dtype"),
    [("MIN_FIRST", tf.quint8), ("MIN_COMBINED", tf.quint8), ("SCALED", tf.qint8)],
)
def test_dequantized_weights_are_float_parameters(mode, dtype, in_file, tmp_path):
    levels, low, high = tf.quantization.quantize(normal(4, 6), -3, 3, dtype, mode)
    levels, low, high = levels.numpy(), float(low), float(high)
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [None, 4], "x")
        kernel = tf.quantization.dequantize(
            tf.constant(levels, dtype), low, high, mode, name="fc/w"
        )
        bias = tf.identity(tf.constant(normal(6), name="fc/b"), name="fc/b/read")
        y = tf.nn.bias_add(x @ tf.identity(kernel, name="fc/w/read"), bias)
        want = session.run(y, {x: X[0]})
    source = graph.as_graph_def()
    if in_file:
        source = tf.io.write_graph(source, str(tmp_path), "model.pb", as_text=False)
    converted = convert(source)
    assert_close(converted(X[0])[0], want)
    assert len(converted.layers(nn.Linear)) == 1
    assert converted.trainable == 30
