"""Imports go one way, and the heavy libraries load only when they are needed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHARED = {"errors", "limits", "options", "record", "results", "quiet", "templates"}
# What each stage may import, besides itself and SHARED.
ALLOWED = {
    "ir": set(),
    "ops": {"ir"},
    "sources": set(),
    "frontend": {"ir", "ops", "sources"},
    "patterns": {"ir", "ops"},
    "passes": {"ir", "ops", "patterns"},
    "emit": {"ir", "ops", "sources"},
    "training": {"ir", "ops", "sources", "frontend", "patterns", "passes", "emit"},
    "verification": {"ir", "sources", "frontend", "reporting", "training"},
}
WITHOUT_TENSORFLOW = ("ir", "ops", "patterns", "passes", "emit", "reporting")


def imports(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom | ast.Import):
                base = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from (
                    (path.name, (base + alias.name).split(".")) for alias in node.names
                )


@pytest.mark.parametrize("stage", ALLOWED)
def test_no_stage_imports_a_later_one(stage):
    allowed = ALLOWED[stage] | SHARED | {stage}
    found = imports(ROOT / "tf2torch" / stage)
    assert not [
        (file, name)
        for file, name in found
        if name[0] == "tf2torch" and name[1] not in allowed
    ]


@pytest.mark.parametrize("stage", WITHOUT_TENSORFLOW)
def test_the_middle_stages_know_no_tensorflow(stage):
    found = imports(ROOT / "tf2torch" / stage)
    assert not [
        file for file, name in found if name[0] in ("tensorflow", "keras", "tf_keras")
    ]


def test_templates_import_only_each_other():
    found = imports(ROOT / "templates")
    assert not [
        file for file, name in found if name[0] == "tf2torch" and name[1] != "templates"
    ]


def test_help_loads_no_heavy_library():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "tf2torch",
        "convert",
        "--help",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--for-inference" in done.stdout
    assert loaded.isdisjoint({"tensorflow", "torch", "numpy", "black", "jinja2"})


def test_every_package_is_listed_for_the_wheel():
    settings = (ROOT / "pyproject.toml").read_text()
    for top, prefix in (("tf2torch", ""), ("templates", "tf2torch.")):
        for path in (ROOT / top).rglob("*.py"):
            package = prefix + ".".join(path.parent.relative_to(ROOT).parts)
            assert f'"{package}",' in settings
