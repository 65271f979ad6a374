"""Helpers and stock functions take what autocast makes of a layer's result."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from harness import compare, normal, to_torch, variable

raw, image = tf.raw_ops, tf.image


def boxes(low):
    return tf.sigmoid(low[0, 0, :, :4] - [2, 2, -2, -2])


def detections(low, x):
    scores = low[0, 0, :, 0]
    return [
        image.crop_and_resize(low, boxes(x), [0] * 4, (2, 3)),
        image.crop_and_resize(x, boxes(low), [0] * 4, (2, 3)),
        image.non_max_suppression(boxes(x), scores, 1),
        *image.non_max_suppression_with_scores(
            boxes(x), tf.exp(scores), 1, 0.5, 0.0, 0.5
        ),
        *image.combined_non_max_suppression(boxes(low)[None, :, None], x[:1, 0], 1, 2),
    ]


def resizes(low, _):
    methods = ("bicubic", "area", "lanczos3", "nearest")
    legacy = raw.ResizeBilinear(images=low, size=[5, 7])
    return [legacy, *(image.resize(low, (5, 7), method) for method in methods)]


def pools(low, _):
    return [
        tf.nn.avg_pool2d(low, 4, 1, "SAME"),
        tf.nn.max_pool2d(low, 4, 1, "SAME"),
        tf.nn.max_pool_with_argmax(low, 3, 2, "SAME")[0],
        tf.nn.lrn(low),
    ]


def scatters(low, x):
    return [
        tf.tensor_scatter_nd_update(x, [[1]], low[:1]),
        tf.tensor_scatter_nd_add(low, [[1]], x[:1]),
        tf.scatter_nd([[0], [2]], low, [3, 4, 4, 4]),
        tf.math.unsorted_segment_max(low, [1, 1], 2)[1],
        tf.linalg.set_diag(x, low[..., 0]),
    ]


def algebra(low, x):
    square = low + 8 * tf.eye(4)
    return [
        tf.linalg.det(square),
        tf.linalg.solve(square, x),
        tf.linalg.cross(low[..., :3], x[..., :3]),
        tf.abs(tf.signal.fft(tf.complex(low, x))),
        tf.abs(tf.signal.rfft(low)),
    ]


def arithmetic(low, x):
    quantization = tf.quantization
    return [
        tf.math.divide_no_nan(low, x * x + 1),
        tf.math.multiply_no_nan(x, low),
        quantization.fake_quant_with_min_max_args(low, -20, 20, 16),
        quantization.quantize_and_dequantize_v2(low, -20.0, 20.0, num_bits=16),
        tf.nn.softmax_cross_entropy_with_logits(tf.sigmoid(x), low),
        tf.cumsum(low, exclusive=True),
        tf.clip_by_value(low, tf.float32.min, tf.float32.max),
        tf.maximum(low, tf.float32.min),
        tf.pad(low, [[1, 0]] * 4, constant_values=tf.float32.min)[1:, 1:, 1:, 1:],
    ]


def speech_and_colour(low, x):
    logits, lengths = low[0], [4, 3, 4, 2]
    labels = tf.sparse.from_dense([[1, 2], [2, 0], [1, 0], [1, 0]])
    power = raw.AudioSpectrogram(
        input=tf.reshape(low, [-1, 1]), window_size=32, stride=16
    )
    shift = tf.constant([[1.0, 0, 0.5, 0, 1, 0.25, 0, 0]]) + low[0, 0, 0, 0] * 0.001
    return [
        tf.compat.v1.nn.ctc_loss(labels, logits, lengths),
        tf.nn.ctc_greedy_decoder(logits, lengths)[1],
        tf.nn.ctc_beam_search_decoder(logits, lengths, 8)[1],
        raw.Mfcc(spectrogram=power + 1, sample_rate=8000),
        image.adjust_hue(low[..., :3], 0.1),
        raw.ImageProjectiveTransformV2(
            images=low, transforms=shift, output_shape=[3, 3], interpolation="BILINEAR"
        ),
    ]


def sparse_and_factors(low, x):
    square, values = low + 8 * tf.eye(4), low[0, 0, 0]
    entries = tf.SparseTensor([[0, 0], [0, 2], [2, 1], [3, 3]], values, [4, 4])
    return [
        tf.sparse.sparse_dense_matmul(entries, x[0, 0]),
        tf.sparse.add(entries, x[0, 0]),
        tf.sparse.fill_empty_rows(entries, x[0, 0, 0, 0])[0].values,
        tf.tensor_scatter_nd_max(x, [[1]], low[:1]),
        tf.linalg.set_diag(x, low[..., :2, :], k=(0, 1)),
        tf.linalg.svd(square)[0],
        tf.linalg.qr(square)[1],
        tf.linalg.eigvalsh(square),
        tf.linalg.triangular_solve(square, x),
        tf.linalg.lstsq(square, x),
        tf.math.ndtri(tf.sigmoid(low) * 0.5 + 0.25),
        tf.math.zeta(x * x + 2, low * low + 2),
        tf.math.special.bessel_i1e(low),
    ]


def assert_runs_under_autocast(build, **options):
    def with_layer(x):
        return build(tf.nn.conv2d(x, variable("w", 1, 1, 4, 4), 1, "SAME"), x)

    x = normal(2, 4, 4, 4)
    converted = compare(with_layer, x, gradients=False, tolerance=1e-4, **options)
    x = to_torch(x, converted.conversion.inputs[0])
    with torch.autocast("cpu", torch.bfloat16):
        results = converted.model(x)
    for got, want in zip(results, converted.model(x), strict=True):
        error = (got.double() - want.double()).abs().max()
        assert error <= 0.05 * want.abs().max()
    return converted


@pytest.mark.parametrize(
    "build",
    [detections, resizes, pools, scatters, algebra, arithmetic]
    + [speech_and_colour, sparse_and_factors],
)
def test_under_autocast(build):
    assert_runs_under_autocast(build)


def test_a_convolution_of_parts_under_autocast():
    def build(low, x):
        kernel = np.float32(normal(1, 1, 8, 2))
        return low, tf.nn.conv2d(tf.concat([low, x], 3), kernel, 1, "SAME")

    assert (
        "ConcatConv2d" in assert_runs_under_autocast(build, for_inference=True).source
    )
