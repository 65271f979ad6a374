"""Const nodes as weights, and TensorFlow's kernels as the constant evaluator."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.contracts.errors import Unsupported
from tf2torch.contracts.limits import MOST_CONSTANT_BYTES
from tf2torch.ir.dtypes import COMPLEX, FLOATS, SUPPORTED, python_number
from tf2torch.ir.graph import Graph, Value
from tf2torch.ir.weights import Weight
from tf2torch.ops.values import Stored, constant, stored
from tf2torch.tfgraph.nodes import (
    Nodes,
    Tensor,
    TfNode,
    decode_shape,
    dtype_name,
    op_definition,
)
from tf2torch.tfgraph.traits import ENTERS, SWITCHES
from tf2torch.tfgraph.walks import original

MOST_FOLDED = 4096  # elements of a constant whose data the passes may look at
MOST_EMBEDDED_BYTES = 65536  # a larger constant is read from the file, if it is in one
MOST_RECIPE_STEPS = 40
_DEEPEST_NESTING = 16
_LAST_DTYPE = 100  # TensorFlow numbers its references from here on
_READ = re.compile(r"ReadVariableOp(_\d+)?$")
_QUANTIZED = frozenset({"qint8", "quint8", "qint16", "quint16", "qint32"})


def _decode(node: TfNode) -> NDArray[Any]:
    import tensorflow as tf

    array: NDArray[Any] = tf.make_ndarray(node.attrs["value"])
    return array


def _declared(node: TfNode) -> tuple[tuple[int, ...], str]:
    tensor = node.attrs.get("value")
    declared = getattr(tensor, "tensor_shape", None)
    shape = None if declared is None else decode_shape(declared)
    if tensor is None or shape is None or None in shape or tensor.dtype > _LAST_DTYPE:
        raise Unsupported("it holds no valid tensor")
    return tuple(size or 0 for size in shape), dtype_name(tensor.dtype)


def small_array(nodes: Nodes, tensor: Tensor) -> NDArray[Any] | None:
    """The data of a small Const behind `tensor`."""
    node = nodes[original(nodes, tensor).node]
    if node.op != "Const":
        return None
    try:
        shape, dtype = _declared(node)
        return (
            _decode(node) if dtype in SUPPORTED and 0 < math.prod(shape) <= 64 else None
        )
    except (Unsupported, ValueError):
        return None


def _outside_control_flow(nodes: Nodes, tensor: Tensor) -> str:
    """The node that a loop or a cond takes a tensor from."""
    for _ in range(_DEEPEST_NESTING):
        if (node := nodes[tensor.node]).op not in ENTERS | SWITCHES or not node.inputs:
            break
        tensor = node.inputs[0]
    return tensor.node


def _was_read(reader: TfNode, source: str) -> bool:
    """Freezing leaves a variable's read behind it, which tells it from other constants."""
    is_read = reader.name == f"{source}/read" or _READ.search(reader.name)
    return reader.op == "Identity" and bool(is_read)


def _was_looked_up(reader: TfNode, source: str) -> bool:
    """A ResourceGather freezes to a gather that names, or is placed with, its table."""
    if reader.op not in ("Gather", "GatherV2"):
        return False
    if f"loc:@{source}" in (reader.private_attr("_class") or ()):
        return True
    return bool(re.fullmatch(r"/(\d+|resource)", source.removeprefix(reader.name)))


class Constants(Mapping[str, NDArray[Any]]):
    """Lifts Const nodes, and reads those that weights name, as `read_constants` does."""

    def __init__(
        self, nodes: Nodes, needed: Collection[str], frozen: bool, in_file: bool
    ) -> None:
        self.frozen, self.in_file = frozen, in_file
        self.named: dict[str, TfNode] = {}
        readers = [
            (nodes[name], _outside_control_flow(nodes, nodes[name].inputs[0]))
            for name in needed
            if frozen and nodes[name].inputs
        ]
        self.variables = {
            source
            for reader, source in readers
            if nodes[source].op == "Const" and _was_read(reader, source)
        }
        self.tables = {
            source for reader, source in readers if _was_looked_up(reader, source)
        }

    def __getitem__(self, key: str) -> NDArray[Any]:
        return _decode(self.named[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self.named)

    def __len__(self) -> int:
        return len(self.named)

    def lift(self, graph: Graph, node: TfNode) -> Value:
        shape, dtype = _declared(node)
        if dtype not in SUPPORTED | _QUANTIZED:
            raise Unsupported(f"it holds {dtype} values")
        size, stored_bytes = math.prod(shape), node.attrs["value"].ByteSize()
        if size * 4 > max(MOST_CONSTANT_BYTES, stored_bytes * 8):
            raise Unsupported(f"it declares {size:,} values in {stored_bytes:,} bytes")
        was_variable = node.name in self.variables and dtype in FLOATS
        unmarked = self.frozen and (not self.variables or node.name in self.tables)
        unmarked &= dtype in FLOATS | _QUANTIZED
        trainable = None if unmarked else was_variable
        label = (
            _READ.sub("", node.name.removesuffix("/resource")).rstrip("/") or node.name
        )

        may_train = was_variable or (unmarked and shape != ())
        is_large = stored_bytes > MOST_EMBEDDED_BYTES
        may_differ = self.frozen and dtype in FLOATS | _QUANTIZED  # in a later file
        if self.in_file and (may_train or may_differ or is_large):
            key = node.name_in_file
            self.named[key] = node
            weight = Weight("constant", (), (key,), shape, dtype, trainable, label)
            is_data = size <= MOST_FOLDED and not was_variable and dtype in SUPPORTED
            return stored(graph, weight, _decode(node) if is_data else None)
        array = _decode(node)
        if size > 1 and dtype in SUPPORTED - COMPLEX and (array == array.flat[0]).all():
            weight = Weight.full(shape, python_number(array.flat[0]), dtype)
        else:
            weight = Weight("literal", (), (array.tobytes(),), shape, dtype)
        return stored(
            graph,
            replace(weight, trainable=trainable if may_train else False, label=label),
        )


def _arguments(node: TfNode, inputs: Sequence[Any]) -> list[Any]:
    """The inputs, with those that the op takes as one list put in a list."""
    arguments, remaining = [], list(inputs)
    for declared in op_definition(node.op).input_arg:
        if declared.number_attr or declared.type_list_attr:
            listed = node.attrs[declared.number_attr or declared.type_list_attr]
            count = listed if isinstance(listed, int) else len(listed)
            arguments.append(remaining[:count])
            remaining = remaining[count:]
        else:
            arguments.append(remaining.pop(0))
    return arguments


def _kernel(node: TfNode) -> tuple[Any, list[str], dict[str, Any]]:
    """The op as a Python function, its parameters' names, and the attributes it takes."""
    import tensorflow as tf

    kernel = getattr(tf.raw_ops, node.op, None)
    names = list(inspect.signature(kernel).parameters) if kernel else []
    return kernel, names, {k: v for k, v in sorted(node.attrs.items()) if k in names}


def evaluate(node: TfNode, arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]] | None:
    """Run one node in TensorFlow. None if it has no kernel for these inputs."""
    import tensorflow as tf

    kernel, names, attrs = _kernel(node)
    try:
        with tf.__internal__.eager_context.eager_mode(), tf.device("CPU"):
            inputs = _arguments(node, [tf.constant(array) for array in arrays])
            results = kernel(**dict(zip(names, inputs)), **attrs)
    except (tf.errors.OpError, TypeError, ValueError):
        return None
    listed = results if isinstance(results, list | tuple) else [results]
    return [np.asarray(result.numpy()) for result in listed]


def fold(
    node: TfNode, inputs: Sequence[Value], outputs: Sequence[Value]
) -> list[Value]:
    """Work out what is known of `outputs` where all the inputs are constant.

    Arrays of floats stay as ops until the patterns have seen them, since a frozen
    batch norm is such arithmetic. Their weights say how to compute them later.
    """
    weights = [
        x.weight for x in inputs if x.weight is not None and x.weight.is_constant
    ]
    settled = all(y.made_by(Stored) or y in inputs for y in outputs)
    if settled or len(weights) < len(inputs) or any(y.node.op.random for y in outputs):
        return list(outputs)
    if op_definition(node.op) is None or any(y.kind != "tensor" for y in outputs):
        return list(outputs)
    arrays = [
        x.array for x in inputs if x.array is not None and x.array.size <= MOST_FOLDED
    ]
    small = all(math.prod(y.static_shape or ()) <= MOST_FOLDED for y in outputs)
    results = evaluate(node, arrays) if small and len(arrays) == len(inputs) else None
    folded = []
    for index, y in enumerate(outputs):
        array = results[index] if results else None
        recipe = _recipe(node, weights, y) if len(outputs) == 1 else None
        if array is not None and (
            recipe is None or y.dtype not in FLOATS or array.ndim == 0
        ):
            y = constant(y.node.graph, array, y.dtype)
        elif not y.made_by(Stored) and y not in inputs:
            y.weight, y.array = recipe, array
        folded.append(y)
    return folded


def _recipe(node: TfNode, weights: Sequence[Weight], y: Value) -> Weight | None:
    kernel, _, attrs = _kernel(node)
    shape, grouped = y.static_shape, _arguments(node, weights)
    if kernel is None or shape is None or any(isinstance(a, list) for a in grouped[1:]):
        return None
    generated = not any(weight.sources for weight in weights)
    too_large = math.prod(shape) * 4 > max(
        MOST_CONSTANT_BYTES, *(w.size * 16 for w in weights), 0
    )
    if too_large:
        return None
    if node.op == "Fill" and (value := weights[1].array()) is not None:
        return Weight.full(shape, python_number(value), y.dtype)
    if generated and math.prod(shape) <= 16:
        return None
    if sum(weight.step_count for weight in weights) > MOST_RECIPE_STEPS:
        return None
    if grouped and isinstance(grouped[0], list):
        attrs["listed"] = len(grouped[0])
    return Weight.computed(node.op, weights, attrs, shape, y.dtype)
