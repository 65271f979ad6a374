"""Outputs that well-known libraries, or the author's collections, mark as such."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from tf2torch.frontend.defaults.reach import Reach
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.nodes import Nodes, Tensor

_DETECTIONS = ("detection_boxes", "detection_scores", "detection_classes")
_MORE_DETECTIONS = ("num_detections", "detection_masks", "detection_keypoints")
_RESULT_WORD = re.compile(r"(?i)output|predict|logit|infer|prob|^(y|out|preds?)$")
_FEWEST_TAPS = 3


def conventional(nodes: Nodes, aside: Collection[str]) -> dict[Tensor, str]:
    """The results of a graph that the Object Detection API exported."""
    boxes = (name for name in nodes if name.rpartition("/")[2] == _DETECTIONS[0])
    for scope in sorted((name.removesuffix(_DETECTIONS[0]) for name in boxes), key=len):
        names = [scope + name for name in (*_DETECTIONS, *_MORE_DETECTIONS)]
        held = [name for name in names if name in nodes and name not in aside]
        if held[: len(_DETECTIONS)] == names[: len(_DETECTIONS)]:
            why = "a result of the Object Detection API"
            return {Tensor(name): why for name in held}
    return {}


def collected(nodes: Nodes, model: TfModel | None) -> dict[Tensor, str]:
    """The tensors in collections whose names speak of results, each with its collection."""
    return {
        tensor: key
        for key, names in (model.collections if model else {}).items()
        if _RESULT_WORD.search(key) and "/" not in key
        for tensor in map(Tensor.parse, names)
        if tensor.node in nodes
    }


def last_tap(reach: Reach, ends: Sequence[Tensor]) -> dict[Tensor, str]:
    """Where each layer's result is reshaped for the caller, as in BERT, the last one's.

    A head reads that one, so it alone of the series is no loose end.
    """

    def series(name: str) -> tuple[str, str]:
        return re.sub(r"_\d+$", "", name), reach.nodes[name].op

    taps = defaultdict(list)
    for tensor in ends:
        node = reach.nodes[tensor.node]
        if node.op == "Reshape" and len(reach.users[node.inputs[0].node]) > 1:
            taps[series(node.name)].append(node)
    found = {}
    for key, tapped in taps.items():
        if len({node.inputs[0] for node in tapped}) >= _FEWEST_TAPS:
            after = reach.downstream([tapped[-1].inputs[0].node])
            last = max(
                (n for n in after if series(n) == key), key=reach.position.__getitem__
            )
            found[Tensor(last)] = "the last of a series that gives every layer's result"
    return found
