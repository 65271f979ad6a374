"""The manual keeps up with the product."""

import re
import sys
from pathlib import Path

import pytest
from harness import convert_session, import_file, normal, session_of, tf1, variable

from tf2torch.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_readme_quotes_the_generated_example():
    blocks = re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    (excerpt,) = (block for block in blocks if "class Net" in block)
    assert excerpt in (ROOT / "examples/generated/net.py").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert not [target for target in targets if not (page.parent / target).exists()]


@pytest.mark.parametrize(
    "command", ["convert", "inspect", "verify", "migrate", "convert-all"]
)
def test_every_flag_is_documented(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    flags = set(re.findall(r"--[a-z-]{3,}", capsys.readouterr().out)) - {
        "--help",
        "--output",
    }
    page = "".join(
        (ROOT / "docs" / name).read_text() for name in ("command-line.md", "folders.md")
    )
    assert not [flag for flag in flags if f"`{flag}" not in page]


def test_constants_load_without_a_checkpoint(tmp_path, monkeypatch):
    anchors = normal(20)

    def build():
        x = tf1.placeholder("float32", [None, 20], "x")
        tf1.multiply(x @ variable("kernel", 20, 20), anchors, "y")

    net = convert_session(session_of(build), folder=tmp_path, no_weights=True)
    assert any("are blank until" in note for note in net.conversion.notes)
    for name in ("net", "net_weights"):
        monkeypatch.setitem(sys.modules, name, import_file(tmp_path / f"{name}.py"))
    page = (ROOT / "docs/troubleshooting.md").read_text()
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], scope := {})
    assert [buffer.tolist() for buffer in scope["model"].buffers()] == [
        anchors.tolist()
    ]
