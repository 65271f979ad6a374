"""Rewrite the config of an old Keras file into one that tf-keras computes the same from."""

from __future__ import annotations

import copy
import re
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.keras.config import BUILD_IT_YOURSELF, entries
from tf2torch.sources.keras.old.arguments import (
    DATA_FORMATS,
    Config,
    from_keras_1,
    without_dropped_classes,
)
from tf2torch.sources.keras.old.writers import Writer

_WINDOWED = re.compile(
    r"Conv[123]D|Conv2DTranspose|(Depthwise|Separable)Conv2D|(Max|Average)Pooling[123]D"
)
_MODELS = ("Sequential", "Model", "Functional")


def modernised(config: Config, writer: Writer) -> tuple[Config, list[str]]:
    """The new config, and the classes in the old one that had to be rewritten."""
    config = copy.deepcopy(config)
    rewritten: dict[str, None] = {}
    data_format = _usual_data_format(config, writer)
    for model in reversed([e for e in entries(config) if _is_listed(e)]):
        _name_its_input(model, writer)
    for model in [e for e in entries(config) if _starts_with_merge(e)]:
        if _starts_with_merge(model):  # unless it has become a part of an outer one
            _as_functional(model)
    for layer in list(layers_in(config)):
        old = kind, settings = layer["class_name"], layer["config"]
        # Early Keras 2 still wrote a few layers with the arguments of Keras 1.
        is_kept = kind in ("Highway", "MaxoutDense") and writer.version < (2, 2)
        if writer.is_keras_1 or (is_kept and "W_constraint" in settings):
            if kind == "BatchNormalization":
                kind = _batch_norm_class(settings, writer)
            kind, settings = from_keras_1(kind, dict(settings), data_format)
        kind, settings = without_dropped_classes(kind, settings)
        kind, settings = _as_it_was_computed(kind, settings, writer)
        if (kind, settings) != old:
            rewritten[old[0]] = None
            layer.update(class_name=kind, config=settings)
        if kind in ("GRU", "GRUCell"):
            settings.setdefault("reset_after", False)
    return config, list(rewritten)


def layers_in(config: Any) -> list[Config]:
    """The entry of each layer that is not a model, also those inside wrappers."""
    found: list[Any] = []
    for entry in entries(config):
        for key in ("layers", "cells", "layer", "backward_layer", "cell", "config"):
            inner = entry.get(key)
            if key != "config" or isinstance(inner, list):
                found += inner if isinstance(inner, list) else [inner]
    return [
        layer
        for layer in found
        if isinstance(layer, dict)
        and isinstance(layer.get("class_name"), str)
        and isinstance(layer.get("config"), dict)
        and layer["class_name"] not in _MODELS
    ]


def _usual_data_format(config: Config, writer: Writer) -> str:
    orders = (entry.get("dim_ordering") for entry in entries(config))
    usual = next(filter(None, orders), "th" if writer.on_theano else "tf")
    return DATA_FORMATS.get(usual, "channels_last")


def _batch_norm_class(settings: Config, writer: Writer) -> str:
    """The first releases of Keras 1 kept a standard deviation, and not a variance."""
    if writer.version >= (1, 0, 8) or "beta_regularizer" in settings:
        return "BatchNormalization"
    if writer.version < (1, 0, 6) and not settings.get("mode"):
        return "OldDeviationNormalization"
    raise Refusal(
        f"The batch norm {settings.get('name')!r:.200} is from Keras {writer.release:.40}, whose formula differed between backends and is not ported. "
        'If its `running_std` is a variance, set "keras_version" to "1.0.8" in the config.'
    )


def _as_it_was_computed(
    kind: str, settings: Config, writer: Writer
) -> tuple[str, Config]:
    """Name a class of old/layers.py where today's layer computes something else."""
    is_first = settings.get("data_format") == "channels_first"
    is_padded = writer.on_theano and settings.get("padding") in ("same", "full")
    is_old = writer.is_keras_1 or writer.on_theano
    if _WINDOWED.fullmatch(kind) and (
        is_padded or (is_first and is_old) or "output_shape" in settings
    ):
        is_dilated = any(rate != 1 for rate in settings.get("dilation_rate", ()))
        if kind == "Conv2DTranspose" and (is_dilated or settings.get("output_padding")):
            raise _unported_padding(kind, settings)
        return f"Old{kind}", settings | {"on_theano": writer.on_theano}
    if is_padded and "kernel_size" in settings and not _pads_evenly(settings):
        raise _unported_padding(kind, settings)
    is_bilinear = kind == "UpSampling2D" and settings.get("interpolation") == "bilinear"
    if writer.is_standalone and is_bilinear and not writer.on_theano:
        return "OldUpSampling2D", settings
    return kind, settings


def _pads_evenly(settings: Config) -> bool:
    is_odd = all(size % 2 for size in settings["kernel_size"])
    return is_odd and set(settings["strides"]) == {1} and settings["padding"] == "same"


def _unported_padding(kind: str, settings: Config) -> Refusal:
    return Refusal(
        f"The {kind} {settings.get('name')!r:.200} pads as Theano did, which is not ported for such a layer. {BUILD_IT_YOURSELF}"
    )


def _is_listed(entry: Config) -> bool:
    """Up to Keras 2.2.2, the config of a Sequential was the list of its layers."""
    is_sequential = entry.get("class_name") == "Sequential"
    return is_sequential and isinstance(entry.get("config"), list)


def _name_its_input(model: Config, writer: Writer) -> None:
    """Keras 1 gave the type of a Sequential's input among its first layer's arguments."""
    layers = model["config"]
    if not writer.is_keras_1:
        is_built = any("batch_input_shape" in each for each in entries(layers))
        if is_built and layers[0]["class_name"] != "Merge":
            return
    elif layers[0]["class_name"] != "InputLayer" and (given := _input_of(layers[0])):
        layers = [given, *layers]
    model["config"] = {"name": model.get("name"), "layers": layers}


def _input_of(layer: Config) -> Config | None:
    settings = layer["config"]
    if not isinstance(settings, dict) or not settings.get("batch_input_shape"):
        return None
    own = {
        "name": f"{settings['name']}_input",
        "batch_input_shape": settings["batch_input_shape"],
    }
    own |= {key: settings[key] for key in ("input_dtype", "dtype") if key in settings}
    return {"class_name": "InputLayer", "config": own}


def _listed_layers(model: Config) -> list[Config]:
    settings = model["config"]
    return list(settings if isinstance(settings, list) else settings["layers"])


def _starts_with_merge(entry: Config) -> bool:
    if entry.get("class_name") != "Sequential" or "config" not in entry:
        return False
    return any(
        layer.get("class_name") == "Merge" and "layers" in layer["config"]
        for layer in _listed_layers(entry)[:1]
    )


def _as_functional(model: Config) -> None:
    """A Merge that starts a Sequential holds whole models, whose layers the file lists flat."""
    layers: dict[str, Config] = {}
    inputs: list[Any] = []

    def call(layer: Config, sources: list[Any]) -> list[Any]:
        settings = layer["config"]
        name = settings.get("name") if isinstance(settings, dict) else None
        name = name or f"sequential_{len(layers)}"
        own = layers.setdefault(name, layer | {"name": name, "inbound_nodes": []})
        if not sources:
            inputs.extend([[name, 0, 0]] * ([name, 0, 0] not in inputs))
            return [name, 0, 0]
        own["inbound_nodes"].append(sources)
        # A nested model counts its own construction as its first call.
        return [name, len(own["inbound_nodes"]) - (own["class_name"] not in _MODELS), 0]

    def branch(inner: Config) -> Any:
        if inner["class_name"] != "Sequential":
            layers.update({each["name"]: each for each in _listed_layers(inner)})
            inputs.extend(inner["config"]["input_layers"])
            return inner["config"]["output_layers"][0]
        first, *others = _listed_layers(inner)
        if first["class_name"] == "Merge":
            end = call(first, [branch(each) for each in first["config"].pop("layers")])
        elif first["class_name"] == "InputLayer":
            end = call(first, [])
        else:
            end = call(first, [call(_first_input(first), [])])
        for layer in others:
            end = call(layer, [end])
        return end

    ends = {"output_layers": [branch(model)], "input_layers": inputs}
    settings = {"name": model.get("name"), "layers": list(layers.values())}
    model.update(class_name="Model", config=settings | ends)


def _first_input(layer: Config) -> Config:
    while layer["class_name"] == "Sequential":
        layer = _listed_layers(layer)[0]
    if found := layer if layer["class_name"] == "InputLayer" else _input_of(layer):
        return found
    raise Refusal(
        "A branch of the Keras file's Merge does not record its input. Load and save the model with Keras 2.1, built with the functional API."
    )


def restore_old_behaviour(network: Any, config: Config, writer: Writer) -> None:
    """Set what no config can say."""
    places = {
        layer.get("name"): index
        for entry in entries(config)
        if "input_layers" in entry and "layers" in entry
        for index, layer in enumerate(entry["layers"])
    }
    for layer in network._flatten_layers():
        is_functional = type(layer).__name__ == "Functional"
        if writer.version < (2, 2) and is_functional:
            # The weights are stored in the order of the config, which Keras 2 may not keep.
            layer._self_tracked_trackables.sort(
                key=lambda inner: places.get(getattr(inner, "name", None), -1)
            )
        if writer.is_standalone and type(layer).__name__ == "Bidirectional":
            # Masked steps repeated the last output, and were not yet set to zero.
            layer.forward_layer.zero_output_for_mask = False
            layer.backward_layer.zero_output_for_mask = False
