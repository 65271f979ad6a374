"""Trace Keras' own `train_step`, which is what `train_on_batch` and `fit` run.

The trace runs elsewhere, on copies of the variables, so a user's model never changes.
"""

from __future__ import annotations

from collections import ChainMap
from typing import Any

import numpy as np

from tf2torch.contracts.options import Options
from tf2torch.contracts.record import Port, Record, TrainingStep
from tf2torch.contracts.verification import Unverifiable
from tf2torch.sources.calls import GraphBuilder, unique
from tf2torch.sources.keras.tracing import plain_message
from tf2torch.sources.model import TfModel, Variable
from tf2torch.sources.tables import Table, captured_table
from tf2torch.tfgraph.inline import flatten
from tf2torch.tfgraph.nodes import Tensor, ancestors
from tf2torch.verification.trainer.keras_twin import Twin, compiled_twin
from tf2torch.verification.trainer.steps import (
    Arrays,
    Step,
    TrainingGraph,
    variable_writes,
)

OPTIMIZER = "optimizer:"  # in front of the keys of the optimiser's variables


def keras_steps(
    model: TfModel,
    record: Record,
    recorded: TrainingStep,
    options: Options,
    weights: Arrays,
) -> TrainingGraph:
    """One step on plain batches and, if the Trainer takes them, one with sample weights."""
    variants = [[], recorded.sample_weights] if recorded.sample_weights else [[]]
    try:
        twin = compiled_twin(model, options)
        traces = [_trace(twin, record, recorded.inputs, each) for each in variants]
    except Unverifiable:
        raise
    except Exception as error:  # Keras raises many kinds, and a user's layer any
        lines = plain_message(error).splitlines()
        cause = next((line for line in lines if "Error: " in line), lines[0])
        raise Unverifiable(
            f"Keras cannot train the model: {cause.strip():.300}"
        ) from None
    assembly = _Assembly(twin, traces)
    ports = [[*recorded.inputs, *each] for each in variants]
    calls = [assembly.call(trace, own) for trace, own in zip(traces, ports)]
    nodes = flatten(assembly.graph, [loss.node for _, loss in calls])
    writes, steps = variable_writes(nodes), []
    for own, (fed, loss) in zip(ports, calls):
        run = ancestors(nodes, [loss.node])
        ours = [name for name in writes if name in run]
        trained = {name for name in ours if assembly.variables[writes[name]].trainable}
        steps.append(Step(recorded.method, own, fed, loss, ours, trained))
    is_replaced = options.checkpoint or model.weights is None
    return TrainingGraph(
        nodes,
        assembly.graph,
        steps,
        assembly.variables,
        ChainMap(weights, assembly.values) if is_replaced else assembly.values,  # type: ignore[arg-type]
        tallies=assembly.nodes_of(twin.tallies()),
        notes=twin.notes,
        tables=assembly.tables,
    )


def _trace(
    twin: Twin, record: Record, required: list[Port], sample_weights: list[Port]
) -> Any:
    import tensorflow as tf

    ports = [*required, *sample_weights]
    names = {port.name for port in record.inputs}
    labels = [port for port in required if port.name not in names]

    def step(*tensors: Any) -> Any:
        given = {port.name: tensor for port, tensor in zip(ports, tensors)}
        inputs, targets, shares = (
            {port.tensor: given[port.name] for port in group}
            for group in (record.inputs, labels, sample_weights)
        )
        return twin.train_step(inputs, targets, shares)

    specs = [
        tf.TensorSpec(
            port.shape and [n if isinstance(n, int) else None for n in port.shape],
            port.dtype,
        )
        for port in ports
    ]
    with twin.traceable():
        return tf.function(step, autograph=twin.has_code).get_concrete_function(*specs)


class _Assembly:
    """A graph that holds the variables, and calls the traces on them."""

    def __init__(self, twin: Twin, traces: list[Any]) -> None:
        import tensorflow as tf

        with tf.Graph().as_default() as scratch:
            for trace in traces:
                trace.add_to_graph(scratch)
        self.graph = scratch.as_graph_def()
        self._builder = GraphBuilder(self.graph)
        self.variables: dict[str, Variable] = {}
        self.tables: dict[str, Table] = {}
        self.values: dict[str, Any] = {}
        self._nodes: dict[int, str] = {}  # by the id of a captured tensor
        keys = {_handle(variable): key for key, variable in twin.weights.items()}
        taken = set(twin.weights)
        own = {_handle(variable) for variable in twin.optimizer_variables()}
        trainable = {_handle(variable) for variable in twin.network.trainable_weights}
        # A trace does not list the variables that it only hands to an op or a function.
        listed = [*twin.network.variables, *twin.optimizer_variables()]
        listed = [v for v in listed if hasattr(v, "handle")]  # and not a vocabulary
        captured = {_handle(v): v for t in traces for v in (*listed, *t.variables)}
        for handle, variable in captured.items():
            name = OPTIMIZER * (handle in own) + variable.name.partition(":")[0]
            key = keys.get(handle) or unique(name, taken)
            spec = tf.TensorSpec(variable.shape, variable.dtype)
            node = self._nodes[handle] = self._builder.holder(key, "VarHandleOp", spec)
            self.variables[node] = Variable(
                key, key, tuple(spec.shape), spec.dtype.name, handle in trainable
            )
            self.values[key] = np.asarray(variable.numpy())

    def nodes_of(self, variables: list[Any]) -> list[str]:
        handles = map(_handle, variables)
        return [self._nodes[handle] for handle in handles if handle in self._nodes]

    def call(self, trace: Any, ports: list[Port]) -> tuple[list[Tensor], Tensor]:
        """The placeholders for the ports, and the loss."""
        fed = [
            self._builder.holder(port.name, "Placeholder", tensor)
            for port, tensor in zip(ports, trace.inputs)
        ]
        captured = [
            self._nodes.get(id(tensor)) or self._constant(tensor)
            for tensor in trace.captured_inputs
        ]
        name = trace.function_def.signature.name
        functions = self.graph.library.function
        function = next(each for each in functions if each.signature.name == name)
        (loss,) = self._builder.call(function, [*fed, *captured])
        return [Tensor(name) for name in fed], Tensor.parse(loss)

    def _constant(self, tensor: Any) -> str:
        import tensorflow as tf

        if tensor.dtype in (tf.resource, tf.variant):
            name = captured_table(self._builder, tensor, self.tables)
            return self._nodes.setdefault(id(tensor), name)
        node = self._builder.add("Const", "Const")
        node.attr["dtype"].type = tensor.dtype.as_datatype_enum
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(tensor.numpy()))
        return str(node.name)


def _handle(variable: Any) -> int:
    return id(variable.handle)
