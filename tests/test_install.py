"""The package works from outside the checkout, with its templates."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf
from harness import normal, tf1

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def run(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def pip(*arguments):
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    run(sys.executable, "-m", "pip", arguments[0], *offline, *arguments[1:])


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_converts_a_model(origin, tmp_path):
    requirement = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        run("git", "clone", ROOT, tmp_path / "clone")
        pip("wheel", "--wheel-dir", tmp_path, tmp_path / "clone")
        (requirement,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    pip("install", "--target", site, requirement)
    with tf.Graph().as_default() as graph:
        x = tf1.placeholder(tf.float32, [None, None, None, 3], name="image")
        tf.nn.conv2d(x, normal(3, 3, 3, 4), 2, "SAME", name="features")
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    where = "import tf2torch.templates.layers as t; print(t.__file__)"
    assert run(sys.executable, "-c", where, **outside).startswith(str(site))
    command = [site / "bin/tf2torch", "convert", "model.pb", "-o", "net.py"]
    assert "Result: verified" in run(*command, "--report", "report.html", **outside)
    assert "class Conv2dSame" in (tmp_path / "net.py").read_text()
