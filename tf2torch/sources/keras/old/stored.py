"""Find how a file of Keras 1, Theano or cuDNN arranges the weights of a Keras 2 model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

from tf2torch.sources.keras.layers import KerasWeight

Shape: TypeAlias = tuple[int, ...]
Steps: TypeAlias = list[tuple[str, Any]]  # NumPy functions, each with one argument

_RECURRENT = ("kernel", "recurrent_kernel", "bias")
# Where each gate that Keras 1 stored goes in Keras 2: it listed an LSTM's as i, c, f, o.
_GATES = {"LSTMCell": (0, 2, 1, 3), "GRUCell": (0, 1, 2)}
_CONVOLUTIONS = ("Conv", "Conv2DTranspose", "ConvLSTMCell")


def stored_arrangement(
    file: Any, layers: list[dict[str, str]], weights: Mapping[str, KerasWeight]
) -> dict[str, Any]:
    """What `read_old_keras` needs in its table, or nothing where `read_keras` will do."""
    from tf2torch.templates.weights.keras_old import saved_on_theano
    from tf2torch.templates.weights.keras_reading import keras_groups

    root = file.get("model_weights", file)
    groups = keras_groups(root) or []
    if len(groups) != len(layers):
        return {}
    is_keras_1 = "backend" not in root.attrs and "backend" not in file.attrs
    on_theano = saved_on_theano(file)
    listed = []
    plans: dict[str, Any] = {}
    stored_shapes: dict[str, tuple[int, ...]] = {}
    for layer, group in zip(layers, groups):
        shapes = [dataset.shape for dataset in group.values()]
        stored, found = _recurrent_layers(list(layer), shapes, weights)
        listed.append({key: layer.get(key, "") for key in stored})
        plans |= found
        stored_shapes |= dict(zip(stored, shapes))
        for key, shape in zip(stored, shapes):
            if key in weights and _is_convolution_kernel(weights[key]):
                steps = _kernel_steps(weights[key], shape, is_keras_1, on_theano)
                plans |= {key: ([key], steps)} if steps else {}
    if not plans:
        return {}
    # A file that is arranged in another way has other shapes. Biases tell cuDNN's apart.
    parts = (part for own, _ in plans.values() for part in own)
    checked = {key: stored_shapes[key] for key in parts if key in stored_shapes}
    table = {"layers": listed, "rearranged": plans, "shapes": checked}
    convolves = any(map(_is_convolution_kernel, weights.values()))
    return table | ({"on_theano": on_theano} if convolves else {})


def _classes(weight: KerasWeight) -> set[str]:
    return {kind.__name__ for kind in type(weight.layer).__mro__}


def _role(weight: KerasWeight) -> str:
    return weight.label.rpartition("/")[2]


def _recurrent_layers(
    keys: list[str], shapes: list[Shape], weights: Mapping[str, KerasWeight]
) -> tuple[list[str], dict[str, Any]]:
    """A name for each stored array, and the plans for the weights of LSTMs and GRUs."""
    stored: list[str] = []
    plans: dict[str, Any] = {}
    pending = keys[::-1]
    while pending:
        own, ahead = pending[:-4:-1], shapes[len(stored) : len(stored) + 3]
        first = weights[own[0]]
        gates = next((g for kind, g in _GATES.items() if kind in _classes(first)), ())
        if not gates or tuple(_role(weights[key]) for key in own) != _RECURRENT:
            stored.append(pending.pop())
            continue
        del pending[-3:]
        width, units = first.variable.shape[0], first.layer.units
        if ahead == [(width, units), (units, units), (units,)]:
            stored += [f"{key}:{gate}" for gate in gates for key in own]
            plans |= {key: ([f"{key}:{g}" for g in sorted(gates)], []) for key in own}
            continue
        stored += own
        if ahead[2:] == [(2 * len(gates) * units,)]:
            steps = _cudnn_steps(width, units, len(gates))
            plans |= {key: ([key], each) for key, each in zip(own, steps)}
    return stored, plans


def _cudnn_steps(width: int, units: int, gates: int) -> list[Steps]:
    """Each gate's matrix holds the values of its transpose. There are two biases."""

    def matrix(rows: int) -> Steps:
        return [
            ("reshape", (rows, gates, units)),
            ("transpose", (1, 0, 2)),
            ("reshape", (gates, units, rows)),
            ("transpose", (2, 0, 1)),
            ("reshape", (rows, gates * units)),
        ]

    bias: Steps = [("reshape", (2, gates * units))]
    return [matrix(width), matrix(units), bias + [("sum", 0)] * (gates == 4)]


def _is_convolution_kernel(weight: KerasWeight) -> bool:
    return "kernel" in _role(weight) and not _classes(weight).isdisjoint(_CONVOLUTIONS)


def _kernel_steps(
    weight: KerasWeight, shape: Shape, is_keras_1: bool, on_theano: bool
) -> Steps:
    wanted = tuple(weight.variable.shape)
    spatial = tuple(range(len(wanted) - 2))
    steps: Steps = []
    if len(wanted) == 3 and len(shape) == 4:  # Keras 1 convolved a sequence as an image
        if shape != (wanted[0], 1, *wanted[1:]):
            steps.append(("transpose", (2, 3, 1, 0)))
        steps.append(("squeeze", 1))
    elif is_keras_1:
        order = [*spatial, len(spatial), len(spatial) + 1]
        if weight.layer.data_format == "channels_first" and (
            shape != wanted or len(set(shape)) == 1
        ):
            order = [*(axis + 2 for axis in spatial), 1, 0]
        if "Conv2DTranspose" in _classes(weight):
            order[-2:] = order[-1], order[-2]
        steps += [("transpose", tuple(order))] * (order != sorted(order))
    # On Theano, Keras flipped depthwise kernels itself.
    if on_theano and _role(weight) in ("kernel", "recurrent_kernel"):
        steps.append(("flip", spatial))
    return steps
