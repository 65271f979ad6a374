"""A traced `GradientTape` step, read as the training graph that it is."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.options import Options
from tf2torch.sources.calls import unique
from tf2torch.sources.keras.tracing import from_traces
from tf2torch.sources.model import TfModel, WeightFormat
from tf2torch.sources.tapes import model_results, spell_out_tapes
from tf2torch.sources.weights import attach_weights
from tf2torch.tfgraph.inline import flatten


def is_train_step(source: Any, options: Options) -> bool:
    """A `tf.function` under --training, or one in a pair with its Checkpoint."""
    import tensorflow as tf

    kinds = tf.types.experimental.Callable, tf.train.Checkpoint
    if isinstance(source, tuple):
        return len(source) == 2 and all(map(isinstance, source, kinds))
    return options.training and isinstance(source, kinds[0])


def from_train_step(source: Any, options: Options) -> TfModel:
    """What the step returns is its loss, so the module returns what its models do."""
    import tensorflow as tf

    function, checkpoint = source if isinstance(source, tuple) else (source, None)
    function = _concrete(function)
    saved = {} if checkpoint is None else _checkpoint_keys(checkpoint)
    variables = _variables(function, [variable for variable, _ in saved.values()])
    trace = SimpleNamespace(
        variables=variables,
        add_to_graph=function.add_to_graph,
        captured_inputs=function.captured_inputs,
        function_def=function.function_def,
    )
    arguments = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    trainable = {id(variable.handle) for variable in variables if variable.trainable}
    inputs = {tensor.op.name: tensor for tensor in arguments}
    model, nodes, _ = from_traces(
        [trace], inputs, (), _slot_labels(variables), trainable
    )
    name = function.function_def.signature.name
    library = model.graph.library.function
    spell_out_tapes(function, next(f for f in library if f.signature.name == name))
    model.results = model_results(flatten(model.graph, (), keep_rest=True))
    model.format, model.written_by = "training step", f"TensorFlow {tf.__version__}"
    model.kind, model.signature = "graph", None
    if checkpoint is not None:
        keys = {
            nodes[handle]: key for handle, (_, key) in saved.items() if handle in nodes
        }
        _key_by_checkpoint(model, keys, options)
    elif options.checkpoint:
        raise Refusal(
            "A function's variables have no keys in a checkpoint. Give the pair "
            "`(function, tf.train.Checkpoint(...))`, with the objects that it was saved from."
        )
    return model


def _concrete(function: Any) -> Any:
    if not hasattr(function, "get_concrete_function"):
        return function
    if function.input_signature is None:
        raise Refusal(
            "The step does not say what it takes. Give `step.get_concrete_function(...)`, "
            "with a `tf.TensorSpec` for each argument."
        )
    return function.get_concrete_function()


def _variables(function: Any, known: list[Any]) -> list[Any]:
    """`function.variables` lacks those that only an op's handle reaches, as a legacy
    optimiser's slots, and raises for those that Python has dropped, as a local metric.
    """
    import tensorflow as tf
    from tensorflow.python.ops import resource_variable_ops as resources

    alive = filter(
        lambda v: v is not None, (ref() for ref in function.graph._weak_variables)
    )
    by_handle = {id(variable.handle): variable for variable in (*known, *alive)}
    found = []
    for handle, inner in function.graph.captures:
        if id(handle) in by_handle:
            found.append(by_handle[id(handle)])
        elif handle.dtype == tf.resource:
            data = resources.get_eager_safe_handle_data(handle)
            for held in data.shape_and_type[:1] if data else ():  # a table has none
                shape, dtype = tf.TensorShape(held.shape), tf.as_dtype(held.dtype)
                found.append(
                    resources.BaseResourceVariable(
                        False, shape, dtype, handle, handle_name=inner.op.name
                    )
                )
    return found


def _slot_labels(variables: list[Any]) -> dict[int, str]:
    """Name slots as TensorFlow 1 did, after their variable: "dense/kernel/momentum"."""
    names = {id(v.handle): v.name.partition(":")[0] for v in variables}
    # Keras 3 has "adam/dense_kernel_momentum", and Keras 2 "Adam/m/dense/kernel".
    owners = {
        names[id(v.handle)].replace("/", "_"): names[id(v.handle)]
        for v in variables
        if v.trainable
    }
    labels, taken = {}, set(names.values())
    for handle, name in names.items():
        kind, _, rest = name.partition("/")[2].partition("/")
        owner, _, suffix = kind.rpartition("_")
        if rest.replace("/", "_") in owners and name.replace("/", "_") not in owners:
            labels[handle] = unique(f"{rest}/{kind}", taken)
        elif owner in owners and not rest:
            labels[handle] = unique(f"{owners[owner]}/{suffix}", taken)
    return labels


def _key_by_checkpoint(model: TfModel, saved: dict[str, str], options: Options) -> None:
    """Name each variable as the Checkpoint does, so that the weight script reads its files."""
    from tf2torch.templates.weights.lazy import LazyArrays
    from tf2torch.templates.weights.reading import find_checkpoint, read_checkpoint
    from tf2torch.templates.weights.writing import write_checkpoint

    keys, values = {}, model.weights or {}
    for name, variable in list(model.variables.items()):
        if variable.trainable and name not in saved:
            raise Refusal(
                f"The Checkpoint does not hold {variable.label!r}, which the step trains. "
                "Make it of the model and the optimiser: `tf.train.Checkpoint(model=..., optimizer=...)`."
            )
        if variable.stored:
            keys[key := saved.get(name, variable.key)] = variable.key
            model.variables[name] = replace(variable, key=key)
    model.weights = in_memory = LazyArrays(keys, lambda key: values[keys[key]])
    model.weight_format = WeightFormat(read_checkpoint, write_checkpoint)
    if not options.checkpoint:
        return
    try:
        prefix = find_checkpoint(Path(options.checkpoint))
    except ValueError as error:
        raise Refusal(str(error)) from None
    attach_weights(model, read_checkpoint, prefix)
    stored, listed = model.weights, set(saved.values())
    if lacking := [key for key in keys if key in listed and key not in (stored or ())]:
        raise Refusal(
            f"{prefix} has no {lacking[0]!r}. Give the Checkpoint the objects, under the "
            "names, that it was saved with."
        )
    # What the Checkpoint does not track, such as a metric, keeps the value that it has.
    model.weights = LazyArrays(
        keys, lambda key: (stored if stored and key in listed else in_memory)[key]
    )


def _checkpoint_keys(checkpoint: Any) -> dict[int, tuple[Any, str]]:
    """Each variable and the key that it would be saved under, by the id of its handle."""
    import tensorflow as tf
    from tensorflow.python.checkpoint import graph_view, save_util

    tensors, *_ = save_util.serialize_graph_view(graph_view.ObjectGraphView(checkpoint))
    return {
        id(handle): (
            trackable if isinstance(trackable, tf.Variable) else trackable.value,
            key,
        )
        for trackable, own in tensors.items()
        for key in own
        if (handle := getattr(trackable, "handle", None)) is not None
    }
