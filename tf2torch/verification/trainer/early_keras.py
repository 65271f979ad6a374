"""The losses of Keras before 2.3, where tf-keras computes others under their names."""

from __future__ import annotations

from typing import Any

from tf2torch.sources.model import TfModel

EPSILON = 1e-7


def is_early(model: TfModel) -> bool:
    """Standalone Keras before 2.3. TensorFlow's own copy called itself "2.2.4-tf"."""
    return () < model.keras_version < (2, 3) and not model.written_by.endswith("-tf")


def early_losses(losses: Any) -> Any:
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

    forms = {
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
