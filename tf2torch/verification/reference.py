"""TensorFlow's side of a comparison."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.contracts.verification import OutOfTime, Unverifiable
from tf2torch.sources.model import Variable
from tf2torch.tfgraph.nodes import Tensor, ancestors, output_dtypes
from tf2torch.verification.draws import kind_of
from tf2torch.verification.generated import Script
from tf2torch.verification.graph import ReferenceGraph
from tf2torch.verification.inputs.edges import data_predicates
from tf2torch.verification.measure import Observed, coarsest_precision, observe
from tf2torch.verification.observations import (
    Cotangents,
    Drawn,
    Inputs,
    Key,
    Observations,
    Trial,
)
from tf2torch.verification.originals import OriginalModel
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
        self._noises = {
            mode: [n for n in graph.upstream(mode, controls=False) if graph.is_drawn(n)]
            for mode in graph.outputs
        }
        used = {
            n: graph.nodes[n] for m in graph.outputs for n in graph.upstream(m, False)
        }
        # The sides that have been taken of each cond that depends on the input.
        self._sides = {t: set[bool]() for t in data_predicates(used, graph.inputs)}
        self._restored: dict[str, NDArray[Any]] = (
            {}
        )  # of the variables that runs change
        self._original = graph.model.original and OriginalModel(process, graph, weights)
        self._graph_title = "the file's graph" if graph.model.path else "the graph"
        self.titles: dict[str, None] = {}  # of what gave the outputs
        self.notes: dict[str, None] = {}
        self._open()

    def _open(self) -> None:
        graph, restored = self.graph, []
        try:
            self._process.call("open", graph.graph_def())
            if graph.saver:
                restored = self._process.call("restore", graph.saver)
                written = [name for name in self._written if name in restored]
                self._restored = dict(zip(written, self._process.call("read", written)))
            self._load(sorted({*graph.variables()}.difference(restored)))
        except TensorFlowError as error:
            raise Unverifiable(f"TensorFlow cannot load the graph: {error}") from None
        if graph.saver and not graph.saver.tensors.keys().isdisjoint(restored):
            self._graph_title = "the file's graph, restored by its own saver"

    def reopen(self) -> None:
        """Replace a child that has died, if there is time."""
        if not self._process.running and self._process.seconds_left > 0:
            self._process.start(fork=False)
            self._open()
            if self._original:
                self._original.forget()

    def run(self, trial: Trial) -> dict[Key, Observed]:
        """The flat graph's outputs, inner layers, draws and statistics."""
        try:
            values = self._run(trial, original=False)
        except TensorFlowError:
            if trial.training not in self.graph.original_modes:
                raise
            return self._run(trial, original=True)
        return values | (self._statistics(self._moved()) if trial.training else {})

    def confirm(self, trial: Trial, values: dict[Key, Observed]) -> dict[Key, Observed]:
        """What `run` gave, with outputs that owe nothing to the converter in their place."""
        if self._original:
            try:
                return values | self._run_original(self._original, trial)
            except TensorFlowError as error:
                title = self._original.title
                self.notes[f"The graph stood in for {title}: {error}."] = None
        title = self._graph_title
        if trial.training in self.graph.original_modes:
            # A call computes all of its results, and one that was dropped may fail.
            with contextlib.suppress(TensorFlowError):
                values = values | self._run(trial, original=True)
                self.titles[title] = None
                return values
        is_inlined = self.graph.is_inlined(trial.training)
        self.titles[title + ", with its functions inlined" * is_inlined] = None
        return values

    def one_sided(self) -> list[str]:
        """The predicates that no input so far has turned the other way."""
        return [t.node for t, sides in self._sides.items() if len(sides) == 1]

    def drawn(self, training: bool, values: dict[Key, Observed]) -> list[Drawn]:
        """The random numbers that went into the outputs in one trial."""
        graph, found = self.graph, []
        masks = {mask.noise: mask for mask in graph.masks}
        for name in sorted(self._noises[training]):
            probed = values.get(Key("draws", name, f"{name}:0"))
            size = None if probed is None else math.prod(probed.shape)
            if probed is None and name not in graph.in_loops:
                continue
            if (mask := masks.get(name)) is None:
                found.append(Drawn(kind_of(graph.nodes[name].op) or "", name, size))
                continue
            is_fed = mask.node in graph.fed_masks
            rate = (graph.fed_rate or None) if is_fed else mask.rate
            found += [Drawn("dropout", mask.node, size, rate)] * (rate != 0)
        return found

    def unshared(self, training: bool, seen: Observations) -> list[str]:
        """The random nodes whose numbers the module could not be given."""
        graph, noises = self.graph, self._noises[training]
        if seen.unshared:
            return noises
        names = [name for name in noises if not kind_of(graph.nodes[name].op)]
        # Dropout that did not become a layer cannot be switched off.
        if not graph.scales and any(each.kind == "uniform" for each in seen.drawn):
            names += [mask.noise for mask in graph.masks if mask.noise in noises]
        return names

    def _run_original(self, model: OriginalModel, trial: Trial) -> dict[Key, Observed]:
        ports = {
            port.name: (port.tensor, key)
            for port in self._record.outputs
            if (key := model.outputs.get(Tensor.parse(port.graph_tensor)))
        }
        if not ports:
            raise TensorFlowError("the module has other outputs")
        calls = [self._given(inputs, trial.training) for inputs in trial.calls]
        results = model.run(calls, trial.training)
        values = {
            Key("output", name, tensor, call): observe(outputs[key])
            for call, outputs in enumerate(results.outputs)
            for name, (tensor, key) in ports.items()
            if key in outputs
        }
        if not values:
            raise TensorFlowError("the module has other outputs")
        self.titles[model.title] = None
        if len(values) < len(calls) * len(self._record.outputs):
            note = f"The graph gave the outputs that {model.title} does not return."
            self.notes[note] = None
        return values | self._statistics(results.changed or {})

    def _moved(self) -> Weights:
        """The variables that a run can change, by their keys."""
        variables = self._model.variables
        keys = {
            name: variable.key
            for name in self._written
            if (variable := variables.get(name)) and variable.offset is None
        }
        return dict(zip(keys.values(), self._process.call("read", list(keys))))

    def _statistics(self, moved: Weights) -> dict[Key, Observed]:
        """How far each buffer has come from where it started."""
        after = ChainMap(moved, self.weights)  # type: ignore[arg-type]
        return {
            Key("statistic", name): observe(
                np.asarray(recipe.evaluate(after), float)
                - np.asarray(recipe.evaluate(self.weights), float)
            )
            for name, recipe in (self._script.recipes().items() if moved else ())
            if not moved.keys().isdisjoint(recipe.names)
            and all(source in self.weights for source in recipe.names)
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
        except OutOfTime:
            raise
        except (
            Unverifiable
        ) as abort:  # some gradient kernels crash on ordinary networks
            self.reopen()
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
        noises = [name for name in self._noises[training] if name in fetchable]
        layers += [Key("draws", name, f"{name}:0") for name in noises]
        conds = [t for t in self._sides if t.node in fetchable]
        layers += [Key("layer", "", str(predicate)) for predicate in conds]
        inner = [str(graph.name(Tensor.parse(key.tensor))) for key in layers]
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
        for predicate in conds:
            if taken := values.pop(Key("layer", "", str(predicate)), None):
                self._sides[predicate].add(bool(taken.values.all()))
        return values

    def _given(self, inputs: Inputs, training: bool) -> dict[Tensor, Any]:
        record, rate = self._record, self.graph.fed_rate * training
        values: dict[str, Any] = dict(record.fixed)
        values |= {
            name: abs(idle - rate) for name, idle in record.dropout_feeds.items()
        }
        values |= {name: on == training for name, on in record.training_flags.items()}
        values |= {
            port.graph_tensor: value for port, value in zip(record.inputs, inputs)
        }
        return {Tensor.parse(name): value for name, value in values.items()}

    def _feeds(self, inputs: Inputs, training: bool) -> dict[str, Any]:
        tensors = self._given(inputs, training)
        if assigned := tensors.keys() - self.graph.placeholders.keys():
            self._process.call("assign", {t.node: tensors.pop(t) for t in assigned})
        return {
            str(self.graph.name(tensor)): value for tensor, value in tensors.items()
        }

    def _load(self, names: list[str], weights: Weights | None = None) -> None:
        """Set variables, a few at a time to keep the copies small."""
        restored = {} if weights else self._restored
        weights = weights or self.weights
        batch: dict[str, NDArray[Any]] = {}
        size = 0
        for name in names:
            if (variable := self._model.variables.get(name)) is None:
                continue
            if name in restored:
                batch[name] = restored[name]
            elif variable.key in weights:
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
