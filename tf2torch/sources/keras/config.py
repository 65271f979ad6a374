"""Look over a Keras config before Keras builds it."""

from __future__ import annotations

import builtins
import re
from collections.abc import Iterator
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.limits import MOST_KERAS_LAYERS

BUILD_IT_YOURSELF = """\
Build the model in Python and pass it in:
  model = build_model()  # or keras.models.load_model(path, custom_objects=...)
  model.load_weights(path)
  tf2torch.convert(model, "net.py")"""
_CODE_CLASSES = ("__lambda__", "TorchModuleWrapper", "TFSMLayer")
_OWN_PACKAGES = ("keras", "tf_keras", "tensorflow", "builtins")
_UNEXPORTED = re.compile(r"Model|Functional|Sequential|\w+Op(Lambda|Layer)")
_ACTS_OUTSIDE = re.compile(
    r"\b(io|raw_ops|data|summary)\.|file|print|py_func|numpy_func"
)


def entries(config: Any) -> Iterator[dict[str, Any]]:
    """Every dict in the config, at any depth."""
    pending = [config]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
            pending += reversed(item.values())
        elif isinstance(item, list):
            pending += reversed(item)


def refuse_too_large(config: Any) -> None:
    lists = (entry.get("layers") for entry in entries(config))
    count = sum(len(layers) for layers in lists if isinstance(layers, list))
    if count > MOST_KERAS_LAYERS:
        raise Refusal(
            f"The Keras file has {count:,} layers, past the limit of {MOST_KERAS_LAYERS:,}. Convert its parts one by one."
        )


def refuse_code(config: Any) -> None:
    """Refuse a config that would have Keras run or import code of the file's choosing."""
    # What a Lambda layer holds is read, and Keras never sees it.
    layers = (each for each in entries(config) if each.get("class_name") == "Lambda")
    read = {
        id(inner)
        for layer in layers
        if isinstance(own := layer.get("config"), dict)
        for role in ("function", "output_shape", "mask", "arguments")
        for inner in entries(own.get(role))
    }
    for entry in (each for each in entries(config) if id(each) not in read):
        kind, own = entry.get("class_name"), entry.get("config")
        settings = own if isinstance(own, dict) else {}
        name = f"{kind} {settings.get('name', '')!r}"
        if kind in _CODE_CLASSES or _calls_more_than_an_op(kind, own):
            raise Refusal(
                f"The Keras file carries Python code ({name:.200}), which would run as it loads. If you trust the file, add --allow-code."
            )
        if (
            kind
            and str(entry.get("module") or "keras").partition(".")[0]
            not in _OWN_PACKAGES
        ):
            raise Refusal(
                f"The Keras file needs the custom object {entry.get('registered_name') or kind!r:.200} of module {entry['module']!r:.200}. {BUILD_IT_YOURSELF}"
            )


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


def unknown_classes(config: Any, package: Any) -> list[str]:
    """The classes of layers that this generation of Keras does not have."""
    layers = (entry for entry in entries(config) if "inbound_nodes" in entry)
    kinds = dict.fromkeys(str(layer.get("class_name")) for layer in layers)
    return [
        kind
        for kind in kinds
        if not hasattr(package.layers, kind) and not _UNEXPORTED.fullmatch(kind)
    ]


def restore_old_defaults(config: Any) -> None:
    """Spell out what early Keras 2 left unsaid and later versions would read otherwise."""
    for entry in entries(config):
        if entry.get("class_name") in ("GRU", "GRUCell"):
            entry["config"].setdefault("reset_after", False)


def has_convolutions(config: Any) -> bool:
    return any("Conv" in str(entry.get("class_name")) for entry in entries(config))
