"""TensorFlow's side of a comparison."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.frontend.nodes import Tensor, TfNode, output_dtypes
from tf2torch.sources.model import Variable
from tf2torch.verification import safety
from tf2torch.verification.dropout import Mask
from tf2torch.verification.generated import Script
from tf2torch.verification.graph import ReferenceGraph
from tf2torch.verification.measure import Observed, coarsest_precision, observe
from tf2torch.verification.observations import Inputs, Key, Trial
from tf2torch.verification.process import ReferenceProcess, TensorFlowError
from tf2torch.verification.results import Unverifiable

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
        self._process, self._model, self._weights = process, graph.model, weights
        self._script, self._record = script, script.record
        self.graph = graph
        self.precision = coarsest_precision(
            dtype
            for node in graph.nodes.values()
            for dtype in output_dtypes(node) or ()
        )
        self._written = graph.written_variables()
        self._upstream = {mode: graph.upstream(mode) for mode in graph.outputs}
        self._noises = [
            n for n, node in graph.nodes.items() if safety.RANDOM.fullmatch(node.op)
        ]
        self._drawn: dict[bool, set[str]] = {False: set(), True: set()}
        try:
            process.call("open", graph.graph_def())
            self._load(graph.variables())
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
            if v.key in self._weights and v.offset is None
        }
        moved = dict(zip(saved.values(), self._process.call("read", list(saved))))
        after = ChainMap(moved, self._weights)  # type: ignore[arg-type]
        return {
            Key("statistic", name): observe(
                np.asarray(recipe.evaluate(after))
                - np.asarray(recipe.evaluate(self._weights))
            )
            for name, recipe in self._script.recipes().items()
            if not moved.keys().isdisjoint(recipe.keys())
        }

    def gradients(
        self, trial: Trial, cotangents: list[NDArray[Any] | None]
    ) -> dict[Key, Observed]:
        """Of sum(output * cotangent) on the first call, in the module's layout."""
        graph = self.graph
        original = trial.training in graph.original_modes
        variables = {
            name: each
            for name, each in self._model.variables.items()
            if name in graph.nodes and each.trainable
        }
        recipes = self._script.recipes()
        used = self._script.sources()
        constants = {
            name: key
            for name, node in graph.nodes.items()
            if node.op == "Const" and (key := _constant_key(node)) in used
        }
        # A constant inside a function has no gradient that could be asked for.
        original = original and not constants
        if not original and not graph.in_loops.isdisjoint(
            self._upstream[trial.training]
        ):
            raise TensorFlowError(
                "a loop of Enter and Exit nodes loses its gradient when it is saved"
            )
        outputs = graph.output_names(trial.training, original)
        seeds = [(name, c) for name, c in zip(outputs, cotangents) if c is not None]
        try:
            self._process.call(
                "differentiate", [name for name, _ in seeds], [*variables, *constants]
            )
        finally:
            self._load(graph.variables())
        feeds = self._feeds(trial.calls[0], trial.training)
        found = self._process.call("gradients", feeds, [seed for _, seed in seeds])
        gradients: dict[str, Any] = {}
        for name in constants.keys() & found.keys():
            gradients[constants[name]] = gradients.get(constants[name], 0) + found[name]
        for name, variable in variables.items():
            if name in found:
                whole = np.zeros(
                    variable.whole_shape or variable.shape, found[name].dtype
                )
                gradients.setdefault(variable.key, whole)[_part(variable)] += found[
                    name
                ]
        rearranged = {}
        for name, recipe in recipes.items():
            if recipe.keys() and gradients.keys() >= set(recipe.keys()):
                with contextlib.suppress(ValueError):  # weights folded into one another
                    rearranged[Key("gradient", name)] = observe(
                        recipe.rearranged(gradients)
                    )
        return rearranged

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

    def _load(self, names: list[str]) -> None:
        """Set variables to their saved values, a few at a time to keep the copies small."""
        batch: dict[str, NDArray[Any]] = {}
        size = 0
        for name in names:
            if (variable := self._model.variables.get(name)) is None:
                continue
            if variable.key in self._weights:
                batch[name] = np.asarray(self._weights[variable.key])[_part(variable)]
            else:
                batch[name] = np.zeros(variable.shape, variable.dtype)
            size += batch[name].nbytes
            if size > BYTES_PER_REQUEST:
                self._process.call("assign", batch)
                batch, size = {}, 0
        if batch:
            self._process.call("assign", batch)


def _constant_key(node: TfNode) -> str:
    """What a weight script calls a Const node."""
    return (
        f"{node.function}:{node.proto.name}"
        if node.function and node.proto
        else node.name
    )


def _part(variable: Variable) -> Any:
    """The index of a partitioned variable's part in the whole."""
    if variable.offset is None:
        return ...
    return tuple(
        slice(at, at + size) for at, size in zip(variable.offset, variable.shape)
    )
