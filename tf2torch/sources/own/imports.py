"""How the user's files import: each other by name, and the Keras that wrote the model.

Code for a Keras 2 model says `keras` or `tf.keras`, and both are Keras 3 today. Only the
user's modules get another `__import__`, so the rest of the process is not affected.
"""

from __future__ import annotations

import builtins
import contextlib
import importlib
import importlib.util
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_KERAS = re.compile(r"(?:tensorflow\.(?:compat\.v[12]\.|python\.)?)?keras(\..*)?")
_LEADS_TO_KERAS = re.compile(r"tensorflow(\.python|\.compat(\.v[12])?)?")
# Keras 2.2 had its layers in modules such as keras.layers.core and keras.engine.topology.
_MODULE_OF_LAYERS = re.compile(r"\.(layers\.(?!experimental).+|engine(\.topology)?)")
_PREFIX = "tf2torch_own_"


class OwnImports:
    def __init__(self, files: Sequence[Path], as_keras_2: bool) -> None:
        self.as_keras_2 = as_keras_2
        self._folders = list(dict.fromkeys(str(f.resolve().parent) for f in files))
        self._modules: dict[str, ModuleType] = {}  # by file
        self._builtins = vars(builtins)
        if as_keras_2:
            self._builtins = self._builtins | {"__import__": _import_with_keras_2}

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Let the files import those beside them, as a script can."""
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            # The next model may have another layers.py.
            for module in self._modules.values():
                if not module.__name__.startswith(_PREFIX):
                    sys.modules.pop(module.__name__, None)

    def run(self, file: Path) -> ModuleType:
        path = str(file.resolve())
        if path not in self._modules:
            name = _PREFIX + re.sub(r"\W", "_", file.stem)
            loader = _Loader(name, path, self)
            spec = importlib.util.spec_from_file_location(name, path, loader=loader)
            assert spec is not None
            sys.modules[name] = importlib.util.module_from_spec(spec)
            loader.exec_module(sys.modules[name])
        return self._modules[path]

    @property
    def files(self) -> list[str]:
        """Those that have run, by name or by import."""
        return list(self._modules)

    def defines(self, value: Any) -> bool:
        names = [module.__name__ for module in self._modules.values()]
        return getattr(value, "__module__", None) in names

    def adopt(self, file: str, module: ModuleType) -> None:
        self._modules[file] = module
        vars(module)["__builtins__"] = self._builtins

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        """Python's hook for finding a module."""
        top = PathFinder.find_spec(name.partition(".")[0], self._folders)
        if top is None:
            return None
        # A folder with no __init__.py gives way to an installed package of its name.
        if top.loader is None and PathFinder.find_spec(top.name):
            return None
        spec = PathFinder.find_spec(name, path) if "." in name else top
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self)
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, imports: OwnImports) -> None:
        super().__init__(name, path)
        self._imports = imports

    def get_code(self, fullname: str) -> CodeType:
        """From the source, so that no __pycache__ is left in the user's folder."""
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        self._imports.adopt(self.path, module)
        super().exec_module(module)


class _WithKeras2(ModuleType):
    """A module of TensorFlow or Keras, with Keras 2 wherever Keras lies below it."""

    def __getattr__(self, name: str) -> Any:
        path = f"{self.__name__}.{name}"
        if _LEADS_TO_KERAS.fullmatch(path) or (name == "keras" and _KERAS.match(path)):
            return _WithKeras2(path)
        module = _real_module(self.__name__)
        if name == "__all__":
            return [each for each in dir(module) if not each.startswith("_")]
        if hasattr(module, name) or not _KERAS.fullmatch(path):
            return getattr(module, name)
        try:
            return _real_module(path)
        except ImportError:
            raise AttributeError(f"Keras 2 has no {path}") from None


def _real_module(name: str) -> ModuleType:
    if not (match := _KERAS.fullmatch(name)):
        return importlib.import_module(name)
    rest = match[1] or ""
    if _MODULE_OF_LAYERS.fullmatch(rest):
        return importlib.import_module("tf_keras.layers")
    try:
        return importlib.import_module(f"tf_keras{rest}")
    except ImportError:  # it is no longer public
        return importlib.import_module(f"tf_keras.src{rest}")


def _import_with_keras_2(
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> Any:
    first = name.partition(".")[0]
    if level or first not in ("tensorflow", "keras"):
        return builtins.__import__(name, globals, locals, fromlist or (), level)
    if _KERAS.fullmatch(name) or _LEADS_TO_KERAS.fullmatch(name):
        _real_module(name)
        return _WithKeras2(name if fromlist else first)
    module = builtins.__import__(name, globals, locals, fromlist or ())
    return module if fromlist else _WithKeras2(first)
