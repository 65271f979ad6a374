"""Take the chance out of a training step, alike in both libraries.

Dropout keeps every value, and still scales it. Any other draw becomes a fixed pattern
that does not depend on the order of the axes after the first, nor on the order of draws.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from tf2torch.tfgraph.nodes import Nodes, TfNode, consumers
from tf2torch.tfgraph.traits import PASS_ON, UNIFORM_DRAWS, is_random
from tf2torch.tfgraph.walks import original

PATTERN_LENGTH, ROW_STRIDE = 1009, 131
_RNG = np.random.default_rng(0)
PATTERNS = {
    "uniform": _RNG.uniform(0.01, 0.99, PATTERN_LENGTH),
    "normal": _RNG.standard_normal(PATTERN_LENGTH).clip(-1.9, 1.9),
    "high": np.full(PATTERN_LENGTH, 0.99),
    "low": np.full(PATTERN_LENGTH, 0.01),
}
NORMAL_DRAWS = (
    *("RandomStandardNormal", "StatelessRandomNormal", "StatelessRandomNormalV2"),
    *("TruncatedNormal", "StatelessTruncatedNormal", "StatelessTruncatedNormalV2"),
)
COMPARISONS = ("Greater", "GreaterEqual", "Less", "LessEqual")
LONGEST_SPELLING = 4  # nodes between dropout's noise and its test


@dataclass
class Chance:
    """What a step's graph draws."""

    functions: list[Any] = field(default_factory=list)  # that now stand for the draws
    rates: dict[str, Any] = field(default_factory=dict)  # each dropout's threshold
    patterns: set[str] = field(default_factory=set)
    unmatched: list[str] = field(default_factory=list)  # nodes that still draw


def fix_draws(nodes: Nodes) -> Chance:
    chance, users, made = Chance(), consumers(nodes), {}
    for node in [node for node in nodes.values() if is_random(node.op)]:
        if node.op in NORMAL_DRAWS:
            pattern = "normal"
        elif node.op in UNIFORM_DRAWS:
            pattern = _keeping_all(nodes, users, node, chance) or "uniform"
        else:
            chance.unmatched.append(node.name)
            continue
        attrs = node.attrs
        shape_type = attrs.get("Tshape") or attrs["T"]
        function = _pattern_function(pattern, shape_type, attrs["dtype"])
        made[function.signature.name] = function
        chance.patterns.add(pattern)
        nodes[node.name] = TfNode(
            node.name, function.signature.name, node.inputs[:1], node.controls
        )
    chance.functions = list(made.values())
    return chance


def _keeping_all(
    nodes: Nodes, users: dict[str, list[TfNode]], noise: TfNode, chance: Chance
) -> str | None:
    """If the noise is only tested, as dropout's is, the pattern that passes the test."""
    last = before = noise
    for _ in range(LONGEST_SPELLING):
        if len(users[last.name]) != 1:
            return None
        (node,) = users[last.name]
        if node.op == "Floor" or node.op in COMPARISONS:
            test, tested = (last, before) if node.op == "Floor" else (node, last)
            is_first = test.inputs[0].node == tested.name
            threshold = test.inputs[-1 if is_first else 0]
            chance.rates[noise.name] = original(nodes, threshold, ("Cast",))
            is_below = node.op != "Floor" and node.op.startswith("Less") == is_first
            return "low" if is_below else "high"
        if node.op not in ("Mul", "Add", "AddV2", *PASS_ON):
            return None
        before, last = last, node
    return None


@functools.cache
def _pattern_function(pattern: str, shape_type: str, dtype: str) -> Any:
    import tensorflow as tf

    def draw(shape: Any) -> Any:
        sizes = tf.concat([tf.cast(shape, tf.int32), [1]], 0)
        indices = tf.unravel_index(tf.range(tf.reduce_prod(sizes)), sizes)
        places = tf.reduce_sum(indices, 0) + ROW_STRIDE * indices[0]
        values = tf.gather(tf.constant(PATTERNS[pattern]), places % PATTERN_LENGTH)
        return tf.reshape(tf.cast(values, dtype), shape)

    def fill(shape: Any) -> Any:
        return tf.fill(shape, tf.constant(PATTERNS[pattern][0], dtype))

    traced = tf.function(fill if pattern in ("high", "low") else draw, autograph=False)
    return traced.get_concrete_function(tf.TensorSpec([None], shape_type)).function_def


def _pattern(name: str, like: torch.Tensor) -> torch.Tensor:
    indices = np.indices((*like.shape, 1), sparse=True)
    places = (sum(indices) + ROW_STRIDE * indices[0]) % PATTERN_LENGTH
    return torch.from_numpy(PATTERNS[name][places]).reshape(like.shape).to(like.dtype)


_DROPOUTS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d)
_UNIFORMS = (torch.rand, torch.rand_like)
_NORMALS = (torch.randn, torch.randn_like)


class FixedDraws(TorchFunctionMode):
    """PyTorch's side. `is_fed` tells the rates of dropout that TensorFlow is fed as off."""

    def __init__(self, chance: Chance, is_fed: Callable[[float], bool]) -> None:
        super().__init__()
        self._is_fed = is_fed
        # Where TensorFlow only tests its noise, the module's is for dropout too.
        order = ("uniform", "high", "low")
        self._uniform = next((p for p in order if p in chance.patterns), "uniform")

    def __torch_function__(
        self,
        func: Any,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in _DROPOUTS:
            rate = kwargs["p"]
            drops = kwargs["training"] and not self._is_fed(rate)
            return args[0] * (1 / (1 - rate) if rate < 1 else 0) if drops else args[0]
        result = func(*args, **kwargs)
        if func is torch.Tensor.normal_:  # as a truncated normal draws
            return result.copy_(_pattern("normal", result))
        if func in _UNIFORMS or func in _NORMALS:
            return _pattern(self._uniform if func in _UNIFORMS else "normal", result)
        return result


def constant_rates(nodes: Nodes, chance: Chance) -> list[float]:
    """Each constant that dropout's noise is tested against, as a rate or its complement."""
    import tensorflow as tf

    found = []
    for threshold in chance.rates.values():
        node = nodes[threshold.node]
        operands = [nodes[original(nodes, each).node] for each in node.inputs]
        spelled = operands if node.op == "Sub" else [node]
        if all(each.op == "Const" for each in spelled):
            value = tf.make_ndarray(spelled[-1].attrs["value"])
            found += [float(value), 1 - float(value)] if not value.shape else []
    return [rate for rate in found if math.isfinite(rate)]
