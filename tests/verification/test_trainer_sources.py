"""The Trainer of each kind of source is compared with TensorFlow, with no false alarm."""

import keras
import pytest
import tensorflow as tf
import tf_keras
from harness import tf1, variable

import tf2torch

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")


def verification(source, folder, **options):
    return tf2torch.convert(
        source, folder / "net.py", training=True, **options
    ).verification


def assert_verified(result):
    assert result.status == "verified", result.reason
    assert "trainer" in result.checks
    assert any(each.informative for each in result.of("change"))


def placeholders():
    sizes = {"x": 4, "label": 2}
    return [tf1.placeholder(tf.float32, [None, n], name) for name, n in sizes.items()]


def finish(x, label, rate=0.01):
    y = tf.matmul(x, variable("head", x.shape[-1], 2), name="y")
    tf1.train.AdamOptimizer(rate).minimize(tf.reduce_mean(tf.square(y - label)))


def from_a_queue():
    queue = tf1.FIFOQueue(10, [tf.float32] * 2, [(4,), (2,)])
    finish(*queue.dequeue_many(5))


def from_an_iterator():
    data = tf.data.Dataset.from_tensors((tf.zeros(4), tf.zeros(2))).batch(5)
    finish(*tf1.data.make_one_shot_iterator(data).get_next())


def fed_rates():
    x, label = placeholders()
    keep, rate = (
        tf1.placeholder(tf.float32, [], name) for name in ("keep_prob", "rate")
    )
    x = tf1.nn.dropout(tf.tanh(x @ variable("first", 4, 5)), keep_prob=keep)
    finish(tf.nn.dropout(tf.tanh(x @ variable("second", 5, 3)), 0.2), label, rate)


def noise():
    x, label = placeholders()
    mean = x @ variable("mean", 4, 3)
    finish(mean + tf.random.normal(tf.shape(mean)) * variable("spread", 3), label)


def partitioned():
    x, label = placeholders()
    halves = tf1.fixed_size_partitioner(2)
    finish(tf.tanh(x @ tf1.get_variable("kernel", (4, 3), partitioner=halves)), label)


def saved(build, folder, only_weights=False):
    with tf.Graph().as_default(), tf1.Session() as session:
        build()
        session.run(tf1.global_variables_initializer())
        saver = tf1.train.Saver(tf1.trainable_variables() if only_weights else None)
        return saver.save(session, str(folder / "model.ckpt"))


@pytest.mark.parametrize(
    "build", [from_a_queue, from_an_iterator, fed_rates, noise, partitioned]
)
def test_a_graph(build, tmp_path):
    assert_verified(verification(saved(build, tmp_path), tmp_path, outputs=["y"]))


def test_a_checkpoint_without_slots(tmp_path):
    source = saved(lambda: finish(*placeholders()), tmp_path, only_weights=True)
    assert_verified(verification(source, tmp_path, outputs=["y"]))


def two_heads(package):
    layers, x = package.layers, package.Input((3, 2), name="x")
    hidden = layers.Dropout(0.25)(layers.GaussianNoise(0.1)(layers.Flatten()(x)))
    heads = [
        layers.Dense(3, "softmax", name="kind")(hidden),
        layers.Dense(1, name="size", kernel_regularizer="l2")(hidden),
    ]
    model = package.Model(x, heads)
    losses = {"size": "mse", "kind": "sparse_categorical_crossentropy"}
    model.compile("rmsprop", losses, loss_weights={"size": 0.5, "kind": 1.0})
    return model


@pytest.mark.parametrize(
    "package, name",
    [
        (keras, None),
        pytest.param(keras, "model.keras", marks=pytest.mark.slow),
        pytest.param(tf_keras, "model.h5", marks=pytest.mark.slow),
        pytest.param(tf_keras, "saved", marks=pytest.mark.slow),
    ],
)
def test_a_keras_model_with_two_losses(package, name, tmp_path):
    source = model = two_heads(package)
    if name:
        model.save(source := str(tmp_path / name))
    assert_verified(verification(source, tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("package", [keras, tf_keras])
def test_dropout_inside_a_loop(package, tmp_path):
    layers = package.layers
    cell = layers.LSTM(3, dropout=0.25, recurrent_dropout=0.5)
    model = package.Sequential([layers.Input((4, 2)), cell, layers.Dense(2)])
    model.compile("sgd", "mse")
    assert_verified(verification(model, tmp_path))


def test_a_train_step_of_its_own_is_not_verified(tmp_path):
    class Own(tf_keras.Sequential):
        def train_step(self, data):
            return super().train_step(data)

    model = Own([tf_keras.Input((3,)), tf_keras.layers.Dense(2)])
    model.compile("sgd", "mse")
    result = verification(model, tmp_path)
    assert result.status == "not verified" and "train_step" in result.reason


@pytest.mark.slow
def test_gradients_that_are_gathered_over_many_steps(tmp_path):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    model.compile(keras.optimizers.SGD(gradient_accumulation_steps=9), "mse")
    result = verification(model, tmp_path)
    assert_verified(result)
    # Sixteen with sample weights, and sixteen without.
    assert any("32 training steps" in trial for trial in result.trials)


def test_a_made_up_size_that_the_graph_rejects_is_no_fault(tmp_path):
    def build():
        x, label = (
            tf1.placeholder(tf.float32, [None, None], n) for n in ("x", "label")
        )
        finish(tf.reshape(x, [tf.shape(x)[0], -1, 11])[:, 0], label)

    result = verification(saved(build, tmp_path), tmp_path, outputs=["y"])
    assert result.status != "differs", result.reason
