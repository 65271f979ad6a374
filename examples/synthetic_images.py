"""Noisy images of a disc and a square, with the class of each pixel."""

import numpy as np

SIZE = 32
CLASSES = 3  # background, disc and square


def make_batch(seed: int, count: int = 8) -> tuple[np.ndarray, np.ndarray]:
    """Images [N, H, W, 1] and labels [N, H, W], in TensorFlow's layout."""
    random = np.random.default_rng(seed)
    rows, columns = np.mgrid[:SIZE, :SIZE]
    labels = np.zeros((count, SIZE, SIZE), np.int32)
    for label in labels:
        (row, column), (top, left) = random.integers(6, SIZE - 6, (2, 2))
        label[np.hypot(rows - row, columns - column) < random.uniform(4, 7)] = 1
        label[
            np.maximum(abs(rows - top), abs(columns - left)) < random.uniform(3, 6)
        ] = 2
    brightness = np.array([0.0, 1.0, 0.6])[labels]
    images = brightness + random.normal(scale=0.4, size=labels.shape)
    return images[..., None].astype(np.float32), labels
