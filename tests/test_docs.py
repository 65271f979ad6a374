"""The manual keeps up with the product."""

import re
from pathlib import Path

import pytest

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
