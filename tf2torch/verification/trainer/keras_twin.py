"""A Keras model around the source's layers, compiled by Keras as the source was."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tf2torch.contracts.options import Options
from tf2torch.contracts.verification import Unverifiable
from tf2torch.sources.calls import unique
from tf2torch.sources.keras.contents import read_contents
from tf2torch.sources.keras.layers import (
    adapted_normalizers,
    keras_weights,
    legal_names,
)
from tf2torch.sources.model import TfModel
from tf2torch.verification.trainer import older_keras
from tf2torch.verification.trainer.keras_compiling import (
    build_optimizer,
    compile_as_saved,
    compile_like,
    mend_nadam,
    package_of,
    restore,
    variables_of,
)
from tf2torch.verification.trainer.keras_saved_model import (
    checkpoint_variables,
    load_network,
)

TRAINING_METHODS = ("train_step", "compute_loss")


@dataclass
class Twin:
    model: TfModel
    network: Any  # the source's own, which is only ever traced
    compiled: Any  # calls it, and has an optimiser of its own
    weights: dict[str, Any]  # the network's variables, by the weight script's keys
    has_code: bool  # of the user's, which may need AutoGraph
    notes: list[str] = field(default_factory=list)

    @contextlib.contextmanager
    def traceable(self) -> Iterator[None]:
        with (
            legal_names(self.network),
            adapted_normalizers(self.network) as layers,
            older_keras.older_reductions(self.model, self.network),
        ):
            self._normalizers = layers
            yield

    def train_step(
        self, inputs: dict[str, Any], labels: dict[str, Any], shares: dict[str, Any]
    ) -> Any:
        """The loss of one update. The arguments go by the names of layers."""
        for layer in self._normalizers:
            layer.finalize_state()
        x = _arranged(self.network, "input", inputs)
        y = _arranged(self.network, "output", labels) if labels else None
        data = (
            (x, y, _arranged(self.network, "output", shares, may_lack=True))
            if shares
            else (x, y)
        )
        return self.compiled.train_step(data)["loss"]

    def optimizer_variables(self) -> list[Any]:
        return variables_of(self.compiled.optimizer)

    def tallies(self) -> list[Any]:
        return [each for metric in self.compiled.metrics for each in metric.variables]


def compiled_twin(model: TfModel, options: Options) -> Twin:
    is_saved_model = model.keras_network is None
    network = load_network(model, options) if is_saved_model else model.keras_network
    compiled = _around(network)
    if model.path is None:
        compile_like(compiled, network)
    else:
        compile_as_saved(compiled, model, options)
    optimizer = compiled.optimizer
    build_optimizer(optimizer, network.trainable_weights)
    if is_saved_model:
        weights = checkpoint_variables(model, network, optimizer)
    else:
        weights = {w.label: w.variable for w in keras_weights(network).values()}
        if not (options.checkpoint or options.no_weights):
            saved = _saved_state(model, network)
            if older_keras.is_standalone(model):
                saved = older_keras.standalone_state(optimizer, saved)
            restore(optimizer, saved)
    mend_nadam(optimizer)
    has_code = model.path is None or options.runs_code
    twin = Twin(model, network, compiled, weights, has_code)
    if older_keras.is_standalone(model):
        twin.notes.append(
            f"{model.written_by} does not run here, so tf-keras took the steps, adjusted for what has changed since."
        )
    return twin


def _around(network: Any) -> Any:
    package = package_of(network)
    for name in TRAINING_METHODS:
        if getattr(type(network), name) is not getattr(package.Model, name):
            raise Unverifiable(f"the Keras model has a {name} of its own")

    class Around(package.Model):  # type: ignore[misc,name-defined]
        def __init__(self) -> None:
            # The policy decides whether `compile` scales the loss.
            super().__init__(autocast=False, dtype=network.dtype_policy)
            self.network = network
            self.built = True

        def call(self, x: Any, training: bool = False) -> Any:
            return self.network(x, training=training)

    around: Any = Around()
    vars(around)["output_names"] = getattr(network, "output_names", None)
    return around


def _saved_state(model: TfModel, network: Any) -> list[Any]:
    if model.path is None:
        return [variable.numpy() for variable in variables_of(network.optimizer)]
    return list(read_contents(model.path, with_optimizer=True).optimizer_state)


def _arranged(
    network: Any, side: str, given: dict[str, Any], may_lack: bool = False
) -> Any:
    """Values by name, in the structure of the network's "input" or "output"."""
    import tensorflow as tf

    tensors, values = getattr(network, f"{side}s", None), list(given.values())
    if not tensors:  # a subclassed model
        saved = side == "input" and getattr(network, "save_spec", lambda: None)()
        if saved:
            return tf.nest.pack_sequence_as(saved[0][0], values)
        # Outputs that are not in a dict are called "output", or "output_1" and on.
        if side == "output" and not all(
            re.fullmatch(r"output(_\d+)*", k) for k in given
        ):
            return given
        return values[0] if len(values) == 1 else values
    structure = getattr(network, side, tensors[0])
    name = functools.partial(unique, taken=set())
    names = [name(tensor._keras_history[0].name) for tensor in tensors]
    if given.keys() <= set(names):
        # An output with no loss still needs something in its place.
        values = [given.get(each, None if may_lack else values[0]) for each in names]
    elif isinstance(structure, dict) and given.keys() <= structure.keys():
        return given
    return tf.nest.pack_sequence_as(structure, values)
