"""Check that a Keras config's layers connect: Keras waits for ever on one that does not."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.keras.config import entries

_Call = tuple[str, int]  # a layer's name, and which of its calls


def refuse_unconnected(config: Any) -> None:
    for entry in entries(config):
        if "input_layers" in entry and isinstance(entry.get("layers"), list):
            layers = {
                str(x.get("name")): x for x in entry["layers"] if isinstance(x, dict)
            }
            if stuck := _never_called(layers):
                raise Refusal(
                    f"The Keras file's layers do not connect: {stuck[0]!r:.200} waits for a result that is never made. Download or save it again."
                )


def _never_called(layers: dict[str, dict[str, Any]]) -> list[str]:
    waiting: Counter[_Call] = Counter()
    readers: dict[_Call, list[_Call]] = defaultdict(list)
    for name, layer in layers.items():
        calls = layer.get("inbound_nodes")
        for index, arguments in enumerate(calls if isinstance(calls, list) else ()):
            needed = {
                *_calls_read(arguments, layers),
                *([(name, index - 1)] if index else ()),
            }
            waiting[name, index] = len(needed)
            for call in needed:
                readers[call].append((name, index))
    ready = [call for call, count in waiting.items() if not count]
    for call in ready:
        for reader in readers[call]:
            waiting[reader] -= 1
            if not waiting[reader]:
                ready.append(reader)
    return [name for (name, _), count in waiting.items() if count]


def _calls_read(arguments: Any, layers: dict[str, dict[str, Any]]) -> Iterator[_Call]:
    """A tensor is written [layer, call, output], at any depth in the arguments."""
    pending = [arguments]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            pending += item.values()
        elif isinstance(item, list):
            pending += item
            source = (
                layers.get(item[0]) if item[2:] and isinstance(item[0], str) else None
            )
            if source and source.get("class_name") != "InputLayer":
                is_keras_3 = isinstance(arguments, dict) and "args" in arguments
                yield item[0], _call_index(source, item[1], is_keras_3)


def _call_index(layer: dict[str, Any], written: Any, is_keras_3: bool) -> int:
    """A nested model that has inputs counts its own construction as its first call."""
    if not isinstance(written, int):
        return -1
    kind = layer.get("class_name")
    if kind not in ("Functional", "Model", "Sequential"):
        return written
    settings = layer.get("config")
    inner = settings.get("layers") if isinstance(settings, dict) else settings
    first = (
        inner[0].get("config")
        if isinstance(inner, list) and inner and isinstance(inner[0], dict)
        else None
    )
    has_inputs = kind != "Sequential" or (
        isinstance(first, dict) and "batch_input_shape" in first
    )
    return written - 1 if (has_inputs and not is_keras_3) or written else written
