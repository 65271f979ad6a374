"""Copy top-level definitions out of the Python files under templates/."""

from __future__ import annotations

import ast
import functools
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files

_FOLDERS = ("features", "layers", "training", "weights")
Import = tuple[str, str]  # the module of a `from` import or "", and what is imported
# What printed code may use without a definition.
STOCK_IMPORTS: dict[str, Import] = {
    "math": ("", "math"),
    "torch": ("", "torch"),
    "F": ("", "torch.nn.functional as F"),
    "nn": ("torch", "nn"),
    "Tensor": ("torch", "Tensor"),
    "NamedTuple": ("typing", "NamedTuple"),
    "ChainMap": ("collections", "ChainMap"),
    "OrderedDict": ("collections", "OrderedDict"),
    "partial": ("functools", "partial"),
}


@dataclass(frozen=True)
class Definition:
    module: str
    text: str
    uses: tuple[str, ...]
    imports: frozenset[Import]
    tree: ast.stmt


@functools.cache
def definitions() -> dict[str, Definition]:
    found: dict[str, Definition] = {}
    for folder in _FOLDERS:
        for file in sorted(files(f"tf2torch.templates.{folder}").iterdir(), key=str):
            if file.name.endswith(".py"):
                module = f"tf2torch.templates.{folder}.{file.name[:-3]}"
                own = _definitions_in(module, file.read_text(encoding="utf-8"))
                assert found.keys().isdisjoint(own), f"{module} repeats a name"
                found |= own
    return found


def _definitions_in(module: str, source: str) -> dict[str, Definition]:
    lines, found = source.splitlines(), {}
    imports: dict[str, Import] = {}
    for statement in ast.parse(source).body:
        match statement:
            case ast.Import(names) | ast.ImportFrom(_, names):
                origin = getattr(statement, "module", "")
                for alias in names if not origin.startswith("tf2torch") else ():
                    imports[alias.asname or alias.name.split(".")[0]] = (
                        origin,
                        ast.unparse(alias),
                    )
            case (
                ast.FunctionDef(name)
                | ast.ClassDef(name)
                | ast.Assign([ast.Name(name)])
                | ast.AnnAssign(ast.Name(name))
            ):
                first = min(
                    n.lineno
                    for n in (statement, *getattr(statement, "decorator_list", ()))
                )
                while lines[first - 2].startswith("#"):
                    first -= 1
                text = "\n".join(lines[first - 1 : statement.end_lineno])
                uses = free_names(statement)
                needed = frozenset(imports[use] for use in uses if use in imports)
                found[name] = Definition(
                    module, re.sub(r" +# noqa.*", "", text), uses, needed, statement
                )
    return found


def free_names(tree: ast.AST) -> tuple[str, ...]:
    """The names that code reads and never binds."""
    read, bound = set[str](), set[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, ast.arg):
            bound.add(node.arg)
    return tuple(sorted(read - bound))


def needed_definitions(names: Iterable[str]) -> list[Definition]:
    """The definitions of these names, each after those that it uses."""
    known, ordered, seen = definitions(), [], set()

    def visit(name: str) -> None:
        if name in known and name not in seen:
            seen.add(name)
            for use in known[name].uses:
                visit(use)
            ordered.append(known[name])

    for name in names:
        visit(name)
    return ordered


def import_lines(imports: Iterable[Import]) -> str:
    """Import statements, grouped and sorted as isort has them."""
    taken: dict[str, set[str]] = {}
    for module, name in imports:
        taken.setdefault(module, set()).add(name)
    statements = [(name, f"import {name}") for name in sorted(taken.pop("", ()))]
    for module, names in sorted(taken.items()):
        statements.append((module, f"from {module} import {', '.join(sorted(names))}"))
    groups: tuple[list[str], list[str]] = [], []
    for module, statement in statements:
        groups[re.split("[. ]", module)[0] not in sys.stdlib_module_names].append(
            statement
        )
    return "\n\n".join("\n".join(group) for group in groups if group)
