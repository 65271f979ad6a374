"""Keras 3 wraps negative ids around before each embedding. Most ids cannot be negative."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tf2torch.features.rewriting.editor import OWN, Editor
from tf2torch.features.rewriting.tables import Vocabulary
from tf2torch.tfgraph.nodes import Tensor, TfNode

_BUCKETS = ("Bucketize", "StringToHashBucket", "OnesLike", "ZerosLike")
_KEEP = ("Identity", "Reshape", "Squeeze", "ExpandDims", "StridedSlice")


def drop_wrapping(edit: Editor, vocabularies: Mapping[str, Vocabulary]) -> None:
    lowest: dict[Tensor, float] = {}

    def least(tensor: Tensor) -> float:
        array = edit.array(tensor) if "int" in edit.dtype(tensor) else None
        if array is not None and array.size:
            return float(array.min())
        return lowest.get(edit.source(tensor), -math.inf)

    for node in edit.needed(edit.endpoints.results):
        if node.name in edit.inner or "int" not in edit.dtype(Tensor(node.name)):
            continue
        bounds = list(map(least, node.inputs))
        if node.op == f"{OWN}LookUp":
            values = vocabularies[node.attrs["table"]].read()[1]
            bounds[0] = float(values.min()) if len(values) else math.inf
        lowest[Tensor(node.name)] = _lowest(edit, node, bounds)
        if node.op == "SelectV2" and bounds[2] >= 0:
            tested = edit.operands(node.inputs[0], "Less")
            if (
                tested[:1] == [edit.source(node.inputs[2])]
                and edit.value(tested[1]) == 0
            ):
                edit.replace(node, tested[0])
    edit.rewire()


def _lowest(edit: Editor, node: TfNode, bounds: list[float]) -> float:
    """From the lowest value of each operand."""
    op = node.op.removeprefix(OWN)
    if op.startswith(_BUCKETS) or (op == "Cross" and not any(node.attrs["masked"])):
        return 0
    if op in _KEEP or (op == "Cast" and node.attrs["DstT"] == "int64"):
        return bounds[0]
    if op == "Known":
        return 0 if bounds[0] == -1 else bounds[0]
    if op in ("AddV2", "Add"):
        return sum(bounds)
    if op == "FloorMod" and bounds[1] > 0:
        return 0
    if op in ("LookUp", "PadRows"):
        return min(bounds[0], bounds[-1])
    if op == "SelectV2":
        # A lookup's -1, for an unknown key, is replaced.
        tested = edit.operands(node.inputs[0], "Equal")
        is_replaced = (
            tested[:1] == [edit.source(node.inputs[2])]
            and edit.value(tested[1]) == bounds[2]
        )
        return min(bounds[1], bounds[2] + is_replaced)
    return -math.inf
