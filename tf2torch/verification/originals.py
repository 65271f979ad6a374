"""Running the model as its users do, on the inputs of a trial."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tf2torch.sources.originals import Arrays, Results, Runnable, Setup
from tf2torch.tfgraph.nodes import Tensor
from tf2torch.verification import safety
from tf2torch.verification.cpu_forms import use_cpu_forms
from tf2torch.verification.draws import Draws
from tf2torch.verification.graph import ReferenceGraph
from tf2torch.verification.process import ReferenceProcess, TensorFlowError
from tf2torch.verification.runner import error_message


class OriginalModel:
    """A source's `Original`, loaded when it is first needed."""

    def __init__(
        self, process: ReferenceProcess, graph: ReferenceGraph, weights: Arrays
    ) -> None:
        model = graph.model
        assert model.original is not None and model.signature is not None
        self._process, self._graph, self._original = process, graph, model.original
        self.title = model.original.title
        self._inputs = {k: Tensor.parse(t) for k, t in model.signature.inputs.items()}
        self.outputs = {Tensor.parse(t): k for k, t in model.signature.outputs.items()}
        made_up = weights if model.weights is None and model.original.in_memory else {}
        self._setup = Setup(functools.partial(_tame, graph.draws), made_up)
        self._runnable: Runnable | None = None

    def forget(self) -> None:
        """The process that held it is gone."""
        self._runnable = None

    def run(self, calls: Sequence[Mapping[Tensor, Any]], training: bool) -> Results:
        """Raises TensorFlowError, with the cause, where it cannot stand for the graph."""
        if obstacle := self._obstacle(calls[0].keys(), training):
            raise TensorFlowError(obstacle)
        given = [{key: fed[t] for key, t in self._inputs.items()} for fed in calls]
        if not self._original.in_memory:
            if self._runnable is None:
                self._process.call("load_original", self._original, self._setup)
                self._runnable = functools.partial(self._process.call, "run_original")
            return self._runnable(given, training)
        try:
            self._runnable = self._runnable or self._original.load(self._setup)
            with self._graph.draws.eagerly():
                return self._runnable(given, training)
        except Exception as error:  # a layer's own code can raise anything
            raise TensorFlowError(error_message(error)) from None

    def _obstacle(self, fed: Collection[Tensor], training: bool) -> str | None:
        original, graph = self._original, self._graph
        if set(fed) != set(self._inputs.values()):
            return "the module has other inputs"
        if graph.is_altered(training):
            return "its dropout or its batch norm had to be switched off"
        if original.is_traced and graph.draws.ops:
            return "it cannot be given the module's random numbers"
        if original.in_memory and not self._is_contained:
            return "some of its ops could reach outside the graph"
        return None

    @functools.cached_property
    def _is_contained(self) -> bool:
        functions = self._graph.model.graph.library.function
        return safety.are_harmless({f.signature.name: f for f in functions})


def _tame(draws: Draws, graph: Any, called: Collection[str]) -> None:
    safety.disarm(graph, called)
    use_cpu_forms(graph)
    draws.fix(graph)
