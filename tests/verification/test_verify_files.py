"""The files that `verify` is given, good and bad."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from harness import normal, tf1, variable
from projects import project, save

import tf2torch
from tf2torch import Refusal


def two_inputs(scale=0.5):
    image = tf1.placeholder(tf.float32, [None, None, None, 2], name="Images/raw")
    shift = tf1.placeholder(tf.int32, [], name="shift")
    x = tf.nn.conv2d(image, variable("w", 3, 3, 2, 4, scale=scale), 1, "SAME")
    tf.add(x, tf.cast(shift, tf.float32), name="out")


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    return project(tmp_path_factory.mktemp("pristine"), two_inputs)


@pytest.fixture
def net(pristine, tmp_path):
    return pristine.copy_to(tmp_path)


@pytest.mark.parametrize(
    "arrays",
    [
        {"raw": normal(1, 5, 7, 2), "shift": 3},
        {"Images/raw:0": np.float64(normal(1, 5, 7, 2)), "shift:0": 3.0},
        {"Images/raw": normal(1, 2, 5, 7), "shift": 3, "unused": 0},
    ],
)
def test_data_is_taken_by_either_name_and_in_either_layout(net, tmp_path, arrays):
    np.savez(data := tmp_path / "inputs.npz", **arrays)
    verification = net.verify(data=data)
    assert verification.status == "verified"
    assert verification.trials == ["raw [1, 2, 5, 7], shift [] (your data)"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"raw": normal(1, 5, 7, 2)}, "no array for input 'shift'"),
        ({"raw": normal(5, 7, 2), "shift": 3}, r"has shape \[5, 7, 2\]"),
        ({"raw": normal(1, 5, 7, 2), "shift": 0.5}, "holds float64 values"),
        ({"raw": normal(1, 5, 7, 2), "shift": "three"}, "holds <U5 values"),
        ({"raw": np.array([{}]), "shift": 3}, "Cannot read"),
    ],
)
def test_data_that_does_not_fit_is_refused(net, tmp_path, arrays, message):
    np.savez(data := tmp_path / "inputs.npz", **arrays)
    with pytest.raises(Refusal, match=message):
        net.verify(data=data)


@pytest.mark.parametrize("option", ["data", "weights"])
@pytest.mark.parametrize("content", [None, b"", b"<html>"])
def test_a_missing_or_foreign_file_is_refused(net, tmp_path, option, content):
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(Refusal, match="Cannot read"):
        net.verify(**{option: tmp_path / "file"})


def test_weights_of_another_module_are_refused(net, tmp_path):
    torch.save({"other": torch.zeros(1)}, weights := tmp_path / "other.pt")
    with pytest.raises(Refusal, match="does not fit"):
        net.verify(weights=weights)


def test_another_checkpoint_is_compared(net, tmp_path):
    later = save(tmp_path / "later", lambda: two_inputs(scale=0.6))
    assert net.verify(checkpoint=later.with_suffix("")).status == "differs"


def test_a_checkpoint_of_another_network_is_refused(net, tmp_path):
    other = save(tmp_path / "other", lambda: variable("v", 3))
    with pytest.raises(Refusal, match=r"'w' .* is missing"):
        net.verify(checkpoint=other.with_suffix(""))


def test_another_source_is_refused(net, tmp_path):
    other = save(tmp_path / "other", lambda: tf.tanh(tf1.placeholder(tf.float32)))
    with pytest.raises(Refusal, match="converted from another graph"):
        tf2torch.verify(other, net.module)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("FORMAT_VERSION = 1", "FORMAT_VERSION = 2", "is of format 2"),
        ("CONVERSION = {", "OTHER = {", "not a weight script"),
        ('"options": {', '"options": {"unheard": 1, ', "not a weight script"),
        ('"class_name": "Net"', '"class_name": "Gone"', "has no class Gone"),
    ],
)
def test_a_damaged_weight_script_is_refused(net, old, new, message):
    script = net.module.with_name("net_weights.py")
    script.write_text(script.read_text().replace(old, new))
    with pytest.raises(Refusal, match=message):
        net.verify()


def test_a_missing_weight_script_is_refused(net):
    net.module.with_name("net_weights.py").unlink()
    with pytest.raises(Refusal, match="keep the two in one folder"):
        net.verify()


def test_the_callers_random_state_is_left_alone(net):
    before = torch.get_rng_state()
    net.verify()
    assert torch.equal(before, torch.get_rng_state())
