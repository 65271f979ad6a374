"""What reaches a Keras model's loss besides its outputs, and what follows each update."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from harness import normal
from resuming import port
from test_compiled_keras import bits, chances, classes, compare, dense_network, tokens

import tf2torch

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
slow = pytest.mark.slow
MEMORY, SAVED = "memory", "_saved"


def cases(*rows):
    """Only the first runs by default."""
    return [pytest.param(*row, marks=[slow] * (i > 0)) for i, row in enumerate(rows)]


def compiled(model, optimizer="sgd", loss="mse", **options):
    model.compile(optimizer, loss, run_eagerly=True, **options)
    return model


def stack(package, *layers, shape=(5,), dtype="float32"):
    package.utils.set_random_seed(0)
    return package.Sequential([package.Input(shape, dtype=dtype), *layers])


@pytest.mark.parametrize(
    ("package", "suffix"), cases((tf_keras, MEMORY), (keras, MEMORY), (keras, ".keras"))
)
def test_a_rate_that_was_lowered_after_compile(package, suffix, tmp_path):
    model = compiled(dense_network(package), "adam")
    model.optimizer.learning_rate.assign(0.25)
    assert "lr=0.25" in compare(model, tmp_path, suffix=suffix).source


@pytest.mark.parametrize(
    ("package", "suffix"), cases((keras, MEMORY), (tf_keras, MEMORY), (tf_keras, SAVED))
)
def test_penalties_in_a_custom_layer(package, suffix, tmp_path):
    class Block(package.layers.Layer):
        def build(self, shape):
            self.dense = package.layers.Dense(4, kernel_regularizer="l2")
            self.dense.build(shape)
            self.gain = self.add_weight(
                name="gain", shape=(4,), regularizer=lambda w: 0.1 * tf.reduce_sum(w**4)
            )

        def call(self, x, training=None):
            y = self.dense(x) + self.gain
            if training:
                self.add_loss(tf.reduce_mean(tf.abs(y)))
            return y

    resumed = compare(compiled(stack(package, Block())), tmp_path, suffix=suffix)
    assert [port.name for port in resumed.conversion.outputs][1:] == ["layer_loss"]
    assert "0.01 * " in resumed.loss_source


@pytest.mark.parametrize(
    ("package", "suffix"),
    cases((keras, ".keras"), (tf_keras, ".h5"), (tf_keras, SAVED)),
)
def test_activity_regularisers_and_constraints(package, suffix, tmp_path):
    layers, limits = package.layers, package.constraints
    model = stack(
        package,
        layers.Conv1D(
            4, 2, kernel_constraint=limits.MaxNorm(0.4), bias_constraint="non_neg"
        ),
        layers.Conv1D(3, 2, kernel_constraint=limits.UnitNorm([0, 1])),
        layers.Flatten(),
        layers.Dense(
            3,
            activity_regularizer=package.regularizers.L1(0.1),
            kernel_constraint=limits.MinMaxNorm(0.2, 0.5, rate=0.7),
        ),
        shape=(5, 2),
    )
    source = compare(compiled(model), tmp_path, suffix=suffix).source
    assert "dim=(2,), low=0.0, high=0.4" in source
    assert "dim=(1, 2), low=1.0" in source


@slow
def test_custom_constraints_and_a_recurrent_layers(tmp_path):
    layers = keras.layers
    model = stack(
        keras,
        layers.GRU(3, recurrent_constraint=keras.constraints.MaxNorm(0.5), unroll=True),
        layers.Dense(3, kernel_constraint=lambda w: w - tf.reduce_mean(w, 0)),
        layers.Dense(3, kernel_constraint=lambda w: tf.clip_by_value(w, -0.3, 0.3)),
        shape=(2, 2),
    )
    assert (
        "clamp(-0.3, 0.3)" in compare(compiled(model), tmp_path, suffix=MEMORY).source
    )


@slow
def test_weights_in_a_branch_that_is_not_taken_keep_moving(tmp_path):
    class Sometimes(tf_keras.layers.Layer):
        def build(self, shape):
            self.shift = self.add_weight("shift", (5,))

        def call(self, x):
            return tf.cond(x[0, 0] > 0, lambda: x + self.shift, lambda: x)

    def alternating(*shape, seed):
        return np.abs(normal(*shape, seed=seed)) * (-1) ** seed

    model = stack(tf_keras, Sometimes(), tf_keras.layers.Dense(3))
    model.compile(tf_keras.optimizers.legacy.Adam(0.1), "mse")
    assert (
        "fill_gradients"
        in compare(model, tmp_path, suffix=MEMORY, source=alternating).source
    )


def padded(*shape, seed):
    return tokens(*shape, seed=seed) * (
        np.arange(shape[1]) <= np.arange(6)[:, None] % 3
    )


@pytest.mark.parametrize(
    ("package", "suffix", "reduction"),
    cases(
        (tf_keras, ".h5", "auto"),
        (tf_keras, SAVED, "auto"),
        (tf_keras, MEMORY, "sum"),
        (keras, ".keras", "sum_over_batch_size"),
        (keras, ".keras", "mean_with_sample_weight"),
    ),
)
def test_masks_and_sample_weights(package, suffix, reduction, tmp_path):
    layers = package.layers
    parts = layers.Embedding(20, 4, mask_zero=True), layers.Dense(3, "softmax")
    loss = package.losses.SparseCategoricalCrossentropy(reduction=reduction)
    model = compiled(stack(package, *parts, shape=(4,), dtype="int32"), loss=loss)
    weights = [None, np.abs(normal(6, 4)), None, None]
    if package is tf_keras:  # which also takes one weight for a whole sequence
        weights[2] = np.abs(normal(6))
    resumed = compare(model, tmp_path, classes, suffix, padded, weights)
    assert "sample_weight: Tensor | None = None" in resumed.loss_source
    assert len(resumed.conversion.training_inputs) == 2


def column(shape, seed):
    return classes(shape, seed)[..., None]


@pytest.mark.parametrize(
    ("loss", "layers", "target"),
    cases(
        ("sparse_categorical_crossentropy", [(3, "softmax")], column),
        ("mse", [(1, None), None], lambda shape, seed: normal(6, 1, seed=seed)),
        ("binary_crossentropy", [(1, "sigmoid")], lambda shape, seed: bits((6,), seed)),
        ("binary_crossentropy", [(3, "softmax")], bits),
        (keras.losses.CategoricalCrossentropy(True), [(3, "softmax")], chances),
        (keras.losses.SparseCategoricalCrossentropy(True, 1), [(3, None)], classes),
        (keras.losses.BinaryFocalCrossentropy(True), [(3, "sigmoid")], bits),
        (keras.losses.MeanSquaredError(reduction="sum"), [(3, None)], chances),
        ("dice", [(3, "sigmoid")], bits),
        ("categorical_hinge", [(3, None)], chances),
    ),
)
def test_labels_and_losses(loss, layers, target, tmp_path):
    parts = [keras.layers.Dense(*x) if x else keras.layers.Reshape(()) for x in layers]
    compare(compiled(stack(keras, *parts), loss=loss), tmp_path, target)


def huber_loss(label, value):
    error = tf.abs(label - value)
    return tf.reduce_sum(
        tf.where(error < 0.1, error * error / 2, 0.1 * (error - 0.05)), -1
    )


@pytest.mark.parametrize("package", cases([keras], [tf_keras]))
def test_a_custom_loss_is_traced_or_asked_for_whatever_its_name(package, tmp_path):
    model = compiled(dense_network(package), loss=huber_loss)
    model.save(tmp_path / "custom.keras")
    with pytest.raises(tf2torch.Refusal, match=r"custom loss 'huber_loss'.*--code"):
        port(tmp_path / "custom.keras", tmp_path)
    with package.saving.custom_object_scope({"huber_loss": huber_loss}):
        assert "torch.where" in compare(model, tmp_path, suffix=".keras").loss_source


@slow
def test_a_custom_class_under_a_stock_name_in_an_hdf5_file(tmp_path):
    class Huber(tf_keras.losses.Loss):
        call = staticmethod(huber_loss)

    compiled(dense_network(tf_keras), loss=Huber()).save(tmp_path / "m.h5")
    with pytest.raises(tf2torch.Refusal, match="custom loss 'Huber'"):
        port(tmp_path / "m.h5", tmp_path)


@slow
def test_a_model_whose_only_loss_is_its_own(tmp_path):
    x = tf_keras.Input((5,))
    y = tf_keras.layers.Dense(5)(x)
    model = tf_keras.Model(x, y)
    model.add_loss(tf.reduce_mean(tf.square(x - y)))
    compiled(model, loss=None)
    resumed = port(model, tmp_path)
    (given,) = resumed.conversion.training_inputs
    for batch in normal(3, 6, 5):
        want = model.train_on_batch(batch)
        assert resumed.step({given.tensor: batch}) == pytest.approx(want, rel=1e-5)


@slow
def test_a_subclass_that_returns_a_dict_is_verified(tmp_path):
    class Heads(tf_keras.Model):
        def __init__(self):
            super().__init__()
            self.hidden = tf_keras.layers.Dense(4, activity_regularizer="l1")

        def call(self, x):
            h = self.hidden(x)
            return {"z": tf.tanh(h), "h": h}

    model = compiled(Heads(), loss={"z": "mse", "h": "mae"})
    model(normal(3, 5))
    result = tf2torch.convert(model, tmp_path / "net.py", training=True).verification
    assert result.status == "verified"
    assert "trainer" in result.checks


def two_heads(package, pack):
    package.utils.set_random_seed(0)
    x = package.Input((5,), name="x")
    heads = [package.layers.Dense(2, name=name)(x) for name in ("price", "age")]
    return package.Model(x, pack(heads))


@pytest.mark.parametrize("keys", cases([("price", "age")], [("age", "price")]))
def test_losses_follow_their_outputs_under_an_own_signature(keys, tmp_path):
    model = compiled(two_heads(tf_keras, list), loss=["mse", "mae"])
    serve = tf.function(lambda x: dict(zip(keys, model(x))))
    model.save(
        tmp_path / "m", signatures=serve.get_concrete_function(model.input.type_spec)
    )
    source = port(tmp_path / "m", tmp_path).loss_source
    assert f"F.mse_loss({keys[0]}," in "".join(source.split())
    assert f"F.l1_loss({keys[1]}," in "".join(source.split())


@slow
def test_a_dict_of_losses_goes_by_the_models_own_keys(tmp_path):
    model = two_heads(keras, lambda heads: dict(zip(("age", "price"), heads)))
    compiled(model, loss={"age": "mse", "price": "mae"})
    assert "F.mse_loss(price," in "".join(port(model, tmp_path).loss_source.split())


@slow
@pytest.mark.parametrize(
    ("layers", "after", "message"),
    [([], tf.tanh, "does not return as it is"), ([0.5], tf.identity, "RandomUniform")],
)
def test_a_signature_that_is_not_the_trained_model(layers, after, message, tmp_path):
    dropouts = map(tf_keras.layers.Dropout, layers)
    model = compiled(stack(tf_keras, *dropouts, tf_keras.layers.Dense(2)))
    serve = tf.function(lambda x: after(model(x)))
    model.save(
        tmp_path / "m", signatures=serve.get_concrete_function(model.input.type_spec)
    )
    with pytest.raises(tf2torch.Refusal, match=message):
        port(tmp_path / "m", tmp_path)


@pytest.mark.parametrize(
    ("kind", "traces"),
    cases(
        (tf_keras.optimizers.legacy.Adam, False),
        (tf_keras.optimizers.legacy.Adam, True),
        (tf_keras.optimizers.Adam, False),
        (tf_keras.optimizers.Adam, True),
    ),
)
def test_slots_follow_their_variables_in_a_saved_model(kind, traces, tmp_path):
    def dense():
        return tf_keras.layers.Dense(5, "tanh", kernel_regularizer="l2")

    model = compiled(
        stack(tf_keras, tf_keras.Sequential([dense()]), dense()), kind(0.05)
    )
    serve = (
        None
        if traces
        else tf.function(model).get_concrete_function(model.input.type_spec)
    )
    compare(model, tmp_path, suffix=SAVED, save_traces=traces, signatures=serve)


def test_a_custom_loss_that_fits_only_class_indices(tmp_path):
    def padded_entropy(label, logits):
        each = tf_keras.losses.sparse_categorical_crossentropy(label, logits, True)
        return each * tf.cast(label != 0, each.dtype)

    network = stack(tf_keras, tf_keras.layers.Dense(3), shape=(4, 2))
    model = compiled(network, loss=padded_entropy)
    conversion = tf2torch.convert(model, tmp_path / "net.py", training=True)
    assert "trainer" in conversion.verification.checks
    assert conversion.training_inputs[-1].shape == ["N", 4]
