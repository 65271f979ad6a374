"""Record runs of Keras 2.2.4. Needs Python 3.7, TensorFlow 1.15.5 and h5py<3."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import backend, layers, optimizers

HERE, random = Path(__file__).parent, np.random.RandomState(0)


def record(name, parts, optimizer, loss, x, y, weights=None):
    # Its updates race with what reads the same variables, so they are put in order here.
    gradients = optimizer.get_gradients
    optimizer.get_gradients = lambda *given: tf.tuple(
        list(map(tf.convert_to_tensor, gradients(*given)))
    )
    backend.update_add = lambda variable, increment: tf.no_op()
    model = keras.Sequential(parts)
    model.compile(optimizer, loss)

    def step(index, weights=None):
        backend.set_value(optimizer.iterations, index)
        result = model.train_on_batch(x[index], y[index], weights)
        backend.set_value(optimizer.iterations, index + 1)
        return result

    step(0), step(1)
    model.save(str(HERE / f"{name}.h5"))
    losses = [step(index, weights) for index in range(2, 6)]
    given = {} if weights is None else {"weights": weights}
    np.savez_compressed(HERE / name, x=x[2:], y=y[2:], losses=losses, **given)


np.random.seed(0)
record(
    "hinge",
    [layers.Dense(3, activity_regularizer="l2", input_shape=(4,))],
    optimizers.SGD(0.2, 0.5, decay=0.3, clipnorm=0.1),
    "hinge",
    random.randn(6, 5, 4).astype("f"),
    random.randint(2, size=(6, 5, 3)).astype("f"),
)
record(
    "masked",
    [
        layers.Embedding(3, 2, mask_zero=True, input_length=4),
        layers.Dense(3, activation="softmax"),
    ],
    optimizers.Adamax(0.1, clipnorm=0.2),
    "sparse_categorical_crossentropy",
    random.randint(3, size=(6, 5, 4)).astype("f"),
    random.randint(3, size=(6, 5, 4, 1)),
    np.float32([1, 0, 2, 0.5, 1]),
)
record(
    "cosine",
    [layers.Dense(3, input_shape=(4,))],
    optimizers.Nadam(0.1),
    "cosine_proximity",
    random.randn(6, 5, 4).astype("f"),
    random.randn(6, 5, 3).astype("f"),
)
