"""Choose the reader for a Keras model's weights, by how their file holds them."""

from __future__ import annotations

import functools
from pathlib import Path

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.keras.checkpoints import checkpoint_at, checkpoint_keys
from tf2torch.sources.keras.contents import check_weights_file
from tf2torch.sources.keras.layers import layer_table
from tf2torch.sources.keras.old.stored import stored_arrangement
from tf2torch.sources.model import TfModel, WeightFormat
from tf2torch.sources.weights import attach_weights

_FLIPPED = (
    "The weights were saved on Theano, so the convolution kernels were flipped. Keras 1 "
    "does not record its backend: there it is told from the weights' names."
)


def attach_keras_weights(model: TfModel, path: Path) -> None:
    if prefix := checkpoint_at(path):
        path, form = prefix, _checkpoint_format(model, prefix)
    else:
        form = _hdf5_format(model, path)
    if zeros := (model.reader_table or {}).get("zeros"):
        assert form.table is not None
        form.table["zeros"] = zeros
    model.weight_format = form
    attach_weights(model, functools.partial(form.read, table=form.table), path)
    if not prefix:
        check_weights_file(path)


def _checkpoint_format(model: TfModel, prefix: Path) -> WeightFormat:
    from tf2torch.templates.weights.keras_checkpoints import (
        read_layers_checkpoint,
        write_layers_checkpoint,
    )

    keys = checkpoint_keys(model.keras_network, model.keras_weights, prefix)
    return WeightFormat(read_layers_checkpoint, write_layers_checkpoint, {"keys": keys})


def _hdf5_format(model: TfModel, path: Path) -> WeightFormat:
    import h5py

    from tf2torch.templates.weights.keras_old import read_old_keras, write_old_keras
    from tf2torch.templates.weights.keras_reading import is_hdf5, read_keras
    from tf2torch.templates.weights.keras_writing import write_keras

    weights = model.keras_weights
    by_variable = {id(weight.variable): weight for weight in weights.values()}
    layers = layer_table(model.keras_network, by_variable)
    if is_hdf5(path):
        check_weights_file(path)
        with h5py.File(path) as file:
            table = stored_arrangement(file, layers, weights)
        if table.get("on_theano") and _FLIPPED not in model.notes:
            model.notes.append(_FLIPPED)
        if table:
            return WeightFormat(read_old_keras, write_old_keras, table)
    return WeightFormat(read_keras, write_keras, {"layers": layers})


def give_to_keras(model: TfModel) -> None:
    """For a file that Keras cannot load. Weights that do not fit are refused later."""
    values = model.weights or {}
    for key, weight in model.keras_weights.items():
        if key in values and values[key].shape == tuple(weight.variable.shape):
            weight.variable.assign(values[key])


def refuse_rearranged_slots(model: TfModel) -> None:
    if "rearranged" in (model.reader_table or {}):
        raise Refusal(
            "The optimiser's saved state is arranged as Theano or cuDNN had it, and is not ported. "
            f"Add --checkpoint {model.path} to start with a fresh optimiser, or convert without --training."
        )
