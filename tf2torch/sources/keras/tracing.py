"""Models held in memory: concrete functions, and Keras models traced in both modes."""

from __future__ import annotations

import contextlib
import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.options import Options
from tf2torch.sources.calls import GraphBuilder, flatten_with_names, unique
from tf2torch.sources.keras.compiled_network import LossTracer, read_built_training
from tf2torch.sources.keras.layers import (
    adapted_normalizers,
    keras_weights,
    layer_table,
    legal_names,
)
from tf2torch.sources.keras.origins import origins_of
from tf2torch.sources.keras.running import function_original, keras_original
from tf2torch.sources.keras.vocabularies import place_tables
from tf2torch.sources.model import Signature, TfModel, Variable, WeightFormat
from tf2torch.sources.tables import Table, captured_table

_SEED = re.compile("seed_generator_state|StateVar")
_NO_INPUTS = """\
The Keras model does not record its inputs. Wrap it in one that does, and convert that:
  x = keras.Input(shape)
  model = keras.Model(x, model(x))"""


def from_concrete_function(function: Any) -> TfModel:
    import tensorflow as tf

    specs = tf.nest.flatten(function.structured_input_signature)
    tensors = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    if any(
        isinstance(s, tf.TypeSpec) and not isinstance(s, tf.TensorSpec) for s in specs
    ):
        raise Refusal(
            "The function takes a sparse, ragged or variable argument. Trace it on plain tensors."
        )
    inputs = {tensor.op.name: tensor for tensor in tensors}
    outputs = [
        name
        for name, value in flatten_with_names(function.structured_outputs, "output")
        if value is not None
    ]
    trainable = {id(variable.handle) for variable in function.trainable_variables}
    model, _, _ = from_traces([function], inputs, outputs, {}, trainable)
    model.original = function_original(function, list(inputs), outputs)
    model.format, model.written_by = "concrete function", f"TensorFlow {tf.__version__}"
    return model


def from_keras_model(
    network: Any, autograph: bool = True, tracer: LossTracer | None = None
) -> tuple[TfModel, list[str]]:
    """The traced model, and the nodes of its trainable weights in Keras' order."""
    import tensorflow as tf

    from tf2torch.templates.weights.keras_reading import read_keras
    from tf2torch.templates.weights.keras_writing import write_keras

    inputs, structure = _keras_inputs(network)

    def trace(training: bool) -> Any:
        def call(*tensors: Any) -> Any:
            for layer in normalizers:
                layer.finalize_state()
            given = tf.nest.pack_sequence_as(structure, list(tensors))
            run = functools.partial(network, given, training=training)
            return tracer(run) if tracer else (run(), {})

        return tf.function(call, autograph=autograph).get_concrete_function(
            *inputs.values()
        )

    try:
        with legal_names(network), adapted_normalizers(network) as normalizers:
            traces = [trace(training=False), trace(training=True)]
    except Exception as error:  # a layer's own code can raise anything
        raise Refusal(
            f"Keras cannot trace the model as a TensorFlow graph: {plain_message(error):.1500}\nMake it run under `tf.function` first."
        ) from error
    returned, extras = traces[0].structured_outputs
    results = [
        name
        for name, value in flatten_with_names(returned, "output")
        if value is not None
    ]
    layers = _layer_names(getattr(network, "outputs", None) or ())
    outputs = layers if len(layers) == len(results) else results
    weights = keras_weights(network)
    labels = {id(_tf_variable(w.variable).handle): w.label for w in weights.values()}
    trainable = [id(_tf_variable(v).handle) for v in network.trainable_weights]
    model, nodes, variables = from_traces(
        traces,
        inputs,
        [*outputs, *sorted(extras)],
        labels,
        set(trainable),
        [_tf_variable(w.variable) for w in weights.values()],
    )
    table: dict[str, Any] = {"layers": layer_table(network, weights)}
    model.kind, model.weight_format = "keras", WeightFormat(
        read_keras, write_keras, table
    )
    model.keras_network, model.keras_origins = network, origins_of(weights.values())
    model.keras_weights = {weight.label: weight for weight in weights.values()}
    model.original = keras_original(model, variables, structure, outputs)
    place_tables(network, nodes, model.tables)
    saved = set(labels.values())
    if zeros := {
        v.key: (v.shape, v.dtype)
        for v in model.variables.values()
        if v.stored and v.key not in saved and not (model.weights or {})[v.key].any()
    }:
        table["zeros"] = zeros
    return model, [nodes[handle] for handle in trainable]


def from_built_keras_model(network: Any, options: Options) -> TfModel:
    """A model that the caller built, with its config and its optimiser where it has them."""
    import keras
    import tf_keras

    package = tf_keras if isinstance(network, tf_keras.Model) else keras
    if package is keras:
        require_tensorflow_backend()
    is_trained = options.training and getattr(network, "optimizer", None)
    tracer = LossTracer(network) if is_trained else None
    model, trainable = from_keras_model(network, tracer=tracer)
    model.format, model.written_by = "Keras model", f"Keras {package.__version__}"
    model.keras_version = version_numbers(package.__version__)
    # A custom layer need not have a config.
    with contextlib.suppress(NotImplementedError, TypeError, ValueError):
        model.keras_config = json.loads(network.to_json())
    if tracer:
        read_built_training(model, tracer, trainable)
    return model


def require_tensorflow_backend() -> None:
    import keras

    if (backend := keras.backend.backend()) != "tensorflow":
        raise Refusal(
            f"Keras is running on {backend}. Set KERAS_BACKEND=tensorflow before it is imported."
        )


def version_numbers(version: str) -> tuple[int, ...]:
    """tf.keras called itself 2.2.4-tf while it behaved as Keras 2.3 does."""
    version = "2.3.0" if version == "2.2.4-tf" else version
    return tuple(map(int, re.findall(r"\d{1,4}", version)[:3]))


def plain_message(error: BaseException) -> str:
    """Keras 3 sets the cause of an error in bold, with terminal escapes."""
    return re.sub(r"\x1b\[\d+m", "", str(error)).strip() or type(error).__name__


def _tf_variable(variable: Any) -> Any:
    import tensorflow as tf

    # Keras 3 wraps TensorFlow's variable.
    return variable if isinstance(variable, tf.Variable) else variable.value


def _layer_names(keras_tensors: Sequence[Any]) -> list[str]:
    taken: set[str] = set()
    return [unique(tensor._keras_history[0].name, taken) for tensor in keras_tensors]


def _keras_inputs(network: Any) -> tuple[dict[str, Any], Any]:
    """A TensorSpec for each input by name, and the structure that the model takes them in."""
    import tensorflow as tf

    if tensors := getattr(network, "inputs", None):
        names = _layer_names(tensors)
        structure = (
            network.input if len(tensors) > 1 else getattr(network, "input", tensors[0])
        )
    elif saved := getattr(
        network, "save_spec", lambda: None
    )():  # subclassed, in Keras 2
        structure = saved[0][0]
        names, tensors = map(list, zip(*flatten_with_names(structure, "input")))
    else:
        raise Refusal(_NO_INPUTS)
    for name, tensor in zip(names, tensors):
        spec = getattr(tensor, "type_spec", tensor)
        if (
            isinstance(spec, tf.SparseTensorSpec | tf.RaggedTensorSpec)
            or getattr(spec, "sparse", False)
            or getattr(spec, "ragged", False)
        ):
            raise Refusal(
                f"The input {name!r} is sparse or ragged. Build the model on dense inputs."
            )
    return {
        name: tf.TensorSpec(t.shape, t.dtype) for name, t in zip(names, tensors)
    }, structure


def from_traces(
    traces: Sequence[Any],
    inputs: Mapping[str, Any],
    outputs: Sequence[str],
    labels: Mapping[int, str],
    trainable: set[int],
    uncaptured: Sequence[Any] = (),
) -> tuple[TfModel, dict[int, str], dict[str, Any]]:
    """A graph that calls each trace, its nodes by captured id, and its variables by key."""
    import numpy as np
    import tensorflow as tf
    from tensorflow.python.eager import context

    from tf2torch.templates.weights.lazy import LazyArrays
    from tf2torch.templates.weights.reading import read_checkpoint

    with tf.Graph().as_default() as scratch:
        for trace in traces:
            trace.add_to_graph(scratch)
    graph = scratch.as_graph_def(add_shapes=True)
    builder = GraphBuilder(graph)
    placeholders = {
        name: builder.holder(name, "Placeholder", spec) + ":0"
        for name, spec in inputs.items()
    }
    model = TfModel(graph, "", "", "function", WeightFormat(read_checkpoint))
    nodes: dict[int, str] = {}
    variables = {}
    taken = set(labels.values())
    for variable in [*uncaptured, *(v for trace in traces for v in trace.variables)]:
        if (handle := id(variable.handle)) in nodes:
            continue
        # A random seed is no weight: PyTorch draws its own numbers.
        stored = handle in labels or not _SEED.search(variable.name)
        name = variable.name.partition(":")[0] if stored else "seed"
        label = labels.get(handle) or unique(name, taken)
        spec = tf.TensorSpec(variable.shape, variable.dtype)
        nodes[handle] = builder.holder(label, "VarHandleOp", spec)
        model.variables[nodes[handle]] = Variable(
            label,
            label,
            tuple(variable.shape),
            variable.dtype.name,
            handle in trainable and variable.dtype.is_floating,
            stored,
        )
        variables[label] = variable

    def read(key: str) -> Any:
        with context.eager_mode():  # the caller may be building a graph
            return np.asarray(variables[key].numpy())

    model.weights = LazyArrays(
        [v.key for v in model.variables.values() if v.stored], read
    )

    functions = {
        function.signature.name: function for function in graph.library.function
    }
    results = []
    for trace in traces:
        for tensor in trace.captured_inputs:
            if id(tensor) not in nodes:
                nodes[id(tensor)] = _captured(builder, tensor, model.tables)
        given = [*placeholders.values(), *(nodes[id(t)] for t in trace.captured_inputs)]
        results.append(
            dict(
                zip(
                    outputs,
                    builder.call(functions[trace.function_def.signature.name], given),
                )
            )
        )
    model.signature = Signature(
        "call", placeholders, results[0], results[1] if results[1:] else None
    )
    return model, nodes, variables


def _captured(builder: GraphBuilder, tensor: Any, tables: dict[str, Table]) -> str:
    import tensorflow as tf

    if tensor.dtype in (tf.resource, tf.variant):
        return captured_table(builder, tensor, tables)
    node = builder.add("Const", "Const")
    node.attr["dtype"].type = tensor.dtype.as_datatype_enum
    node.attr["value"].tensor.CopyFrom(
        tf.make_tensor_proto(tensor.numpy(), tensor.dtype)
    )
    return str(node.name)
