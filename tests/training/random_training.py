"""One random training run, converted and resumed beside TensorFlow.

As a script it runs the seeds from its first argument up to its second, and prints a line
for each.
"""

import random
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from harness import import_file, to_torch
from random_graphs import CLASSES, random_graph
from random_keras import random_keras

import tf2torch
from tf2torch.verification.process import start_reference_process

ROWS, STEPS = 6, 3
LOSS_TOLERANCE = 2e-3


class Picker:
    """Makes a case's choices and batches from its seed, and remembers the choices."""

    def __init__(self, seed):
        self.seed, self.choices = seed, {}
        self._random, self._rng = random.Random(seed), np.random.default_rng(seed)

    def __call__(self, what, *options):
        self.choices[what] = self._random.choice(options)
        return self.choices[what]

    def values(self, name, shape, dtype):
        shape = [size or ROWS for size in shape]
        if dtype.is_integer:
            values = self._rng.integers(0, CLASSES, shape)
        elif name == "label":
            values = np.eye(CLASSES)[self._rng.integers(0, CLASSES, ROWS)]
        else:
            values = self._rng.normal(size=shape) if shape else np.array(0.02)
        return values.astype(dtype.as_numpy_dtype)


def check(pick, folder):
    """Raises Refusal, or AssertionError if the Trainer is not verified or not right."""
    make = random_keras if pick.seed % 2 else random_graph
    source, options, step = make(pick, folder)
    conversion = tf2torch.convert(source, folder / "net.py", training=True, **options)
    result = conversion.verification
    assert result.status == "verified", f"{result.status}: {result.reason}"
    assert "trainer" in result.checks
    # What the verifier said is checked against the run itself, where that can go on alike.
    choices = pick.choices
    keeps_state = (choices.get("keras"), choices["format"]) != ("3", ".h5")
    if keeps_state and not choices["dropout"]:
        follow(conversion, folder, step)


def follow(conversion, folder, step):
    model = getattr(import_file(folder / "net.py"), conversion.class_name)()
    model.load_state_dict(torch.load(folder / "net.pt"))
    trainer = import_file(folder / "net_training.py").Trainer(model.train())
    trainer.load_state_dict(torch.load(folder / "net_training.pt"))
    for number in range(STEPS):
        batch, want = step()
        arguments = {
            port.name: to_torch(batch[port.tensor], port)
            for port in conversion.training_inputs
        }
        rates = {name: float(x) for name, x in arguments.items() if not x.ndim}
        got = float(trainer.step(**(arguments | rates)))
        assert abs(got - want) <= LOSS_TOLERANCE * max(
            abs(want), 0.1
        ), f"verified, but step {number} has loss {got}, not {want}"


def outcome(pick):
    with tempfile.TemporaryDirectory() as folder:
        try:
            check(pick, Path(folder))
        except tf2torch.Refusal as refusal:
            return "refused", refusal
        except AssertionError as failure:
            return "failed", failure
        except Exception as error:
            return "raised", repr(error)
    return "passed", ""


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    start_reference_process()
    for seed in range(*map(int, sys.argv[1:])):
        pick, start = Picker(seed), time.process_time()
        word, why = outcome(pick)
        seconds, why = time.process_time() - start, " ".join(str(why).split())[:300]
        print(f"case {seed} {word} {seconds:.1f}s {pick.choices} {why}", flush=True)
