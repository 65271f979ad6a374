"""What a node that parses tf.Example takes from each example."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode
from tf2torch.tfgraph.walks import original

PARSERS = ("ParseExample", "ParseExampleV2")


class ExampleKey(NamedTuple):
    name: str
    kind: Literal["dense", "sparse", "ragged"]
    dtype: str
    shape: tuple[int | None, ...]  # in one example
    ports: tuple[int, ...]  # of the node
    default: Any = None  # an array; for a dense key of any length, what pads it
    split_dtype: str = "int64"


def example_keys(nodes: Nodes, parser: TfNode) -> list[ExampleKey] | None:
    """None if its keys or its defaults are not constants."""
    attrs = parser.attrs
    sparse, dense = attrs["sparse_types"], attrs["Tdense"]
    ragged = attrs.get("ragged_value_types", ())
    arrays = [_constant(nodes, tensor) for tensor in parser.inputs[2:]]
    constants = [array for array in arrays if array is not None]
    if len(constants) < len(arrays):
        return None
    first_default = len(constants) - len(dense)
    named = (name for array in constants[:first_default] for name in array.flat)
    names = (name.decode(errors="surrogateescape") for name in named)
    keys, count = [], len(sparse)
    for port, dtype in enumerate(sparse):
        ports = port, port + count, port + 2 * count
        keys.append(ExampleKey(next(names), "sparse", dtype, (None,), ports))
    described = zip(dense, attrs["dense_shapes"], constants[first_default:])
    for port, (dtype, shape, default) in enumerate(described, 3 * count):
        default = default if default.size else None
        keys.append(ExampleKey(next(names), "dense", dtype, shape, (port,), default))
    described = zip(ragged, attrs.get("ragged_split_types", ()), ragged)
    for port, (dtype, splits, _) in enumerate(described, 3 * count + len(dense)):
        own = port, port + len(ragged)
        keys.append(
            ExampleKey(next(names), "ragged", dtype, (None,), own, None, splits)
        )
    return keys


def _constant(nodes: Nodes, tensor: Tensor) -> Any:
    import tensorflow as tf

    node = nodes[original(nodes, tensor, ("Reshape",)).node]
    return tf.make_ndarray(node.attrs["value"]) if node.op == "Const" else None
