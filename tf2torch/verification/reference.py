"""TensorFlow's side of a comparison."""

from __future__ import annotations

import functools
import re
from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.contracts.verification import Unverifiable
from tf2torch.sources.model import Variable
from tf2torch.tfgraph.nodes import Tensor, ancestors, output_dtypes
from tf2torch.tfgraph.traits import is_random
from tf2torch.verification.dropout import Mask
from tf2torch.verification.generated import Script
from tf2torch.verification.graph import ReferenceGraph
from tf2torch.verification.measure import Observed, coarsest_precision, observe
from tf2torch.verification.observations import Cotangents, Inputs, Key, Trial
from tf2torch.verification.process import ReferenceProcess, TensorFlowError

BYTES_PER_REQUEST = 1 << 26
BENDS_GRADIENT = re.compile(
    "StopGradient|PreventGradient|FakeQuant|QuantizeAndDequantize"
)
Weights = Mapping[str, NDArray[Any]]


class Reference:
    """The model's own graph and weights, open in the reference process."""

    def __init__(
        self,
        process: ReferenceProcess,
        weights: Weights,
        script: Script,
        graph: ReferenceGraph,
    ) -> None:
        self._process, self._model, self.weights = process, graph.model, weights
        self._script, self._record = script, script.record
        self.graph = graph
        self.precision = coarsest_precision(
            dtype
            for node in graph.nodes.values()
            for dtype in output_dtypes(node) or ()
        )
        self._written = graph.written_variables()
        self._upstream = {mode: graph.upstream(mode) for mode in graph.outputs}
        self._noises = [n for n, node in graph.nodes.items() if is_random(node.op)]
        self._drawn: dict[bool, set[str]] = {False: set(), True: set()}
        self._open()

    def _open(self) -> None:
        try:
            self._process.call("open", self.graph.graph_def())
            self._load(self.graph.variables())
        except TensorFlowError as error:
            raise Unverifiable(f"TensorFlow cannot load the graph: {error}") from None

    def run(self, trial: Trial) -> dict[Key, Observed]:
        """Outputs from the file's own nodes, and inner layers from the flat graph."""
        if trial.training not in self.graph.original_modes:
            return self._run(trial, original=False)
        values = self._run(trial, original=True)
        try:
            return self._run(trial, original=False) | values
        except TensorFlowError:
            return values

    def statistics(self) -> dict[Key, Observed]:
        """How far the last run moved each buffer."""
        variables = {
            n: self._model.variables[n]
            for n in self._written
            if n in self._model.variables
        }
        saved = {
            n: v.key
            for n, v in variables.items()
            if v.key in self.weights and v.offset is None
        }
        moved = dict(zip(saved.values(), self._process.call("read", list(saved))))
        after = ChainMap(moved, self.weights)  # type: ignore[arg-type]
        return {
            Key("statistic", name): observe(
                np.asarray(recipe.evaluate(after))
                - np.asarray(recipe.evaluate(self.weights))
            )
            for name, recipe in self._script.recipes().items()
            if not moved.keys().isdisjoint(recipe.names)
        }

    def gradients(self, trial: Trial, cotangents: Cotangents) -> Weights:
        """Of sum(output * cotangent) on the first call, by the keys of the weights."""
        graph, sources = self.graph, self._differentiable
        variables = self._model.variables
        if graph.in_loops & self._upstream[trial.training]:
            raise TensorFlowError("a loop loses its gradient when it is saved")
        outputs = graph.output_names(trial.training, own=False)
        seeds = [(name, c) for name, c in zip(outputs, cotangents) if c is not None]
        self._load(self._written)
        feeds = self._feeds(trial.calls[0], trial.training)
        try:
            found = self._process.call("gradients", feeds, seeds, list(sources))
        except (
            Unverifiable
        ) as abort:  # some gradient kernels crash on ordinary networks
            self._process.start(fork=False)
            self._open()
            raise TensorFlowError(str(abort)) from None
        gradients: dict[str, NDArray[Any]] = {}
        for name, gradient in found.items():
            variable = variables.get(name)
            shape = (variable and variable.whole_shape) or gradient.shape
            whole = gradients.setdefault(sources[name], np.zeros(shape, gradient.dtype))
            whole[_part(variable) if variable else ...] += gradient
        return gradients

    def smooth_weights(self) -> set[str]:
        """The keys of the weights whose gradient is the true slope of the outputs."""
        nodes, sources = self.graph.nodes, self._differentiable
        bending = [
            name
            for name, node in nodes.items()
            # tf.nn.moments stops the gradient of a mean whose true slope is zero.
            if BENDS_GRADIENT.match(node.op) and nodes[node.inputs[0].node].op != "Mean"
        ]
        bent = ancestors(nodes, bending, controls=False)
        return set(sources.values()) - {sources[name] for name in bent & sources.keys()}

    def weighted_output(
        self, trial: Trial, cotangents: Cotangents, key: str, value: NDArray[Any]
    ) -> float:
        """sum(output * cotangent) on the first call, with one weight replaced."""
        nodes = [name for name, source in self._differentiable.items() if source == key]
        variables = [name for name in nodes if name in self._model.variables]
        feeds = self._feeds(trial.calls[0], trial.training)
        feeds |= {f"{name}:0": value for name in nodes if name not in variables}
        self._load(self._written)
        try:
            self._load(variables, {key: value})
            outputs = self.graph.output_names(trial.training, own=False)
            results, _ = self._process.call("run", feeds, outputs, [], [])
        finally:
            self._load(variables)
        pairs = [(c, result) for c, result in zip(cotangents, results) if c is not None]
        return sum(
            float(np.vdot(c.astype(float), result.values)) for c, result in pairs
        )

    @functools.cached_property
    def _differentiable(self) -> dict[str, str]:
        """The trainable variables, and the constants that became weights, with their keys."""
        used = self._script.sources()
        sources = {}
        for name, node in self.graph.nodes.items():
            variable = self._model.variables.get(name)
            if variable and variable.trainable:
                sources[name] = variable.key
            elif node.op == "Const" and node.name_in_file in used:
                sources[name] = node.name_in_file
        return sources

    def are_variables(self, keys: Iterable[str]) -> bool:
        return set(keys) <= {
            variable.key for variable in self._model.variables.values()
        }

    def masks(self, training: bool) -> list[Mask]:
        """The dropout that has run in one mode."""
        return [
            mask for mask in self.graph.masks if mask.noise in self._drawn[training]
        ]

    def noises(self, training: bool) -> set[str]:
        """The other random nodes that have run in one mode."""
        return self._drawn[training] - {mask.noise for mask in self.graph.masks}

    def _run(self, trial: Trial, original: bool) -> dict[Key, Observed]:
        graph, training = self.graph, trial.training
        outputs = graph.output_names(training, original)
        targets = (
            graph.original_targets(training) if original else graph.targets[training]
        )
        upstream = self._upstream[training]
        fetchable = set() if original else upstream - graph.in_loops
        layers = [
            Key("layer", layer.path, layer.tensor)
            for layer in self._script.layers
            if layer.tensor and Tensor.parse(layer.tensor).node in fetchable
        ]
        noises = [name for name in self._noises if name in fetchable]
        inner = [str(graph.name(Tensor.parse(key.tensor))) for key in layers]
        inner += [f"{name}:0" for name in noises]
        self._load(self._written)
        values = {}
        for call, inputs in enumerate(trial.calls):
            feeds = self._feeds(inputs, training)
            results, probed = self._process.call("run", feeds, outputs, inner, targets)
            for port, result in zip(self._record.outputs, results):
                values[Key("output", port.name, port.tensor, call)] = result
            for key, result in zip(layers, probed):
                if result is not None:
                    values[key._replace(call=call)] = result
            taken = zip(noises, probed[len(layers) :])
            self._drawn[training] |= {name for name, drew in taken if drew is not None}
        self._drawn[training] |= upstream & graph.in_loops & set(self._noises)
        return values

    def _feeds(self, inputs: Inputs, training: bool) -> dict[str, Any]:
        record = self._record
        values: dict[str, Any] = {**record.fixed, **record.dropout_feeds}
        values |= {name: on == training for name, on in record.training_flags.items()}
        values |= {
            port.graph_tensor: value for port, value in zip(record.inputs, inputs)
        }
        tensors = {Tensor.parse(name): value for name, value in values.items()}
        if assigned := tensors.keys() - self.graph.placeholders.keys():
            self._process.call("assign", {t.node: tensors.pop(t) for t in assigned})
        return {
            str(self.graph.name(tensor)): value for tensor, value in tensors.items()
        }

    def _load(self, names: list[str], weights: Weights | None = None) -> None:
        """Set variables, a few at a time to keep the copies small."""
        weights = weights or self.weights
        batch: dict[str, NDArray[Any]] = {}
        size = 0
        for name in names:
            if (variable := self._model.variables.get(name)) is None:
                continue
            if variable.key in weights:
                batch[name] = np.asarray(weights[variable.key])[_part(variable)]
            else:
                batch[name] = np.zeros(variable.shape, variable.dtype)
            size += batch[name].nbytes
            if size > BYTES_PER_REQUEST:
                self._process.call("assign", batch)
                batch, size = {}, 0
        if batch:
            self._process.call("assign", batch)


def _part(variable: Variable) -> Any:
    """The index of a partitioned variable's part in the whole."""
    if variable.offset is None:
        return ...
    return tuple(
        slice(at, at + size) for at, size in zip(variable.offset, variable.shape)
    )
