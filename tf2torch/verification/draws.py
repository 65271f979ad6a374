"""Giving TensorFlow and the module the same random numbers.

Every draw is read from one table, at a place that depends on its size alone, so the two
sides need not draw in the same order. A dropout mask has no such luck with its layout.
It keeps every value instead, and its scaling by 1 / (1 - rate) shows where it lies.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from tf2torch.tfgraph.nodes import Nodes, ancestors, op_definition
from tf2torch.tfgraph.traits import VARIABLES, is_random
from tf2torch.verification.candidates import SAMPLERS, sampler_function
from tf2torch.verification.dropout import find_masks, keeping_noise

PERIOD = 8191  # a prime, so that no two rows or channels get the same numbers
STRIDE = 2971  # between the places where draws of successive sizes start
KINDS = {
    "RandomUniform": "uniform",
    "RandomStandardNormal": "normal",
    "RandomNormal": "normal",
    "TruncatedNormal": "truncated",
    "RandomUniformInt": "integers",
    "Multinomial": "choice",
    "RandomShuffle": "shuffle",
    **dict.fromkeys(SAMPLERS, "candidates"),
}
# The operands that matter, by TensorFlow's names for them. The others are seeds.
_OPERANDS = (
    *("shape", "minval", "maxval", "logits", "num_samples", "value"),
    "true_classes",
)
_EAGER_OPS = {
    "gen_random_ops": [op for op in KINDS if op not in ("RandomNormal", *SAMPLERS)],
    "gen_stateless_random_ops": ["StatelessMultinomial"],
    "gen_stateless_random_ops_v2": [
        f"Stateless{op}V2"
        for op in (
            "RandomUniform",
            "RandomNormal",
            "TruncatedNormal",
            "RandomUniformInt",
        )
    ],
}


def kind_of(op: str) -> str | None:
    """None for an op whose numbers cannot be shared."""
    return KINDS.get(op.removeprefix("Stateless").removesuffix("V2"))


@functools.cache
def table(kind: str) -> NDArray[np.float64]:
    shares = (np.random.default_rng(0).permutation(PERIOD) + 0.5) / PERIOD
    if kind not in ("normal", "truncated"):
        return shares
    normal = NormalDist()
    tail = normal.cdf(-2) if kind == "truncated" else 0
    return np.array([normal.inv_cdf(tail + (1 - 2 * tail) * x) for x in shares])


@dataclass(frozen=True)
class Draws:
    """The numbers for one graph, and for the module that was made of it."""

    ops: frozenset[str]  # that draw anew on each call
    seeded: frozenset[str]  # nodes with a constant seed, which are left as they are
    uniform: float | None  # every uniform number, in a graph that has dropout

    @classmethod
    def of(cls, nodes: Nodes) -> Draws:
        random = [node for node in nodes.values() if is_random(node.op)]
        seeded = [node for node in random if _has_constant_seed(nodes, node.name)]
        return cls(
            frozenset(node.op for node in random if node not in seeded),
            frozenset(name for n in seeded for name in (n.name, n.name_in_file)),
            keeping_noise(find_masks(nodes)),
        )

    def fix(self, graph: Any, prefix: str = "") -> None:
        """Turn a GraphDef's random nodes into calls. Its names may start with `prefix`."""
        nodes = [(node.name.removeprefix(prefix), node) for node in graph.node]
        for function in graph.library.function:
            nodes += [
                (f"{function.signature.name}:{n.name}", n) for n in function.node_def
            ]
        added = {}
        for name, node in nodes:
            if node.op in self.ops and kind_of(node.op) and name not in self.seeded:
                function = self._call_instead(node)
                added[function.signature.name] = function
        graph.library.function.extend(added.values())

    @contextlib.contextmanager
    def eagerly(self) -> Iterator[None]:
        """Have Python code that calls TensorFlow's random ops get these numbers."""
        import tensorflow as tf

        with contextlib.ExitStack() as patches:
            if self.ops:  # a trace that is already made would keep its own
                was_eager = tf.config.functions_run_eagerly()
                patches.callback(tf.config.run_functions_eagerly, was_eager)
                tf.config.run_functions_eagerly(True)
            for module, ops in _EAGER_OPS.items():
                for op in self.ops.intersection(ops):
                    name = re.sub(r"(?<=.)([A-Z])", r"_\1", op).lower()
                    target = f"tensorflow.python.ops.{module}.{name}"
                    patches.enter_context(mock.patch(target, self._eager_form(op)))
            yield

    def _eager_form(self, op: str) -> Callable[..., Any]:
        definition = op_definition(op)
        names = [operand.name for operand in definition.input_arg] + ["dtype"]

        def draw(*positional: Any, **named: Any) -> Any:
            named |= dict(zip(names, positional))
            dtype = named.get("dtype") or named.get("output_dtype") or "int64"
            operands = [named[name] for name in names if name in _OPERANDS]
            return _draw(str(kind_of(op)), self.uniform, dtype, *operands)

        return draw

    def _call_instead(self, node: Any) -> Any:
        """Edit one NodeDef, and give the FunctionDef that it now calls."""
        definition = op_definition(node.op)
        defaults = {attr.name: attr.default_value for attr in definition.attr}

        def dtype(argument: Any) -> int:
            name = argument.type_attr
            attrs = node.attr if name in node.attr else defaults
            return int(attrs[name].type if name else argument.type)

        operands = list(zip(node.input, definition.input_arg))
        kept = [(name, dtype(arg)) for name, arg in operands if arg.name in _OPERANDS]
        types, results = tuple(t for _, t in kept), [*map(dtype, definition.output_arg)]
        if node.op in SAMPLERS:
            numbers = functools.partial(_draw, "candidates", None, "float64")
            function = sampler_function(node, numbers)
        else:
            function = _function(str(kind_of(node.op)), self.uniform, results[0], types)
        node.input[:] = [name for name, _ in kept] + node.input[len(operands) :]
        node.op = "PartitionedCall"
        for name in [name for name in node.attr if name != "_output_shapes"]:
            del node.attr[name]
        node.attr["f"].func.name = function.signature.name
        node.attr["Tin"].list.type[:], node.attr["Tout"].list.type[:] = types, results
        return function


def _has_constant_seed(nodes: Nodes, name: str) -> bool:
    node = nodes[name]
    if not node.op.startswith("Stateless") or len(node.inputs) < 2:
        return False
    seed = node.inputs[2 if "Multinomial" in node.op else 1]
    ops = {nodes[each].op for each in ancestors(nodes, [seed.node], controls=False)}
    return ops.isdisjoint(VARIABLES) and not any(map(is_random, ops))


@functools.cache
def _function(
    kind: str, uniform: float | None, result: int, types: tuple[int, ...]
) -> Any:
    import tensorflow as tf

    def shared_draw(*operands: Any) -> Any:
        return _draw(kind, uniform, tf.as_dtype(result), *operands)

    specs = [tf.TensorSpec(None, tf.as_dtype(each)) for each in types]
    traced = tf.function(shared_draw, autograph=False).get_concrete_function(*specs)
    function = traced.function_def
    copy = type(function).FromString(function.SerializeToString())
    copy.signature.name = "_".join(map(str, ["tf2torch_draw", kind, result, *types]))
    copy.signature.name += f"_{round((uniform or 0) * 1e4)}_table"
    return copy


def _draw(kind: str, uniform: float | None, dtype: Any, first: Any, *rest: Any) -> Any:
    """`module_draws.py` has the same in PyTorch."""
    import tensorflow as tf

    def numbers(shape: Any) -> Any:
        shape = tf.cast(shape, tf.int64)
        count = tf.reduce_prod(shape)
        places = (tf.range(count) + count * STRIDE) % PERIOD
        return tf.reshape(tf.gather(table(kind), places), shape)

    if kind == "shuffle":
        return tf.gather(first, tf.argsort(numbers(tf.shape(first)[:1]), stable=True))
    if kind == "choice":
        chances = tf.cumsum(tf.nn.softmax(tf.cast(first, tf.float64)), axis=1)
        shares = numbers([tf.shape(first)[0], rest[0]])
        passed = chances[:, None, :-1] < shares[:, :, None]
        return tf.reduce_sum(tf.cast(passed, dtype), axis=2)
    if kind == "integers":
        low, high = rest
        steps = numbers(first) * tf.cast(high - low, tf.float64)
        return low + tf.cast(steps, low.dtype)
    if kind == "uniform" and uniform is not None:
        return tf.fill(tf.cast(first, tf.int64), tf.constant(uniform, dtype))
    return tf.cast(numbers(first), dtype)
