"""The vocabularies of Keras' lookup layers, and the inputs of its feature columns."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.keras.layers import saved_layers
from tf2torch.sources.tables import Table


def place_tables(
    network: Any, nodes: Mapping[int, str], tables: dict[str, Table]
) -> None:
    """Say where a later file keeps each table. `nodes` go by the ids of their handles."""
    from tf2torch.templates.weights.vocabulary_keras import lookup_layers

    try:
        config = json.loads(network.to_json()) if tables else None
    except (
        NotImplementedError,
        TypeError,
        ValueError,
    ):  # a custom layer need have none
        return
    names = [settings.get("name") for settings in lookup_layers(config)]
    for layer, path in saved_layers(network) if names else ():
        lookup = getattr(layer, "_lookup_layer", layer)
        handle = getattr(getattr(lookup, "lookup_table", None), "resource_handle", None)
        if names.count(layer.name) != 1 or (node := nodes.get(id(handle))) is None:
            continue
        is_masked = lookup.mask_token is not None and lookup.output_mode == "int"
        special = [lookup.mask_token] * is_masked
        special += [lookup.oov_token] * lookup.num_oov_indices
        place = {
            "layer": names.index(layer.name),
            "asset": f"assets/{path.removesuffix('/vars')}/vocabulary.txt",
            "special": list(map(str, special)),
            "integers": "int" in str(lookup.vocabulary_dtype).replace("string", ""),
            "inverts": bool(lookup.invert),
        }
        tables[node] = replace(tables[node], place=place)


@contextlib.contextmanager
def vocabularies_within(package: Any, folder: Path) -> Iterator[None]:
    """A config may name a vocabulary file, which Keras would read from anywhere."""
    from tf2torch.templates.weights.vocabulary_graphs import file_within

    owner = package.layers.StringLookup.__base__
    set_vocabulary, problems = owner.set_vocabulary, []

    @functools.wraps(set_vocabulary)
    def confined(layer: Any, vocabulary: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(vocabulary, str | bytes | os.PathLike):
            try:
                path = file_within(folder, os.fsdecode(vocabulary))
            except ValueError as error:
                problems.append(f"Cannot load the Keras file. {error}")
                raise
            vocabulary = path.read_bytes().decode().replace("\r", "").split("\n")
            vocabulary = vocabulary[: -1 if vocabulary[-1] == "" else None]
            if "Integer" in type(layer).__name__:
                vocabulary = list(map(int, vocabulary))
        return set_vocabulary(layer, vocabulary, *args, **kwargs)

    try:
        with (
            mock.patch.object(owner, "set_vocabulary", confined),
            _built_from_columns(package),
            _ngrams_as_tuples(package),
        ):
            yield
    except Exception:
        if problems:  # Keras wraps what a layer raises
            raise Refusal(problems[0]) from None
        raise


def _ngrams_as_tuples(package: Any) -> Any:
    """Keras 2 saves `ngrams=(1, 2)` as a list, which it then rejects."""
    owner = package.layers.TextVectorization
    from_config = owner.from_config.__func__

    def mended(kind: Any, config: dict[str, Any]) -> Any:
        if isinstance(config.get("ngrams"), list):
            config = config | {"ngrams": tuple(config["ngrams"])}
        return from_config(kind, config)

    return mock.patch.object(owner, "from_config", classmethod(mended))


def _built_from_columns(package: Any) -> Any:
    """A `Sequential` that starts with `DenseFeatures` is saved without its inputs' types."""
    from_config = package.Sequential.from_config.__func__

    def built(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
        network = from_config(kind, *args, **kwargs)
        first = next(iter(network.layers), None)
        if (columns := getattr(first, "_feature_columns", None)) and not network.built:
            network(_column_inputs(package, columns))
        return network

    return mock.patch.object(package.Sequential, "from_config", classmethod(built))


def _column_inputs(package: Any, columns: Any) -> dict[str, Any]:
    specs: dict[str, Any] = {}
    for column in columns:
        for key, spec in column.parse_example_spec.items():
            # A cross takes any key to be a string, so another column knows better.
            is_better = key not in specs or specs[key].dtype == "string"
            specs[key] = spec if is_better or hasattr(spec, "shape") else specs[key]
    return {
        key: package.Input(getattr(spec, "shape", (None,)), dtype=spec.dtype, name=key)
        for key, spec in sorted(specs.items())
    }
