"""Run the user's own Python: the files of --code, and a source such as model.py:build."""

from __future__ import annotations

import contextlib
import inspect
import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from tf2torch.contracts.errors import BadRequest
from tf2torch.contracts.own_ops import ops_of
from tf2torch.sources.own.imports import OwnImports

_NOT_FOR_KERAS = ("torch", "keras", "tf_keras", "tf2torch", "typing")
_RUNNING: ContextVar[OwnCode | None] = ContextVar("own_code", default=None)


@dataclass(frozen=True)
class Builder:
    """A source that is spelled FILE.py:FUNCTION."""

    file: Path
    function: str

    @staticmethod
    def of(path: Path) -> Builder | None:
        match = re.fullmatch(r"(.+\.py):([^/\\:]*)", str(path))
        return (
            Builder(Path(match[1]), match[2]) if match and not path.exists() else None
        )


@dataclass(frozen=True)
class OwnCode:
    """The files, once they have run."""

    modules: Mapping[Path, ModuleType]
    imports: OwnImports

    @property
    def names(self) -> dict[str, Any]:
        """All that they define or import. A later file overrides an earlier one."""
        return {
            name: value
            for module in self.modules.values()
            for name, value in vars(module).items()
            if not name.startswith("__")
        }

    @property
    def names_for_keras(self) -> dict[str, Any]:
        """Those names, less the functions that are written for PyTorch."""
        return {
            name: value
            for name, value in self.names.items()
            if not ops_of(value) and _library_of(value) != "torch"
        }

    def custom_objects(self, package: Any) -> dict[str, Any]:
        """What Keras may take by name. An import never hides one of Keras' own names."""
        stock = (package.layers, package.activations, package.losses)

        def is_offered(name: str, value: Any) -> bool:
            if self.imports.defines(value):
                return True
            is_alias = getattr(value, "__name__", name) != name
            return not any(hasattr(each, name) for each in stock) and (
                is_alias or _library_of(value) not in _NOT_FOR_KERAS
            )

        names = self.names_for_keras.items()
        return {k: v for k, v in names if callable(v) and is_offered(k, v)}

    def build(self, builder: Builder) -> Any:
        module = self.modules[builder.file]
        function = vars(module).get(builder.function)
        if not callable(function):
            own = [
                name
                for name, value in vars(module).items()
                if inspect.isfunction(value) and value.__module__ == module.__name__
            ]
            raise BadRequest(
                f"{builder.file} has no function {builder.function!r}. "
                + (f"It has: {', '.join(own)}. " if own else "")
                + f"Name one that returns the model, as in {builder.file}:build."
            )
        try:
            inspect.signature(function).bind()
        except TypeError as error:
            raise BadRequest(
                f"{builder.file}:{builder.function} must take no argument ({error}). Add a function that calls it with your values, and name that."
            ) from None
        with _refusing_errors(builder.file, self.imports):
            built = function()
        if built is None:
            raise BadRequest(
                f"{builder.file}:{builder.function} returns nothing. End it with `return model`."
            )
        return built


@contextlib.contextmanager
def own_code(files: Sequence[Path], as_keras_2: bool) -> Iterator[OwnCode]:
    """Run the files. `as_keras_2` says which Keras their imports mean."""
    for file in files:
        if not file.is_file():
            raise BadRequest(f"There is no Python file {file}. Check the path.")
    imports, modules = OwnImports(files, as_keras_2), {}
    with imports.active():
        for file in dict.fromkeys(files):
            with _refusing_errors(file, imports):
                modules[file] = imports.run(file)
        code = OwnCode(modules, imports)
        token = _RUNNING.set(code)
        try:
            yield code
        finally:
            _RUNNING.reset(token)


def given_names() -> dict[str, Any]:
    """Inside `own_code`, the globals that the user's files offer to Lambda layers."""
    return code.names_for_keras if (code := _RUNNING.get()) else {}


def _library_of(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else None
    return str(name or getattr(value, "__module__", "")).partition(".")[0]


@contextlib.contextmanager
def _refusing_errors(file: Path, imports: OwnImports) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:  # the user's code can raise anything
        frames = traceback.extract_tb(error.__traceback__)
        own = [(f.filename, f.lineno) for f in frames if f.filename in imports.files]
        place = f"Line {own[-1][1]} of {own[-1][0]}" if own else str(file)
        cause = re.sub(r"\x1b\[\d+m", "", str(error)).strip()
        advice = "Mend it, and run the command again."
        if isinstance(error, SystemExit):
            advice = 'Put its script under `if __name__ == "__main__":`.'
        elif imports.as_keras_2 and "keras" in cause:
            advice = "The model is from Keras 2, so `keras` means Keras 2 in this code."
        raise BadRequest(
            f"{place} raised {type(error).__name__}: {cause:.1000}\n{advice}"
        ) from error
