"""The three inputs of a sparse tensor, made to fit each other."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np

from tf2torch.contracts.record import Port
from tf2torch.tfgraph.nodes import Tensor
from tf2torch.verification.observations import Inputs

# What tf.sparse_placeholder calls its parts.
PARTS = {
    "indices": "indices",
    "values": "values",
    "shape": "shape",
    "dense_shape": "shape",
}
Triple = tuple[int, int, int]  # the positions of the indices, the values and the shape


def fit_sparse_inputs(
    ports: list[Port], inputs: Inputs, rows: int, rng: np.random.Generator
) -> None:
    """Give each sparse tensor distinct, ordered indices inside its shape, in every row."""
    for indices, values, shape in _by_name(ports) or _by_form(ports):
        declared = (ports[indices].shape or [None])[-1]
        rank = declared if isinstance(declared, int) and declared > 0 else 2
        sizes = [rows] + [4] * min(rank - 1, 2) + [1] * (rank - 3)
        taken = rng.random((rows, math.prod(sizes[1:]))) < 0.5
        taken[:, 0] = True
        inputs[indices] = np.argwhere(taken.reshape(sizes))
        inputs[values] = np.resize(inputs[values], len(inputs[indices]))
        inputs[shape] = np.array(sizes, inputs[shape].dtype)


def _by_name(ports: list[Port]) -> list[Triple]:
    scopes: dict[str, dict[str, int]] = defaultdict(dict)
    for position, port in enumerate(ports):
        scope, _, part = Tensor.parse(port.tensor).node.rpartition("/")
        if part in PARTS:
            scopes[scope][PARTS[part]] = position
    return [
        (parts["indices"], parts["values"], parts["shape"])
        for parts in scopes.values()
        if len(parts) == 3 and ports[parts["indices"]].dtype == "int64"
    ]


def _by_form(ports: list[Port]) -> list[Triple]:
    """int64 indices [n, rank], values [n] and an int64 shape [rank], where n is free."""
    left, found = dict(enumerate(ports)), []

    def vector(size: int | None, dtype: str | None = None) -> int | None:
        fitting = (
            position
            for position, port in left.items()
            if [n if isinstance(n, int) else None for n in port.shape or ()] == [size]
            and dtype in (None, port.dtype)
        )
        return next(fitting, None)

    for indices, port in enumerate(ports):
        match port.dtype, port.shape:
            case "int64", [str() | None, int(rank)]:
                values, shape = vector(None), vector(rank, "int64")
                if values is not None and shape is not None:
                    found.append((indices, values, shape))
                    del left[values], left[shape]
    return found
