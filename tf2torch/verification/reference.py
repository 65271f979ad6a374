"""TensorFlow's side of a comparison."""

from __future__ import annotations

import contextlib
import math
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.contracts.verification import Unverifiable
from tf2torch.sources.model import Variable
from tf2torch.tfgraph.nodes import Tensor, output_dtypes
from tf2torch.verification.draws import kind_of
from tf2torch.verification.generated import Script
from tf2torch.verification.graph import ReferenceGraph
from tf2torch.verification.inputs.edges import data_predicates
from tf2torch.verification.measure import Observed, coarsest_precision, observe
from tf2torch.verification.observations import (
    Drawn,
    Inputs,
    Key,
    Observations,
    Trial,
)
from tf2torch.verification.originals import OriginalModel
from tf2torch.verification.process import ReferenceProcess, TensorFlowError

BYTES_PER_REQUEST = 1 << 26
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
        self.process, self._model, self.weights = process, graph.model, weights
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
            self.process.call("open", graph.graph_def())
            tables = self._model.tables.items()
            self.process.call(
                "fill", {n: t.read() for n, t in tables if n in graph.nodes}
            )
            if graph.saver:
                restored = self.process.call("restore", graph.saver)
                written = [name for name in self._written if name in restored]
                self._restored = dict(zip(written, self.process.call("read", written)))
            self.load(sorted({*graph.variables()}.difference(restored)))
        except TensorFlowError as error:
            raise Unverifiable(f"TensorFlow cannot load the graph: {error}") from None
        if graph.saver and not graph.saver.tensors.keys().isdisjoint(restored):
            self._graph_title = "the file's graph, restored by its own saver"

    def reopen(self) -> None:
        """Replace a child that has died, if there is time."""
        if not self.process.running and self.process.seconds_left > 0:
            self.process.start(fork=False)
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
        return dict(zip(keys.values(), self.process.call("read", list(keys))))

    def _statistics(self, moved: Weights) -> dict[Key, Observed]:
        """How far each buffer has come from where it started."""
        after: Weights = ChainMap(moved, self.weights)  # type: ignore[arg-type]
        return {
            Key("statistic", name): observe(
                np.asarray(recipe.evaluate(after), float)
                - np.asarray(recipe.evaluate(self.weights), float)
            )
            for name, recipe in (self._script.recipes().items() if moved else ())
            if not moved.keys().isdisjoint(recipe.names)
            and all(source in self.weights for source in recipe.names)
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
        self.reset()
        values = {}
        for call, inputs in enumerate(trial.calls):
            feeds = self.feeds(inputs, training)
            results, probed = self.process.call("run", feeds, outputs, inner, targets)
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

    def feeds(self, inputs: Inputs, training: bool) -> dict[str, Any]:
        tensors = self._given(inputs, training)
        if assigned := tensors.keys() - self.graph.placeholders.keys():
            self.process.call("assign", {t.node: tensors.pop(t) for t in assigned})
        return {
            str(self.graph.name(tensor)): value for tensor, value in tensors.items()
        }

    def reset(self) -> None:
        self.load(self._written)

    def load(self, names: list[str], weights: Weights | None = None) -> None:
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
                batch[name] = np.asarray(weights[variable.key])[part_of(variable)]
            else:
                batch[name] = np.zeros(variable.shape, variable.dtype)
            size += batch[name].nbytes
            if size > BYTES_PER_REQUEST:
                self.process.call("assign", batch)
                batch, size = {}, 0
        if batch:
            self.process.call("assign", batch)


def part_of(variable: Variable) -> Any:
    """The index of a partitioned variable's part in the whole."""
    if variable.offset is None:
        return ...
    return tuple(
        slice(at, at + size) for at, size in zip(variable.offset, variable.shape)
    )
