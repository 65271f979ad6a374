"""Read a graph file, and the constants in it."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import text_format
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tf2torch.templates.weights.lazy import LazyArrays


def graph_in(message: Any) -> Any:
    """The GraphDef of a GraphDef, a MetaGraph or a SavedModel (the one it serves)."""
    if isinstance(message, SavedModel):
        served = [m for m in message.meta_graphs if m.meta_info_def.tags == ["serve"]]
        message = next(iter(served or message.meta_graphs), tf.compat.v1.GraphDef())
    return getattr(message, "graph_def", message)


def parse_graph_file(file: Path) -> Any:
    """A GraphDef, MetaGraph or SavedModel message, from its binary or its text form."""
    data = file.read_bytes()
    kinds = (SavedModel, tf.compat.v1.MetaGraphDef, tf.compat.v1.GraphDef)
    for kind in kinds:
        with contextlib.suppress(DecodeError):
            message = kind.FromString(data)
            # One kind of message can parse as another, but not into named ops.
            if any(node.op.isidentifier() for node in graph_in(message).node):
                return message
    text = data.decode("utf-8-sig", errors="replace")
    first_field = re.search(r"^\s*(\w+)\s*[:{<]", text[:100_000], re.MULTILINE)
    for kind in kinds:
        if first_field and first_field[1] in kind.DESCRIPTOR.fields_by_name:
            try:
                return text_format.Parse(text, kind())
            except (text_format.ParseError, RecursionError) as error:
                raise ValueError(
                    f"{file} is cut short or damaged: {error!s:.200}"
                ) from None
    raise ValueError(f"{file} is not a TensorFlow graph, or is cut short or damaged.")


def read_constants(path: str | Path) -> Mapping[str, Any]:
    """A graph's Const nodes, as "node", or as "function:node" inside a function."""
    path = Path(path)
    meta = Path(re.sub(r"\.index$|\.data-\d+-of-\d+$", "", str(path)) + ".meta")
    files = [meta, path, *path.glob("saved_model.pb*"), *path.glob("*.meta")]
    if not (file := next(filter(Path.is_file, files), None)):
        raise ValueError(f"There is no graph file at {path}.")
    graph = graph_in(parse_graph_file(file))
    nodes = {node.name: node for node in graph.node if node.op == "Const"}
    for function in graph.library.function:
        inner = (node for node in function.node_def if node.op == "Const")
        nodes |= {f"{function.signature.name}:{node.name}": node for node in inner}
    return LazyArrays(
        nodes, lambda name: tf.make_ndarray(nodes[name].attr["value"].tensor)
    )
