"""Name a Keras model's weights, and find where Keras' files keep each of them."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tf2torch.sources.calls import legal_name, unique


@dataclass(frozen=True)
class KerasWeight:
    variable: Any
    label: str  # "layer/weight", below the names of any nested models
    path: str  # in a .keras or .weights.h5 file
    layer: Any


def keras_weights(network: Any) -> dict[int, KerasWeight]:
    """Every weight, by the id of its variable."""
    layers = list(_layers(network))
    paths = _saved_paths(network, [layer for _, layer in layers])
    weights: dict[int, KerasWeight] = {}
    taken: set[str] = set()
    for index, (scope, layer) in enumerate(layers):
        for position, variable in enumerate(_own_weights(layer)):
            if id(variable) not in weights:
                label = unique(
                    scope + variable.name.rpartition("/")[2].partition(":")[0], taken
                )
                weights[id(variable)] = KerasWeight(
                    variable, label, f"{paths.get(index)}/{position}", layer
                )
    return weights


def saved_layers(network: Any) -> list[tuple[Any, str]]:
    """Each layer that a .keras file has a place for, with that place."""
    layers = [layer for _, layer in _layers(network)]
    return [(layers[i], path) for i, path in _saved_paths(network, layers).items()]


def layer_table(network: Any, weights: dict[int, KerasWeight]) -> list[dict[str, str]]:
    """Labels and paths, grouped and ordered as an .h5 file lists the weights."""
    groups = [
        layer.trainable_weights + layer.non_trainable_weights
        for layer in network.layers
    ]
    grouped = {id(variable) for group in groups for variable in group}
    groups.append([v for v in network.weights if id(v) not in grouped])
    groups = [[v for v in group if id(v) in weights] for group in groups]
    return [
        {weights[id(v)].label: weights[id(v)].path for v in group}
        for group in groups
        if group
    ]


@contextlib.contextmanager
def adapted_normalizers(network: Any) -> Iterator[list[Any]]:
    """The Normalization layers, which compute with copies of their weights.

    A trace must make those copies anew, or other weights would not reach them. The
    layers get their own copies back at the end.
    """
    copies = {
        layer: {"mean": layer.mean, "variance": layer.variance}
        for _, layer in _layers(network)
        if type(layer).__name__ == "Normalization"
        and hasattr(layer, "adapt_mean")
        and np.array_equal(np.ravel(layer.mean), np.ravel(layer.adapt_mean))
        and np.array_equal(np.ravel(layer.variance), np.ravel(layer.adapt_variance))
    }
    try:
        yield list(copies)
    finally:
        for layer, own in copies.items():
            vars(layer).update(own)


@contextlib.contextmanager
def legal_names(network: Any) -> Iterator[None]:
    """Keras 3 takes layer names, with spaces for one, that TensorFlow's scopes do not."""
    names = {
        layer: layer.name for _, layer in _layers(network) if "name" in vars(layer)
    }
    try:
        for layer, name in names.items():
            vars(layer)["name"] = legal_name(name)
        yield
    finally:
        for layer, name in names.items():
            vars(layer)["name"] = name


def forget_recorded_modes(network: Any) -> None:
    """Have each call follow the model's mode, whatever `training` it was recorded with.

    Keras 3.0 to 3.15 record `training=False` on calls of Dropout and others, and then
    override every recorded mode. Later versions obey what such a file says.
    """
    for _, layer in _layers(network):
        for node in layer._inbound_nodes:
            args, kwargs = node.arguments.args, dict(node.arguments.kwargs)
            if isinstance(kwargs.pop("training", None), bool):
                node.arguments = type(node.arguments)(*args, **kwargs)


def _sublayers(layer: Any) -> list[Any]:
    return list(layer._flatten_layers(include_self=False, recursive=False))


def _layers(network: Any) -> Iterator[tuple[str, Any]]:
    pending, seen = [("", network)], {id(network)}
    for scope, layer in pending:
        yield scope, layer
        for inner in _sublayers(layer):
            if id(inner) not in seen:
                seen.add(id(inner))
                pending.append((f"{scope}{inner.name}/", inner))


def _own_weights(layer: Any) -> list[Any]:
    """In the order that `save_own_variables` numbers them."""
    if hasattr(layer, "lookup_table"):  # which computes with copies of what it lists
        return []
    if hasattr(layer, "_trainable_weights"):  # Keras 2
        return [*layer._trainable_weights, *layer._non_trainable_weights]
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def _saved_paths(network: Any, layers: list[Any]) -> dict[int, str]:
    """Have Keras save each layer's number in place of its weights, and see where it goes."""
    import h5py

    def save_number(number: int, store: Any) -> None:
        store["tf2torch_layer"] = number

    paths = {}

    def note(path: str, item: Any) -> None:
        if path.endswith("/tf2torch_layer"):
            paths[int(item[()])] = path.rpartition("/")[0].replace("\\", "/")

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "layers.weights.h5")
        try:
            for number, layer in enumerate(layers):
                vars(layer)["save_own_variables"] = functools.partial(
                    save_number, number
                )
            network.save_weights(str(file))
        finally:
            for layer in layers:
                vars(layer).pop("save_own_variables", None)
        with h5py.File(file) as saved:
            saved.visititems(note)
    return paths
