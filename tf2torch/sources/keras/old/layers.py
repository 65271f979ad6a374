"""Layers that compute as those of old Keras did. Importing this loads TensorFlow."""

# mypy: disable-error-code="misc"

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tf_keras import activations, backend, layers


class _Windowed(layers.Layer):
    """Pads as Theano did, and moves the channels last, where any CPU can work on them."""

    def __init__(self, on_theano: bool, padding: str, **settings: Any) -> None:
        super().__init__(**settings)
        self.on_theano, self.padding = on_theano, padding

    def call(self, x: Any) -> Any:
        if self.data_format == "channels_last":
            return self.slide(x)
        rank = x.shape.rank
        y = self.slide(tf.transpose(x, [0, *range(2, rank), 1]))
        return tf.transpose(y, [0, rank - 1, *range(1, rank - 1)])

    def slide(self, x: Any) -> Any:
        raise NotImplementedError

    def padded(
        self, x: Any, edges: list[tuple[int, int]], value: float = 0
    ) -> tuple[Any, str]:
        """`edges` are Theano's. Returns the padding that is left to the op, too."""
        if not self.on_theano or self.padding == "valid":
            return x, self.padding.upper()
        is_even = all(before == after for before, after in edges)
        if is_even and set(self.strides) == {1} and self.padding == "same":
            return x, "SAME"
        return tf.pad(x, [(0, 0), *edges, (0, 0)], constant_values=value), "VALID"


class _Convolution(_Windowed):
    def slide(self, x: Any) -> Any:
        spans = [(k - 1) * d for k, d in zip(self.kernel_size, self.dilation_rate)]
        edges = [(n - n // 2, n // 2) for n in spans]
        if self.padding == "full":
            edges = [(n, n) for n in spans]
        x, padding = self.padded(x, edges)
        y = self.convolve(x, padding)
        return self.activation(tf.nn.bias_add(y, self.bias) if self.use_bias else y)

    def convolve(self, x: Any, padding: str) -> Any:
        return tf.nn.convolution(
            x, self.kernel, self.strides, padding, dilations=self.dilation_rate
        )


class OldDepthwiseConv2D(_Convolution, layers.DepthwiseConv2D):
    def convolve(self, x: Any, padding: str) -> Any:
        kernel, strides = self.depthwise_kernel, [1, *self.strides, 1]
        return tf.nn.depthwise_conv2d(
            x, kernel, strides, padding, None, self.dilation_rate
        )


class OldSeparableConv2D(_Convolution, layers.SeparableConv2D):
    def convolve(self, x: Any, padding: str) -> Any:
        kernels = self.depthwise_kernel, self.pointwise_kernel
        strides = [1, *self.strides, 1]
        return tf.nn.separable_conv2d(
            x, *kernels, strides, padding, None, self.dilation_rate
        )


class _Pooling(_Windowed):
    def slide(self, x: Any) -> Any:
        fronts = (k - 2 if k > 2 and k % 2 else k - 1 for k in self.pool_size)
        edges = [(n, k - 1 - n) for n, k in zip(fronts, self.pool_size)]
        if "Max" in type(self).__name__:
            x, padding = self.padded(x, edges, x.dtype.min)
            return tf.nn.max_pool(x, self.pool_size, self.strides, padding)

        def mean(values: Any) -> Any:
            values, padding = self.padded(values, edges)
            return tf.nn.avg_pool(values, self.pool_size, self.strides, padding)

        if self.on_theano and self.padding == "same":  # the padding does not count
            return mean(x) / mean(tf.ones_like(x[..., :1]))
        return mean(x)


class OldConv2DTranspose(_Windowed, layers.Conv2DTranspose):
    """Keras 1 was told the shape of the result."""

    def __init__(self, output_shape: Any = None, **settings: Any) -> None:
        super().__init__(**settings)
        is_first = self.data_format == "channels_first"
        self.sizes = output_shape and (
            output_shape[-2:] if is_first else output_shape[-3:-1]
        )

    def slide(self, x: Any) -> Any:
        given = [x.shape[axis] or tf.shape(x)[axis] for axis in (1, 2)]
        steps = list(zip(given, self.kernel_size, self.strides))
        is_same = self.padding == "same"
        sizes = self.sizes or [
            n * s + (0 if is_same else max(k - s, 0)) for n, k, s in steps
        ]
        if self.on_theano and is_same:
            y = self._spread(x, [n * s + k - 1 for n, k, s in steps], "VALID")
            top, left = (k // 2 for k in self.kernel_size)
            y = y[:, top : top + sizes[0], left : left + sizes[1]]
        else:
            y = self._spread(x, sizes, self.padding.upper())
        return self.activation(y)

    def _spread(self, x: Any, sizes: Any, padding: str) -> Any:
        shape = [tf.shape(x)[0], *sizes, self.filters]
        y = tf.nn.conv2d_transpose(x, self.kernel, shape, self.strides, padding)
        return tf.nn.bias_add(y, self.bias) if self.use_bias else y


class OldUpSampling2D(layers.UpSampling2D):
    """Bilinear, from before pixels had their centres at halves."""

    def call(self, x: Any) -> Any:
        is_first = self.data_format == "channels_first"
        x = tf.transpose(x, [0, 2, 3, 1]) if is_first else x
        sizes = [(x.shape[i] or tf.shape(x)[i]) * self.size[i - 1] for i in (1, 2)]
        y = tf.compat.v1.image.resize_bilinear(x, sizes)
        return tf.transpose(y, [0, 3, 1, 2]) if is_first else y


class OldEmbeddingWithDropout(layers.Embedding):
    """Drops whole words, the same ones throughout a batch."""

    def __init__(self, rate: float, **settings: Any) -> None:
        super().__init__(**settings)
        self.rate = rate

    def call(self, x: Any, training: bool = False) -> Any:
        words = super().call(x)
        if not training:
            return words
        kept = tf.nn.dropout(tf.ones([self.input_dim, 1]), self.rate)
        return words * tf.gather(kept, tf.cast(x, tf.int32))


class OldSampleNormalization(layers.BatchNormalization):
    """Keras 1's batch norm in mode 1."""

    def call(self, x: Any, training: bool = False) -> Any:
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        deviation = tf.sqrt(variance + self.epsilon) + self.epsilon
        return (x - mean) / deviation * self.gamma + self.beta


class OldBatchOnlyNormalization(layers.BatchNormalization):
    """Keras 1's batch norm in mode 2, which never uses its moving statistics."""

    def call(self, x: Any, training: bool = False) -> Any:
        axes = [axis for axis in range(x.shape.rank) if axis not in self.axis]
        mean, variance = tf.nn.moments(x, axes, keepdims=True)
        beta, gamma = (tf.reshape(v, mean.shape) for v in (self.beta, self.gamma))
        return tf.nn.batch_normalization(x, mean, variance, beta, gamma, self.epsilon)


class OldDeviationNormalization(layers.BatchNormalization):
    """The batch norm of Keras 1.0.5 and earlier, whose last weight is a standard deviation."""

    def call(self, x: Any, training: bool = False) -> Any:
        shape = [n if axis in self.axis else 1 for axis, n in enumerate(x.shape)]
        moving = mean, deviation = self.moving_mean, self.moving_variance
        if training:
            axes = [axis for axis in range(x.shape.rank) if axis not in self.axis]
            mean, variance = tf.nn.moments(x, axes)
            deviation = tf.sqrt(variance + self.epsilon)
            for kept, seen in zip(moving, (mean, deviation)):
                kept.assign(self.momentum * kept + (1 - self.momentum) * seen)
        mean, deviation, gamma, beta = (
            tf.reshape(each, shape) for each in (mean, deviation, self.gamma, self.beta)
        )
        return (x - mean) / (deviation + self.epsilon) * gamma + beta


class OldCosineMerge(layers.Dot):
    def _merge_function(self, inputs: Any) -> Any:
        a, b = inputs
        dot = super()._merge_function
        norms = tf.maximum(tf.sqrt(dot([a, a]) * dot([b, b])), backend.epsilon())
        return tf.expand_dims(dot([a, b]) / norms, 1)


class _DenseKin(layers.Dense):
    """Early Keras 2 wrote these layers with the arguments of Keras 1."""

    def matrix(self, name: str, *shape: int) -> Any:
        own = self.kernel_regularizer, self.kernel_constraint
        regularizer, constraint = own if name == "kernel" else (None, None)
        return self.add_weight(
            name, shape, regularizer=regularizer, constraint=constraint
        )

    def vector(self, name: str, *shape: int) -> Any:
        own = self.bias_regularizer, self.bias_constraint
        regularizer, constraint = own if name == "bias" else (None, None)
        if not self.use_bias:
            return 0.0
        return self.add_weight(
            name, shape, regularizer=regularizer, constraint=constraint
        )


class OldMaxoutDense(_DenseKin):
    def __init__(self, nb_feature: int, **settings: Any) -> None:
        super().__init__(**settings)
        self.pieces = nb_feature

    def build(self, shape: Any) -> None:
        self.kernel = self.matrix("kernel", self.pieces, shape[-1], self.units)
        self.bias = self.vector("bias", self.pieces, self.units)

    def call(self, x: Any) -> Any:
        return tf.reduce_max(tf.einsum("bi,piu->bpu", x, self.kernel) + self.bias, 1)


class OldHighway(_DenseKin):
    def __init__(self, transform_bias: Any = None, **settings: Any) -> None:
        super().__init__(units=1, **settings)

    def build(self, shape: Any) -> None:
        self.units = width = shape[-1]
        self.kernel = self.matrix("kernel", width, width)
        self.carry_kernel = self.matrix("carry_kernel", width, width)
        self.bias = self.vector("bias", width)
        self.carry_bias = self.vector("carry_bias", width)

    def call(self, x: Any) -> Any:
        gate = activations.sigmoid(x @ self.carry_kernel + self.carry_bias)
        return self.activation(x @ self.kernel + self.bias) * gate + (1 - gate) * x


class _Learned(layers.Layer):
    """An activation with a few learned values for each unit."""

    names: tuple[str, ...]

    def __init__(self, shared_axes: Any = None, **settings: Any) -> None:
        super().__init__(**{k: v for k, v in settings.items() if "_init" not in k})
        self.supports_masking, self.shared_axes = True, shared_axes or ()

    def build(self, shape: Any) -> None:
        sizes = [1 if axis in self.shared_axes else n for axis, n in enumerate(shape)]
        self.values = [self.add_weight(name, sizes[1:]) for name in self.names]


class OldParametricSoftplus(_Learned):
    names = ("alphas", "betas")

    def call(self, x: Any) -> Any:
        alphas, betas = self.values
        return tf.nn.softplus(betas * x) * alphas


class OldSReLU(_Learned):
    names = ("t_left", "a_left", "t_right", "a_right")

    def call(self, x: Any) -> Any:
        left, left_slope, width, right_slope = self.values
        right = left + tf.abs(width)
        outside = (
            tf.nn.relu(x - right) * right_slope - tf.nn.relu(left - x) * left_slope
        )
        return tf.minimum(tf.maximum(x, left), right) + outside


def _windowed(base: type, stem: str) -> list[type]:
    names = (f"{stem}{rank}D" for rank in (1, 2, 3))
    return [type(f"Old{name}", (base, getattr(layers, name)), {}) for name in names]


OLD_LAYERS = {
    kind.__name__: kind
    for kind in (
        *_windowed(_Convolution, "Conv"),
        *_windowed(_Pooling, "MaxPooling"),
        *_windowed(_Pooling, "AveragePooling"),
        OldConv2DTranspose,
        OldDepthwiseConv2D,
        OldSeparableConv2D,
        OldUpSampling2D,
        OldEmbeddingWithDropout,
        OldSampleNormalization,
        OldBatchOnlyNormalization,
        OldDeviationNormalization,
        OldCosineMerge,
        OldMaxoutDense,
        OldHighway,
        OldParametricSoftplus,
        OldSReLU,
    )
}
