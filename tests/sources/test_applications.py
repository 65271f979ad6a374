"""Full-size networks from keras.applications, with random weights and statistics."""

import time

import keras
import numpy as np
import pytest
from harness import assert_close, convert
from torch import nn

pytestmark = pytest.mark.slow
NAMES = [
    "ResNet50",
    "MobileNetV3Small",
    "EfficientNetB0",
    "DenseNet121",
    "InceptionV3",
    "Xception",
    "ConvNeXtTiny",
]


def randomise(network, images):
    """Give every weight a value of its own, then statistics that fit the images.

    With its initial statistics, a deep network's logits hardly depend on its input.
    """
    random = np.random.default_rng(0)
    for weight in network.trainable_weights:
        if len(weight.shape) == 1:
            is_scale = bool(np.any(weight.numpy()))
            weight.assign(random.uniform(-0.2, 0.2, weight.shape) + 0.8 * is_scale)
        elif len(weight.shape) == 4:
            fan_in = np.prod(weight.shape[: 2 if weight.shape[3] == 1 else 3])
            weight.assign(random.normal(0, fan_in**-0.5, weight.shape))
    norms = [
        x for x in network.layers if isinstance(x, keras.layers.BatchNormalization)
    ]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.momentum = 0.0
    network(images, training=True)
    for norm, momentum in zip(norms, momenta):
        norm.momentum = momentum
    return norms


@pytest.mark.parametrize("name", NAMES)
def test_application(tmp_path, name):
    keras.utils.set_random_seed(0)
    network = getattr(keras.applications, name)(
        weights=None, classifier_activation=None
    )
    random = np.random.default_rng(1)
    brightness = random.uniform(50, 255, (2, 1, 1, 3))
    size = network.input_shape[1] or 224
    images = np.float32(random.random((2, size, size, 3)) * brightness)
    norms = randomise(network, images)
    want = network(images).numpy()
    dependence = np.abs(want[0] - want[1]).max() / np.abs(want).max()
    assert dependence > 0.05
    network.save(tmp_path / "model.keras")

    start = time.process_time()
    converted = convert(tmp_path / "model.keras", tmp_path)
    seconds = time.process_time() - start
    (got,) = converted(images)
    error, lines = np.abs(got - want).max() / np.abs(
        want
    ).max(), converted.source.count("\n")
    print(
        f"\n{name}: {converted.trainable:,} trainable, error {error:.0e}, {lines} lines, {seconds:.0f} s"
    )
    assert_close(got, want, 1e-4)
    assert len(converted.layers(nn.BatchNorm2d)) == len(norms)
    assert converted.trainable == sum(
        np.prod(w.shape) for w in network.trainable_weights
    )
