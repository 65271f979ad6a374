"""The spellings of a multi-hot encoding, and of a count of ids."""

from __future__ import annotations

from tf2torch.features.rewriting.editor import Editor
from tf2torch.tfgraph.nodes import Tensor, TfNode


def rewrite_encodings(edit: Editor) -> None:
    learned = edit.learned(edit.needed(edit.endpoints.results))
    for node in edit.visit("DenseBincount", "Sum", "Max"):
        if node.name not in learned:
            rewrite = _bincount if node.op == "DenseBincount" else _reduced_one_hot
            rewrite(edit, node)


def _multi_hot(
    edit: Editor, node: TfNode, ids: Tensor, size: int, counts: bool
) -> None:
    dtypes = edit.dtypes(node)
    edit.replace(node, edit.add("MultiHot", ids, size=size, counts=counts, Tout=dtypes))


def _bincount(edit: Editor, node: TfNode) -> None:
    ids, size, weights = node.inputs
    fixed = edit.value(size)
    # Keras gives the same number as the least and as the greatest size.
    if most := edit.operands(edit.source(size, "Cast"), "Minimum"):
        least = edit.operands(most[1], "Maximum")
        is_fixed = least and edit.value(least[0]) == edit.value(most[0])
        fixed = edit.value(most[0]) if is_fixed else None
    if isinstance(fixed, int) and edit.value(weights) == []:
        _multi_hot(edit, node, ids, fixed, not node.attrs["binary_output"])


def _reduced_one_hot(edit: Editor, node: TfNode) -> None:
    one_hot = edit.made_by(node.inputs[0], "OneHot")
    if one_hot is None or one_hot.attrs["axis"] != -1 or node.attrs["keep_dims"]:
        return
    size, on, off = map(edit.value, one_hot.inputs[1:])
    is_plain = isinstance(size, int) and (on, off) == (1, 0)
    if is_plain and edit.value(node.inputs[1]) in (-2, [-2]):
        _multi_hot(edit, node, one_hot.inputs[0], size, counts=node.op == "Sum")
