"""A Trainer follows the release of Keras that wrote the file."""

import json
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tf_keras
import torch
from harness import normal
from resuming import port
from test_keras_steps import compiled, stack

RECORDED = Path(__file__).parent / "old_keras"
pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")


@pytest.mark.parametrize("name", ["hinge", "masked", "cosine"])
def test_runs_that_keras_2_2_4_recorded(name, tmp_path):
    trainer = port(RECORDED / f"{name}.h5", tmp_path).trainer
    run = {
        key: torch.as_tensor(x) for key, x in np.load(RECORDED / f"{name}.npz").items()
    }
    losses = [
        trainer.step(x, y, run.get("weights")) for x, y in zip(run["x"], run["y"])
    ]
    np.testing.assert_allclose(losses, run["losses"], rtol=2e-5)


@pytest.mark.slow
def test_masked_positions_counted_in_the_mean_before_2_10(tmp_path):
    layers = tf_keras.layers.Masking(), tf_keras.layers.Dense(1)
    model = compiled(stack(tf_keras, *layers, shape=(4, 2)))
    model.save(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "a") as file:
        file.attrs["keras_version"] = "2.9.0"
    x, y = normal(3, 4, 2) * np.float32([[1], [1], [1], [0]]), normal(3, 4, 1)
    loss = port(tmp_path / "m.h5", tmp_path).trainer.loss(*map(torch.as_tensor, (x, y)))
    assert loss.item() == pytest.approx(0.75 * model.test_on_batch(x, y), rel=1e-5)


@pytest.mark.slow
def test_activity_penalties_were_summed_over_the_batch_before_3_14(tmp_path):
    model = compiled(stack(keras, keras.layers.Dense(1, activity_regularizer="l2")))
    model.save(tmp_path / "new.keras")
    with zipfile.ZipFile(tmp_path / "new.keras") as new:
        new.extractall(tmp_path / "old")
    (tmp_path / "old/metadata.json").write_text(json.dumps({"keras_version": "3.13.0"}))
    x = normal(3, 5)
    y = model(x).numpy()
    loss = port(tmp_path / "old", tmp_path).trainer.loss(*map(torch.as_tensor, (x, y)))
    assert loss.item() == pytest.approx(0.01 * np.square(y).sum(), rel=1e-5)
