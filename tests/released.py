"""Conversions that release 68e33b2 wrote, with TensorFlow's results for them."""

import shutil
from pathlib import Path

import numpy as np
import torch
from harness import import_file

FIXTURES = Path(__file__).parent / "fixtures" / "released"
SOURCES = {"checkpoint": "model.meta", "frozen": "model.pb", "keras": "model.keras"}
OPTIONS = {
    "checkpoint": {"outputs": ["logits"], "training": True},
    "frozen": {},
    "keras": {"training": True},
}


def copy_of(name, folder):
    """The source and the module, in a copy that a test may change."""
    copy = shutil.copytree(FIXTURES / name, folder / "released" / name)
    return copy / SOURCES[name], copy / "net.py"


def load(module, weights=None):
    model = import_file(module).Net()
    model.load_state_dict(torch.load(weights or module.with_suffix(".pt")))
    return model.eval()


def load_trainer(module, weights=None, state=None):
    trainer = import_file(module.with_name("net_training.py")).Trainer
    trainer = trainer(load(module, weights).train())
    trainer.load_state_dict(torch.load(state or module.with_name("net_training.pt")))
    return trainer


def expected(name):
    """TensorFlow's input, label, output and next three losses, channels first."""
    values = np.load(FIXTURES / name / "expected.npz")
    tensors = {key: torch.from_numpy(value) for key, value in values.items()}
    return tensors | {"x": tensors["x"].movedim(-1, 1).contiguous()}
