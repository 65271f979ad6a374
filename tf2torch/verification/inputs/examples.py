"""tf.Example: TensorFlow is fed serialised examples, and `Features` the values in them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.record import Port
from tf2torch.tfgraph.examples import ExampleKey
from tf2torch.verification.inputs.drawn import Draw, as_bytes

LONGEST_ROW = 4
_LISTS = {"string": "bytes_list", "int64": "int64_list", "float32": "float_list"}


@dataclass(frozen=True)
class ExampleFeature:
    key: ExampleKey
    port: Port | None  # None for one that only TensorFlow's parser reads
    draw: Draw | None

    @property
    def is_fixed(self) -> bool:
        return None not in self.key.shape

    def made_up(self, count: int, is_bold: bool, rng: np.random.Generator) -> list[Any]:
        """The values of one example. `count` serves where their number is free."""
        key, limit = self.key, self.port and self.port.limit
        if self.is_fixed and key.default is not None and is_bold and rng.random() < 0.2:
            return []
        size = math.prod(count if n is None else n for n in key.shape)
        if self.draw:
            # The first few texts of a batch are the odd ones.
            values = rng.permutation(self.draw((size + 3,), is_bold, rng))[:size]
        elif key.dtype == "int64":
            values = rng.integers(limit if isinstance(limit, int) else 2, size=size)
        else:
            values = rng.standard_normal(size) if is_bold else rng.uniform(0.1, 2, size)
        if self.is_fixed:
            return list(values.tolist())
        return [{b"": b"-", -1: 0}.get(value, value) for value in values.tolist()]


def _serialised(features: Sequence[ExampleFeature], row: Sequence[list[Any]]) -> bytes:
    import tensorflow as tf

    example = tf.train.Example()
    for feature, values in zip(features, row):
        if values:
            held = example.features.feature[feature.key.name]
            getattr(held, _LISTS[feature.key.dtype]).value.extend(values)
    return bytes(example.SerializeToString())


def made_up_examples(
    features: Sequence[ExampleFeature],
    shape: tuple[int, ...],
    is_bold: bool,
    rng: np.random.Generator,
) -> NDArray[Any]:
    # Weights must be as many as their ids.
    are_tied = any(f.key.dtype == "float32" and not f.is_fixed for f in features)
    examples = []
    for _ in range(math.prod(shape)):
        counts = rng.integers(LONGEST_ROW + 1, size=len(features))
        counts = counts[[0] * len(features)] if are_tied else counts
        # Some graphs take no more than one value, and some no fewer.
        counts = counts if is_bold else np.ones_like(counts)
        row = [f.made_up(int(n), is_bold, rng) for f, n in zip(features, counts)]
        examples.append(_serialised(features, row))
    return np.array(examples, object).reshape(shape)


def examples_of_arrays(
    features: Sequence[ExampleFeature], arrays: Mapping[str, Any], title: str
) -> NDArray[Any]:
    """From one array for each key. Those of variable length are padded with "" or -1."""
    columns = {}
    for feature in features:
        key, port = feature.key, feature.port
        names = [each.name for each in (port, key) if each and each.name in arrays]
        if names:
            columns[key.name] = _rows(
                feature, arrays[names[0]], f"Array {names[0]!r} of {title}"
            )
        elif port and key.default is None:
            raise Refusal(
                f"{title} has no array for the feature {port.name!r}. It holds {sorted(arrays)}."
            )
    counts = {name: len(rows) for name, rows in columns.items()}
    if len(set(counts.values())) != 1:
        raise Refusal(
            f"The arrays of {title} need one number of rows, and have {counts}."
        )
    rng, count = np.random.default_rng(0), max(counts.values())
    for feature in features:
        is_required = feature.is_fixed and feature.key.default is None
        filling = feature.made_up(0, False, rng) if is_required else []
        columns.setdefault(feature.key.name, [filling] * count)
    rows = zip(*(columns[feature.key.name] for feature in features))
    return np.array([_serialised(features, row) for row in rows], object)


def _rows(feature: ExampleFeature, array: NDArray[Any], title: str) -> list[list[Any]]:
    dtype = feature.key.dtype
    kinds = {"string": "SU", "int64": "iub", "float32": "fiu"}[dtype]
    if array.dtype.kind not in kinds or not array.ndim:
        raise Refusal(
            f"{title} holds {array.dtype} values, and the feature takes rows of {dtype}."
        )
    array = as_bytes(array) if dtype == "string" else array.astype(dtype)
    rows = [row.ravel().tolist() for row in array[:, None]]
    if feature.key.kind == "dense":
        return rows
    return [[value for value in row if value not in (b"", -1)] for row in rows]


def features_in(
    features: Sequence[ExampleFeature], examples: NDArray[Any]
) -> dict[str, Any]:
    """The arguments of `Features`, read with protobuf alone. A missing value is None."""
    import tensorflow as tf

    parsed = [
        tf.train.Example.FromString(each).features.feature for each in examples.flat
    ]
    arguments = {}
    for feature in features:
        key, rows = feature.key, list[Any]()
        for example in parsed:
            values = np.array(
                getattr(example[key.name], _LISTS[key.dtype]).value, object
            )
            shape = [-1 if size is None else size for size in key.shape]
            rows.append(values.reshape(shape).tolist() if values.size else None)
        if feature.port:
            arguments[feature.port.name] = rows
    return arguments
