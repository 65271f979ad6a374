"""Respell what Keras 3 wrote, where the installed Keras 3 cannot read that back."""

from __future__ import annotations

import importlib
from typing import Any

from tf2torch.sources.keras.config import entries
from tf2torch.sources.keras.old.configs import layers_in

_OP_MODULES = ("numpy", "core", "nn", "math", "linalg", "image")
_PART_MODULES = ("keras.initializers", "keras.regularizers", "keras.constraints")
_TENSORFLOWS_INITIALIZERS = "tensorflow.python.ops.init_ops_v2"
_SAME_ACTIVATIONS = "elu gelu leaky_relu relu relu6 selu sigmoid softplus softsign tanh"
# TensorFlow's functions, and the activations of Keras that compute the same.
_ACTIVATIONS = {name: name for name in _SAME_ACTIVATIONS.split()} | {
    "exp": "exponential",
    "log_softmax_v2": "log_softmax",
    "softmax_v2": "softmax",
    "swish": "silu",
}


def respell(config: dict[str, Any], keras: Any) -> list[str]:
    """Change `config` in place, and return a note on each guess."""
    for entry in entries(config):
        if str(entry.get("module")).startswith(_TENSORFLOWS_INITIALIZERS) and hasattr(
            keras.initializers, str(entry.get("class_name"))
        ):
            entry.update(module="keras.initializers", registered_name=None)
        if entry.get("module") in _PART_MODULES:
            _rename_alias(entry)
        if entry is not config and isinstance(own := entry.get("config"), dict):
            _return_one_tensor(own)
    guessed: dict[str, None] = {}
    for layer in layers_in(config):
        if "module" not in layer:
            _name_module(layer, keras)
        guessed |= dict.fromkeys(_name_activations(layer["config"], keras))
    return [
        f"The activation {name!r} is taken for TensorFlow's. If it was a function of yours, give that with --code."
        for name in guessed
    ]


def _rename_alias(entry: dict[str, Any]) -> None:
    """`OrthogonalInitializer`, in each recurrent layer of early Keras 3, is `Orthogonal` now."""
    module = importlib.import_module(entry["module"])
    if isinstance(kind := getattr(module, str(entry.get("class_name")), None), type):
        entry["class_name"] = kind.__name__


def _return_one_tensor(model: dict[str, Any]) -> None:
    """Early releases listed a lone output, and a nested model would now return that list."""
    match model.get("output_layers"):
        case [[str(), int(), int()] as output]:
            model["output_layers"] = output


def _name_module(layer: dict[str, Any], keras: Any) -> None:
    """An .h5 file names no modules, and Keras' reader for that knows no ops and loses axes."""
    kind = layer["class_name"]
    if kind in ("InputLayer", "Lambda") or keras.saving.get_registered_object(kind):
        return
    # `Add` is both a layer and an op, and only a layer can be frozen.
    is_layer = "trainable" in layer["config"]
    names = (
        ["keras.layers"] if is_layer else [f"keras.src.ops.{m}" for m in _OP_MODULES]
    )
    for name in names:
        found = getattr(importlib.import_module(name), kind, None)
        if isinstance(found, type) and issubclass(found, keras.Operation):
            layer["module"] = name
            return


def _name_activations(settings: dict[str, Any], keras: Any) -> list[str]:
    """Returns the names that a function of the author's own could have had."""
    guessed = []
    for key, value in settings.items():
        match value:
            case {"class_name": "function", "module": str(module), "config": str(name)}:
                is_tensorflows = module.startswith("tensorflow.")
                # Early releases put every function in "builtins".
                if (
                    key.endswith("activation")
                    and name in _ACTIVATIONS
                    and (is_tensorflows or module == "builtins")
                    and not keras.saving.get_registered_object(name)
                ):
                    settings[key] = _ACTIVATIONS[name]
                    guessed += [name] * (not is_tensorflows and "_v2" not in name)
    return guessed
