"""Fill a Jinja template, add what its code uses, and format it."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2

from tf2torch.contracts.errors import Refusal
from tf2torch.emit.definitions import (
    STOCK_IMPORTS,
    Definition,
    free_names,
    import_lines,
    needed_definitions,
)
from tf2torch.emit.names import all_global_names, global_names
from tf2torch.emit.tracing import for_tracing

_LATE_MARK = "# MORE DEFINITIONS"


def in_docstring(text: str) -> str:
    """Untrusted text as one inert line of a docstring."""
    return (
        text.encode("unicode_escape")
        .decode()
        .replace('""', r"\"\"")
        .replace(r'\""', r"\"\"")
    )


@functools.cache
def _environment() -> jinja2.Environment:
    folder = files("tf2torch.templates")
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(
            lambda name: (folder / name).read_text(encoding="utf-8")
        ),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(in_docstring=in_docstring, literal=ascii)
    return environment


def render_python(
    template: str, extras: Sequence[str] = (), is_traced: bool = False, **context: Any
) -> str:
    """The template marks, each by a comment, where imports and copied definitions go.

    `extras` are definitions to copy though no code names them. `is_traced` adds what
    torch.fx needs.
    """
    import black

    source = _environment().get_template(template).render(**context)
    head, _, tail = source.partition(f"\n{_LATE_MARK}\n")
    early_names, late_names = _global_names(head), _global_names(tail)
    later = all_global_names() - global_names()
    aliased = [
        name[:-1] for name in early_names if name.endswith("_") and name[:-1] in later
    ]
    early = needed_definitions([*early_names, *aliased])
    late = [d for d in needed_definitions([*late_names, *extras]) if d not in early]
    imports = {
        STOCK_IMPORTS[name]
        for name in (*early_names, *late_names)
        if name in STOCK_IMPORTS
    }
    imports.update(*(definition.imports for definition in (*early, *late)))

    texts = [definition.text for definition in early]
    if is_traced and texts != (texts := for_tracing(ast.parse(head), early)):
        imports.add(STOCK_IMPORTS["torch"])

    texts += [f"{name}_ = {name}  # an argument has its name" for name in aliased]
    _check_classes(ast.parse(head), [*early, *late])

    # The copied definitions are formatted already, and are most of a small file.
    text = black.format_str(
        source.replace("\n# IMPORTS\n", f"\n{import_lines(imports)}\n", 1),
        mode=black.Mode(),
    )
    for mark, copied in (
        ("# DEFINITIONS", texts),
        (_LATE_MARK, [d.text for d in late]),
    ):
        before, *after = re.split(rf"\n+{mark}\n+", text, maxsplit=1)
        if after:
            parts = [before, *copied, *after]
            text = _joined(list(filter(None, parts))).rstrip() + "\n"
    return text


def _check_classes(module: ast.Module, copied: Sequence[Definition]) -> None:
    own = {tree.name for tree in module.body if isinstance(tree, ast.ClassDef)}
    for name in own & {getattr(definition.tree, "name", "") for definition in copied}:
        raise Refusal(
            f"This module needs a helper that is called {name}. Give its own class another name with --class-name."
        )


def _global_names(source: str) -> list[str]:
    return list(dict.fromkeys(n for s in ast.parse(source).body for n in free_names(s)))


def _joined(parts: list[str]) -> str:
    """Two blank lines apart, but one between imports and an assignment, as black has it."""
    text = parts[0]
    for part in parts[1:]:
        after_import = text.rpartition("\n")[2].startswith(("import ", "from "))
        is_block = re.match(r"(#.*\n)*(def |class |@)", part)
        text += ("\n\n" if after_import and not is_block else "\n\n\n") + part
    return text
