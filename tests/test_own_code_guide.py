"""The files and commands of docs/own-code.md work as they are printed."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tf2torch.cli import main

PAGE = (Path(__file__).parents[1] / "docs" / "own-code.md").read_text()
FILES = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))
COMMANDS = [shlex.split(line)[1:] for line in re.findall("```sh\n(.*)", PAGE)]


def save_custom_layer():
    own = {}
    exec(FILES["layers.py"].replace("tf.keras", "__import__('tf_keras')"), own)
    layers = [tf_keras.Input((4,)), own["Gain"](), tf_keras.layers.Dense(2)]
    (model := tf_keras.Sequential(layers)).compile("adam", own["pinball"])
    model.train_on_batch(np.ones((2, 4)), np.ones((2, 2)))
    model.save("model.h5")


def save_weights():
    runpy.run_path("model.py")["build"]().save_weights("model.weights.h5")


def save_graph():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, (None, 4), "x")
        tf.math.special.bessel_k0(x * x + 1, "y")
    Path("graph.pb").write_bytes(graph.as_graph_def().SerializeToString())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("save", "command", "written", "expected"),
    [
        (save_custom_layer, COMMANDS[0], "net_training.py", "0.9"),
        (save_weights, COMMANDS[1], "classifier.py", "nn.Linear(16, 3)"),
        (save_graph, COMMANDS[2], "bessel.py", "def bessel_k0(x: Tensor)"),
    ],
    ids=["layer", "function", "op"],
)
def test_each_task(tmp_path, monkeypatch, save, command, written, expected):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    save()
    assert main([*command, "--report", "report.json"]) == 0
    assert '"status": "verified"' in Path("report.json").read_text()
    assert expected in Path(written).read_text()
