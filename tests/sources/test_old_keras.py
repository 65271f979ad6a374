"""Files that old releases of Keras wrote, against the results that those releases gave."""

import json
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from harness import assert_close, convert
from source_helpers import load, run_script
from torch import nn

from tf2torch.contracts.errors import Refusal

FIXTURES = Path(__file__).parents[1] / "fixtures" / "old_keras"
QUICK = {
    "1.2.2-theano": "images_th.h5",
    "1.2.2-tensorflow": "merged.h5",
    "1.0.8-theano": "sequences.h5",
    "2.2.4-theano": "images_last.h5",
    "2.2.4-tensorflow": "images_last.h5",
}
CASES = [
    pytest.param(
        archive.stem,
        name.removesuffix(".h5"),
        marks=[pytest.mark.slow] * (QUICK.get(archive.stem) != name),
    )
    for archive in sorted(FIXTURES.glob("*.zip"))
    for name in zipfile.ZipFile(archive).namelist()
    if name.endswith(".h5")
]
pytestmark = pytest.mark.filterwarnings("ignore")


def unpacked(folder, release, name):
    """The model's file, its inputs and its results."""
    with zipfile.ZipFile(FIXTURES / f"{release}.zip") as archive:
        archive.extractall(folder, [f"{name}.h5", f"{name}.npz"])
    arrays = np.load(folder / f"{name}.npz")
    inputs, outputs = ([arrays[k] for k in sorted(arrays) if k[0] == c] for c in "xy")
    return folder / f"{name}.h5", inputs, outputs


def assert_gives(converted, inputs, outputs):
    for got, want in zip(converted(*inputs), outputs, strict=True):
        assert_close(got, want)


def datasets(file):
    found = {}
    with h5py.File(file) as saved:
        saved.visititems(
            lambda k, v: found.update({k: v[()]} if hasattr(v, "shape") else {})
        )
    return found


@pytest.mark.parametrize("release, name", CASES)
def test_the_module_gives_what_the_old_keras_gave(tmp_path, monkeypatch, release, name):
    file, inputs, outputs = unpacked(tmp_path, release, name)
    converted = convert(file, tmp_path)
    assert_gives(converted, inputs, outputs)
    notes = " ".join(converted.conversion.notes)
    assert "was rewritten" in notes or not release.startswith("1")
    assert ("were flipped" in notes) == release.endswith("theano")
    if name.startswith("images"):
        assert len(converted.layers(nn.BatchNorm2d)) == 1
        assert len(converted.layers(nn.Conv2d)) == 3

    # Weights that go back lie where they came from.
    blank, back = shutil.copy(file, tmp_path / "blank.h5"), tmp_path / "back.h5"
    with h5py.File(blank, "r+") as saved:
        for key in (k for k in datasets(file) if "_running_" not in k):
            saved[key][...] = 0
    run_script(
        tmp_path, monkeypatch, "--to-tensorflow", tmp_path / "net.pt", blank, "-o", back
    )
    np.testing.assert_equal(datasets(back), datasets(file))


def test_an_architecture_encoded_twice_learns_its_backend_from_the_weights(tmp_path):
    file, inputs, outputs = unpacked(tmp_path, "1.2.2-theano", "images_th")
    with h5py.File(file) as whole, h5py.File(tmp_path / "w.h5", "w") as weights:
        config = {"loss": "mse", "keras_version": "1.2.2"}
        config |= json.loads(whole.attrs["model_config"])
        weights.attrs.update(whole["model_weights"].attrs)
        for name, group in whole["model_weights"].items():
            weights.copy(group, name)
    (tmp_path / "m.json").write_text(json.dumps(json.dumps(config, indent=1)))
    converted = convert(tmp_path / "m.json", checkpoint=tmp_path / "w.h5", verify=True)
    assert_gives(converted, inputs, outputs)
    assert converted.conversion.verification.status == "verified"


def test_the_weight_script_refuses_kernels_from_the_other_backend(
    tmp_path, monkeypatch, capsys
):
    theano, *_ = unpacked(tmp_path / "a", "1.2.2-theano", "images_th")
    other, *_ = unpacked(tmp_path / "b", "1.2.2-tensorflow", "images_th")
    converted = convert(theano, tmp_path)
    run_script(tmp_path, monkeypatch, theano, "-o", tmp_path / "again.pt")
    torch.testing.assert_close(
        torch.load(tmp_path / "again.pt"), dict(converted.model.state_dict())
    )
    with pytest.raises(SystemExit):
        run_script(tmp_path, monkeypatch, other, "-o", tmp_path / "other.pt")
    assert "only one is from Theano" in capsys.readouterr().err


def test_the_training_of_keras_1_is_refused(tmp_path):
    file, *_ = unpacked(tmp_path, "1.2.2-tensorflow", "joined")
    with pytest.raises(Refusal, match="without --training"):
        load(file, training=True)
