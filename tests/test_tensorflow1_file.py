"""A checkpoint that TensorFlow 1.15 wrote, which docs/architecture.md follows."""

import re
from pathlib import Path

import numpy as np
from harness import assert_close, convert
from torch import nn

FOLDER = Path(__file__).parent / "fixtures" / "tensorflow1"


def test_it_gives_what_tensorflow_1_gave():
    net, want = convert(FOLDER / "model.meta", verify=True), np.load(
        FOLDER / "expected.npz"
    )
    assert net.conversion.verification.checks == ["eval", "sizes", "train"]
    assert [layer.momentum for layer in net.layers(nn.BatchNorm2d)] == [0.01, 0.01]
    assert_close(*net(want["images"]), want["eval"])
    net.model.train()
    assert_close(*net(want["images"]), want["train"])


def test_the_architecture_page_shows_its_real_forms(monkeypatch, capsys):
    monkeypatch.setenv("TF2TORCH_DEBUG", "1")
    net = convert(FOLDER / "model.meta")
    printed = capsys.readouterr().err + net.source + net.script
    page = (FOLDER.parents[2] / "docs" / "architecture.md").read_text()
    blocks = re.findall(
        r"```(?:text|python)\n(.*?)```", page.split("## Glossary")[0], re.DOTALL
    )
    lines = [line for block in blocks for line in block.splitlines()]
    assert len(lines) > 20
    for line in lines:
        pattern = ".*".join(map(re.escape, line.split("...")))
        assert re.search(f"^{pattern}$", printed, re.MULTILINE), line
