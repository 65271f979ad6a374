"""Each op of TensorFlow Lite, against its interpreter."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from harness import convert
from lite_checks import kinds_in, verified, written
from lite_files import (
    Handmade,
    detector,
    fused_lstm,
    interpreted,
    keras_recurrent,
    lite,
    lstm_operands,
    mediapipe_ops,
    schema,
    values,
)
from torch import nn


def arithmetic(x, y):
    positive, whole = tf.abs(x) + 1, tf.cast(x * 9, tf.int32)
    unary = [
        "abs",
        "ceil",
        "cos",
        "exp",
        "floor",
        "negative",
        "round",
        "sign",
        "sin",
        "square",
        "tanh",
        "sigmoid",
    ]
    binary = [
        "atan2",
        "maximum",
        "minimum",
        "multiply",
        "subtract",
        "squared_difference",
        "equal",
        "not_equal",
        "less",
        "less_equal",
        "greater",
        "greater_equal",
    ]
    return [
        *(getattr(tf.math, name)(x) for name in unary),
        *(getattr(tf.math, name)(x, y) for name in binary),
        *(f(positive) for f in (tf.math.log, tf.math.rsqrt, tf.sqrt)),
        *(
            y / positive,
            y // positive,
            y % positive,
            positive**y,
            tf.add_n([x, y, positive]),
        ),
        *(
            (x > 0) & (y > 0),
            (x > 0) | ~tf.reduce_any(y > 1, 0),
            tf.reduce_all(x > -1, 1),
        ),
        *(tf.where(x > 0, x, y), tf.where(x[:, :1] > 0, x, y)),
        *(tf.bitwise.bitwise_xor(whole, 5), tf.bitwise.right_shift(whole, 1)),
        tf.bitcast(whole, tf.uint8),
    ]


def activations(x, y):
    return [
        *(
            f(x)
            for f in (
                tf.nn.elu,
                tf.nn.relu,
                tf.nn.relu6,
                tf.nn.softmax,
                tf.nn.log_softmax,
            )
        ),
        *(tf.nn.gelu(x), tf.nn.gelu(y, approximate=True), tf.nn.leaky_relu(x, 0.3)),
        *(tf.clip_by_value(y, 0.0, 1.0), tf.maximum(tf.minimum(x, 1.0), -1.0)),
        x * tf.nn.relu6(x + 3) * (1 / 6),
        tf.math.l2_normalize(x, -1),
        tf.nn.relu6(x * y),
    ]


def rearranging(x, y):
    order = tf.argmax(x, 1, tf.int32)
    pairs = tf.stack([tf.range(3), order], 1)
    return [
        *(
            f(x, 1, keepdims=True)
            for f in (tf.reduce_mean, tf.reduce_sum, tf.reduce_max)
        ),
        *(tf.reduce_min(x, 0), tf.reduce_prod(x, [0, 1]), tf.argmin(y, 0)),
        *(tf.cumsum(x, 1, exclusive=True, reverse=True), *tf.math.top_k(x, 2)),
        *(
            tf.one_hot(order, 4, axis=0),
            tf.gather(y, order, axis=1),
            tf.gather_nd(y, pairs),
        ),
        tf.gather(y, order, batch_dims=1),
        tf.scatter_nd(pairs, y[:, 0], [3, 4]),
        *(
            tf.concat([x, y], 1),
            tf.transpose(x),
            tf.tile(x, [2, 3]),
            tf.reverse(x, [1]),
        ),
        *(*tf.split(x, 2, 1), *tf.split(y, [1, 3], 1), *tf.unstack(x)),
        *(x[::-1, 1:3], tf.slice(y, [1, 1], [2, -1]), tf.reshape(x, [2, 6])),
        *(tf.pad(x, [[1, 0], [2, 1]]), tf.pad(x, [[1, 0], [2, 1]], constant_values=3)),
        *(tf.pad(x, [[1, 0], [2, 1]], mode) for mode in ("REFLECT", "SYMMETRIC")),
        tf.reverse_sequence(y, order + 1, 1, 0),
        tf.math.segment_sum(x, [0, 0, 1]),
        *(
            getattr(tf.math, f"unsorted_segment_{n}")(x, [1, 0, 1], 2)
            for n in ("max", "min", "prod", "sum")
        ),
        tf.raw_ops.MatrixDiag(diagonal=x),
        tf.raw_ops.MatrixSetDiag(input=x, diagonal=y[:, 0]),
        tf.raw_ops.Bucketize(input=x, boundaries=[-0.5, 0.5]),
        tf.matmul(x[None], y[None], transpose_b=True),
        *(f(tf.signal.rfft2d(x[:2])) for f in (tf.abs, tf.math.real, tf.math.imag)),
    ]


def sized_at_run_time(x):
    size = tf.shape(x)
    return [
        tf.fill(size, x[0, 0]) + tf.zeros_like(x),
        tf.range(size[0]),
        tf.broadcast_to(x[:1], tf.broadcast_dynamic_shape(size, size[1:])),
        tf.squeeze(tf.tanh(tf.expand_dims(x, 1)), 1),
        tf.where(x > 0),
        *tf.unique(tf.cast(x[:, 0] * 2, tf.int32)),
    ]


def images(x):
    volume = tf.reshape(x, [1, 2, 3, 8, 4])
    resize = tf.compat.v1.image
    return [
        tf.nn.relu(tf.nn.conv2d(x, values(3, 2, 4, 5), [2, 1], "SAME") + values(5)),
        tf.nn.conv2d(x, values(3, 2, 2, 6), 1, "VALID", dilations=[1, 2]),
        tf.nn.depthwise_conv2d(x, values(3, 3, 4, 2), [1, 2, 2, 1], "SAME"),
        tf.nn.depthwise_conv2d(
            x, values(3, 3, 4, 1), [1] * 4, "SAME", dilations=[2, 2]
        ),
        tf.nn.conv2d_transpose(x, values(3, 3, 2, 4), [1, 12, 16, 2], 2) + values(2),
        tf.nn.conv3d(volume, values(2, 2, 2, 4, 3), [1, 1, 2, 1, 1], "SAME"),
        tf.nn.conv3d_transpose(volume, values(2, 2, 2, 3, 4), [1, 4, 6, 16, 3], 2),
        *(
            tf.nn.avg_pool2d(x, [3, 2], 2, "SAME"),
            tf.nn.max_pool2d(x, 3, [1, 2], "VALID"),
        ),
        *(tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x, 2)),
        tf.batch_to_space(
            tf.tanh(tf.space_to_batch(x, [2, 2], [[0, 0], [1, 1]])),
            [2, 2],
            [[0, 0]] * 2,
        ),
        tf.nn.local_response_normalization(x, 1, 2.0, 0.5, 0.75),
        *(tf.image.resize(x, [9, 5], method) for method in ("bilinear", "nearest")),
        *(
            f(x, [9, 5], align_corners=a)
            for f in (resize.resize_bilinear, resize.resize_nearest_neighbor)
            for a in (False, True)
        ),
        tf.tensordot(x, values(4, 3), 1) + values(3),
    ]


def boxes(x, y):
    scores, corners = tf.sigmoid(y[:, 0]), tf.concat(
        [x[:, :2], x[:, :2] + tf.abs(x[:, 2:]) + 1], 1
    )
    limits = {"max_output_size": 3, "iou_threshold": 0.1, "score_threshold": 0.3}
    given = {
        "boxes": corners,
        "scores": scores,
        "pad_to_max_output_size": True,
        **limits,
    }
    return [
        *tf.raw_ops.NonMaxSuppressionV4(**given),
        *tf.raw_ops.NonMaxSuppressionV5(**given, soft_nms_sigma=0.0),
        *tf.raw_ops.NonMaxSuppressionV5(
            **given | {"iou_threshold": 1.0}, soft_nms_sigma=0.5
        ),
    ]


def branching(x, y):
    x = tf.cond(tf.reduce_sum(x) > 0, lambda: x @ values(4, 4), lambda: y * 2)
    return tf.while_loop(
        lambda z: tf.reduce_sum(z) < 40, lambda z: [z * 1.5], [tf.abs(x) + 0.1]
    )


MATRICES = [(3, 4)] * 2
CONVERTED = {
    arithmetic: (
        MATRICES,
        "ABS ATAN2 BITCAST BITWISE_XOR DIV FLOOR_DIV FLOOR_MOD POW SELECT_V2 ADD_N",
    ),
    activations: (
        MATRICES,
        "ELU GELU HARD_SWISH L2_NORMALIZATION LEAKY_RELU RELU_N1_TO_1",
    ),
    rearranging: (
        MATRICES,
        "CUMSUM GATHER_ND MIRROR_PAD ONE_HOT PADV2 RFFT2D SPLIT_V BATCH_MATMUL",
    ),
    sized_at_run_time: (
        [(None, 4)],
        "BROADCAST_ARGS BROADCAST_TO FILL RANGE SHAPE UNIQUE WHERE",
    ),
    images: (
        [(1, 6, 8, 4)],
        "CONV_3D CONV_3D_TRANSPOSE TRANSPOSE_CONV SPACE_TO_BATCH_ND",
    ),
    boxes: (MATRICES, "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5"),
    branching: (MATRICES, "IF WHILE"),
}


@pytest.mark.parametrize("function", CONVERTED, ids=lambda f: f.__name__)
def test_what_the_converter_writes(tmp_path, function):
    shapes, kinds = CONVERTED[function]
    content = lite(function, *shapes)
    assert kinds_in(content) >= set(kinds.split())
    verified(tmp_path, content)


def test_old_spellings(tmp_path):
    """Sizes in options, a multiplier of 0, axes as vectors, and ops now seldom written."""
    file = Handmade()
    x, rows = file.input(1, 4, 6, 2), file.input(2, dtype="int32")

    def ints(*numbers):
        return file.constant(np.array(numbers, "int32"))

    depthwise = schema.DepthwiseConv2DOptionsT(0, 1, 2, 0, 2)
    y = file.op(
        "DEPTHWISE_CONV_2D",
        [x, file.weight(1, 3, 3, 4), file.weight(4)],
        [(1, 2, 6, 4)],
        depthwise,
    )
    flat = file.op("RESHAPE", [y], [(1, 48)], schema.ReshapeOptionsT([1, -1]))
    dense = [y, file.weight(3, 48), -1]
    results = [
        file.op("FULLY_CONNECTED", dense, [(1, 3)], schema.FullyConnectedOptionsT()),
        file.op("SOFTMAX", [flat], [(1, 48)], schema.SoftmaxOptionsT(0.5)),
        file.op(
            "ARG_MAX",
            [x, ints(2)],
            [file.tensor((1, 4, 2), "int64")],
            schema.ArgMaxOptionsT(4),
        ),
        file.op(
            "L2_POOL_2D", [x], [(1, 2, 3, 2)], schema.Pool2DOptionsT(0, 2, 2, 3, 3)
        ),
        file.op("EMBEDDING_LOOKUP", [rows, file.weight(5, 3)], [(2, 3)]),
        file.op("FAKE_QUANT", [x], [(1, 4, 6, 2)], schema.FakeQuantOptionsT(-1, 2, 8)),
        file.op("PRELU", [x, file.weight(1, 1, 2)], [(1, 4, 6, 2)]),
        file.op("PRELU", [x, file.weight(4, 6, 2)], [(1, 4, 6, 2)]),
        file.op("RANK", [x], [file.tensor((), "int32")]),
        file.op(
            "DIV",
            [rows, ints(-2, 3)],
            [file.tensor((2,), "int32")],
            schema.DivOptionsT(),
        ),
        file.op(
            "DYNAMIC_UPDATE_SLICE", [flat, file.weight(1, 5), ints(0, 46)], [(1, 48)]
        ),
        file.op(
            "SPARSE_TO_DENSE",
            [ints(0, 2), ints(4), file.input(2), file.constant(np.float32(7))],
            [(4,)],
            schema.SparseToDenseOptionsT(),
        ),
    ]
    verified(tmp_path, file.content(*results))


def test_noise_is_drawn_anew(tmp_path):
    def noisy(x):
        picks = tf.random.categorical(x, 2)
        return x + tf.random.normal([3, 4]) + tf.random.uniform([3, 4]), picks

    converted = convert(written(tmp_path, lite(noisy, (3, 4))), verify=True)
    assert converted.conversion.verification.status != "differs"
    model, x = converted.model, torch.zeros(3, 4)
    assert not torch.equal(model(x)[0], model(x)[0])


@pytest.mark.covers("TFLite_Detection_PostProcess")
@pytest.mark.parametrize("options", [{}, {"labels": 2}, {"regular": True}], ids=str)
def test_detections(tmp_path, options):
    content = detector(**options)
    model = verified(tmp_path, content).model
    offsets, scores = values(2, 20, 4), values(2, 20, 4, seed=1).round(1) - 0.05
    scores[1, 3] = 0.25  # which is the threshold
    found = model(torch.from_numpy(offsets), torch.from_numpy(scores))
    assert found._fields == ("boxes", "classes", "scores", "num_detections")
    *tables, count = interpreted(content, offsets[1:], scores[1:])
    assert found.num_detections[1] == count[0] > 0
    rows = int(count[0]) * options.get("labels", 1)
    for got, want in zip(found, tables):
        np.testing.assert_allclose(got[1, :rows], want[0, :rows], atol=1e-6)
        assert not got[1, rows:].any()


@pytest.mark.covers("MaxPoolingWithArgmax2D", "MaxUnpooling2D")
def test_mediapipe_ops(tmp_path):
    converted = verified(tmp_path, mediapipe_ops())
    assert "permute" not in converted.source
    assert converted.model(torch.randn(3, 3, 4, 6)).shape == (3, 2, 8, 12)


@pytest.mark.parametrize(
    ("options", "layer"),
    [
        ({}, nn.LSTM),
        ({"steps": 14, "time_major": True}, nn.LSTMCell),  # the clip can act
        ({"clip": 0.3, "activation": 1}, None),
        ({"extras": "peepholes projection norms", "clip": 0.0}, None),
        ({"extras": "coupled peepholes"}, None),
    ],
    ids=str,
)
def test_fused_lstm(tmp_path, options, layer):
    converted = verified(tmp_path, fused_lstm(**options))
    assert layer is None or any(type(m) is layer for m in converted.model.modules())
    assert "state of zero" in converted.source


def test_a_saturated_lstm_keeps_its_clip(tmp_path):
    file = Handmade()
    x = file.input(1, 30, 1)
    ones, zeros = (file.constant(np.float32([[n]])) for n in (1, 0))
    biases = [file.constant(np.float32([n])) for n in (20, 20, 0, 20)]
    states = [file.tensor((1, 1), state=True) for _ in "hc"]
    operands = [
        x,
        zeros,
        zeros,
        ones,
        zeros,
        *[zeros] * 4,
        -1,
        -1,
        -1,
        *biases,
        -1,
        -1,
        *states,
    ]
    options = schema.UnidirectionalSequenceLSTMOptionsT(4, 10.0)
    content = file.content(
        file.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, [(1, 30, 1)], options)
    )
    series = np.float32([9] * 15 + [-9] * 15).reshape(1, 30, 1)
    (want,) = interpreted(content, series)
    assert want[0, -1, 0] < -0.99  # without the clip it would come back to 0
    got = verified(tmp_path, content).model(torch.from_numpy(series))
    np.testing.assert_allclose(got.detach(), want, atol=1e-4)


def test_other_sequence_ops(tmp_path):
    file = Handmade()
    x = file.input(1, 5, 2)

    def plain():
        return [
            file.weight(4, 2),
            file.weight(4, 4),
            file.weight(4),
            file.tensor((1, 4), state=True),
        ]

    (forward, early, _), (backward, late, _) = (lstm_operands(file, 2, 4) for _ in "fb")
    both = [x, *forward, *backward, *early, *late, *[-1] * 9]
    results = [
        file.op(
            "UNIDIRECTIONAL_SEQUENCE_RNN",
            [x, *plain()],
            [(1, 5, 4)],
            schema.SequenceRNNOptionsT(False, 4),
        ),
        *file.op(
            "BIDIRECTIONAL_SEQUENCE_RNN",
            [x, *plain(), *plain(), -1, -1, -1],
            [(1, 5, 4)] * 2,
            schema.BidirectionalSequenceRNNOptionsT(False, 1),
        ),
        file.op(
            "BIDIRECTIONAL_SEQUENCE_LSTM",
            both,
            [(1, 5, 8)],
            schema.BidirectionalSequenceLSTMOptionsT(4, 0, 0, True, False),
        ),
    ]
    verified(tmp_path, file.content(*results))


def test_ops_of_one_step_keep_their_state(tmp_path):
    file = Handmade()
    x = file.input(1, 2)
    weights, states, norms = lstm_operands(file, 2, 4)
    x = file.op(
        "LSTM", [x, *weights, *states, *norms], [(1, 4)], schema.LSTMOptionsT(4)
    )
    plain = [
        file.weight(4, 4),
        file.weight(4, 4),
        file.weight(4),
        file.tensor((1, 4), state=True),
    ]
    x = file.op("RNN", [x, *plain], [(1, 4)], schema.RNNOptionsT(4))
    filters = [
        file.weight(6, 4),
        file.weight(6, 2),
        file.weight(3),
        file.tensor((1, 12), state=True),
    ]
    content = file.content(
        file.op("SVDF", [x, *filters], [(1, 3)], schema.SVDFOptionsT(2, 0))
    )
    model = verified(tmp_path, content).model
    first, second = (model(torch.ones(1, 2)) for _ in range(2))
    model.reset_state()
    assert torch.equal(model(torch.ones(1, 2)), first) and not torch.equal(
        first, second
    )


def test_variables_are_state(tmp_path):
    holder = tf.Module()
    holder.recent, holder.kernel = tf.Variable(values(1, 3)), tf.Variable(values(6, 2))

    @tf.function(input_signature=[tf.TensorSpec([1, 3])], autograph=False)
    def stream(x):
        y = tf.concat([holder.recent, x], 1) @ holder.kernel @ values(2, 2)
        holder.recent.assign(x + holder.recent / 2)
        return y

    tf.saved_model.save(holder, str(tmp_path / "saved"), stream)
    content = tf.lite.TFLiteConverter.from_saved_model(
        str(tmp_path / "saved")
    ).convert()
    assert kinds_in(content) >= {"CALL_ONCE", "READ_VARIABLE", "ASSIGN_VARIABLE"}
    converted = verified(tmp_path, content)
    assert "calls in turn" in converted.conversion.verification.trials[0]
    assert converted.trainable == 12 + 4


def test_loops_fold_into_layers_that_take_any_batch(tmp_path):
    import tf_keras as keras

    layers = keras.layers.GRU(4, return_sequences=True), keras.layers.SimpleRNN(3)
    content = keras_recurrent(*layers)
    assert "WHILE" in kinds_in(content)
    model = verified(tmp_path, content).model
    assert [type(layer) for layer in model.children()] == [nn.GRU, nn.RNN]
    assert model(torch.ones(4, 6, 3)).shape == (4, 3)


def test_flex_ops_are_tensorflows(tmp_path):
    def function(x):
        return tf.math.erf(x) @ values(4, 2), tf.roll(x, 1, 1)

    content = lite(function, (None, 4), flex=True)
    assert kinds_in(content) >= {"FlexErf", "FlexRoll"}
    converted = convert(written(tmp_path, content), tmp_path, verify=True)
    assert converted.conversion.verification.status == "verified"
    got = converted.model(torch.from_numpy(x := values(3, 4)))
    for ours, theirs in zip(sorted(got, key=torch.numel), function(x)):
        np.testing.assert_allclose(ours.detach(), theirs, atol=1e-5)
