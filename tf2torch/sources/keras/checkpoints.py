"""Find a Keras model's weights in a checkpoint of TensorFlow's own format."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.keras.layers import KerasWeight

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


def checkpoint_at(path: Path) -> Path | None:
    """The prefix that a path stands for, or None if it is no such checkpoint."""
    from tf2torch.templates.weights.reading import (
        find_checkpoint,
        saved_model_variables,
    )

    if path.is_file() and path.suffix in (".h5", ".hdf5", ".keras", ".json"):
        return None
    if (path / "config.json").is_file() and any(path.glob("model.weights.*")):
        return None
    try:
        return find_checkpoint(saved_model_variables(path))
    except ValueError:
        return None


def checkpoint_keys(
    network: Any, weights: Mapping[str, KerasWeight], prefix: Path
) -> dict[str, str]:
    """The checkpoint's key for each weight, or the weight's own name where it has none."""
    from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

    from tf2torch.templates.weights.reading import read_checkpoint

    try:
        saved = read_checkpoint(prefix)
        graph = saved[_OBJECT_GRAPH].item() if _OBJECT_GRAPH in saved else b""
    except ValueError:  # which reading it again will explain
        return {}
    nodes = TrackableObjectGraph.FromString(graph).nodes
    names = {key: own.variable.name.partition(":")[0] for key, own in weights.items()}
    if not nodes:  # TensorFlow 1's saver goes by name
        return {key: name if name in saved else key for key, name in names.items()}
    # `tf.train.Checkpoint(model=model)` keeps the model one step below the root.
    roots = [0, *(child.node_id for child in nodes[0].children)]
    matches = [_matched(network, nodes, root) for root in roots]
    found = [
        {
            key: match[id(own.variable)]
            for key, own in weights.items()
            if id(own.variable) in match
        }
        for match in matches
    ]
    best = max(found, key=len)
    rivals = {tuple(own.values()) for own in found if len(own) == len(best)}
    if best and len(rivals) > 1 and best != found[0]:
        _refuse_several(prefix, nodes, found, len(best))
    return {key: best.get(key, key) for key in weights}


def _matched(network: Any, nodes: Any, root: int) -> dict[int, str]:
    """Walk the model and the saved objects side by side. Gives keys by variable id."""
    import tensorflow as tf

    keys, pending, seen = {}, [(network, root)], {root}
    for live, index in pending:
        for attribute in nodes[index].attributes:
            if attribute.name == "VARIABLE_VALUE":
                keys[id(live)] = attribute.checkpoint_key
        children = tf.train.TrackableView.children(live)
        for child in nodes[index].children:
            if child.local_name in children and child.node_id not in seen:
                seen.add(child.node_id)
                pending.append((children[child.local_name], child.node_id))
    return keys


def _refuse_several(
    prefix: Path, nodes: Any, found: list[dict[str, str]], count: int
) -> None:
    pairs = zip(nodes[0].children, found[1:])
    names = [child.local_name for child, own in pairs if len(own) == count]
    raise Refusal(
        f"{prefix} holds several models that have this one's layers: {', '.join(names):.200}. "
        "Restore the one that you want with `tf.train.Checkpoint`, and save its weights alone."
    )
