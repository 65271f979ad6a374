import numpy as np
import pytest
import tensorflow as tf
from harness import assert_close, compare, convert, normal, variable
from op_cases import case, each_case, integers, raw, ties

X, Y = normal(3, 4), normal(3, 4, seed=1)
SPECIAL = np.float32([[0, -0.0, np.inf, -np.inf, np.nan, 1, -2.5]])
HALVES = np.float32([[-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.49]])
DIVIDENDS, DIVISORS = np.int32([[-7, 7, -7, 7, 6, 0]]), np.int32([[2, 2, -2, -2, 3, 5]])


def applying(ops, *arrays, **options):
    """A case with one output for each op, all on the same operands."""

    def build(*inputs):
        kernels = [getattr(raw, op) for op in ops.split()]
        return [kernel.__wrapped__(*inputs) for kernel in kernels]

    return case(ops, build, *arrays, **options)


ANY_REAL = (
    "Abs Neg Sign Square Exp Expm1 Erf Erfc Floor Ceil Sin Cos Tan Atan Sinh Cosh"
)
POSITIVE = "Sqrt Rsqrt Reciprocal Inv Log Log1p Lgamma Digamma"
ACTIVATIONS = "Relu Relu6 Elu Sigmoid Tanh Softplus Softsign Softmax LogSoftmax"
ARITHMETIC = "Add AddV2 Sub Mul SquaredDifference Maximum Minimum"
COMPARISONS = "Equal NotEqual Less LessEqual Greater GreaterEqual"

test_unary = each_case(
    [
        applying(f"{ANY_REAL} Asinh Selu", X),
        applying(POSITIVE, abs(X) + 0.5),
        applying("Asin Acos Atanh Erfinv", np.tanh(X) * np.float32(0.9)),
        applying("Acosh", abs(X) + 1.5),
        applying(ACTIVATIONS, X * 15),
        applying(f"{ACTIVATIONS} Abs", np.float32([[-6, 0, 6, 7]])),
        applying("Abs Neg Sign Square Relu Relu6 Round Invert", integers(3, 4)),
        applying("Round Rint", HALVES),
        applying("IsFinite IsInf IsNan Relu Abs Floor", SPECIAL, gradients=False),
        applying("LogicalNot", X > 0),
        case(
            "LeakyRelu",
            lambda x: [tf.nn.leaky_relu(x, a) for a in (0.2, -1, 3)],
            ties(3, 4),
        ),
    ]
)

test_binary = each_case(
    [
        applying(f"{ARITHMETIC} {COMPARISONS}", ties(3, 4, 1), ties(3, 1, 5)),
        applying(f"{ARITHMETIC} {COMPARISONS}", integers(3, 4), integers(3, 1)),
        applying("Maximum Minimum", SPECIAL, SPECIAL[:, ::-1], gradients=False),
        applying("Div RealDiv Atan2 FloorMod", X, Y),
        applying("Pow", abs(X), Y),
        applying("Pow", integers(3, 4), integers(3, 4, low=0, high=4)),
        applying(
            "Div TruncateDiv FloorDiv FloorMod Mod TruncateMod", DIVIDENDS, DIVISORS
        ),
        applying("TruncateDiv FloorDiv Mod TruncateMod", X * 5, Y, gradients=False),
        applying("FloorDiv", np.float32([1.0]), np.float32([0.1])),
        applying("DivNoNan MulNoNan", ties(3, 8), ties(3, 9)[:, 1:]),
        applying("DivNoNan MulNoNan", SPECIAL, np.zeros_like(SPECIAL), gradients=False),
        applying("Xlogy Xdivy Xlog1py", ties(3, 4), abs(Y)),
        applying("Xdivy", np.zeros_like(SPECIAL), SPECIAL, gradients=False),
        applying(
            "Xlogy Xlog1py",
            np.float32([0, 0, 0]),
            np.float32([0, -1, np.inf]),
            gradients=False,
        ),
        applying("LogicalAnd LogicalOr", X > 0, Y > 0),
        applying(
            "BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift",
            integers(3, 4),
            integers(3, 4, low=0, high=32),
        ),
        case(
            "Rsqrt",
            lambda x: tf.nn.l2_normalize(x, 1),
            X * np.float32([[1], [1e-7], [0]]),
        ),
        case("AddN", lambda x, y: tf.add_n([x, y, x]), X, Y),
        case(
            "BiasAdd",
            lambda x: tf.nn.bias_add(x, normal(4), "NCHW"),
            normal(3, 4, 5, 2),
        ),
        case("BiasAddV1", lambda x: raw.BiasAddV1(value=x, bias=normal(4)), X),
    ]
)

test_kinks = each_case(
    [
        case("Maximum", lambda x: tf.maximum(x, 0), ties(3, 8), shows=".clamp(min=0)"),
        case("Maximum", lambda x: tf.maximum(0.0, x), ties(3, 8), shows="relu"),
        case(
            "Minimum", lambda x: [tf.minimum(1.0, x), tf.maximum(-1.0, x)], ties(3, 8)
        ),
        case("Minimum Maximum", lambda x: tf.clip_by_value(x, -1, 1), ties(3, 8)),
        case(
            "ClipByValue",
            lambda x: raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=1.0),
            ties(3, 8),
            gradients=False,
        ),
    ]
)


def select(condition, a, b):
    return raw.Select(condition=condition, x=a, y=b)


test_selects = each_case(
    [
        case("Select", select, np.array([True, False, True]), normal(3, 3), ties(3, 3)),
        case(
            "Select", lambda x: select(x > 0, x, tf.zeros_like(x)), X, shows="in0, 0)"
        ),
        case("SelectV2", lambda x: tf.where([True, False, True], x, 2.0), normal(3, 3)),
        case("SelectV2", lambda x: tf.where(x > 0, 1.0, 0.5), X),
        case("SelectV2", lambda x: tf.where(x > 0, x < 1, False), X),
        case(
            "Equal NotEqual",
            lambda x: [
                raw.Equal(x=x, y=1.0, incompatible_shape_error=False),
                tf.not_equal(x, 0),
            ],
            ties(3, 4),
        ),
        case(
            "SelectV2",
            lambda x: tf.where(tf.shape(x)[0] > 2, x * 2, -x),
            X,
            shows="if ",
        ),
        case("LogicalAnd", lambda x: (tf.shape(x)[0] > 2) & (x > 0), X),
        case("Fill", lambda x: x[:, :1] + tf.fill(tf.shape(x), 2.0), X),
    ]
)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_other_floats_keep_their_type(dtype):
    def build(x):
        y = tf.nn.relu(x) * 0.5 + tf.maximum(tf.tanh(x), 0.25) / 3
        return tf.where(x > 0, y, 1), tf.nn.softmax(x), tf.reduce_mean(y, 1)

    x = X.astype(tf.as_dtype(dtype).as_numpy_dtype)
    tolerance = {"float16": 2e-3, "bfloat16": 2e-2, "float64": 1e-12}[dtype]
    compare(build, x, tolerance=tolerance)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32])
def test_the_largest_floats_stay_in_range(dtype):
    def build(x):
        return tf.where(x > 0, x, dtype.min), tf.minimum(x, dtype.max)

    compare(build, X.astype(dtype.as_numpy_dtype), tolerance=0, gradients=False)


DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64"


def casts(x):
    return [tf.cast(x, dtype) for dtype in DTYPES.split()]


def bitcasts(x):
    as_bytes = tf.bitcast(tf.transpose(x), tf.uint8)
    return tf.bitcast(x, tf.int32), as_bytes, tf.bitcast(as_bytes, tf.float32)


test_casts = each_case(
    [
        case("Cast", casts, np.float32([[0, 0.9, 1.5, 100.7]]), gradients=False),
        case("Cast", casts, np.int32([[0, -1, 300, 128, -129]])),
        case("Cast", casts, X > 0),
        case("Cast", lambda x: [tf.cast(x * 3, tf.int32), tf.cast(x, tf.float64)], X),
        case("Cast", lambda x: tf.cast(tf.complex(x, x * x), tf.float32), X),
        case("Bitcast", bitcasts, X, gradients=False),
    ]
)


def passed_on(x):
    with tf.control_dependencies([tf.no_op(), tf.Assert(True, [x]), tf.print(end="")]):
        x = tf.identity_n([raw.Snapshot(input=x), x])[0]
    x = tf.debugging.check_numerics(tf.ensure_shape(x, [None, 4]), "x")
    return tf.compat.v1.Print(x, [], first_n=0) * tf.compat.v1.placeholder_with_default(
        2.0, ()
    )


test_plumbing = each_case(
    [
        case(
            "Const Placeholder PlaceholderWithDefault Identity IdentityN Snapshot NoOp "
            "PrintV2 Print EnsureShape CheckNumerics",
            passed_on,
            X,
            gradients=False,
        ),
        case("Assert", lambda x: raw.Assert(condition=True, data=[x]) and x * 2, X),
        case(
            "DeepCopy GuaranteeConst",
            lambda x: raw.DeepCopy(x=x) * raw.GuaranteeConst(input=2.0),
            X,
            gradients=False,
        ),
        case(
            "RefIdentity",
            lambda x: x
            * raw.RefIdentity(input=variable("v", 4, use_resource=False)._ref()),
            X,
        ),
        case("StopGradient", lambda x: x * tf.stop_gradient(x), X, shows=".detach()"),
        case(
            "PreventGradient",
            lambda x: raw.PreventGradient(input=x),
            X,
            gradients=False,
        ),
    ]
)


@pytest.mark.covers("PlaceholderV2")
def test_the_placeholder_that_tensorflow_1_0_briefly_wrote():
    with tf.Graph().as_default() as graph:
        tf.tanh(tf.compat.v1.placeholder(tf.float32, [None, 4]))
    definition = graph.as_graph_def()
    definition.node[0].op, definition.versions.producer = "PlaceholderV2", 21
    assert_close(convert(definition)(X)[0], tf.tanh(X))
