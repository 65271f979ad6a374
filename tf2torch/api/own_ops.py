"""Copy the user's ops, with all that they use, into the generated files that call them."""

from __future__ import annotations

import ast
import builtins
import inspect
import re
import tokenize
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tf2torch.contracts.errors import BadRequest
from tf2torch.contracts.own_ops import OwnOp
from tf2torch.emit.definitions import Import, free_names, import_lines
from tf2torch.modules.names import Namespace

_IMPORTS = ast.Import | ast.ImportFrom
_DEFINITIONS = ast.FunctionDef | ast.ClassDef


def with_own_source(source: str, own_ops: Iterable[OwnOp]) -> str:
    """`source` calls each op by its stand-in name, and gets the function itself."""
    import black

    if not (ops := [own for own in own_ops if own.stand_in in source]):
        return source
    tree = ast.parse(source)
    taken = {*_names_in(tree), *dir(builtins)}
    imports = [each for each in tree.body if isinstance(each, _IMPORTS)]
    copy = _Copy(Namespace(taken), dict(p for i in imports for p in _imported(i)))
    names: dict[str, str] = {}
    for file in dict.fromkeys(map(_file_of, ops)):
        wanted = {o.stand_in: o.function.__name__ for o in ops if _file_of(o) == file}
        given = copy.take(file, list(wanted.values()))
        names |= {stand_in: given[name] for stand_in, name in wanted.items()}
    lines = _renamed(source, [(each, names) for each in tree.body])
    start, end = imports[0].lineno - 1, imports[-1].end_lineno
    heading = [*sorted(copy.futures), import_lines(copy.imports.values())]
    lines[start:end] = ["\n\n".join([*heading, *copy.texts])]
    return black.format_str("\n".join(lines), mode=black.Mode())


@dataclass
class _Copy:
    """What a generated file is given. A name that it has another use for is changed."""

    namespace: Namespace
    imports: dict[str, Import]  # by the name that each binds
    futures: set[str] = field(default_factory=set)
    texts: list[str] = field(default_factory=list)

    def take(self, file: Path, wanted: list[str]) -> dict[str, str]:
        """Copy these definitions of a file, and give the names that they get."""
        with tokenize.open(file) as stream:
            source = _without_marks(stream.read())
        body = ast.parse(source).body
        imports = dict(p for s in body if isinstance(s, _IMPORTS) for p in _imported(s))
        self.futures |= {
            f"from __future__ import {name}"
            for module, name in imports.values()
            if module == "__future__"
        }
        statements, needed = _needed(file, body, imports, wanted)
        own = {name for statement in statements for name in _bound_by(statement)}
        names = {name: self.namespace.claim(name) for name in sorted(own)}
        for name in needed:
            if name in imports and name not in own:
                names[name] = self._import(file, name, imports[name])
        lines = _renamed(source, [(each, names) for each in statements])
        for statement in statements:
            marks = getattr(statement, "decorator_list", ())
            first = min(each.lineno for each in (statement, *marks)) - 1
            while first and lines[first - 1].startswith("#"):
                first -= 1
            self.texts.append("\n".join(lines[first : statement.end_lineno]))
        return names

    def _import(self, file: Path, name: str, wanted: Import) -> str:
        path = _path_of(wanted)
        top = path.partition(".")[0]
        if (
            top == "tf2torch"
            or any(file.parent.glob(f"{top}.py"))
            or _has_package(file, top)
        ):
            raise BadRequest(
                f"An op in {file} uses {name}, which it imports from {top}. The generated module must stand alone, so define that in {file.name} itself."
            )
        if name in self.imports and _path_of(self.imports[name]) == path:
            return name
        module, imported = wanted
        if not module and imported != name and " as " not in imported:  # import a.b
            self.imports[imported] = wanted
            return name
        alias, original = self.namespace.claim(name), imported.partition(" as ")[0]
        self.imports[alias] = module, original + f" as {alias}" * (alias != original)
        return alias


def _has_package(file: Path, name: str) -> bool:
    return any((file.parent / name).glob("*.py"))


def _file_of(own: OwnOp) -> Path:
    return Path(inspect.unwrap(own.function).__code__.co_filename)


def _imported(statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Import]]:
    module = getattr(statement, "module", None) or ""
    for alias in statement.names:
        name = alias.asname or alias.name.partition(".")[0]
        yield name, (module, ast.unparse(alias))


def _path_of(imported: Import) -> str:
    return ".".join(filter(None, imported)).partition(" as ")[0]


def _names_in(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        for key in ("id", "name", "asname"):
            if isinstance(name := getattr(node, key, None), str):
                yield name.partition(".")[0]


def _bound_by(statement: ast.stmt) -> list[str]:
    """The globals that a definition or an assignment makes, or changes an item of."""
    if isinstance(statement, _DEFINITIONS):
        return [statement.name]
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return []
    targets: list[ast.expr] = (
        statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    )
    names = []
    while targets:
        target, *targets = targets
        if isinstance(target, ast.Name):
            names.append(target.id)
        elif isinstance(target, ast.Subscript | ast.Starred):
            targets.append(target.value)
        else:
            targets += getattr(target, "elts", ())
    return names


def _globals_of(statement: ast.stmt) -> set[str]:
    """Those that it reads or binds."""
    inner = (n for n in ast.walk(statement) if not isinstance(n, ast.Name))
    local = {getattr(n, "asname", None) or getattr(n, "name", None) for n in inner}
    return {*free_names(statement)} - local | {*_bound_by(statement)}


def _needed(
    file: Path, body: list[ast.stmt], imports: Mapping[str, Import], wanted: list[str]
) -> tuple[list[ast.stmt], list[str]]:
    """The statements that the wanted names rest on, in their order, and all their globals."""
    needed, chosen = list(dict.fromkeys(wanted)), set()
    for name in needed:
        binding = [statement for statement in body if name in _bound_by(statement)]
        if not (binding or name in imports or hasattr(builtins, name)):
            raise BadRequest(
                f"{name} cannot be copied out of {file}. Define it there at the top level, with a plain `def`, `=` or `import`."
            )
        chosen.update(binding)
        needed += sorted(set[str]().union(*map(_globals_of, binding)) - set(needed))
    return [statement for statement in body if statement in chosen], needed


def _without_marks(source: str) -> str:
    """Take out each `@tf2torch.op(...)`, since the copy must need only torch."""
    marks = {
        line
        for statement in ast.parse(source).body
        for mark in getattr(statement, "decorator_list", ())
        if re.match(r"(\w+\.)?op\(", ast.unparse(mark))
        for line in range(mark.lineno, mark.end_lineno + 1)
    }
    lines = enumerate(source.split("\n"), 1)
    return "\n".join(text for line, text in lines if line not in marks)


def _renamed(
    source: str, changes: Iterable[tuple[ast.stmt, Mapping[str, str]]]
) -> list[str]:
    """The lines of `source`, with other names for globals in some of its statements."""
    lines = [line.encode() for line in source.split("\n")]  # columns count bytes
    places = []
    for statement, names in changes:
        new = {name: names[name] for name in _globals_of(statement) & names.keys()}
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and node.id in new:
                places.append((node.lineno, node.col_offset, node.id, new[node.id]))
        if isinstance(statement, _DEFINITIONS) and (name := statement.name) in new:
            line = lines[statement.lineno - 1]
            column = line.index(name.encode(), line.index(b" "))
            places.append((statement.lineno, column, name, new[name]))
    for number, column, old, name in sorted(places, reverse=True):
        line = lines[number - 1]
        rest = line[column:].removeprefix(old.encode())
        lines[number - 1] = line[:column] + name.encode() + rest
    return [line.decode() for line in lines]
