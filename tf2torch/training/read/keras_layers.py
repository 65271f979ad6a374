"""Find what a Keras config says about each weight."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

Config: TypeAlias = Mapping[str, Any]
_NESTED = ("layers", "layer", "backward_layer", "cell", "cells")


def _with_dict(spec: Config) -> Config:
    """The first Sequential configs were the list of layers itself."""
    config = spec.get("config")
    return spec if isinstance(config, dict) else {**spec, "config": {"layers": config}}


def layer_specs(model: Config) -> Iterator[Config]:
    """Each layer's class and config, outer ones first."""
    pending = [_with_dict(model)]
    for spec in pending:
        for key in _NESTED:
            inner = spec["config"].get(key)
            listed = inner if isinstance(inner, list) else [inner]
            found = [_with_dict(each) for each in listed if isinstance(each, dict)]
            yield from found
            pending += found


class KerasLayers:
    def __init__(self, model: Config | None) -> None:
        self.model = model or {}
        self._by_name: dict[int, dict[str, Config]] = {}

    def layer_of(self, label: str) -> Config:
        """The config of the innermost layer that a weight's label names."""
        spec, parts, start = self.model, label.split("/")[:-1], 0
        while start < len(parts):
            inner = self._inner(spec)
            for end in range(len(parts), start, -1):  # a name may hold slashes
                name = "/".join(parts[start:end])
                bare = name.removeprefix("forward_").removeprefix("backward_")
                if found := inner.get(name) or inner.get(bare):
                    spec, start = found, end - 1
                    break
            start += 1
        config: Config = {} if spec is self.model else spec["config"]
        return config

    def setting(self, label: str, what: str) -> Any:
        """A weight's "initializer" or "regularizer", as its layer has it."""
        layer, weight = self.layer_of(label), label.rpartition("/")[2].removesuffix(
            "_kernel"
        )
        if weight == "kernel" and f"kernel_{what}" not in layer:
            weight = "depthwise"
        return layer.get(f"{weight}_{what}")

    def _inner(self, spec: Config) -> dict[str, Config]:
        if id(spec) not in self._by_name:
            specs = reversed(list(layer_specs(spec)))
            self._by_name[id(spec)] = {
                str(each["config"].get("name")): each for each in specs
            }
        return self._by_name[id(spec)]


def class_and_config(spec: Any) -> tuple[str, Config]:
    """What Keras serialised as a name or as a dict. The name is as in `glorotuniform`."""
    fields = spec if isinstance(spec, dict) else {"class_name": spec}
    name, config = fields.get("class_name"), fields.get("config")
    if name == "function":
        name = config
    bare = str(name).rpartition(">")[2].replace("_", "").lower()
    return bare, config if isinstance(config, dict) else {}
