"""A function that Keras dumped, as one that a Lambda layer can call."""

from __future__ import annotations

import base64
import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf2torch.sources.keras.lambdas.decoding import Program
from tf2torch.sources.keras.lambdas.library import Library
from tf2torch.sources.keras.lambdas.machine import Cell, Function, Machine
from tf2torch.sources.keras.lambdas.marshalled import Malformed
from tf2torch.sources.keras.lambdas.values import Unreadable

_DAMAGED = "is damaged, or is not from Python 2.7 or 3.4 to 3.13"


def parts_of(dump: Any) -> tuple[str, Any, Any] | None:
    """The code, defaults and closure, in any of the forms that Keras has stored them in."""
    match dump:
        case {"class_name": "__tuple__"}:
            return parts_of(stored_value(dump))
        case {"class_name": "__lambda__", "config": {"value": value}}:
            return parts_of(value)
        case {"class_name": "__lambda__", "config": {"code": code, **rest}}:
            return parts_of([code, rest.get("defaults"), rest.get("closure")])
        case [str(code), defaults, closure]:
            return code, stored_value(defaults) or (), stored_value(closure) or ()
        case str(code):
            return code, (), ()
    return None


def marshalled(code: str) -> bytes:
    """Keras has used base64 since 2.1.2, and one character for each byte before."""
    if re.fullmatch(r"[A-Za-z0-9+/\s]*=?=?\s*", code):
        return base64.b64decode(code + "==")
    return code.encode("raw_unicode_escape")


def stored_value(item: Any) -> Any:
    """A value from the forms that Keras gives it in JSON. No class is ever looked up."""
    match item:
        case {"class_name": "__tuple__", "items": items} | {
            "class_name": "__tuple__",
            "config": {"value": items} | items,
        }:
            return tuple(map(stored_value, items))
        case {
            "class_name": "__numpy__" | "__tensor__",
            "config": {"value": value, "dtype": dtype},
        }:
            return np.array(value, tf.as_dtype(dtype).as_numpy_dtype)
        case {"type": "ndarray", "value": value}:
            return np.array(value)
        case {"class_name": "__slice__", "config": dict(bounds)}:
            return slice(*map(bounds.get, ("start", "stop", "step")))
        case dict():
            return {key: stored_value(value) for key, value in item.items()}
        case list() | tuple():
            return type(item)(map(stored_value, item))
    return item


class ReadFunction:
    """Evaluates the function each time that Keras traces its layer."""

    def __init__(
        self,
        programs: list[Program],
        defaults: Any,
        closure: Any,
        library: Library,
        refusal: Callable[[str], Exception],
    ) -> None:
        """`programs` are its readings, and `refusal` makes the error for a clause."""
        self._programs, self._library, self._refusal = programs, library, refusal
        self._defaults, self._closure = tuple(defaults), tuple(closure)
        self.__name__ = "lambda"
        # Keras passes these two only to a function that names them.
        names = programs[0].variables[: programs[0].positional] if programs else ()
        taken = [
            "inputs",
            *(name for name in ("mask", "training") if name in names[1:]),
        ]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.__signature__ = inspect.Signature(
            [inspect.Parameter(n, kind) for n in taken]
        )

    def get_config(self) -> dict[str, Any]:
        return {}

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        outcomes = []
        for program in self._programs:
            try:
                outcomes.append(self._evaluate(program, list(arguments), keywords))
            except Malformed:  # so that version of Python did not write it
                continue
            except Unreadable as obstacle:
                outcomes.append(obstacle)
            except Exception as error:  # from a library, about its arguments
                cause = str(error).strip().partition("\n")[0][:200]
                outcomes.append(Unreadable(f"raises {type(error).__name__} ({cause})"))
        if not outcomes:
            raise self._refusal(_DAMAGED)
        if isinstance(outcomes[0], Unreadable):
            raise self._refusal(str(outcomes[0]))
        if len(outcomes) > 1:
            raise self._refusal("means different things to two versions of Python")
        return outcomes[0]

    def _evaluate(
        self, program: Program, arguments: list[Any], keywords: dict[str, Any]
    ) -> Any:
        machine = Machine(self._library)
        # Copies, since the code may change a list, and each trace must start alike.
        defaults, closure, arguments, keywords = stored_value(
            (self._defaults, self._closure, arguments, keywords)
        )
        function = Function(program, defaults, closure=tuple(map(Cell, closure)))
        return machine.budget.plain(machine.call(function, arguments, keywords))
