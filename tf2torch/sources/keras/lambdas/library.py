"""Find what a name meant where a Lambda layer was written."""

from __future__ import annotations

import functools
import math
import re
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tf2torch.sources.keras.lambdas import listed
from tf2torch.sources.keras.lambdas.values import MOST_ARRAY_VALUES, Pure, Unreadable

_COMPATIBLE = re.compile(r"^tensorflow\.compat\.v([12])")
_PATHS = {
    ".".join(path.split(".")[:end])
    for path in (
        *listed.FUNCTIONS,
        *listed.CONSTANTS,
        *listed.ALIASES,
        "tensorflow.compat",
    )
    for end in range(1, path.count(".") + 2)
}
_BUILTINS: dict[str, Any] = {
    "int": int,
    "float": float,
    "bool": bool,
    "True": True,
    "False": False,
    "None": None,
    "Ellipsis": ...,
    "xrange": Pure("range", range),
    **{f.__name__: Pure(f.__name__, f) for f in (abs, len, min, max, divmod, all, any)},
    **{
        f.__name__: Pure(f.__name__, f)
        for f in (range, slice, list, tuple, dict, sorted)
    },
    "round": Pure("round", lambda x, n=None: round(x, n and max(min(n, 400), -400))),
    "sum": Pure("sum", lambda items, start=0: _sum(items, start)),
    "zip": Pure("zip", lambda *parts: list(zip(*parts))),
    "enumerate": Pure("enumerate", lambda x, start=0: list(enumerate(x, start))),
    "reversed": Pure("reversed", lambda x: list(reversed(x))),
    "map": Pure("map", lambda f, *parts: list(map(f, *parts)), takes_functions=True),
}
_ONLY_IN_STANDALONE_KERAS = {
    "keras.backend.logsumexp": tf.reduce_logsumexp,
    "keras.backend.identity": tf.identity,
}
_ROUND_2 = Pure(
    "round",
    lambda x: math.copysign(math.floor(abs(x) + 0.5), x),  # halves go up in size
)


@dataclass(frozen=True)
class Namespace:
    """Stands for a module, which evaluated code never holds."""

    name: str
    tensorflow: int | None = None  # the version of the API, where the code names one


class Library:
    def __init__(self, keras_version: str, given: Mapping[str, Any]) -> None:
        """`given` holds the names that the user's own code defines."""
        numbers = tuple(map(int, re.findall(r"\d+", keras_version)[:3]))
        self._given, self._keras = given, numbers[0] if numbers else 1
        # Keras 2.3, and the tf.keras that called itself 2.2.4-tf, ran on both.
        is_either = (
            keras_version.startswith(("2.2.4-tf", "2.3."))
            and keras_version != "2.3.0-tf"
        )
        self._tensorflow = None if is_either else 1 if numbers < (2, 3) else 2
        self.assumed: dict[str, str] = (
            {}
        )  # the modules that were guessed from their names

    def named(self, name: str, is_python_2: bool = False) -> Any:
        if name in self._given:
            return self._from_user(name, self._given[name])
        if name in listed.USUAL_NAMES:
            self.assumed[name] = listed.USUAL_NAMES[name]
            return Namespace(listed.USUAL_NAMES[name])
        if name in _BUILTINS:
            return _ROUND_2 if name == "round" and is_python_2 else _BUILTINS[name]
        raise Unreadable(f"needs {name!r:.80}, which the file does not hold")

    def _from_user(self, name: str, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            # The libraries serve their public modules from folders with longer names.
            path = re.sub(r"\.(_?api(\._?v2)?|_tf_keras|src)\b", "", value.__name__)
            found = self.module(path.replace("keras.keras", "keras"))
            return Namespace(found.name, found.tensorflow or self._tensorflow or 2)
        return (
            Pure(name, value)
            if callable(value) and value not in (int, float)
            else value
        )

    def module(self, path: str) -> Namespace:
        first, *rest = path.split(".")
        found = Namespace(listed.ALIASES.get(first, first))
        for name in rest:
            found = self.member(found, name)
        if not isinstance(found, Namespace) or found.name not in _PATHS:
            raise Unreadable(f"needs the module {path!r:.80}")
        return found

    def member(self, owner: Namespace, name: str) -> Any:
        path = f"{owner.name}.{name}"
        if compatible := _COMPATIBLE.fullmatch(path):
            return Namespace("tensorflow", int(compatible[1]))
        if path in _PATHS:
            return Namespace(listed.ALIASES.get(path, path), owner.tensorflow)
        if name in listed.CONSTANTS.get(owner.name, "").split():
            return self._find(path, owner.tensorflow)
        if name not in listed.FUNCTIONS.get(owner.name, "").split():
            raise Unreadable(
                f"needs {path:.120}, which is not among the functions that are read"
            )
        function = self._as_it_was(path, self._find(path, owner.tensorflow))
        return Pure(path, function, name in listed.TAKE_FUNCTIONS)

    def conversion_to(self, kind: type) -> Pure:
        return Pure(kind.__name__, _with_small_result("array", kind))

    def _find(self, path: str, version: int | None) -> Any:
        import keras
        import tf_keras

        library, _, rest = path.partition(".")
        version = version or self._tensorflow
        if (
            library == "tensorflow"
            and not version
            and rest in listed.CHANGED_IN_VERSION_2
        ):
            raise Unreadable(
                f"needs tf.{rest}, which differs between TensorFlow 1 and 2, and the file does "
                "not say which ran it (give `import tensorflow as tf`, or `import "
                "tensorflow.compat.v1 as tf`)"
            )
        is_keras_3 = rest.startswith("ops.") or (
            self._keras > 2 and rest.startswith("activations")
        )
        roots = {
            "tensorflow": [tf.compat.v1, tf.compat.v2][:: 1 if version == 1 else -1],
            "keras": [keras if is_keras_3 else tf_keras],
            "numpy": [np],
            "math": [math],
        }
        if path in _ONLY_IN_STANDALONE_KERAS:
            return _ONLY_IN_STANDALONE_KERAS[path]
        for root in roots[library]:
            try:
                return functools.reduce(getattr, rest.split("."), root)
            except AttributeError:
                continue
        raise Unreadable(f"needs {path}, which the installed version lacks")

    def _as_it_was(self, path: str, function: Callable[..., Any]) -> Callable[..., Any]:
        library, _, name = path.rpartition(".")
        if library == "numpy":
            return _with_small_result(name, function)
        if path == "keras.backend.batch_dot" and self._tensorflow != 2:
            return functools.partial(_old_batch_dot, function, self._tensorflow == 1)
        if path == "tensorflow.where" and self._tensorflow is None:
            return _where_of_either_version
        if name in ("split", "unstack", "repeat_elements"):
            return _with_few_parts(function)
        renamed = {"keep_dims": "keepdims", "std": "stddev"}
        return lambda *given, **keywords: function(
            *given, **{renamed.get(key, key): value for key, value in keywords.items()}
        )


def _sum(items: Any, start: Any) -> Any:
    arrays = [np.shape(x) for x in (start, *items) if isinstance(x, np.ndarray)]
    if math.prod(np.broadcast_shapes(*arrays)) * len(items) > MOST_ARRAY_VALUES:
        raise Unreadable("makes more values than the limit")
    return sum(items, start)


def _with_small_result(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy makes its result at once, so the size is checked first."""

    def checked(*given: Any, **keywords: Any) -> Any:
        operands = [*given, *keywords.values()]
        if any(isinstance(x, str) and not hasattr(np, x) for x in operands):
            raise Unreadable(f"gives {name} text that is not the name of a number type")
        if _largest_size(name, operands) > MOST_ARRAY_VALUES:
            raise Unreadable("makes more values than the limit")
        return function(*given, **keywords)

    return checked


def _largest_size(name: str, operands: list[Any]) -> float:
    if name in (
        "concatenate",
        "stack",
        "reshape",
        "transpose",
        "expand_dims",
        "squeeze",
    ):
        return 0
    arrays = [
        np.asarray(x)
        for x in operands
        if isinstance(x, int | float | list | tuple | np.ndarray | np.generic)
    ]
    if name == "arange":  # its range over its step, whichever operand that is
        sizes = [abs(float(x)) for x in arrays if x]
        return 2 * max(sizes, default=0) / min([1, *sizes])
    if name in ("zeros", "ones", "full", "eye", "linspace"):
        whole = [float(n) for x in arrays if x.dtype.kind in "iu" for n in x.flat if n]
        size = math.prod(map(abs, whole)) * max(x.size for x in arrays)
        return size * size if name == "eye" else size
    if name in ("tril", "triu"):  # a vector is taken for each row of a square
        return arrays[0].size ** (2 if arrays[0].ndim == 1 else 1)
    if name in ("clip", "maximum", "minimum", "power"):
        return math.prod(np.broadcast_shapes(*(x.shape for x in arrays)))
    return 0


def _with_few_parts(function: Callable[..., Any]) -> Callable[..., Any]:
    """These add a node, or an output, for each part."""

    def checked(x: Any, *given: Any, **keywords: Any) -> Any:
        sizes = [
            *(tf.convert_to_tensor(x).shape.dims or ()),
            *given,
            *keywords.values(),
        ]
        if any(
            isinstance(n := getattr(size, "value", size), int) and n > 100_000
            for size in sizes
        ):
            raise Unreadable("makes more tensors than the limit")
        return function(x, *given, **keywords)

    return checked


def _old_batch_dot(
    today: Callable[..., Any], is_certain: bool, x: Any, y: Any, axes: Any = None
) -> Any:
    """Above rank 3, Keras 2.2.4 took every leading axis for a batch, and later ones do not."""
    rank = max(x.shape.rank, y.shape.rank)
    if rank <= 3:
        return today(x, y, axes)
    pair = (axes, axes) if isinstance(axes, int) else axes or (rank - 1, rank - 2)
    if not is_certain or x.shape.rank != y.shape.rank or min(pair) < rank - 2:
        raise Unreadable(
            "needs K.batch_dot above rank 3, which versions of Keras differ on"
        )
    return tf.matmul(x, y, pair[0] != rank - 1, pair[1] == rank - 1)


def _where_of_either_version(
    condition: Any, x: Any = None, y: Any = None, **keywords: Any
) -> Any:
    result = tf.where(condition, x, y, **keywords)
    if (
        x is not None
        and tf.convert_to_tensor(condition).shape.rank == 1 < result.shape.rank
    ):
        raise Unreadable("needs tf.where on rows, which TensorFlow 1 and 2 differ on")
    return result
