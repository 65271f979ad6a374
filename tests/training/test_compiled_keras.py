"""A compiled Keras model goes on as `train_on_batch` does."""

import re

import keras
import numpy as np
import pytest
import tf_keras
import torch
from harness import normal, to_torch
from resuming import port

import tf2torch

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")


def dense_network(package, activation=None, units=3, **options):
    package.utils.set_random_seed(0)
    layers = package.layers
    return package.Sequential(
        [
            layers.Input((5,), name="x"),
            layers.Dense(4, "tanh", name="hidden", **options),
            layers.Dense(units, activation, name="out"),
        ]
    )


def pixel_network(package, activation):
    package.utils.set_random_seed(0)
    image = package.Input((4, 5, 2), name="x")
    return package.Model(
        image, package.layers.Conv2D(3, 2, activation=activation, name="out")(image)
    )


def chances(shape, seed):
    values = np.exp(normal(*shape, seed=seed))
    return values / values.sum(-1, keepdims=True)


def classes(shape, seed):
    return chances(shape, seed).argmax(-1)


def bits(shape, seed):
    return np.float32(normal(*shape, seed=seed) > 0)


def compare(
    model,
    folder,
    target=chances,
    suffix=None,
    source=lambda *shape, seed: normal(*shape, seed=seed),
    weights=(None,) * 4,
    rtol=3e-5,
    **saving,
):
    """`model` is compiled. Train it for two steps, save it, and go on in both frameworks."""

    def train(seed, weight=None):
        x = source(6, *model.inputs[0].shape[1:], seed=seed)
        ys = [target((6, *y.shape[1:]), seed) for y in model.outputs]
        model.reset_metrics()
        logs = model.train_on_batch(
            x, ys if ys[1:] else ys[0], weight, return_dict=True
        )
        return x, ys, logs["loss"]

    train(0), train(1)
    suffix = suffix or (".keras" if isinstance(model, keras.Model) else ".h5")
    path = model if suffix == "memory" else folder / f"model{suffix}"
    if path is not model:
        model.save(path, **saving)
    resumed = port(path, folder)
    ports = resumed.conversion.training_inputs
    for seed, weight in enumerate(weights, 2):
        x, ys, want = train(seed, weight)
        batch = [to_torch(array, port) for array, port in zip([x, *ys], ports)]
        batch += [] if weight is None else [torch.as_tensor(weight)]
        np.testing.assert_allclose(resumed.trainer.step(*batch), want, rtol=rtol)
    return resumed


def schedule(package):
    return package.optimizers.schedules.PiecewiseConstantDecay([2, 3], [0.3, 0.05, 0.2])


def optimizer_cases():
    for package in (keras, tf_keras):
        o = package.optimizers
        yield package, lambda o=o: o.SGD(0.1, 0.8, clipvalue=0.02)
        yield package, lambda o=o, p=package: o.SGD(schedule(p), 0.8, nesterov=True)
        yield package, lambda o=o: o.Adam(0.05, epsilon=0.01, global_clipnorm=0.1)
        yield package, lambda o=o: o.AdamW(0.05, weight_decay=0.3, epsilon=0.01)
        yield package, lambda o=o: o.RMSprop(
            0.05, momentum=0.5, epsilon=0.01, centered=True
        )
        yield package, lambda o=o: o.RMSprop(0.05, epsilon=0.01, centered=True)
        yield package, lambda o=o: o.Adagrad(0.1, epsilon=0.1, clipnorm=0.1)
        yield package, lambda o=o: o.Adadelta(0.8, epsilon=0.01)
    legacy = tf_keras.optimizers.legacy
    yield tf_keras, lambda: legacy.Adam(0.05, epsilon=0.01, decay=0.3)
    yield tf_keras, lambda: legacy.RMSprop(0.05, epsilon=0.01, centered=True)
    yield tf_keras, lambda: legacy.RMSprop(0.05, momentum=0.5, epsilon=0.01)
    yield tf_keras, lambda: legacy.Adagrad(0.1, epsilon=0.1)


@pytest.mark.parametrize(("package", "make"), list(optimizer_cases()))
def test_optimizer(package, make, tmp_path):
    model = dense_network(package)
    model.compile(make(), "mse", run_eagerly=True)
    assert compare(model, tmp_path).trainer.global_step == 6


@pytest.mark.parametrize(
    ("loss", "activation", "target", "printed"),
    [
        ("mae", None, chances, "F.l1_loss"),
        ("mape", None, chances, "100 *"),
        ("msle", "softplus", chances, "log1p"),
        (tf_keras.losses.Huber(0.3), None, chances, "delta=0.3"),
        ("log_cosh", None, chances, "softplus"),
        ("poisson", "softplus", chances, "poisson_nll_loss"),
        ("kl_divergence", "softmax", chances, "kl_div"),
        ("cosine_similarity", None, chances, "cosine_similarity"),
        ("hinge", None, bits, "clamp(min=0)"),
        ("squared_hinge", None, bits, "square()"),
        ("binary_crossentropy", "sigmoid", bits, "with_logits(logits"),
        ("binary_crossentropy", "hard_sigmoid", bits, "clamp"),
        ("categorical_crossentropy", "softmax", chances, "F.cross_entropy(logits"),
        ("categorical_crossentropy", "softplus", chances, "clamp"),
        (tf_keras.losses.CategoricalCrossentropy(True, 0.2), None, chances, "* 0.8"),
        (
            "sparse_categorical_crossentropy",
            "softmax",
            classes,
            "F.cross_entropy(logits",
        ),
        ("sparse_categorical_crossentropy", "hard_sigmoid", classes, "clamp"),
    ],
)
def test_loss(loss, activation, target, printed, tmp_path):
    model = pixel_network(tf_keras, activation)
    model.compile(
        tf_keras.optimizers.SGD(0.001 if loss == "mape" else 0.3),
        loss,
        run_eagerly=True,
    )
    assert printed in re.sub(
        r"\(\s+", "(", compare(model, tmp_path, target).loss_source
    )


@pytest.mark.parametrize(
    ("package", "suffix"),
    [(keras, ".keras"), (keras, ".h5"), (tf_keras, ".keras"), (tf_keras, "")],
)
def test_each_format_with_regularisers(package, suffix, tmp_path):
    model = dense_network(
        package,
        "softmax",
        kernel_regularizer=package.regularizers.L1L2(0.01, 0.02),
        bias_regularizer=package.regularizers.L2(0.02),
    )
    model.compile(package.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    source = compare(model, tmp_path, classes, suffix or "_saved").loss_source
    assert "abs()" in source
    assert "for p in self.regularised" in source


def test_the_logits_are_verified_in_both_modes(tmp_path):
    layers = keras.layers
    model = keras.Sequential(
        [layers.Input((5,)), layers.BatchNormalization(), layers.Dense(3, "softmax")]
    )
    model.compile("adam", "categorical_crossentropy")
    model.save(tmp_path / "model.keras")
    conversion = port(tmp_path / "model.keras", tmp_path).conversion
    assert conversion.outputs[1].name == "logits"
    assert (
        tf2torch.verify(
            tmp_path / "model.keras", tmp_path / "net.py", train=True
        ).status
        == "verified"
    )


@pytest.mark.parametrize("package", [keras, tf_keras])
def test_several_outputs_with_loss_weights(package, tmp_path):
    x = package.Input((5,), name="x")
    heads = [package.layers.Dense(2, name=name)(x) for name in ("size", "angle")]
    model = package.Model(x, heads)
    model.compile("sgd", ["mse", "mae"], loss_weights=[0.3, 2.0], run_eagerly=True)
    suffix = "memory" if package is keras else ".h5"
    ports = compare(model, tmp_path, suffix=suffix).conversion.training_inputs
    assert [each.name for each in ports] == ["x", "size_target", "angle_target"]


def tokens(*shape, seed):
    return np.random.default_rng(seed).integers(0, 20, shape, "int32")


@pytest.mark.parametrize("package", [keras, tf_keras])
@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop", "Adagrad"])
def test_an_embedding(package, name, tmp_path):
    package.utils.set_random_seed(0)
    layers = package.layers
    model = package.Sequential(
        [
            layers.Input((3,), dtype="int32"),
            layers.Embedding(20, 4),
            layers.Flatten(),
            layers.Dense(3),
        ]
    )
    options = {"momentum": 0.5} if name in ("SGD", "RMSprop") else {}
    model.compile(
        getattr(package.optimizers, name)(0.05, **options), "mse", run_eagerly=True
    )
    assert not compare(model, tmp_path, source=tokens).conversion.differences


@pytest.mark.parametrize(
    ("optimizer", "loss", "options", "message"),
    [
        ("sgd", keras.losses.MeanSquaredError(reduction=None), {}, "not reduced"),
        ("sgd", {"other": "mse"}, {}, "losses for \\['other'\\]"),
        (lambda: keras.optimizers.SGD(lambda: 0.1), "mse", {}, "schedule"),
    ],
)
def test_refusals(optimizer, loss, options, message, tmp_path):
    model = dense_network(keras, **options)
    model.compile(optimizer() if callable(optimizer) else optimizer, loss)
    with pytest.raises(tf2torch.Refusal, match=message):
        port(model, tmp_path)


def test_a_saved_model_does_not_show_a_custom_layers_constraints(tmp_path):
    class Doubling(tf_keras.layers.Layer):
        def call(self, x):
            return 2 * x

    model = tf_keras.Sequential(
        [tf_keras.Input((5,)), dense_network(tf_keras), Doubling()]
    )
    model.compile("sgd", "mse")
    (difference,) = compare(model, tmp_path, suffix="_saved").conversion.differences
    assert "Doubling" in difference
