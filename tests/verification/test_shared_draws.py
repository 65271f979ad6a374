"""Both sides get the same random numbers, so what depends on them is compared too."""

import pytest
import tensorflow as tf
import tf_keras
from harness import tf1
from projects import dense, project

import tf2torch


def hidden(width=6):
    return dense(tf1.placeholder(tf.float32, [None, 5]), "w", width)


@pytest.mark.parametrize(
    "sample",
    [
        lambda x: x + tf.exp(x) * tf.random.normal(tf.shape(x)),
        lambda x: x * tf.random.truncated_normal(tf.shape(x), stddev=2),
        lambda x: x - tf.math.log(tf.random.uniform(tf.shape(x))),
        lambda x: x * tf.cast(tf.random.uniform(tf.shape(x), 2, 9, tf.int32), x.dtype),
        lambda x: tf.random.categorical(x, 20),
        lambda x: tf.random.shuffle(tf.transpose(x)),
    ],
)
def test_a_sampled_output_is_verified(tmp_path, sample):
    net = project(tmp_path, lambda: tf.identity(sample(hidden()), name="out"))
    assert net.verify().status == "verified"
    net.after_init("self.register_forward_hook(lambda m, x, y: y.flip(0))")
    assert net.verify().status == "differs"


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("torch.rand", "output out"),
        (
            "(lambda *a, c=[], **k: (c.append(torch.randn(*a, **k)) if len(c) % 2 == 0 else c.append(c[-1])) or c[-1])",
            "numbers are drawn",
        ),
    ],
)
def test_other_noise_is_a_fault(tmp_path, fault, reason):
    def build():
        x = hidden()
        first, second = (tf.random.normal(tf.shape(x)) for _ in range(2))
        tf.identity(x * first + second, name="out")

    net = project(tmp_path, build)
    text = net.module.read_text().replace("torch.randn(", "draw(")
    net.module.write_text(f"{text}\ndraw = {fault}\n")
    verification = net.verify()
    assert verification.status == "differs"
    assert reason in verification.reason


def test_a_keras_model_draws_the_same_numbers(tmp_path):
    layers = tf_keras.layers
    network = tf_keras.Sequential(
        [layers.Dense(3, input_shape=(4,)), layers.GaussianNoise(1)]
    )
    verification = tf2torch.convert(network, tmp_path / "net.py").verification
    assert (verification.status, verification.reference) == (
        "verified",
        "the Keras model",
    )
    assert "train" in verification.checks


@pytest.fixture(scope="module")
def two_dropouts(tmp_path_factory):
    """Linear and with layers of one width, so that no output shows where a rate lies."""

    def build():
        x = dense(tf.nn.dropout(hidden(), 0.5), "v", 6)
        tf.identity(dense(tf.nn.dropout(x, 0.125), "u", 3), name="out")

    return project(tmp_path_factory.mktemp("dropouts"), build)


@pytest.mark.parametrize(
    ("fault", "detail"),
    [
        ("a.p, b.p = b.p, a.p", "rate 0.125, where TensorFlow has 0.5"),
        (
            "b.forward = lambda x: x * nn.functional.dropout(x.new_ones(6), b.p)",
            "its mask has 6 values",
        ),
        ("b.forward = lambda x: x / (1 - b.p)", "rate 0.5, where TensorFlow has 0.125"),
    ],
)
def test_dropout_is_matched_layer_by_layer(two_dropouts, tmp_path, fault, detail):
    net = two_dropouts.copy_to(tmp_path)
    assert net.verify().status == "verified"
    net.after_init("a, b = (m for m in layers if isinstance(m, nn.Dropout))", fault)
    verification = net.verify()
    assert verification.status == "differs"
    assert any(
        detail in each.detail and not each.agrees for each in verification.of("dropout")
    )
