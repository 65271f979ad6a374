"""Call the traces of a SavedModel's methods, which hold what its signatures lack."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.calls import GraphBuilder, flatten_with_names, unique
from tf2torch.sources.graphs.saved_objects import SavedObjects
from tf2torch.sources.graphs.savers import node_of
from tf2torch.sources.model import Signature, TfModel


@dataclass(frozen=True)
class _Trace:
    function: Any  # the FunctionDef
    training: bool
    inputs: list[tuple[str, Any]]  # each tensor argument's name and TensorSpec
    captured: list[str]  # the graph's nodes that follow the arguments
    output_names: list[str]


def signature_from_traces(
    model: TfModel, objects: SavedObjects, method: str
) -> Signature:
    """Stand in for a signature, as TensorFlow Hub's reusable models need."""
    traces = method_traces(model, objects, method)
    if not traces:
        raise Refusal(
            f"The SavedModel has no signature, and its method {method!r} cannot be called without Python, as when it uses a table or a sparse tensor. Export it again with `signatures=...`."
        )
    main = min(traces, key=lambda trace: trace.training)
    builder = GraphBuilder(model.graph)
    inputs = {
        name: builder.holder(name, "Placeholder", spec) + ":0"
        for name, spec in main.inputs
    }
    others = [
        t for t in traces if t.training and t is not main and t.inputs == main.inputs
    ]
    outputs, *training = (
        dict(
            zip(
                trace.output_names,
                builder.call(trace.function, [*inputs.values(), *trace.captured]),
            )
        )
        for trace in (main, *others[:1])
    )
    if any(t.inputs != main.inputs and not t.training for t in traces):
        shapes = ", ".join(str(spec.shape) for _, spec in main.inputs)
        model.notes.append(
            f"{method} was traced for several inputs. This is the trace for {shapes}."
        )
    return Signature(method, inputs, outputs, next(iter(training), None))


def with_training_trace(
    model: TfModel, objects: SavedObjects, signature: Signature
) -> Signature:
    """Add the training trace and Keras' order, if the signature is the plain model's."""
    import tensorflow as tf

    if (found := _plain_model_call(model, signature)) is None:
        return signature
    inference, passed = found
    by_node = {node_of(tensor): key for key, tensor in signature.inputs.items()}
    given = [name for name in passed if name in by_node]
    if len(set(given)) != len(signature.inputs):
        return signature
    inputs = {by_node[name]: signature.inputs[by_node[name]] for name in given}
    signature = dataclasses.replace(signature, inputs=inputs)
    specs = [
        tf.TensorSpec(signature.input_shapes.get(key), argument.type)
        for key, argument in zip(inputs, inference.signature.input_arg)
    ]
    for trace in method_traces(model, objects, "__call__"):
        keys = _output_keys(model, signature, trace)
        accepts = len(specs) == len(trace.inputs) and all(
            spec.is_subtype_of(own) for spec, (_, own) in zip(specs, trace.inputs)
        )
        if trace.training and keys and accepts:
            # The signature's nodes lie under the model's name, so these do too.
            scopes = (
                n.name.partition("/")[0] for n in inference.node_def if "/" in n.name
            )
            scope = next((scope + "/" for scope in scopes), "")
            tensors = GraphBuilder(model.graph).call(
                trace.function, given + trace.captured, scope
            )
            outputs = {key: signature.outputs[key] for key in keys}
            return dataclasses.replace(
                signature, outputs=outputs, training_outputs=dict(zip(keys, tensors))
            )
    return signature


def _plain_model_call(
    model: TfModel, signature: Signature
) -> tuple[Any, list[str]] | None:
    """The function that Keras makes for a default signature, and the nodes passed to it."""
    functions = {f.signature.name: f for f in model.graph.library.function}

    def called(node: Any) -> Any:
        return functions.get(node.attr["f"].func.name) if "f" in node.attr else None

    callers = {node_of(tensor) for tensor in signature.outputs.values()}
    calls = [node for node in model.graph.node if node.name in callers]
    if len(calls) != 1 or (wrapper := called(calls[0])) is None:
        return None
    outer = {
        a.name: node_of(i) for a, i in zip(wrapper.signature.input_arg, calls[0].input)
    }
    for node in wrapper.node_def:
        if (inner := called(node)) and inner.signature.name.startswith(
            "__inference__wrapped_model_"
        ):
            return inner, [outer.get(name, "") for name in node.input]
    return None


def _output_keys(
    model: TfModel, signature: Signature, trace: _Trace
) -> list[str] | None:
    """The signature's key for each result of the model, in Keras' order."""
    count = len(trace.function.signature.output_arg)
    config = (model.keras_config or {}).get("config")
    layers = config.get("output_layers") if isinstance(config, dict) else None
    taken: set[str] = set()
    candidates = (
        list(signature.outputs)[:1],
        [
            unique(name, taken)
            for _, name in flatten_with_names(layers, "")
            if isinstance(name, str)
        ],
        trace.output_names,
    )
    return next(
        (
            keys
            for keys in candidates
            if len(keys) == count and set(keys) == set(signature.outputs)
        ),
        None,
    )


def method_traces(model: TfModel, objects: SavedObjects, method: str) -> list[_Trace]:
    """Those traces of one of the root's methods that can be called from the graph."""
    import tensorflow as tf
    from tensorflow.python.saved_model.nested_structure_coder import (
        NotEncodableError,
        decode_proto,
    )

    if (number := objects.child(method)) is None:
        return []
    saved = objects.nodes[number].function
    functions = {f.signature.name: f for f in model.graph.library.function}
    traces = []
    for name in saved.concrete_functions:
        trace = objects.traces[name]
        try:
            parameters = list(decode_proto(saved.function_spec.fullargspec).args)
            positional, named = decode_proto(trace.canonicalized_input_signature)
            results = decode_proto(trace.output_signature)
        except (NotEncodableError, ValueError, TypeError, AttributeError, KeyError):
            continue  # a type that this TensorFlow does not know
        parameters = parameters[parameters[:1] == ["self"] :]
        parameters += [f"input_{i}" for i in range(len(parameters), len(positional))]
        arguments = dict(zip(parameters, positional)) | dict(sorted(named.items()))
        taken: set[str] = set()
        inputs = [
            (unique(path, taken), tf.TensorSpec(spec.shape, spec.dtype))
            for key, value in arguments.items()
            for path, spec in flatten_with_names(value, key)
            if isinstance(spec, tf.TensorSpec)
        ]
        captured = [objects.graph_nodes.get(n, "") for n in trace.bound_inputs]
        outputs = [
            path
            for path, spec in flatten_with_names(results, "output")
            if isinstance(spec, tf.TensorSpec)
        ]
        if name in functions and all(captured):
            declared = functions[name].signature
            if (len(inputs + captured), len(outputs)) == (
                len(declared.input_arg),
                len(declared.output_arg),
            ):
                traces.append(
                    _Trace(
                        functions[name],
                        arguments.get("training") is True,
                        inputs,
                        captured,
                        outputs,
                    )
                )
    return traces
