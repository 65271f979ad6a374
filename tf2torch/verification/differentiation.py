"""Asking TensorFlow for gradients, and for the outputs that estimate them."""

from __future__ import annotations

import functools
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.contracts.verification import OutOfTime, Unverifiable
from tf2torch.tfgraph.nodes import ancestors
from tf2torch.verification.generated import Script
from tf2torch.verification.observations import Cotangents, Trial
from tf2torch.verification.process import TensorFlowError
from tf2torch.verification.reference import Reference, Weights, part_of

BENDS_GRADIENT = re.compile(
    "StopGradient|PreventGradient|FakeQuant|QuantizeAndDequantize"
)


class Differentiation:
    def __init__(self, reference: Reference, script: Script) -> None:
        self._reference, self._script = reference, script
        self.graph, self._model = reference.graph, reference.graph.model
        self.weights = reference.weights

    def gradients(self, trial: Trial, cotangents: Cotangents) -> Weights:
        """Of sum(output * cotangent) on the first call, by the keys of the weights."""
        graph, sources = self.graph, self._differentiable
        variables = self._model.variables
        if graph.in_loops & graph.upstream(trial.training):
            raise TensorFlowError("a loop loses its gradient when it is saved")
        outputs = graph.output_names(trial.training, own=False)
        seeds = [(name, c) for name, c in zip(outputs, cotangents) if c is not None]
        self._reference.reset()
        feeds = self._reference.feeds(trial.calls[0], trial.training)
        try:
            found = self._reference.process.call(
                "gradients", feeds, seeds, list(sources)
            )
        except OutOfTime:
            raise
        except (
            Unverifiable
        ) as abort:  # some gradient kernels crash on ordinary networks
            self._reference.reopen()
            raise TensorFlowError(str(abort)) from None
        gradients: dict[str, NDArray[Any]] = {}
        for name, gradient in found.items():
            variable = variables.get(name)
            shape = (variable and variable.whole_shape) or gradient.shape
            whole = gradients.setdefault(sources[name], np.zeros(shape, gradient.dtype))
            whole[part_of(variable) if variable else ...] += gradient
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
        feeds = self._reference.feeds(trial.calls[0], trial.training)
        feeds |= {f"{name}:0": value for name in nodes if name not in variables}
        self._reference.reset()
        try:
            self._reference.load(variables, {key: value})
            outputs = self.graph.output_names(trial.training, own=False)
            results, _ = self._reference.process.call("run", feeds, outputs, [], [])
        finally:
            self._reference.load(variables)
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
