"""Each optimiser of each Keras, and the options that they share."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from resuming import port
from test_compiled_keras import compare, dense_network, tokens
from test_keras_steps import MEMORY, SAVED, cases, compiled, stack

import tf2torch

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
NEW, LEGACY = (keras, keras.optimizers), (tf_keras, tf_keras.optimizers.legacy)
TF_KERAS = tf_keras, tf_keras.optimizers
FTRL = {"l1_regularization_strength": 0.01, "l2_regularization_strength": 0.1}
FTRL |= {"l2_shrinkage_regularization_strength": 0.1, "beta": 0.2}


def convolutional(package):
    layers = package.layers
    parts = layers.Conv1D(4, 2, activation="tanh"), layers.Flatten(), layers.Dense(3)
    return stack(package, *parts, shape=(4, 2))


@pytest.mark.parametrize(
    ("package", "module", "name", "options"),
    cases(
        (*NEW, "Lion", {"weight_decay": 0.3}),
        *(
            (*each, name, options)
            for each in (NEW, TF_KERAS, LEGACY)
            for name, options in (
                ("Adam", {"amsgrad": True, "beta_2": 0.5}),
                ("Adamax", {"epsilon": 0.01}),
                ("Nadam", {"epsilon": 0.01}),
                ("Ftrl", FTRL),
            )
        ),
        *((*each, "Adafactor", {}) for each in (NEW, TF_KERAS)),
        *(
            (*each, "SGD", {"weight_decay": 0.5, "momentum": 0.5})
            for each in (NEW, TF_KERAS)
        ),
        *(
            (
                *each,
                "Adam",
                {"use_ema": True, "ema_momentum": 0.7, "ema_overwrite_frequency": 2},
            )
            for each in (NEW, TF_KERAS)
        ),
        (*TF_KERAS, "Lion", {}),
        (*LEGACY, "SGD", {"clipnorm": 0.05, "clipvalue": 0.03}),
        (*NEW, "Lamb", {"weight_decay": 0.1}),
        (*NEW, "Muon", {"weight_decay": 0.3, "adam_weight_decay": 0.1}),
        (*NEW, "ScheduleFreeAdamW", {"warmup_steps": 4, "weight_decay": 0.1}),
        (*NEW, "Adam", {"gradient_accumulation_steps": 3, "clipnorm": 0.1}),
        (
            *NEW,
            "RMSprop",
            {
                "gradient_accumulation_steps": 3,
                "use_ema": True,
                "ema_momentum": 0.5,
                "ema_overwrite_frequency": 2,
            },
        ),
        (*NEW, "SGD", {"loss_scale_factor": 64.0}),
    ),
)
def test_optimizer(package, module, name, options, tmp_path):
    model = compiled(convolutional(package), getattr(module, name)(0.05, **options))
    assert compare(model, tmp_path).trainer.global_step == 6


@pytest.mark.parametrize("package", cases([keras], [tf_keras]))
def test_weights_that_do_not_decay(package, tmp_path):
    optimizer = package.optimizers.AdamW(0.05, weight_decay=2.0)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    model = compiled(dense_network(package, bias_initializer="ones"), optimizer)
    assert "if p.ndim > 1]" in compare(model, tmp_path, suffix=MEMORY).source
    model.save(tmp_path / "m.keras")
    (doubt,) = port(tmp_path / "m.keras", tmp_path, force=True).conversion.differences
    assert "exclude_from_weight_decay" in doubt


@pytest.mark.slow
def test_adaptive_epsilon_is_pytorchs(tmp_path):
    optimizer = tf_keras.optimizers.Adam(0.05, epsilon=0.01, adaptive_epsilon=True)
    model = compiled(dense_network(tf_keras), optimizer)
    assert "torch.optim.AdamW(" in compare(model, tmp_path, suffix=MEMORY).source


def addons_adamw(**extra):
    """Saves as TensorFlow Addons' class does, and decays as it does: by `wd` alone."""

    class AdamW(tf_keras.optimizers.legacy.Adam):
        def _resource_apply_dense(self, grad, var, apply_state=None):
            var.assign_sub(0.1 * var * ("bias" not in var.name))
            return super()._resource_apply_dense(grad, var, apply_state)

        def get_config(self):
            own = {"weight_decay": 0.1, "exclude_from_weight_decay": ["bias"]}
            return {**super().get_config(), **own, **extra}

    return compiled(dense_network(tf_keras, bias_initializer="ones"), AdamW(0.05))


def test_the_adamw_of_tensorflow_addons(tmp_path):
    assert "decay_(self.decayed, 0.1)" in compare(addons_adamw(), tmp_path).source


@pytest.mark.slow
def test_another_class_under_a_stock_name(tmp_path):
    model = addons_adamw(total_iterations=5)
    model.save(tmp_path / "m.h5")
    with pytest.raises(tf2torch.Refusal, match=r"not Keras' own.*total_iterations"):
        port(tmp_path / "m.h5", tmp_path)
    with pytest.raises(tf2torch.Refusal, match="custom optimiser 'AdamW'"):
        port(model, tmp_path)


@pytest.mark.parametrize("package", cases([tf_keras], [keras]))
def test_a_custom_schedule_with_no_config(package, tmp_path):
    class WarmUp(package.optimizers.schedules.LearningRateSchedule):
        width = tf.constant(16.0)

        def __call__(self, step):
            step = tf.cast(step, tf.float32) + 1
            return tf.math.rsqrt(self.width) * tf.minimum(tf.math.rsqrt(step), step / 8)

    model = compiled(dense_network(package), package.optimizers.SGD(WarmUp()))
    assert "min(" in compare(model, tmp_path, suffix=MEMORY).source


@pytest.mark.parametrize(
    ("package", "suffix"),
    cases((keras, ".h5"), (tf_keras, MEMORY), (tf_keras, SAVED), (keras, MEMORY)),
)
def test_the_loss_scale_grows_and_overflows(package, suffix, tmp_path):
    wrap = (
        package.optimizers if package is keras else package.mixed_precision
    ).LossScaleOptimizer
    optimizer = wrap(
        package.optimizers.Adam(0.05), initial_scale=2.0**125, dynamic_growth_steps=1
    )
    model = compiled(dense_network(package), optimizer)
    resumed = compare(
        model, tmp_path, lambda shape, seed: np.full(shape, 9, "f"), suffix
    )
    scale = optimizer.dynamic_scale if package is keras else optimizer.loss_scale
    assert resumed.trainer.state_dict()["scaler"]["scale"] == float(scale) < 2.0**128


@pytest.mark.parametrize(
    ("package", "suffix"),
    cases((tf_keras, ".keras"), (tf_keras, MEMORY), (keras, ".keras")),
)
def test_mixed_precision_brings_its_loss_scale(package, suffix, tmp_path):
    package.mixed_precision.set_global_policy("mixed_float16")
    try:
        model = compiled(dense_network(package), "adam")
    finally:
        package.mixed_precision.set_global_policy("float32")
    assert (
        "LossScaler(32768.0"
        in compare(model, tmp_path, suffix=suffix, rtol=5e-3).source
    )


@pytest.mark.parametrize(
    ("package", "module", "name", "options"),
    cases(
        (*NEW, "Adam", {"clipnorm": 0.05, "amsgrad": True}),
        (*NEW, "Adam", {"global_clipnorm": 0.05}),
        (*NEW, "Adam", {"clipvalue": 0.01}),
        (*NEW, "SGD", {"clipnorm": 0.05}),
        *(
            (*NEW, name, {})
            for name in ("Nadam", "Lamb", "Lion", "Muon", "AdamW", "Adamax", "Adadelta")
        ),
        (*TF_KERAS, "Adam", {"clipvalue": 0.01}),
        (*TF_KERAS, "Adadelta", {"clipnorm": 0.05}),
        (*LEGACY, "SGD", {"momentum": 0.5, "clipnorm": 0.05}),
        (*LEGACY, "RMSprop", {"momentum": 0.5}),
        *((*LEGACY, name, {}) for name in ("Adadelta", "Adamax", "Ftrl", "Nadam")),
    ),
)
def test_an_embedding_with_repeated_tokens(package, module, name, options, tmp_path):
    layers = package.layers
    parts = layers.Embedding(20, 2), layers.Flatten(), layers.Dense(3)
    model = stack(package, *parts, shape=(4,), dtype="int32")
    compiled(model, getattr(module, name)(0.05, **options))
    assert not compare(
        model, tmp_path, suffix=MEMORY, source=tokens
    ).conversion.differences
