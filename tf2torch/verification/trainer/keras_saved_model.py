"""A compiled Keras model that was written as a SavedModel."""

from __future__ import annotations

import contextlib
import re
from typing import Any
from unittest import mock

from tf2torch.contracts.options import Options
from tf2torch.contracts.verification import Unverifiable
from tf2torch.sources.graphs.savers import OBJECT_GRAPH_KEY
from tf2torch.sources.keras.config import entries
from tf2torch.sources.model import TfModel
from tf2torch.verification import safety

# What every SavedModel's own saver holds. Keras' loader runs none of it.
SAVER_FUNCTIONS = ("__inference__traced_save", "__inference__traced_restore")
# A TextVectorization has one of these, or a function of its author's.
_TEXT_MODES = re.compile("lower|(lower_and_)?strip_punctuation|whitespace|character")


def load_network(model: TfModel, options: Options) -> Any:
    import tf_keras
    from tf_keras.src.utils import generic_utils

    def refuse(*_: Any, **__: Any) -> None:
        raise Unverifiable("Keras would run code in the file, which needs --allow-code")

    assert model.path is not None
    _check_harmless(model)
    for entry in entries(model.keras_config):
        for name in map(entry.get, ("standardize", "split")):
            is_own = isinstance(name, str) and not _TEXT_MODES.fullmatch(name)
            if is_own and not tf_keras.saving.get_registered_object(name):
                raise Unverifiable(
                    f"the file names the function {name!r:.80} and lacks its code. Give it with --code"
                )
    guard = mock.patch.object(generic_utils, "func_load", refuse)
    with contextlib.nullcontext() if options.allow_code else guard:
        network = tf_keras.models.load_model(str(model.path.parent), compile=False)
    network.built = (
        True  # a Sequential that takes a dict has its weights, yet denies it
    )
    return network


def _check_harmless(model: TfModel) -> None:
    """Loading a SavedModel runs the functions that make and fill its resources."""
    library = {each.signature.name: each for each in model.graph.library.function}
    others = [f for name, f in library.items() if not name.startswith(SAVER_FUNCTIONS)]
    nodes = [node for function in others for node in function.node_def]
    called = safety.needed_functions(nodes, library)
    nodes += [node for function in called.values() for node in function.node_def]
    for node in nodes:
        # A recurrent layer's twin for GPUs is saved too, and never runs here.
        is_idle = node.op in library or node.op.startswith("CudnnRNN")
        # So is the step of `adapt`, whose iterator no op that is allowed can make.
        is_idle |= node.op == "IteratorGetNext"
        if not (is_idle or safety.is_harmless(node.op)):
            raise Unverifiable(f"TensorFlow may not or cannot run {node.op}")


def checkpoint_variables(
    model: TfModel, network: Any, optimizer: Any
) -> dict[str, Any]:
    """The network's variables by their keys, with them and the optimiser restored.

    `load_model` drops the state of many optimisers, and `load_weights` restores it.
    """
    import tensorflow as tf
    from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

    if model.weights is not None:
        network.optimizer = optimizer
        network.load_weights(str(model.weights_path)).expect_partial()
    assert model.path is not None
    prefix = str(model.path.parent / "variables" / "variables")
    saved = TrackableObjectGraph.FromString(
        tf.train.load_variable(prefix, OBJECT_GRAPH_KEY)
    ).nodes
    # A key spells one path to its variable, and the loaded model may only have another.
    found, pending, seen = dict[str, Any](), [(0, network)], {0}
    for number, held in pending:
        if isinstance(held, tf.Variable):
            found |= {each.checkpoint_key: held for each in saved[number].attributes}
        children = tf.train.TrackableView.children(held)
        for child in saved[number].children:
            is_new = child.node_id not in seen and child.local_name != "optimizer"
            if is_new and child.local_name in children:
                seen.add(child.node_id)
                pending.append((child.node_id, children[child.local_name]))
    return found
