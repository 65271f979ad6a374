"""Imports go one way, and the heavy libraries load only when they are needed."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Each part may import only those before it.
ORDER = [
    *("templates", "contracts", "ir", "ops", "reporting", "tfgraph", "sources"),
    *("patterns", "passes", "frontend", "modules", "emit", "features", "training"),
    *("pipeline", "verification", "migration", "batch", "api", "__init__"),
    *("arguments", "cli", "__main__"),
]
# Nor may these import the following, though they come first.
APART = {
    # The verifier must not share the converter's faults.
    "verification": ORDER[ORDER.index("patterns") : ORDER.index("verification")],
    "sources": ["ir", "ops"],
    "tfgraph": ["ir", "ops"],
    # These work on the layer graph alone, and never see a proto.
    **dict.fromkeys(
        ("ir", "ops", "patterns", "passes", "modules", "emit"),
        ("tfgraph", "frontend", "tensorflow", "keras", "tf_keras"),
    ),
}


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts if parts[0] == "tf2torch" else ("tf2torch", *parts))


def imported(statements):
    for node in statements:
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                yield whole if whole in TREES else node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def part_of(module):
    first, *rest = module.split(".")
    return first if first != "tf2torch" else rest[0] if rest else None


TREES = {
    module_name(path): ast.parse(path.read_bytes())
    for top in ("tf2torch", "templates")
    for path in (ROOT / top).rglob("*.py")
}


def test_every_module_imports_only_what_comes_before_it():
    wrong = []
    for module, tree in TREES.items():
        own = part_of(module)
        barred = {*ORDER[ORDER.index(own) + 1 :], *APART.get(own, ())}
        for other in imported(ast.walk(tree)):
            is_unplaced = other.startswith("tf2torch.") and part_of(other) not in ORDER
            wrong += [(module, other)] * (is_unplaced or part_of(other) in barred)
    assert not wrong


def test_no_two_modules_need_each_other_to_load():
    needs = {module: set(imported(tree.body)) for module, tree in TREES.items()}
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert set(order) >= TREES.keys()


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


def test_no_command_loads_tensorflow_before_it_can_quiet_it():
    commands = "conversion, folders, inspection, verification"
    program = f"from tf2torch.api import {commands}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "tensorflow" not in loaded.split()


def test_every_package_is_listed_for_the_wheel():
    settings = (ROOT / "pyproject.toml").read_text()
    for top, prefix in (("tf2torch", ""), ("templates", "tf2torch.")):
        for path in (ROOT / top).rglob("*.py"):
            package = prefix + ".".join(path.parent.relative_to(ROOT).parts)
            assert f'"{package}",' in settings
