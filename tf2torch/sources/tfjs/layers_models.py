"""A layers model: a Keras config, with weights that go by their names."""

from __future__ import annotations

import json
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.options import Options
from tf2torch.sources.keras.files import from_keras_file
from tf2torch.sources.keras.layers import adapted_normalizers, keras_weights
from tf2torch.sources.model import TfModel, WeightFormat

_REBUILT = (
    "Keras rebuilt the model from its config, and took its weights by their names."
)
_OF_KERAS_3 = r'"(DTypePolicy|__keras_tensor__|batch_shape)"'
_KERAS_OF_TFJS = "2.2.4"  # whose layers and defaults tfjs-layers has


def from_layers_model(
    topology: Mapping[str, Any], weights: Mapping[str, Any], options: Options
) -> TfModel:
    from tf2torch.templates.weights.tfjs_reading import read_tfjs, tfjs_lookup

    if options.training:
        raise Refusal(
            "--training needs the optimiser's state, which a TensorFlow.js model does not keep as Keras does. Leave it out: the module itself trains."
        )
    config = _keras_config(topology)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "model.json")).write_text(json.dumps(config))
        try:
            model = from_keras_file(file, options)
        except Refusal as refusal:
            message = str(refusal).replace(str(file), "The model's config")
            raise Refusal(message, causes=refusal.causes) from None
    model.format = "TensorFlow.js layers model"
    model.notes.append(_REBUILT)
    variables = {
        w.label: w.variable for w in keras_weights(model.keras_network).values()
    }
    shapes = {key: tuple(variable.shape) for key, variable in variables.items()}
    table: dict[str, Any] = _stored_names(shapes, weights)
    table |= (model.reader_table or {}).get("zeros", {})
    model.weight_format = WeightFormat(read_tfjs, None, table)
    if weights:
        model.weights = tfjs_lookup(weights, table)
        _load_into_keras(model, variables)
    return model


def _keras_config(topology: Mapping[str, Any]) -> dict[str, Any]:
    """TensorFlow.js cannot load what Keras 3 exports, so many files were edited by hand."""
    config = topology.get("model_config", topology)
    version = str(topology.get("keras_version", ""))
    if not version.startswith("3") and re.search(_OF_KERAS_3, json.dumps(config)):
        version = "3.0.0"
    is_keras_3 = version.startswith("3")
    config = _respelled(config, is_keras_3)
    if is_keras_3:
        config.setdefault("module", "keras")
        if config["class_name"] != "Sequential":
            config |= {
                "module": "keras.src.models.functional",
                "class_name": "Functional",
            }
    return {
        **config,
        "keras_version": version if version[:1].isdecimal() else _KERAS_OF_TFJS,
    }


def _respelled(item: Any, is_keras_3: bool) -> Any:
    """With each key as Keras has it. TensorFlow.js also takes them in camel case."""
    if isinstance(item, list):
        return [_respelled(each, is_keras_3) for each in item]
    if not isinstance(item, dict):
        return item
    item = {key: _respelled(value, is_keras_3) for key, value in item.items()}
    if "class_name" in item and isinstance(item.get("config"), dict):
        config = item["config"] = {
            re.sub("(?<=[a-z])[A-Z]", r"_\g<0>", key).lower(): value
            for key, value in item["config"].items()
        }
        if is_keras_3 and item["class_name"] == "InputLayer":
            shape = config.pop("batch_input_shape", None)
            config["batch_shape"] = config.get("batch_shape") or shape
    return item


def _load_into_keras(model: TfModel, variables: Mapping[str, Any]) -> None:
    """Verification runs the Keras model. Weights that do not fit are refused later."""
    weights = model.weights or {}
    for key in variables.keys() & weights.keys():
        if weights[key].shape == tuple(variables[key].shape):
            variables[key].assign(weights[key])
    with adapted_normalizers(model.keras_network) as normalizers:
        for layer in normalizers:
            layer.finalize_state()


def _stored_names(
    shapes: Mapping[str, tuple[int, ...]], weights: Mapping[str, Any]
) -> dict[str, str]:
    """Each generation of Keras puts other scopes around a layer's name, and numbers them."""
    by_scope: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in weights:
        *scopes, word = _words(name)
        for scope in scopes:
            by_scope[scope, word].append(name)
            if (stem := re.sub(r"_\d+$", "", scope)) != scope:
                by_scope[f"{stem}_*", word].append(name)
    table = {key: key for key in shapes if key in weights}
    taken = set(table)
    for ending in ("", "_*"):
        for key in (key for key in shapes if key not in table):
            *scopes, word = _words(key)
            votes = Counter(
                name
                for scope in scopes
                for name in by_scope[scope + ending, word]
                if name not in taken and weights[name].shape == shapes[key]
            ).most_common(2)
            if len(votes) == 1 or (votes and votes[0][1] > votes[1][1]):
                table[key] = votes[0][0]
                taken.add(table[key])
    return {key: table.get(key, key) for key in shapes}


def _words(name: str) -> list[str]:
    *scopes, word = name.removesuffix(":0").split("/")
    cell = re.compile(r"(lstm|gru|simple_rnn)_cell(_\d+)?")
    return [*(s for s in scopes if not cell.fullmatch(s)), re.sub(r"_\d+$", "", word)]
