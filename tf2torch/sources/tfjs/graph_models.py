"""A graph model: a frozen GraphDef as JSON, whose constants lie in the shards."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf2torch.sources.calls import unique
from tf2torch.sources.model import Signature, TfModel, WeightFormat
from tf2torch.sources.tfjs.fused import unfuse
from tf2torch.tfgraph.nodes import Tensor

_REWRITTEN = (
    "TensorFlow.js' fused ops were spelled out, so that TensorFlow can run the graph."
)


def from_graph_model(
    document: Mapping[str, Any], weights: Mapping[str, Any]
) -> TfModel:
    import tensorflow as tf
    from google.protobuf import json_format

    from tf2torch.templates.weights.tfjs_reading import read_tfjs

    topology = _with_base64(document["modelTopology"])
    try:
        graph = json_format.ParseDict(topology, tf.compat.v1.GraphDef(), True)
    except json_format.ParseError as error:
        raise ValueError(f"The model's graph is damaged ({error!s:.200}).") from None
    table, was_fused = {}, False
    bodies = [("", graph.node)]
    bodies += [(f"{f.signature.name}:", f.node_def) for f in graph.library.function]
    for prefix, nodes in bodies:
        was_fused |= unfuse(nodes, in_function=bool(prefix))
        constants = [(node.name, node) for node in nodes if node.op == "Const"]
        if not prefix:
            _name_weights(nodes)
        for name, node in constants:
            _fill(node, name, weights)
            table[prefix + node.name] = name
    return TfModel(
        graph=graph,
        format="TensorFlow.js graph model",
        written_by="",
        kind="graph",
        weight_format=WeightFormat(read_tfjs, None, table, has_constants=True),
        signature=_signature(document, {node.name for node in graph.node}),
        constants_in_file=True,
        notes=[_REWRITTEN] * was_fused,
    )


def _with_base64(item: Any, key: str = "") -> Any:
    """The first converters wrote a string attribute as a list of its bytes."""
    if isinstance(item, dict):
        return {k: _with_base64(value, k) for k, value in item.items()}
    if not isinstance(item, list):
        return item
    if key == "s" and item and all(isinstance(each, int) for each in item):
        return base64.b64encode(bytes(item)).decode()
    return [_with_base64(each, key) for each in item]


def _fill(node: Any, name: str, weights: Mapping[str, Any]) -> None:
    import tensorflow as tf

    if name not in weights:
        raise ValueError(f"The model lists no weight for its constant {name!r:.200}.")
    # TensorFlow.js keeps 64-bit numbers in 32 bits, and leaves the graph's dtypes alone.
    dtype = tf.as_dtype(node.attr["dtype"].type)
    array = np.asarray(weights[name], dtype.as_numpy_dtype)
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(array, dtype))


def _name_weights(nodes: Any) -> None:
    """Freezing a function calls its variables `unknown`. Name each after its layer."""
    unnamed = {
        n.name: n
        for n in nodes
        if n.op == "Const" and re.fullmatch(r"unknown(_\d+)?", n.name)
    }
    taken, renamed = {node.name for node in nodes}, dict[str, str]()
    for node in nodes:
        scope = node.name.removesuffix("/unfused").rpartition("/")[0]
        for name in node.input:
            if name in unnamed and name not in renamed and scope:
                renamed[name] = unique(f"{scope}/weights", taken)
                unnamed[name].name = renamed[name]
    for node in nodes:
        node.input[:] = [
            (
                re.sub(r"unknown[_\d]*", lambda m: renamed.get(m[0], m[0]), name)
                if Tensor.parse(name.lstrip("^")).node in renamed
                else name
            )
            for name in node.input
        ]


def _signature(document: Mapping[str, Any], nodes: set[str]) -> Signature | None:
    declared = document.get("signature")
    declared = declared or (document.get("userDefinedMetadata") or {}).get("signature")

    def side(name: str) -> dict[str, str]:
        named = {
            key.removesuffix(":0"): Tensor.parse(entry.get("name", key))
            for key, entry in (declared or {}).get(name, {}).items()
        }
        return {
            key: str(tensor) for key, tensor in named.items() if tensor.node in nodes
        }

    outputs = side("outputs")
    return Signature("serving_default", side("inputs"), outputs) if outputs else None
