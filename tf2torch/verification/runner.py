"""A TensorFlow session. This module runs only in the reference process."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.sources.originals import Original, Results, Runnable, Setup
from tf2torch.sources.tables import TABLE_OPS, Entries
from tf2torch.verification.cpu_forms import use_cpu_gradients
from tf2torch.verification.measure import Observed, observe
from tf2torch.verification.restoring import Saver, restored_values

Arrays = dict[str, NDArray[Any]]


class Runner:
    """One graph at a time. Tensors and nodes go by name."""

    def __init__(self) -> None:
        self._session: Any = None
        self._original: Runnable | None = None
        self._assignments: dict[str, Any] = {}
        self._probes: dict[Any, Any] = {}

    def open(self, graph_def: bytes) -> None:
        import tensorflow as tf

        v1 = tf.compat.v1
        self.close()
        parsed = v1.GraphDef.FromString(graph_def)
        for table in (node for node in parsed.node if node.op in TABLE_OPS):
            table.attr["shared_name"].s = table.name.encode()  # or it lasts for one run
        with tf.Graph().as_default() as graph:
            v1.import_graph_def(parsed, name="")
        config = v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
        # The reference is the file's nodes, not what Grappler makes of them.
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
        # Differentiating leaves unused nodes behind, some of which have no kernel.
        config.graph_options.place_pruned_graph = True
        self._session = v1.Session(graph=graph, config=config)

    def close(self) -> None:
        if self._session is not None:
            self._session.close()
        self._session = self._original = None
        self._assignments, self._probes = {}, {}

    def assign(self, values: Arrays) -> None:
        for name in values.keys() - self._assignments.keys():
            self._assignments[name] = self._assignment(name)
        nodes = [self._assignments[name] for name in values]
        self._session.run(
            nodes, {n.inputs[1]: v for n, v in zip(nodes, values.values())}
        )

    def restore(self, saver: Saver) -> list[str]:
        """Set the variables that the checkpoint has a value for, and name them."""
        self.assign(values := restored_values(saver))
        return list(values)

    def fill(self, tables: dict[str, Entries]) -> None:
        import tensorflow as tf

        for name, arrays in tables.items():
            with self._session.graph.as_default() as graph:
                node = graph.get_operation_by_name(name)
                dtypes = (node.get_attr(f"{part}_dtype") for part in ("key", "value"))
                keys, values = map(tf.compat.v1.placeholder, dtypes)
                op = "LookupTableImport" + "V2" * node.type.endswith("V2")
                filling = getattr(tf.raw_ops, op)(
                    table_handle=node.outputs[0], keys=keys, values=values
                )
            self._session.run(filling, dict(zip((keys, values), arrays)))

    def fetch(self, feeds: Arrays, names: list[str]) -> list[NDArray[Any]]:
        """Whole tensors, which may be strings."""
        values = self._session.run(names, feeds)
        return [np.array(x, object if isinstance(x, bytes) else None) for x in values]

    def load_original(self, original: Original, setup: Setup) -> None:
        self._original = original.load(setup)

    def run_original(self, calls: list[Arrays], training: bool) -> Results:
        assert self._original is not None
        return self._original(calls, training)

    def read(self, variables: list[str]) -> list[NDArray[Any]]:
        values = self._session.run([self._value(name) for name in variables])
        return [np.array(value) for value in values]

    def run(
        self, feeds: Arrays, outputs: list[str], inner: list[str], targets: list[str]
    ) -> tuple[list[Observed], list[Observed | None]]:
        """Outputs in full, and inner tensors thinned: None where a branch was not taken."""
        probes = [self._probe(name, tuple(outputs)) for name in inner]
        values, probed, _ = self._session.run((outputs, probes, targets), feeds)
        return [observe(value) for value in values], [
            None if dead else observe(value, thin=True) for value, dead in probed
        ]

    def gradients(
        self,
        feeds: Arrays,
        cotangents: list[tuple[str, NDArray[Any]]],
        weights: list[str],
    ) -> Arrays:
        """Of sum(output * cotangent), for each of the nodes that it depends on."""
        import tensorflow as tf

        with self._session.graph.as_default() as graph:
            for node in graph.get_operations():
                if node.type == "Switch" and node.outputs[0].dtype == tf.resource:
                    node._gradient_function = _handle_switch_gradient
            use_cpu_gradients(graph)
            outputs = [graph.get_tensor_by_name(name) for name, _ in cotangents]
            seeds = [tf.compat.v1.placeholder(each.dtype) for each in outputs]
            sources = [graph.get_tensor_by_name(f"{name}:0") for name in weights]
            found = zip(weights, tf.gradients(outputs, sources, seeds))
            dense = {n: tf.convert_to_tensor(g) for n, g in found if g is not None}
        feeds = feeds | {
            seed.name: value for seed, (_, value) in zip(seeds, cotangents)
        }
        values = self._session.run(dense, feeds)
        return {name: observe(value).values for name, value in values.items()}

    def _assignment(self, name: str) -> Any:
        import tensorflow as tf

        with self._session.graph.as_default() as graph:
            node = graph.get_operation_by_name(name)
            value = tf.compat.v1.placeholder(node.get_attr("dtype"))
            if node.type == "VarHandleOp":
                return tf.raw_ops.AssignVariableOp(
                    resource=node.outputs[0], value=value
                )
            ref = node.outputs[0]
            return tf.raw_ops.Assign(ref=ref, value=value, validate_shape=False).op

    def _value(self, name: str) -> Any:
        import tensorflow as tf

        with self._session.graph.as_default() as graph:
            node = graph.get_operation_by_name(name)
            if node.type != "VarHandleOp":
                return node.outputs[0]
            dtype = node.get_attr("dtype")
            return tf.raw_ops.ReadVariableOp(resource=node.outputs[0], dtype=dtype)

    def _probe(self, name: str, outputs: tuple[str, ...]) -> Any:
        """Fetching a dead tensor is an error, so merge it with a filler that comes last."""
        import tensorflow as tf

        if (name, outputs) not in self._probes:
            with self._session.graph.as_default() as graph:
                tensor = graph.get_tensor_by_name(name)
                purpose = (tensor.dtype.base_dtype, outputs)
                if purpose not in self._probes:
                    last = [graph.get_tensor_by_name(each).op for each in outputs]
                    with tf.control_dependencies(last):
                        self._probes[purpose] = tf.zeros((), purpose[0])
                merged = tf.raw_ops.Merge(inputs=[tensor, self._probes[purpose]])
            self._probes[name, outputs] = tuple(merged)
        return self._probes[name, outputs]


def _handle_switch_gradient(switch: Any, *gradients: Any) -> tuple[Any, None]:
    """TensorFlow's own needs the cond's Python context, which no file's nodes carry."""
    import tensorflow as tf

    given = {
        port: tf.convert_to_tensor(each)
        for port, each in enumerate(gradients)
        if each is not None and each.dtype != tf.resource
    }
    if not given:
        return None, None
    dtype = next(iter(given.values())).dtype
    sides = [
        (
            given[port]
            if port in given
            else tf.raw_ops.ZerosLike(
                x=tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
            )
        )
        for port, handle in enumerate(switch.outputs)
    ]
    return tf.raw_ops.Merge(inputs=sides).output, None


def error_message(error: Exception) -> str:
    """The cause on one line, without the Python stack that TensorFlow appends."""
    import tensorflow as tf

    cause = error.__context__ if isinstance(error, tf.errors.OpError) else None
    text = str(getattr(cause or error, "message", error))
    node = re.search(r"\{\{node ([^}]+)\}\}", text)
    line = re.sub(r"\{\{\w+ [^}]*\}\} ?", "", text.strip().partition("\n")[0])
    return line[:300] + (f", at node {node[1]}" if node else "")
