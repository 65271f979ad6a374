"""`tune` and the forms that it tries compute what the module does."""

import pickle
import platform
import subprocess
import sys

import pytest
import tensorflow as tf
import torch
from harness import assert_close, compare, normal, variable
from hypothesis import given
from hypothesis import strategies as st
from tf2torch.templates.layers import tuning
from torch import nn


@given(
    sizes=st.tuples(st.integers(1, 3), st.integers(1, 50), st.integers(1, 50)),
    kernel=st.sampled_from([1, 3]),
    stride=st.integers(1, 2),
    bias=st.booleans(),
)
def test_other_forms_of_a_convolution_equal_tensorflows(sizes, kernel, stride, bias):
    stride = stride if kernel == 1 else 1
    layer = nn.Conv2d(5, 4, kernel, stride, kernel // 2, bias=bias)
    form, x = tuning.other_form(layer.requires_grad_(False)), normal(*sizes, 5)
    assert type(form) is (
        tuning.WinogradConv2d if kernel > 1 else tuning.Conv2dAsMatmul
    )
    layer.weight.copy_(torch.from_numpy(normal(4, 5, kernel, kernel)))
    form = pickle.loads(pickle.dumps(form))
    form.load_state_dict(layer.state_dict())
    want = tf.nn.conv2d(x, layer.weight.permute(2, 3, 1, 0), stride, "SAME").numpy()
    got = form(torch.from_numpy(x).movedim(-1, 1)).movedim(1, -1)
    assert_close(got.numpy(), want + layer.bias.numpy() if bias else want)


@pytest.mark.parametrize("shape", [(5,), (3, 5), (2, 3, 5)])
def test_the_other_form_of_a_dense_layer(shape):
    layer, x = nn.Linear(5, 4), torch.randn(shape)
    torch.testing.assert_close(tuning.other_form(layer)(x), layer(x))


@pytest.mark.parametrize(
    "options", [{"groups": 2}, {"dilation": 2}, {"stride": 2}, {"padding": 0}], ids=str
)
def test_a_convolution_that_no_form_fits_is_left(options):
    assert tuning.other_form(nn.Conv2d(4, 4, 3, **{"padding": 1, **options})) is None


def network(x):
    for index, size in enumerate((3, 1)):
        kernel = variable(f"conv{index}", size, size, 3, 3)
        x = tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME"))
    return tf.reduce_mean(x, [1, 2]) @ variable("dense", 3, 2)


PROGRAM = """
import resource, torch, net

def faults():
    torch.ones(10_000_000)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(3):
        torch.ones(10_000_000)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

model = net.Net()
model.load_state_dict(torch.load("net.pt"))
untuned = faults()
net.fastest_of = lambda models, inputs: models[1]
tuned = net.tune(model, torch.randn(2, 3, 8, 8))
x = torch.randn(3, 3, 9, 5)
torch.testing.assert_close(tuned(x), model(x))
assert tuned.state_dict().keys() == model.state_dict().keys()
assert {type(layer).__module__ for layer in tuned.children()} == {"net"}
assert "net" not in {type(layer).__module__ for layer in model.children()}
print(untuned, faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc")
def test_the_generated_tune_keeps_results_and_memory(tmp_path):
    """In a process of its own, since it changes the allocator for good."""
    options = {"shapes": [[None, None, None, 3]], "gradients": False}
    compare(network, normal(2, 8, 8, 3), for_inference=True, folder=tmp_path, **options)
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(
        command, check=False, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    untuned, tuned = map(int, done.stdout.split())
    assert tuned < untuned / 2
    assert "def tune" not in compare(network, normal(2, 8, 8, 3)).source
