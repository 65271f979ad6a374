"""Match a SavedModel's signature to its Keras model, and add what the loss needs to it."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.calls import GraphBuilder, flatten_with_names, unique
from tf2torch.sources.graphs.saved_objects import SavedObjects
from tf2torch.sources.graphs.saved_traces import method_traces, signature_from_traces
from tf2torch.sources.keras.compiled import unported
from tf2torch.sources.keras.compiled_losses import LAYER_LOSS
from tf2torch.sources.keras.compiled_network import LossTracer
from tf2torch.sources.keras.config import entries, refuse_too_large
from tf2torch.sources.keras.loading import weights_capped
from tf2torch.sources.keras.needed_code import refuse_code
from tf2torch.sources.keras.wiring import refuse_unconnected
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.inline import flatten
from tf2torch.tfgraph.nodes import Nodes, Tensor
from tf2torch.tfgraph.traits import VARIABLES, is_random, writes_variable
from tf2torch.tfgraph.walks import original

_LOAD_IT = (
    "Load the model with `tf_keras.models.load_model` and pass it to `tf2torch.convert`, "
    "or convert without --training."
)


def keras_outputs(
    model: TfModel, objects: SavedObjects
) -> list[tuple[str, str | None]]:
    """Keras' name for each output, in its order, and the signature's key that returns it."""
    signature = model.signature
    assert signature is not None
    keys, layers = list(signature.outputs), _output_layers(model)
    if signature.training_outputs:  # it is the model's own call
        return list(zip(layers if len(layers) == len(keys) else keys, keys))
    if not method_traces(model, objects, "__call__"):
        if len(keys) == 1 >= len(layers):
            return [(next(iter(layers), keys[0]), keys[0])]
        return [(name, name if name in keys else None) for name in layers or keys]
    scratch = replace(model, graph=copy.deepcopy(model.graph), notes=[])
    call = signature_from_traces(scratch, objects, "__call__")
    nodes = flatten(scratch.graph, (), keep_rest=True)
    served = {key: _sources(nodes, name) for key, name in signature.outputs.items()}
    _check_train_mode(nodes, call.training_outputs or {}, signature.outputs)
    names = layers if len(layers) == len(call.outputs) else list(call.outputs)
    pairs = []
    for name, tensor in zip(names, call.outputs.values()):
        wanted = _sources(nodes, tensor)
        alike = [key for key in keys if served[key] == wanted]
        tied = name if name in alike else None  # a name may break a tie
        pairs.append((name, alike[0] if len(alike) == 1 else tied))
    return pairs


def _output_layers(model: TfModel) -> list[str]:
    config = (model.keras_config or {}).get("config")
    listed = config.get("output_layers") if isinstance(config, dict) else None
    if isinstance(listed, dict):
        return sorted(listed)
    taken: set[str] = set()
    leaves = flatten_with_names(listed, "")
    return [unique(name, taken) for _, name in leaves if isinstance(name, str)]


def _behind(nodes: Nodes, name: str) -> list[str]:
    """The nodes whose values a tensor is computed from, its own first."""
    found = [original(nodes, Tensor.parse(name)).node]
    seen = set(found)
    for each in found:
        fresh = {original(nodes, tensor).node for tensor in nodes[each].inputs} - seen
        seen |= fresh
        found += fresh
    return found


def _sources(nodes: Nodes, name: str) -> tuple[str, set[str]]:
    """What tells one output from another in any trace: its last op, and its variables."""
    behind = _behind(nodes, name)
    return nodes[behind[0]].op, {n for n in behind if nodes[n].op in VARIABLES}


def _check_train_mode(
    nodes: Nodes, training: Mapping[str, str], served: Mapping[str, str]
) -> None:
    def modal_ops(tensors: Mapping[str, str]) -> set[str]:
        behind = (nodes[n] for name in tensors.values() for n in _behind(nodes, name))
        return {
            node.op
            for node in behind
            if is_random(node.op)
            or writes_variable(node.op)
            or node.attrs.get("is_training")
            or node.op == "SquaredDifference"  # of a batch's variance
        }

    if lost := modal_ops(training) - modal_ops(served):
        raise Refusal(
            f"The signature is not the model's own call, and lacks the {min(lost)} that "
            f"the model runs in training. {_LOAD_IT}"
        )


def add_layer_loss(model: TfModel, objects: SavedObjects) -> None:
    """Call the traces that also return activity penalties and what `add_loss` was given."""
    signature = model.signature
    assert signature is not None
    plain = method_traces(model, objects, "__call__")
    traces = method_traces(model, objects, "call_and_return_all_conditional_losses")
    if not (plain and traces):
        return _refuse_untraced_losses(model)
    count = len(plain[0].output_names)
    if all(len(trace.output_names) == count for trace in traces):
        return None
    by_mode = {trace.training: trace for trace in traces}
    if not signature.training_outputs or len(by_mode) < 2:
        raise Refusal(
            f"The model's layers add losses that the signature does not compute. {_LOAD_IT}"
        )
    builder, sides = GraphBuilder(model.graph), []
    for trace, outputs in (
        (by_mode[False], signature.outputs),
        (by_mode[True], signature.training_outputs),
    ):
        given = [*signature.inputs.values(), *trace.captured]
        results = builder.call(trace.function, given)
        total = _sum(builder, results[count:])
        sides.append(
            {**outputs, **dict(zip(outputs, results[:count])), LAYER_LOSS: total}
        )
    model.signature = replace(signature, outputs=sides[0], training_outputs=sides[1])
    return None


def _sum(builder: GraphBuilder, terms: Sequence[str]) -> str:
    import tensorflow as tf

    node = builder.add("layer_loss", "AddN" if terms else "Const", terms)
    node.attr["T" if terms else "dtype"].type = tf.float32.as_datatype_enum
    if terms:
        node.attr["N"].i = len(terms)
    else:
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(0.0))
    return f"{node.name}:0"


def _refuse_untraced_losses(model: TfModel) -> None:
    for entry in entries(model.keras_config):
        kinds = "AddLoss", "ActivityRegularization"
        if entry.get("activity_regularizer") or entry.get("class_name") in kinds:
            raise Refusal(
                f"The model's layers add losses, and the file holds no trace of them. {_LOAD_IT}"
            )


def add_masks(model: TfModel) -> bool:
    """No trace returns the outputs' masks, so Keras works them out from the config.

    Returns False where it cannot, as with a custom layer.
    """
    signature, config = model.signature, model.keras_config
    assert signature is not None
    if not any(
        entry.get("mask_zero") or entry.get("class_name") == "Masking"
        for entry in entries(config)
    ):
        return True
    try:
        graph, inputs, masks = _traced_masks(model)
    except Exception:  # Keras raises many kinds
        return False
    if not masks:
        return True
    nodes = flatten(graph, masks.values())
    needed = {name for mask in masks.values() for name in _behind(nodes, mask)}
    masks = {key: _behind(nodes, mask)[0] for key, mask in masks.items()}
    placeholders = {name for name in needed if nodes[name].op == "Placeholder"}
    is_own_call = (
        signature.training_outputs or len(signature.outputs) == len(inputs) == 1
    )
    if not is_own_call or not placeholders <= set(inputs):
        raise unported(
            "a mask that reaches the loss and cannot be traced from this file"
        )
    builder = GraphBuilder(model.graph)
    names = dict(zip(inputs, signature.inputs.values()))
    for node in graph.node:
        if node.name not in needed - placeholders:
            continue
        sources = (original(nodes, tensor) for tensor in nodes[node.name].inputs)
        given = [names[t.node] + f":{t.port}" * bool(t.port) for t in sources]
        added = builder.add(f"mask/{node.name}", node.op, given)
        for key, value in node.attr.items():
            added.attr[key].CopyFrom(value)
        names[node.name] = added.name
    extras = {key: names[name] for key, name in masks.items()}
    training = signature.training_outputs and {**signature.training_outputs, **extras}
    model.signature = replace(
        signature, outputs={**signature.outputs, **extras}, training_outputs=training
    )
    return True


def _traced_masks(model: TfModel) -> tuple[Any, list[str], dict[str, str]]:
    """A graph of the rebuilt model, the nodes of its inputs, and those of its masks by key."""
    import tensorflow as tf
    import tf_keras

    refuse_too_large(model.keras_config)
    refuse_unconnected(model.keras_config)
    refuse_code(model.keras_config, tf_keras)
    size = sum(math.prod(variable.shape) for variable in model.variables.values())
    with weights_capped(tf_keras, size):
        network = tf_keras.models.model_from_config(copy.deepcopy(model.keras_config))
    trace = tf.function(
        lambda x: LossTracer(network)(lambda: network(x))[1], autograph=False
    ).get_concrete_function(tf.nest.map_structure(lambda x: x.type_spec, network.input))
    masks = {
        key: y.op.name
        for key, y in trace.structured_outputs.items()
        if key != LAYER_LOSS
    }
    inputs = [x.op.name for x in trace.inputs[: len(network.inputs)]]
    return trace.graph.as_graph_def(), inputs, masks
