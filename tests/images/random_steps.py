"""The steps that random networks are made of, a few from each family of ops.

A step looks at a Site, and gives a function of one tensor, or None where it does not fit.
Each function also takes tensors whose free sizes are larger.
"""

import math
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from harness import normal, tf1
from hypothesis import strategies as st
from image_helpers import strides_for

STEPS = []
MOST_ELEMENTS = 3000  # past this a tensor does not grow


@dataclass
class Site:
    """Where a step goes."""

    draw: object
    sizes: list  # on the first input
    declared: list  # None where a size is free
    frozen: bool  # whether weights are constants

    @property
    def rank(self):
        return len(self.sizes)

    @property
    def channels(self):
        return self.declared[-1] if self.declared else None

    @property
    def is_small(self):
        return math.prod(self.sizes) <= MOST_ELEMENTS

    def pick(self, *choices):
        return self.draw(st.sampled_from(choices))

    def between(self, low, high):
        return self.draw(st.integers(low, high))

    def axis(self):
        return self.between(-self.rank, self.rank - 1)

    def axes(self):
        return self.draw(
            st.lists(st.integers(0, self.rank - 1), min_size=1, unique=True)
        )

    def window(self):
        """A kernel, strides and a padding for the spatial axes."""
        kernel = [self.between(1, min(size, 4)) for size in self.sizes[1:-1]]
        return kernel, self.draw(strides_for(kernel)), self.pick("SAME", "VALID")

    def weight(self, *shape, positive=False):
        seed = len(tf1.get_default_graph().get_operations())
        values = normal(*shape, seed=seed) / np.float32(math.prod(shape[:-1]) ** 0.5)
        values = np.abs(values) + np.float32(0.5) if positive else values
        return tf.constant(values) if self.frozen else tf1.Variable(values)


def step(ranks=range(1, 6), needs_channels=False, grows=False):
    def register(make):
        def fits(site):
            has_channels = site.channels or not needs_channels
            return site.rank in ranks and has_channels and (site.is_small or not grows)

        STEPS.append((make, fits))
        return make

    return register


IMAGES, MAPS, MATRICES = [4], [3, 4, 5], range(2, 6)


@step(MAPS, needs_channels=True)
def convolution(site):
    kernel, stride, padding = site.window()
    outputs = site.between(1, 8)
    weight, bias = site.weight(*kernel, site.channels, outputs), site.weight(outputs)
    return lambda x: tf.nn.convolution(x, weight, stride, padding) + bias


@step(IMAGES, needs_channels=True)
def atrous_convolution(site):
    weight, rate = site.weight(3, 2, site.channels, 4), site.between(2, 3)
    return lambda x: tf.nn.atrous_conv2d(x, weight, rate, "SAME")


@step(IMAGES, needs_channels=True, grows=True)
def depthwise_convolution(site):
    kernel, (stride, _), padding = site.window()
    weight = site.weight(*kernel, site.channels, site.between(1, 2))
    return lambda x: tf.nn.depthwise_conv2d(x, weight, [1, stride, stride, 1], padding)


@step(MAPS, needs_channels=True, grows=True)
def transposed_convolution(site):
    kernel = [site.between(1, 4) for _ in site.sizes[1:-1]]
    stride, weight = site.between(1, 2), site.weight(*kernel, 3, site.channels)
    short = site.between(0, stride - 1)

    def apply(x):
        batch, *sizes, _ = tf.unstack(tf.shape(x), site.rank)
        shape = tf.stack([batch, *(size * stride - short for size in sizes), 3])
        transposed = getattr(tf.nn, f"conv{len(kernel)}d_transpose")
        return transposed(x, weight, shape, stride, "SAME")

    return apply


@step(MAPS)
def pool(site):
    function, window = site.pick(tf.nn.max_pool, tf.nn.avg_pool), site.window()
    return lambda x: function(x, *window)


@step(IMAGES, grows=True)
def resize(site):
    op = site.pick(
        tf.raw_ops.ResizeBilinear,
        tf.raw_ops.ResizeBicubic,
        tf.raw_ops.ResizeNearestNeighbor,
    )
    flags = site.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    size = site.pick(None, [5, 8], [9, 2])
    return lambda x: op(images=x, size=size or tf.shape(x)[1:3] * 2, **flags)


@step(IMAGES, needs_channels=True, grows=True)
def sub_pixel_convolution(site):
    weight = site.weight(1, 1, site.channels, 4 * site.between(1, 3))
    return lambda x: tf.nn.depth_to_space(tf.nn.conv2d(x, weight, 1, "SAME"), 2)


@step(IMAGES)
def space_to_depth(site):
    def apply(x):
        odd = tf.shape(x) % 2
        y = tf.nn.space_to_depth(
            tf.pad(x, [[0, 0], [0, odd[1]], [odd[2], 0], [0, 0]]), 2
        )
        return tf.ensure_shape(
            y, [None, None, None, site.channels and site.channels * 4]
        )

    return apply


@step(IMAGES, needs_channels=True)
def fused_batch_norm(site):
    operands = [site.weight(site.channels, positive=True) for _ in range(4)]
    operands[2:] = [normal(site.channels), np.abs(normal(site.channels, seed=1)) + 0.5]
    return lambda x: tf1.nn.fused_batch_norm(x, *operands, is_training=False)[0]


@step(MATRICES, needs_channels=True)
def normalisation_by_moments(site):
    axes = site.pick([site.rank - 1], list(range(1, site.rank)), site.axes())
    gamma, beta = site.weight(site.channels), site.weight(site.channels)
    return lambda x: tf.nn.batch_normalization(
        x, *tf.nn.moments(x, axes, keepdims=True), beta, gamma, 0.1
    )


@step(IMAGES)
def local_response(site):
    return lambda x: tf.nn.local_response_normalization(x, 2, 1.5, 0.2)


@step()
def activation(site):
    return site.pick(
        *(tf.nn.relu, tf.nn.relu6, tf.nn.leaky_relu, tf.nn.elu, tf.nn.selu, tf.nn.silu),
        *(tf.nn.gelu, tf.nn.softplus, tf.nn.softsign, tf.sigmoid, tf.tanh),
    )


@step()
def unary(site):
    return site.pick(
        *(tf.sin, tf.atan, tf.asinh, tf.math.erf, tf.negative),
        lambda x: tf.math.rsqrt(tf.square(x) + 1),
        lambda x: tf.math.log1p(tf.exp(-tf.square(x))),
        lambda x: tf.clip_by_value(x, -0.73, 0.91),
        lambda x: tf.cast(tf.cast(x, tf.float64) * 0.7, tf.float32),
        lambda x: x + tf.stop_gradient(tf.cos(x)),
        lambda x: tf.where(x > 0.137, x, 0.137 + (x - 0.137) * 0.3),
    )


@step()
def with_a_broadcast_weight(site):
    own = site.declared[site.between(0, site.rank) :]
    weight = site.weight(*(site.pick(size or 1, 1) for size in own), positive=True)
    op = site.pick(tf.add, tf.subtract, tf.multiply, tf.divide, tf.maximum, tf.minimum)
    is_first = op is not tf.divide and site.pick(False, True)
    return lambda x: op(weight, x) if is_first else op(x, weight)


@step()
def with_its_own_statistic(site):
    axes, op = site.axes(), site.pick(tf.add, tf.multiply, tf.math.squared_difference)
    return lambda x: op(x, tf.tanh(tf.reduce_mean(x, axes, keepdims=True)) + 0.5)


@step()
def softmax(site):
    function, axis = site.pick(tf.nn.softmax, tf.nn.log_softmax), site.axis()
    return lambda x: x + function(x, axis)


@step(MATRICES)
def reduction(site):
    function = site.pick(
        tf.reduce_mean, tf.reduce_sum, tf.reduce_max, tf.reduce_logsumexp
    )
    axes, keep = site.axes()[: site.rank - 1], site.pick(False, True)
    return lambda x: function(x, axes, keep)


@step()
def running_sum(site):
    options = site.axis(), site.pick(False, True), site.pick(False, True)
    return lambda x: tf.cumsum(x, *options) / 3


@step(MATRICES, needs_channels=True)
def dense(site):
    weight, bias = site.weight(site.channels, 6), site.weight(6)
    return site.pick(
        lambda x: x @ weight + bias,
        lambda x: tf.tensordot(x, weight, 1) + bias,
        lambda x: tf.einsum("...i,ij->...j", x, weight),
    )


@step(MATRICES, grows=True)
def gram_matrix(site):
    if site.sizes[-1] > 12:
        return None
    return lambda x: tf.matmul(x, tf.tanh(x), transpose_a=True) / site.sizes[-2]


@step(MAPS)
def flatten_then_dense(site):
    if None in site.declared[1:] or not site.is_small:
        return None
    weight = site.weight(math.prod(site.sizes[1:]), 5)
    return lambda x: tf.nn.elu(tf.reshape(x, [-1, weight.shape[0]])) @ weight


@step([2], needs_channels=True)
def dense_then_feature_map(site):
    weight = site.weight(site.channels, 60)
    return lambda x: tf.reshape(tf.tanh(x @ weight), [-1, 4, 5, 3])


@step(MATRICES)
def transpose(site):
    order = site.draw(st.permutations(range(site.rank)))
    return lambda x: tf.transpose(x, order)


@step(MATRICES)
def merge_axes(site):
    axis = site.between(0, site.rank - 2)

    def apply(x):
        sizes = [x.shape[i] or tf.shape(x)[i] for i in range(site.rank)]
        return tf.reshape(x, [*sizes[:axis], -1, *sizes[axis + 2 :]])

    return apply


@step(range(1, 5), grows=True)
def new_axis(site):
    axis = site.between(0, site.rank)
    return site.pick(
        lambda x: tf.expand_dims(x, axis), lambda x: tf.stack([x, tf.sin(x)], axis)
    )


@step(grows=True)
def concat(site):
    axis, make = site.axis(), site.pick(tf.cos, tf.zeros_like, tf.ones_like)
    return lambda x: tf.concat([make(x), x], axis)


@step(grows=True)
def tile(site):
    times = [site.between(1, 2) for _ in site.sizes]
    return lambda x: tf.tile(x, times)


@step(MATRICES)
def split(site):
    axis = site.axis()
    if (site.declared[axis] or 0) < 2:
        return None
    if site.pick(False, True):
        return lambda x: tf.subtract(*tf.unstack(x, site.sizes[axis], axis)[-2:])
    return lambda x: tf.multiply(*tf.split(x, [1, -1], axis))


@step(grows=True)
def pad(site):
    mode = site.pick("CONSTANT", "REFLECT", "SYMMETRIC")
    pads = [
        [site.between(0, min(size - 1, 2)) for _ in range(2)] for size in site.sizes
    ]
    if site.pick(False, True):
        pads[0] = pads[-1] = [0, 0]
    return lambda x: tf.pad(x, pads, mode)


@step()
def slicing(site):
    cuts = [slice(None), slice(None, None, -1), slice(None, None, 2), slice(-2, None)]
    longer = [slice(1, None), slice(None, -1), slice(-2, None, -2)]
    entries = [site.pick(*cuts, *longer * (size > 1)) for size in site.sizes]
    if site.rank > 1 and site.pick(False, True):
        entries[site.axis()] = site.pick(0, -1)
    entries = site.pick(entries, [..., entries[-1]], entries[:1])
    if site.rank < 5 and site.pick(False, True):
        entries.insert(site.between(0, len(entries)), None)
    return lambda x: x[tuple(entries)]


@step()
def reorder(site):
    axis = site.axis()
    indices = [site.between(0, site.sizes[axis] - 1) for _ in range(3)]
    return site.pick(
        lambda x: tf.gather(x, indices, axis=axis),
        lambda x: tf.reverse(x, [axis]),
        lambda x: tf.roll(x, 2, axis),
    )


@step()
def ramp(site):
    def apply(x):
        count = tf.shape(x)[-1]
        return x + tf.cast(tf.range(count), tf.float32) / tf.cast(count, tf.float32)

    return apply


@step(MATRICES)
def band(site):
    return lambda x: x + tf.linalg.band_part(x, 1, 0)


@step(needs_channels=True)
def spectrum(site):
    def apply(x):
        bins = tf.signal.fft(tf.complex(x, tf.sin(x)))
        return (tf.math.real(bins) + tf.math.imag(bins)) / site.channels

    return apply


def same_shape(site):
    """A function that keeps its input's shape, for branches and loop bodies."""
    inner = site.pick(activation, with_its_own_statistic, softmax, running_sum)(site)
    if site.rank not in MAPS or not site.channels or site.pick(False, True):
        return inner
    weight = site.weight(*[2] * (site.rank - 2), site.channels, site.channels)
    return lambda x: inner(tf.nn.convolution(x, weight, padding="SAME"))


@step()
def residual(site):
    inner = same_shape(site)
    return lambda x: tf.nn.leaky_relu(x + inner(x))


@step()
def branch(site):
    first, second = same_shape(site), same_shape(site)
    test = site.pick(lambda x: tf.reduce_sum(x) > 0.137, lambda x: tf.size(x) % 2 > 0)
    return lambda x: tf.cond(test(x), lambda: first(x), lambda: second(x))


@step()
def loop(site):
    body, count = same_shape(site), site.pick(lambda x: 2, lambda x: tf.shape(x)[0] % 3)

    def apply(x):
        def advance(index, y):
            return index + 1, tf.ensure_shape(tf.tanh(body(y)) + x, x.shape)

        return tf.while_loop(lambda index, _: index < count(x), advance, (0, x))[1]

    return apply


@step()
def scan(site):
    body = activation(site)
    return lambda x: tf.scan(lambda total, row: body(total / 2 + row), x)


@step(needs_channels=True)
def largest(site):
    count = site.between(1, site.channels)
    return lambda x: tf.math.top_k(x, count).values


@step()
def by_first_index(site):
    def labels(x):
        return tf.range(tf.shape(x)[0]) % 2

    return site.pick(
        lambda x: tf.math.unsorted_segment_sum(x, labels(x), 3),
        lambda x: tf.gather_nd(x, labels(x)[:, None]),
        lambda x: tf.tensor_scatter_nd_add(x, [[0]], tf.sin(x[-1:])),
    )


@step(MATRICES, needs_channels=True)
def cross_entropy(site):
    def apply(x):
        labels = tf.one_hot(tf.zeros(tf.shape(x)[:-1], tf.int32), site.channels)
        return x + tf.nn.softmax_cross_entropy_with_logits(labels, x)[..., None]

    return apply


@step(grows=True)
def repeat(site):
    axis = site.axis()
    return lambda x: tf.repeat(x, 2, axis)
