"""The scripts under examples/ run, and the guide's snippets with them."""

import importlib
import re
import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from harness import import_file
from resuming import in_two_processes

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


@pytest.fixture(autouse=True)
def importable_examples(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    yield
    for name in ("net", "net_training"):
        sys.modules.pop(name, None)


def run_example(name, *arguments):
    with mock.patch.object(sys, "argv", [name, *map(str, arguments)]):
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")


@pytest.fixture
def converted(tmp_path_factory, tmp_path):
    """A copy of the example network's checkpoint and its conversion, which are made once."""
    made = tmp_path_factory.getbasetemp() / "segmentation"
    if not made.exists():
        run = importlib.import_module("segmentation").TensorFlowRun()
        run.train(3)
        importlib.import_module("demo").convert(
            run.save(made), made, "--training", "--no-verify"
        )
    return shutil.copytree(made, tmp_path / "converted")


def test_the_demo_improves_the_model_and_the_kept_files_are_current(tmp_path, capsys):
    run_example("demo.py", "--folder", tmp_path)
    before, after = re.search(
        r"from ([\d.]+)% to ([\d.]+)%", capsys.readouterr().out
    ).groups()
    assert 80 < float(before) < float(after)
    for name in ("net.py", "net_weights.py"):
        fresh, kept = (
            re.sub(r"TensorFlow \d[\w.-]*", "", (folder / name).read_text())
            for folder in (tmp_path, EXAMPLES / "generated")
        )
        assert fresh == kept, "run `python examples/demo.py --refresh`"


def test_a_resumed_run_follows_tensorflow(tmp_path, capsys):
    run_example("resume.py", "--folder", tmp_path, "--steps", 10)
    assert float(re.search(r"(\S+) in all", capsys.readouterr().out)[1]) < 1e-4
    assert (tmp_path / "loss.png").stat().st_size


def test_two_processes_match_one_on_the_joined_batch(converted):
    printed = in_two_processes(EXAMPLES / "distributed.py", converted, "--steps=4")

    model = import_file(converted / "net.py").Net().eval()
    model.load_state_dict(torch.load(converted / "net.pt"))
    trainer = import_file(converted / "net_training.py").Trainer(model)
    trainer.load_state_dict(torch.load(converted / "net_training.pt"))
    batch = importlib.import_module("demo").torch_batch
    losses = [trainer.step(*batch(trainer.global_step)).item() for _ in range(4)]
    printed = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    np.testing.assert_allclose(printed, losses, rtol=1e-5)
    torch.testing.assert_close(torch.load(converted / "tuned.pt"), model.state_dict())


def test_the_guide(converted, monkeypatch):
    """Its Python blocks run in order, and each section does what its heading says."""
    monkeypatch.chdir(converted)
    monkeypatch.syspath_prepend(converted)
    batch = importlib.import_module("demo").torch_batch
    saved = torch.load("net.pt")
    scope, changed = {"batches": [batch(0), batch(1)]}, {}
    for section in (ROOT / "docs/training.md").read_text().split("\n## "):
        if section.startswith("Train a GAN"):
            continue  # test_several_optimizers.py runs it on a GAN
        for block in re.findall(r"```python\n(.*?)```", section, re.DOTALL):
            exec(block, scope)
            state = scope["model"].state_dict()
            changed[section.partition("\n")[0]] = {
                key.partition(".")[0]
                for key in saved
                if not state[key].equal(saved[key])
            }
    layers = {key.partition(".")[0] for key in saved}
    assert changed["Fine-tune in your own loop"] == changed["Resume the run"] == layers
    assert changed["Replace the head"] == changed["Freeze the backbone"] == {"head"}
    assert changed["Load part of the weights"] == {"head"}
    assert scope["trainer"].global_step == 5
