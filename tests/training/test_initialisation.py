"""A fresh module has the distributions that TensorFlow's initialisers give."""

from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from harness import convert, import_file, tf1

from tf2torch.ir.weights import Weight
from tf2torch.sources.keras.compiled import Origin, Spec
from tf2torch.training.read.keras_initialisers import Initialiser, keras_initialiser
from tf2torch.training.write.resetting import initialisation

QUANTILES = [0, 0.05, 0.25, 0.5, 0.75, 0.95, 1]


def assert_same_distribution(got, want, key):
    if np.unique(want).size < 3:
        return np.testing.assert_allclose(got, want, rtol=1e-6, err_msg=key)
    # Each bound is about four standard errors of the gap between two samples.
    assert abs(got.std() / want.std() - 1) < 4 / np.sqrt(want.size), key
    # The extremes of a normal vary, but still tell it from a truncated one.
    spread = want.std() * (
        np.array([0.9, 0, 0, 0, 0, 0, 0.9]) + 12 / np.sqrt(want.size)
    )
    gaps = np.abs(np.quantile(got, QUANTILES) - np.quantile(want, QUANTILES))
    assert (gaps < spread).all(), f"{key}: {gaps / want.std()}"


def check(source, folder, **options):
    """`source` holds TensorFlow's initial values. Gives the method's source and the model."""
    converted = convert(source, folder, **options)
    torch.manual_seed(0)
    fresh = import_file(folder / "net.py").Net()
    for key, want in converted.model.state_dict().items():
        assert_same_distribution(fresh.state_dict()[key].numpy(), want.numpy(), key)
    assert not any("initialiser" in note for note in converted.conversion.notes)
    return converted.source.partition("def reset_parameters")[2], fresh


def fresh_checkpoint(build, folder):
    with tf.Graph().as_default(), tf1.Session() as session:
        tf1.set_random_seed(0)
        tf.identity(build(), name="y")
        session.run(tf1.global_variables_initializer())
        return tf1.train.Saver().save(session, str(folder / "model.ckpt"))


def every_layout(initializer):
    def kernel(name, *shape):
        return tf1.get_variable(f"{name}/kernel", shape, initializer=initializer)

    x = tf1.placeholder(tf.float32, [2, 4, 4, 24])
    x = tf.nn.conv2d(x, kernel("conv", 3, 3, 24, 80), 1, "SAME")
    x = tf.nn.depthwise_conv2d(x, kernel("depthwise", 3, 3, 80, 3), [1] * 4, "SAME")
    x = tf.nn.conv2d_transpose(x, kernel("up", 2, 2, 5, 240), [2, 8, 8, 5], 2)
    return tf.matmul(tf.reshape(x, [2, -1]), kernel("dense", 320, 12))


@pytest.mark.parametrize(
    ("initializer", "call"),
    [
        (None, "xavier_uniform_"),
        (tf1.glorot_normal_initializer(), "trunc_normal_"),
        (tf1.initializers.he_uniform(), "kaiming_uniform_"),
        (tf1.initializers.he_normal(), "trunc_normal_"),
        (
            tf1.variance_scaling_initializer(2, "fan_out", "untruncated_normal"),
            "fan_out",
        ),
        (tf1.truncated_normal_initializer(0.5, 0.02), ".mul_(0.02).add_(0.5)"),
        (tf1.random_normal_initializer(stddev=0.3), "normal_(p, 0, 0.3)"),
        (tf1.random_uniform_initializer(-0.1, 0.3), "uniform_(p, -0.1, 0.3)"),
        (tf1.constant_initializer(0.25), "constant_(p, 0.25)"),
    ],
)
def test_kernels_in_every_layout(initializer, call, tmp_path):
    source, _ = check(
        fresh_checkpoint(lambda: every_layout(initializer), tmp_path),
        tmp_path,
        outputs="y",
    )
    assert call in source
    assert len(source.splitlines()) <= 12


def test_a_large_module_draws_truncated_normals_the_quick_way(tmp_path):
    def build():
        kernel = tf1.Variable(tf.random.truncated_normal([1500, 1400], stddev=0.02))
        return tf1.placeholder(tf.float32, [1, 1500]) @ kernel

    source, _ = check(fresh_checkpoint(build, tmp_path), tmp_path, outputs="y")
    assert "quick_trunc_normal_(" in source


def test_orthogonal(tmp_path):
    def build():
        kernel = tf1.get_variable(
            "kernel", [3, 3, 8, 20], initializer=tf1.orthogonal_initializer(2)
        )
        return tf.nn.conv2d(
            tf1.placeholder(tf.float32, [1, 4, 4, 8]), kernel, 1, "SAME"
        )

    _, model = check(fresh_checkpoint(build, tmp_path), tmp_path, outputs="y")
    rows = next(model.parameters()).flatten(1)
    torch.testing.assert_close(rows @ rows.T, 4 * torch.eye(20), atol=1e-4, rtol=0)


def test_one_loop_serves_the_usual_layers_and_exceptions_get_a_line(tmp_path):
    def build():
        x = tf1.placeholder(tf.float32, [2, 40])
        for index, fill in enumerate([0.1, 0.1, 0.1, -2.0]):
            kernel = tf1.Variable(
                tf.random.truncated_normal([40, 40]) / 8, name=f"fc{index}/w"
            )
            x = tf.tanh(
                x @ kernel + tf1.Variable(tf.fill([40], fill), name=f"fc{index}/b")
            )
        return x

    source, _ = check(fresh_checkpoint(build, tmp_path), tmp_path, outputs="y")
    assert len(source.splitlines()) == 7
    assert source.rstrip().endswith(", -2.0)")


@pytest.mark.parametrize(
    "package", [keras, pytest.param(tf_keras, marks=pytest.mark.slow)]
)
def test_from_the_keras_config(package, tmp_path):
    package.utils.set_random_seed(0)
    layers, fill = package.layers, package.initializers.Constant(0.5)
    inner = [
        layers.Input((4, 48)),
        layers.SeparableConv1D(
            48, 9, padding="same", depthwise_initializer="he_normal"
        ),
        layers.BatchNormalization(scale=False, beta_initializer=fill),
    ]
    model = package.Sequential(
        [
            layers.Input((4,), dtype="int32"),
            layers.Embedding(50, 48),
            package.Sequential(inner),
            layers.Bidirectional(layers.LSTM(24, return_sequences=True)),
            layers.GRU(32),
            layers.Dense(
                40, kernel_initializer="lecun_uniform", bias_initializer="ones"
            ),
        ]
    )
    source, _ = check(model, tmp_path)
    assert "orthogonal_" in source


def test_a_cells_forget_bias_leaves_other_dense_layers_alone(tmp_path):
    tf_keras.utils.set_random_seed(0)
    layers = tf_keras.layers
    cell = layers.LSTM(24, recurrent_activation="hard_sigmoid")
    model = tf_keras.Sequential(
        [layers.Input((4, 48)), layers.Bidirectional(cell), layers.Dense(3)]
    )
    source, _ = check(model, tmp_path)
    assert ".view(4, -1)" in source


@pytest.mark.parametrize("package", [keras, tf_keras])
def test_attention_kernels_have_keras_fans(package, tmp_path):
    package.utils.set_random_seed(0)
    x = package.Input((3, 48))
    check(package.Model(x, package.layers.MultiHeadAttention(4, 16)(x, x)), tmp_path)


def test_an_einsum_kernel_in_a_custom_layer_and_an_identity(tmp_path):
    class Block(keras.layers.Layer):
        def build(self, shape):
            self.heads = keras.layers.EinsumDense("abc,cde->abde", (3, 4, 32))
            self.heads.build(shape)

        def call(self, x):
            return self.heads(x)

    keras.utils.set_random_seed(0)
    same = keras.layers.Dense(32, kernel_initializer=keras.initializers.Identity(0.5))
    model = keras.Sequential([keras.Input((3, 64)), Block(), same])
    assert "eye_(" in check(model, tmp_path)[0]


@pytest.mark.parametrize(
    ("version", "kind", "deviation"),
    [
        ((1, 2), "normal", 0.2),
        ((2, 1, 6), "truncated", 0.2),
        ((2, 2), "truncated", 0.2274),
    ],
)
def test_he_normal_in_each_release(version, kind, deviation):
    found = keras_initialiser(Origin(Spec("he_normal")), (50, 7), version)
    assert (found.kind, round(found.scale, 4)) == (kind, deviation)


def test_a_scale_from_tensorflows_own_shape_is_explained(tmp_path):
    def build():
        x = tf1.placeholder(tf.float32, [2, 5, 5, 30])
        kernel = tf1.get_variable("kernel", [3, 3, 30, 7])
        return tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME")

    source, _ = check(fresh_checkpoint(build, tmp_path), tmp_path, outputs="y")
    assert "glorot_uniform_(" in source and "tf_shape=(3, 3, 30, 7))" in source


@pytest.mark.parametrize(
    ("scale", "call"), [(2.6, "2 * 1.3)"), (0.013, "0.01 * 1.3)"), (1, ", 1)")]
)
def test_tf_contribs_variance_scaling(scale, call, tmp_path):
    def build():
        kernel = tf.random.truncated_normal([90, 70], stddev=(scale / 90) ** 0.5)
        return tf1.placeholder(tf.float32, [1, 90]) @ tf1.Variable(kernel)

    source, _ = check(fresh_checkpoint(build, tmp_path), tmp_path, outputs="y")
    assert "variance_scaling_(" in source and call in source


@pytest.mark.parametrize("second", [None, tf1.random_uniform_initializer(-0.3, 0.3)])
def test_a_cells_one_kernel_is_drawn_as_one(second, tmp_path):
    def build():
        x = tf1.placeholder(tf.float32, [2, 50])
        for name, size, initializer in (("lower", 20, None), ("upper", 30, second)):
            shape = x.shape[1] + size, 4 * size
            kernel = tf1.get_variable(f"{name}/kernel", shape, initializer=initializer)
            h, c = (tf1.placeholder(tf.float32, [2, size]) for _ in range(2))
            i, g, f, o = tf.split(tf.concat([x, h], 1) @ kernel, 4, 1)
            x = tf.sigmoid(o) * tf.tanh(tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g))
        return x

    source, _ = check(fresh_checkpoint(build, tmp_path), tmp_path, outputs="y")
    assert ("glorot_over_input_and_state_(self." in source) == (second is None)


def test_the_work_grows_in_step_with_the_layers():
    class Counted(str):
        looks = 0

        def __contains__(self, part):
            Counted.looks += 1
            return super().__contains__(part)

    def looks(count):
        member, stored, known = SimpleNamespace(layer=None), [], {}
        for index in range(count):
            known[f"w{index}"] = Initialiser("normal", 1 + index)
            weight = Weight("variable", (), (f"w{index}",), (2, 2), "float32", True)
            key = Counted(f"blocks.{index}.w{index}")
            stored.append(
                SimpleNamespace(
                    key=key,
                    weight=weight,
                    member=member,
                    is_parameter=True,
                    trainable=True,
                )
            )
        Counted.looks = 0
        assert len(initialisation(stored, known)[0]) == count
        return Counted.looks

    assert looks(400) <= 4.2 * looks(100)


def test_what_the_file_does_not_say_is_noted(tmp_path):
    def build():
        kernel = tf1.Variable(
            np.arange(6, dtype="float32").reshape(2, 3), name="dense/kernel"
        )
        return tf1.placeholder(tf.float32, [1, 2]) @ kernel

    converted = convert(fresh_checkpoint(build, tmp_path), outputs="y")
    assert "reset_parameters" not in converted.source
    assert any("PyTorch's defaults" in note for note in converted.conversion.notes)


def test_many_exceptions_with_one_initialiser_are_a_loop(tmp_path):
    def build():
        x = tf1.placeholder(tf.float32, [None, 40], "x")
        for index in range(12):
            own = tf1.random_normal_initializer(0, 0.3 if index % 3 else 0.05)
            x = tf.tanh(
                x @ tf1.get_variable(f"{chr(97 + index)}/w", (40, 40), initializer=own)
            )
        return x

    method, _ = check(fresh_checkpoint(build, tmp_path), tmp_path, flat=True)
    assert "for name in [" in method and method.count("nn.init.normal_") == 2
