"""Have Keras build its Lambda layers from functions that are read, and not run."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any
from unittest import mock

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.keras.lambdas import listed
from tf2torch.sources.keras.lambdas.decoding import readings
from tf2torch.sources.keras.lambdas.functions import (
    ReadFunction,
    marshalled,
    parts_of,
    stored_value,
)
from tf2torch.sources.keras.lambdas.library import Library
from tf2torch.sources.keras.lambdas.values import Pure, Unreadable
from tf2torch.sources.own.code import given_names

_FUNCTIONS = ("function", "output_shape", "mask")
_ABOUT_FUNCTIONS = ("module", "output_shape_module", "mask_module")


class Lambdas:
    """The Lambda layers of one file."""

    def __init__(
        self, keras_version: str, given: Mapping[str, Any], allow_code: bool
    ) -> None:
        """`given` holds globals for their code, besides those of --code."""
        given = {**given_names(), **given}
        self._given, self._allow_code = given, allow_code
        self._library = Library(keras_version, given)
        self._read: dict[str, None] = {}
        self._refusals: list[Refusal] = []

    @contextlib.contextmanager
    def reading(self, package: Any) -> Iterator[None]:
        """Load and trace the model inside this. `package` is keras or tf_keras."""
        build = partial(self.layer, package)
        try:
            with mock.patch.object(package.layers.Lambda, "from_config", build):
                yield
        except Exception:
            # Keras has wrapped the refusal, or replaced it with its own error.
            if self._refusals:
                raise self._refusals[-1] from None
            raise

    def notes(self) -> list[str]:
        if not self._read:
            return []
        names = ", ".join(self._read)
        assumed = [f"`{a}` for {b}" for a, b in self._library.assumed.items() if a != b]
        taking = f", taking {' and '.join(assumed)}" * bool(assumed)
        return [
            (
                f"The code of the Lambda layers was read and not run{taking}. Keras was given "
                f"the same reading for the comparison: {names:.200}."
            )
        ]

    def layer(self, package: Any, config: Mapping[str, Any], **_: Any) -> Any:
        settings = {
            key: value
            for key, value in config.items()
            if key not in (*_ABOUT_FUNCTIONS, "input_dtype")
            and not key.endswith("_type")
        }
        for role in _FUNCTIONS:
            settings[role] = self.function(config, role)
        settings["arguments"] = stored_value(config.get("arguments"))
        return package.layers.Lambda(**settings)

    def function(self, config: Mapping[str, Any], role: str) -> Any:
        """The value of one key of a layer's config that may hold a function."""
        name, stored = str(config.get("name")), config.get(role)
        kind = config.get(f"{role}_type")
        if isinstance(stored, dict) and stored.get("class_name") != "__tuple__":
            kind = "lambda" if stored.get("class_name") == "__lambda__" else "function"
        if callable(self._given.get(name)) and role == "function":
            return self._given[name]
        if kind == "lambda":
            return self._from_bytecode(name, stored)
        if kind == "function" or isinstance(stored, str):
            return self._by_name(name, stored, is_needed=role != "output_shape")
        value = stored_value(stored)
        is_shape = isinstance(value, list) and all(
            isinstance(n, int | None) for n in value
        )
        return tuple(value) if is_shape else value

    def _from_bytecode(self, layer: str, dump: Any) -> Any:
        code, defaults, closure = parts_of(dump) or ("", (), ())
        found = readings(marshalled(code))
        if self._allow_code and sys.version_info[:2] in found:
            return self._run_as_it_is(code, defaults, closure)
        programs = list(
            {repr(each): each for each in reversed(found.values())}.values()
        )
        self._read[layer] = None
        refusal = partial(self._refusal, layer, sys.version_info[:2] in found)
        return ReadFunction(programs, defaults, closure, self._library, refusal)

    def _run_as_it_is(self, code: str, defaults: Any, closure: Any) -> Any:
        """Only under --allow-code, and for this Python's bytecode: another's can crash it."""
        from tf_keras.src.utils.generic_utils import func_load

        paths = {
            name: f"tf_{path}" if path == "keras.backend" else path
            for name, path in listed.USUAL_NAMES.items()
        }
        usual = {name: importlib.import_module(path) for name, path in paths.items()}
        return func_load(code, tuple(defaults), closure, usual | dict(self._given))

    def _by_name(self, layer: str, stored: Any, is_needed: bool) -> Any:
        name = str(stored.get("config") if isinstance(stored, dict) else stored)
        for own in (name, name.rpartition(">")[2]):
            if callable(self._given.get(own)):
                return self._given[own]
        module = str(stored.get("module")) if isinstance(stored, dict) else ""
        with contextlib.suppress(Unreadable):
            function = self._library.member(self._library.module(module), name)
            if isinstance(function, Pure):
                return function.function
        if not is_needed:  # Keras infers the shape
            return None
        raise self._refusal(
            layer,
            False,
            f"needs the function {name!r:.80}, which the file does not hold",
        )

    def _refusal(self, layer: str, could_run: bool, clause: str) -> Refusal:
        trusting = " If you trust the file, --allow-code runs its code as it is."
        refusal = Refusal(
            f"The Lambda layer {layer!r:.200} {clause}. Define what it needs in a Python file, "
            "or there a function with the layer's name to stand for it, and add --code FILE."
            + trusting * (could_run and not self._allow_code),
            causes=("a Lambda layer that cannot be read",),
        )
        self._refusals.append(refusal)
        return refusal
