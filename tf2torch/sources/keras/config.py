"""Look over a Keras config before Keras builds it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.limits import MOST_KERAS_LAYERS

BUILD_IT_YOURSELF = """\
Write a function that builds the model, and give it the weights:
  tf2torch convert model.py:build --checkpoint WEIGHTS -o net.py
In Python, pass the built model to `tf2torch.convert`."""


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
