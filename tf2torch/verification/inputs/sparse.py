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


def fit_sparse_inputs(
    ports: list[Port], inputs: Inputs, rows: int, rng: np.random.Generator
) -> None:
    """Give each sparse tensor distinct, ordered indices inside its shape, in every row."""
    scopes: dict[str, dict[str, int]] = defaultdict(dict)
    for position, port in enumerate(ports):
        scope, _, part = Tensor.parse(port.tensor).node.rpartition("/")
        if part in PARTS:
            scopes[scope][PARTS[part]] = position
    for parts in scopes.values():
        if len(parts) < 3 or ports[parts["indices"]].dtype != "int64":
            continue
        indices, values, shape = (parts[p] for p in ("indices", "values", "shape"))
        declared = (ports[indices].shape or [None])[-1]
        rank = declared if isinstance(declared, int) and declared > 0 else 2
        sizes = [rows] + [4] * min(rank - 1, 2) + [1] * (rank - 3)
        taken = rng.random((rows, math.prod(sizes[1:]))) < 0.5
        taken[:, 0] = True
        inputs[indices] = np.argwhere(taken.reshape(sizes))
        inputs[values] = np.resize(inputs[values], len(inputs[indices]))
        inputs[shape] = np.array(sizes, inputs[shape].dtype)
