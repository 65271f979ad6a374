"""Have the installed Keras train as the release that wrote a file did."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np

from tf2torch.sources.model import TfModel

EPSILON = 1e-7


def is_early(model: TfModel) -> bool:
    return () < model.keras_version < (2, 3)


def is_standalone(model: TfModel) -> bool:
    """Keras up to 2.3 had optimisers of its own, whose settings hold no name."""
    optimizer = (model.keras_training_config or {}).get("optimizer_config") or {}
    is_old = () < model.keras_version < (2, 4)
    return is_old and "name" not in optimizer.get("config", {"name": ""})


def standalone_settings(config: dict[str, Any]) -> None:
    """Its `clipnorm` was of all gradients together."""
    if config.get("clipnorm"):
        config["global_clipnorm"] = config.pop("clipnorm")


def dense_gradients(pairs: Any) -> list[tuple[Any, Any]]:
    """Its optimisers moved every row of an embedding."""
    import tensorflow as tf

    return [(tf.convert_to_tensor(gradient), weight) for gradient, weight in pairs]


def standalone_state(optimizer: Any, saved: list[Any]) -> list[Any]:
    """Its Nadam did not save the product of its momenta, which follows from the count."""
    if type(optimizer).__name__ != "Nadam" or len(saved) != len(optimizer.weights) - 1:
        return saved
    config = optimizer.get_config()
    steps = np.arange(1, min(int(saved[0]), 10_000) + 1)  # by then it has underflowed
    momenta = config["beta_1"] * (1 - 0.5 * 0.96 ** (steps * config["decay"]))
    return [saved[0], np.float32(momenta.prod()), *saved[1:]]


@contextlib.contextmanager
def older_reductions(model: TfModel, network: Any) -> Iterator[None]:
    """What a masked loss, and an activity regulariser's, were divided by."""
    version = model.keras_version
    with contextlib.ExitStack() as patches:
        if (2, 3) <= version < (2, 10):
            target = "tf_keras.src.utils.losses_utils.apply_valid_mask"
            patches.enter_context(mock.patch(target, _masked_by_size))
        if is_standalone(model) or (3,) <= version < (3, 14):
            for layer in network._flatten_layers():
                if penalty := layer.activity_regularizer:
                    summed = functools.partial(_times_batch, penalty)
                    name = "_" * (version < (3,)) + "activity_regularizer"
                    patches.enter_context(mock.patch.dict(vars(layer), {name: summed}))
        yield


def _masked_by_size(losses: Any, sample_weight: Any, mask: Any, _: Any) -> Any:
    from tf_keras.src.utils import losses_utils

    return losses_utils.apply_mask(losses, sample_weight, mask)


def _times_batch(penalty: Any, x: Any) -> Any:
    import tensorflow as tf

    return penalty(x) * tf.cast(tf.shape(x)[0], x.dtype)


def early_losses(losses: Any) -> Any:
    """Before 2.3, cross-entropies never took logits, and hinges left labels as they were."""
    import tensorflow as tf

    return tf.nest.map_structure(_early_loss, losses)


def _early_loss(loss: Any) -> Any:
    import tensorflow as tf
    import tf_keras

    def clipped(y: Any) -> Any:
        return tf.clip_by_value(y, EPSILON, 1 - EPSILON)

    def binary(target: Any, y: Any) -> Any:
        logits = tf.math.log(clipped(y) / (1 - clipped(y)))
        return tf.nn.sigmoid_cross_entropy_with_logits(target, logits)

    def categorical(target: Any, y: Any) -> Any:
        chances = clipped(y / tf.reduce_sum(y, -1, keepdims=True))
        return -tf.reduce_sum(target * tf.math.log(chances), -1, keepdims=True)

    def sparse(target: Any, y: Any) -> Any:
        classes = tf.reshape(tf.cast(target, tf.int64), tf.shape(y)[:-1])
        logits = tf.math.log(clipped(y))
        return tf.nn.sparse_softmax_cross_entropy_with_logits(classes, logits)[
            ..., None
        ]

    forms: dict[str, Any] = {
        "binary_crossentropy": binary,
        "categorical_crossentropy": categorical,
        "sparse_categorical_crossentropy": sparse,
        "hinge": lambda target, y: tf.maximum(1 - target * y, 0),
        "squared_hinge": lambda target, y: tf.square(tf.maximum(1 - target * y, 0)),
    }
    name = getattr(loss and tf_keras.losses.get(loss), "__name__", "")
    if name not in forms:
        return loss
    return lambda target, y: tf.reduce_mean(forms[name](target, y), -1)
