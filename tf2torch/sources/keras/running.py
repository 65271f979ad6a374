"""Run a Keras model or a concrete function itself, and leave it as it was."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tf2torch.sources.keras.layers import adapted_normalizers, legal_names
from tf2torch.sources.model import TfModel
from tf2torch.sources.originals import Arrays, Original, Results, Setup, put_back


def function_original(
    function: Any, inputs: Sequence[str], outputs: Sequence[str]
) -> Original:
    import tensorflow as tf

    def run(calls: Sequence[Arrays], training: bool) -> Results:
        with _on_the_cpu(), put_back(function.variables):
            results = [call(given) for given in calls]
        return Results([dict(zip(outputs, _arrays(each))) for each in results])

    def call(given: Arrays) -> Any:
        tensors = (
            tf.constant(given[name], own.dtype)
            for name, own in zip(inputs, function.inputs)
        )
        positional, named = tf.nest.map_structure(
            lambda x: next(tensors) if isinstance(x, tf.TensorSpec) else x,
            function.structured_input_signature,
        )
        return function(*positional, **named)

    return Original("the function", lambda setup: run, in_memory=True, is_traced=True)


def keras_original(
    model: TfModel, variables: Mapping[str, Any], structure: Any, outputs: list[str]
) -> Original:
    """`variables` are TensorFlow's by their keys, and `structure` holds the inputs."""
    assert model.signature is not None
    inputs = list(model.signature.inputs)

    def load(setup: Setup) -> _Keras:
        network = model.keras_network
        start = setup.weights or _other_weights(model, variables)
        return _Keras(network, variables, start, structure, inputs, outputs)

    return Original("the Keras model", load, in_memory=True)


def _other_weights(model: TfModel, variables: Mapping[str, Any]) -> Arrays:
    """Those of --checkpoint, as Keras reads them if it knows the file by its name."""
    if model.weights_path in (None, model.path):
        return {}
    if "rearranged" in (model.reader_table or {}):  # which Keras would load as they are
        return model.weights or {}
    network = model.keras_network
    with _on_the_cpu(), put_back(variables.values()), adapted_normalizers(network):
        try:
            if status := network.load_weights(str(model.weights_path)):
                status.expect_partial().assert_existing_objects_matched()
        except (ValueError, OSError, AssertionError, KeyError):
            return model.weights or {}
        return {key: variable.numpy() for key, variable in variables.items()}


class _Keras:
    def __init__(
        self,
        network: Any,
        variables: Mapping[str, Any],
        start: Arrays,
        structure: Any,
        inputs: list[str],
        outputs: list[str],
    ) -> None:
        self._network, self._variables, self._start = network, variables, start
        self._structure, self._inputs, self._outputs = structure, inputs, outputs

    def __call__(self, calls: Sequence[Arrays], training: bool) -> Results:
        network, variables = self._network, self._variables
        with (
            _on_the_cpu(),
            legal_names(network),
            put_back(variables.values()),
            adapted_normalizers(network) as normalizers,
        ):
            for key in variables.keys() & self._start.keys():
                variables[key].assign(self._start[key])
            for layer in normalizers if self._start else ():
                layer.finalize_state()
            before = {key: each.read_value() for key, each in variables.items()}
            outputs = [self._call(given, training) for given in calls]
            changed = {
                key: value
                for key, each in variables.items()
                if training and not np.array_equal(value := each.numpy(), before[key])
            }
        return Results(outputs, changed)

    def _call(self, given: Arrays, training: bool) -> Arrays:
        import tensorflow as tf

        network, leaves = self._network, tf.nest.flatten(self._structure)
        names = _names(leaves, self._inputs)
        tensors = [tf.constant(given[name], x.dtype) for name, x in zip(names, leaves)]
        arguments = tf.nest.pack_sequence_as(self._structure, tensors)
        results = _arrays(network(arguments, training=training))
        symbols = tf.nest.flatten(getattr(network, "output", None))
        return dict(zip(_names(symbols, self._outputs), results))


def _names(tensors: Sequence[Any], keys: list[str]) -> list[str]:
    """Each tensor's key: its layer's name where the keys are those, or else by position."""
    histories = [getattr(tensor, "_keras_history", None) for tensor in tensors]
    layers = [history[0].name for history in histories if history]
    return layers if sorted(layers) == sorted(keys) else keys


def _arrays(results: Any) -> list[Any]:
    import tensorflow as tf

    return [np.asarray(each) for each in tf.nest.flatten(results) if each is not None]


@contextlib.contextmanager
def _on_the_cpu() -> Iterator[None]:
    """The caller may be building a graph, and a GPU would multiply in TF32."""
    import tensorflow as tf
    from tensorflow.python.eager import context

    with context.eager_mode(), tf.device("/CPU:0"):
        yield
