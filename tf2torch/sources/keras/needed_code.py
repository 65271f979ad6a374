"""The code that a Keras config carries or names, and what of it nobody has supplied."""

from __future__ import annotations

import builtins
import importlib.util
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.keras.config import entries

MOST_NAMED = 30
_CODE_CLASSES = ("__lambda__", "TorchModuleWrapper", "TFSMLayer")
_ACTS_OUTSIDE = re.compile(
    r"\b(io|raw_ops|data|summary)\.|file|print|py_func|numpy_func"
)
_STOCK_PACKAGES = ("keras", "tf_keras", "tensorflow", "builtins")
# Keras 3 imports these by itself. Importing one registers its classes.
_KERAS_LIBRARIES = ("keras_hub", "keras_nlp", "keras_cv")
# Keras knows these, though its modules do not list them.
_UNEXPORTED = re.compile(
    r"Model|Functional|Sequential|\w+Op(Lambda|Layer)|Add(Loss|Metric)|__\w+__"
    r"|crelu|leaky_relu|log_softmax|relu6|silu|softmax_v2|(ClassMethod|Instance\w+)"
)
_ROLE = re.compile(r"(layer|cell|activation|initializer|regularizer|constraint)s?$")


def registered_names(config: Any, objects: Mapping[str, Any]) -> dict[str, Any]:
    """`objects` under the longer names that the config has for them: "Package>Name"."""
    texts = (v for entry in entries(config) for v in entry.values() if type(v) is str)
    return {
        text: objects[name]
        for text in texts
        if ">" in text and (name := text.rpartition(">")[2]) in objects
    }


def import_libraries(config: Any) -> None:
    """Register the classes of each library of Keras that the config names, if it is installed."""
    for name in filter(importlib.util.find_spec, _libraries_in(config)):
        try:
            importlib.import_module(name)
        except Exception as error:  # one for another Keras can raise anything
            raise Refusal(
                f"The Keras file needs {name}, which is installed but fails to import ({error!s:.300}). Install a release of it that suits your Keras."
            ) from error


def _libraries_in(config: Any) -> list[str]:
    """An .h5 file names no module, but has the library in "keras_hub>TransformerEncoder"."""
    texts = (str(e.get(k)) for e in entries(config) for k in ("module", "class_name"))
    named = {re.split("[.>]", text)[0] for text in texts}
    # KerasNLP became KerasHub, which also registers its classes under their old names.
    named |= {"keras_hub"} if "keras_nlp" in named else set()
    return [name for name in _KERAS_LIBRARIES if name in named]


def refuse_code(config: Any, package: Any) -> None:
    """Refuse a config that would have Keras run or import code of the file's choosing."""
    for entry in _outside_lambdas(config):
        kind, own = entry.get("class_name"), entry.get("config")
        settings = own if isinstance(own, dict) else {}
        name = f"{kind} {settings.get('name', '')!r}"
        if kind in _CODE_CLASSES or _calls_more_than_an_op(kind, own):
            raise Refusal(
                f"The Keras file carries Python code ({name:.200}), which would run as it loads. If you trust the file, add --allow-code."
            )
        if _would_be_imported(entry, package):
            raise Refusal(code_needed(config, package))


def _calls_more_than_an_op(kind: Any, config: Any) -> bool:
    from tensorflow.python.util.tf_export import get_symbol_from_name

    if kind == "function":
        return hasattr(builtins, str(config))
    if kind not in ("TFOpLambda", "SlicingOpLambda") or not isinstance(config, dict):
        return False
    # Keras records only functions that dispatch, but loads any that TensorFlow exports.
    name = str(config.get("function"))
    dispatches = hasattr(get_symbol_from_name(name), "_tf_fallback_dispatchers")
    return bool(_ACTS_OUTSIDE.search(name)) or not (
        dispatches or name.startswith("keras.backend.")
    )


def code_needed(config: Any, package: Any, known: Sequence[str] = ()) -> str:
    """A refusal that lists all that is missing, after `known`. Empty if nothing is."""
    found = list(known)
    for entry in _outside_lambdas(config):
        found += [_name(entry)] * _would_be_imported(entry, package)
        found += _unknown_in(entry, package)
    if not (names := list(dict.fromkeys(n.rpartition(">")[2] for n in found))):
        return ""
    listed = ", ".join(f"{name!r:.80}" for name in names[:MOST_NAMED])
    if names[MOST_NAMED:]:
        listed += f" and {len(names) - MOST_NAMED} more"
    plural, them = ("s", "them") if names[1:] else ("", "it")
    libraries = _libraries_in(config)
    if libraries and not importlib.util.find_spec(library := libraries[0]):
        return f"The Keras file needs {listed}. Install the library that it was made with: pip install {library.replace('_', '-')}"
    return (
        f"The Keras file needs the custom object{plural} {listed}, whose code it does not "
        f"hold. Define or import {them} in a Python file, and add --code FILE.\n"
        "Or load the model yourself, and pass it to `tf2torch.convert`."
    )


def _outside_lambdas(config: Any) -> Iterator[dict[str, Any]]:
    """Keras never sees what a Lambda layer's function is made of."""
    hidden = {
        id(inner)
        for layer in entries(config)
        if layer.get("class_name") == "Lambda"
        and isinstance(own := layer.get("config"), dict)
        for role in ("function", "output_shape", "mask", "arguments")
        for inner in entries(own.get(role))
    }
    return (entry for entry in entries(config) if id(entry) not in hidden)


def _name(entry: Mapping[str, Any]) -> str:
    """The one that Keras looks an entry up by."""
    if entry.get("class_name") == "function":
        return str(entry.get("config"))
    return str(entry.get("registered_name") or entry.get("class_name"))


def _would_be_imported(entry: Mapping[str, Any], package: Any) -> bool:
    """For an object that it has not been given, Keras imports the module that the file names."""
    module = str(entry.get("module") or "keras").partition(".")[0]
    if not entry.get("class_name") or module in _STOCK_PACKAGES:
        return False
    if module in _KERAS_LIBRARIES and importlib.util.find_spec(module):
        return False
    key = (
        _name(entry)
        if entry["class_name"] == "function"
        else entry.get("registered_name")
    )
    return not package.saving.get_registered_object(str(key))


def _unknown_in(entry: Mapping[str, Any], package: Any) -> Iterator[str]:
    """The layers, activations and so on that an entry holds, and that Keras lacks."""
    for key, value in entry.items():
        if not (role := _ROLE.search(key)) or key.endswith("put_layers"):
            continue
        stock = getattr(package, f"{role[1].replace('cell', 'layer')}s")
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict) and item.get("class_name"):
                is_stock = str(item.get("module")).startswith(_STOCK_PACKAGES[:2])
                name = "" if is_stock else _name(item)
            else:
                name = item if role[1] == "activation" and type(item) is str else ""
            if name and not (
                hasattr(stock, name)
                or _UNEXPORTED.fullmatch(name)
                or package.saving.get_registered_object(name)
            ):
                yield name
