"""Find the tensor that a user means: by its own name, or by that of a layer."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping

from tf2torch.contracts.errors import BadRequest
from tf2torch.ir.dtypes import FLOATS
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.nodes import Nodes, Tensor, consumers, output_dtypes
from tf2torch.tfgraph.twins import Trace

_NUMBER = re.compile(r"_\d+$")


def find_tensor(
    nodes: Nodes, name: str, flag: str, keys: Mapping[str, str] = {}
) -> Tensor:
    """The tensor that the user named after `flag`."""
    tensor = Tensor.parse(name)
    if tensor.node not in nodes:
        ending = [other for other in nodes if other.endswith(f"/{tensor.node}")][:3]
        nearest = ending or difflib.get_close_matches(
            tensor.node, [*keys, *nodes], cutoff=0.5
        )
        hint = f"The nearest are {', '.join(map(repr, nearest))}. " if nearest else ""
        raise BadRequest(
            f"{flag}: the graph has no tensor {name!r}. {hint}"
            "`tf2torch inspect` lists the likely inputs and outputs."
        )
    dtypes = output_dtypes(nodes[tensor.node])
    if dtypes is not None and tensor.port >= len(dtypes):
        raise BadRequest(
            f"{flag}: {tensor.node!r} has {len(dtypes)} outputs, so no {name!r}."
        )
    return tensor


def layer_output(nodes: Nodes, model: TfModel, name: str, flag: str) -> Tensor | None:
    """The result of the Keras layer of this name, or None if the model has no such layer."""
    if model.signature is None:
        return None
    trace = Trace(nodes, map(Tensor.parse, model.signature.outputs.values()))
    is_numbered = _numbers_its_scopes(nodes, model)
    scopes = {
        scope
        for node in trace.names
        for scope, word in _scopes(node)
        if (_NUMBER.sub("", word) if is_numbered else word) == name
    }
    outermost = sorted(
        s for s in scopes if not any(s.startswith(o) for o in scopes - {s})
    )
    results = [tensor for scope in outermost for tensor in trace.leaving(scope)]
    # A mask leaves a layer beside its result.
    results = [t for t in results if _is_float(nodes, t)] or results
    if len(results) > 1:
        raise BadRequest(
            f"{flag}: the layer {name!r} has several results. "
            f"Choose among {' '.join(map(str, results))}."
        )
    if not results and name in _layer_names(model.keras_config):
        raise BadRequest(
            f"{flag}: the layer {name!r} computes nothing in inference. "
            "Name the layer before it."
        )
    return results[0] if results else None


def _scopes(name: str) -> Iterator[tuple[str, str]]:
    """Each scope around a node, with its last word."""
    for word in re.finditer("([^/]+)/", name):
        yield name[: word.end()], word[1]


def _numbers_its_scopes(nodes: Nodes, model: TfModel) -> bool:
    """Keras 3 may run the layer "dense" under the scope "dense_1". Its weights tell."""
    users = consumers(nodes)
    for name, variable in model.variables.items():
        layer = variable.label.split("/")[-2:-1]
        words = {w for user in users.get(name, ()) for _, w in _scopes(user.name)}
        if layer and layer[0] in {_NUMBER.sub("", word) for word in words} - words:
            return True
    return False


def _is_float(nodes: Nodes, tensor: Tensor) -> bool:
    dtypes = output_dtypes(nodes[tensor.node]) or []
    return not FLOATS.isdisjoint(dtypes[tensor.port : tensor.port + 1])


def _layer_names(config: object) -> set[object]:
    found, pending = set(), [config]
    for item in pending:
        if isinstance(item, dict):
            found.add(item["name"] if isinstance(item.get("name"), str) else None)
            pending += [item.get(key) for key in ("config", "layers")]
        elif isinstance(item, list):
            pending += item
    return found
