import tensorflow as tf
from harness import normal, variable
from op_cases import case, each_case, integers, raw

X = normal(3, 4)


def special(x):
    positive, special = tf.exp(x), tf.math.special
    return [
        tf.math.ndtri(tf.sigmoid(x)),
        *(f(x) for f in (special.bessel_i0, special.bessel_i0e)),
        *(f(x) for f in (special.bessel_i1, special.bessel_i1e)),
        *(f(2.5, positive) for f in (tf.math.zeta, tf.math.igamma, tf.math.igammac)),
    ]


def small(x):
    return [
        raw.ApproximateEqual(x=x, y=tf.round(x), tolerance=0.3),
        raw.Empty(shape=tf.shape(x), dtype=tf.int32, init=True),
        raw.AccumulateNV2(inputs=[x, x * x], shape=x.shape),
        tf.parallel_stack([x[0], -x[0]]),
        *(raw.ToBool(input=each) for each in (x, x[:0], x[0, 0] * 0)),
        raw.CheckNumericsV2(tensor=x, message=""),
        *(raw.NthElement(input=x, n=1, reverse=flag) for flag in (False, True)),
        tf.histogram_fixed_width(x, [-1.0, 0.7], 5),
    ]


def positions(n):
    first = n[0]
    return [
        tf.unravel_index(first, [2, tf.shape(n)[0] + 1, 3]),
        tf.unravel_index(first[0], [3, 4]),
        raw.VariableShape(input=variable("v", 2, 3, use_resource=True).handle)
        + first[0],
        raw.DataFormatVecPermute(x=first),
        raw.DataFormatVecPermute(x=first[:2], src_format="NCWH", dst_format="NHWC"),
        raw.DataFormatDimMap(x=n % 8 - 4),
        *raw.ConcatOffset(concat_dim=0, shape=[tf.shape(n), [5, 4], [1, 4]]),
        *raw.UniqueV2(x=first % 3, axis=[0]),
        *raw.UniqueWithCountsV2(x=first % 3, axis=[0]),
    ]


def lists(x):
    order, shape = tf.range(tf.shape(x)[0]), {"element_shape": [4]}
    blank = raw.TensorListReserve(**shape, num_elements=5, element_dtype=tf.float32)
    made = [
        raw.TensorListScatter(tensor=x, indices=order, **shape),
        raw.TensorListScatterV2(tensor=x, indices=order, num_elements=4, **shape),
        raw.TensorListScatterIntoExistingList(
            input_handle=blank, tensor=x, indices=order
        ),
    ]
    return [
        raw.TensorListStack(input_handle=each, element_dtype=tf.float32, **shape)
        for each in made
    ]


def slopes(x):
    nn = tf.nn
    functions = [tf.tanh, tf.sigmoid, nn.relu, nn.relu6, nn.softplus, nn.elu, nn.selu]
    functions += [nn.leaky_relu, tf.sqrt, tf.math.rsqrt, tf.math.reciprocal]
    inputs = [x * 4] * 8 + [x * x + 1] * 3
    found = [tf.gradients(f(y), y, tf.cos(x)) for f, y in zip(functions, inputs)]
    return found + [
        op(gradients=x * x, outputs=x) for op in (raw.EluGrad, raw.SeluGrad)
    ]


def forces(x):
    bias = variable("bias", 5)
    hidden = tf.tanh(tf.nn.bias_add(x[:, 1:] @ variable("kernel", 3, 5), bias))
    energy = tf.reduce_sum(hidden * x[:, :1] + tf.concat([x, x[:, :1]], 1) ** 2, 1)
    return tf.gradients(energy, [x, bias])


def unpooled(x):
    pooled = [tf.nn.max_pool2d(x, 3, 2, padding) for padding in ("SAME", "VALID")]
    return [tf.gradients(y, x, y) for y in pooled]


def bands(x):
    results, linalg = [], tf.linalg
    for k, align in (
        ((-1, 2), "RIGHT_LEFT"),
        ((1, 3), "LEFT_LEFT"),
        ((-2, -1), "LEFT_RIGHT"),
    ):
        band = linalg.diag_part(x, k=k, padding_value=7, align=align)
        results += [band, linalg.set_diag(x * x, band * 2, k=k, align=align)]
        results.append(linalg.diag(band, k=k, padding_value=3, align=align))
    return results


def suppressed(x):
    return tf.image.non_max_suppression_overlaps(x, x[0] * x[1], 4, 0.3, -0.5)


test_assorted = each_case(
    [
        case(
            "MatrixDiagV3 MatrixDiagPartV3 MatrixSetDiagV3",
            *(bands, normal(2, 4, 4)),
            free=False,
            traces=False,
        ),
        case(
            "NonMaxSuppressionWithOverlaps",
            *(suppressed, normal(12, 12)),
            free=False,
            traces=False,
        ),
        case(
            "Ndtri BesselI0 BesselI0e BesselI1 BesselI1e Zeta Igamma Igammac",
            special,
            X,
        ),
        case(
            "ApproximateEqual Empty AccumulateNV2 ParallelConcat ToBool CheckNumericsV2 "
            "NthElement HistogramFixedWidth",
            *(small, X),
            gradients=False,
        ),
        case(
            "UnravelIndex DataFormatVecPermute DataFormatDimMap ConcatOffset UniqueV2 "
            "UniqueWithCountsV2 VariableShape",
            *(positions, integers(2, 4, low=0, high=12)),
            traces=False,
        ),
        case(
            "TensorListScatter TensorListScatterV2 TensorListScatterIntoExistingList",
            *(lists, X),
            gradients=False,
        ),
        case(
            "TanhGrad SigmoidGrad ReluGrad Relu6Grad SoftplusGrad EluGrad SeluGrad "
            "LeakyReluGrad SqrtGrad RsqrtGrad ReciprocalGrad",
            *(slopes, X),
        ),
        case(
            "BiasAddGrad BroadcastGradientArgs StridedSliceGrad",
            forces,
            X,
            traces=False,
        ),
        case("MaxPoolGrad", unpooled, normal(2, 6, 7, 3)),
    ]
)
