"""Random train ops and compiled Keras models go on in PyTorch as they do in TensorFlow.

TF2TORCH_RANDOM_TRAINING sets how many are made.
"""

import os

import pytest
from random_training import Picker, check

import tf2torch

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")

COUNT = int(os.environ.get("TF2TORCH_RANDOM_TRAINING", "4"))


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_run_is_resumed(seed, tmp_path):
    pick = Picker(seed)
    try:
        check(pick, tmp_path)
    except tf2torch.Refusal as refusal:
        pytest.skip(f"{pick.choices}: {refusal}")
