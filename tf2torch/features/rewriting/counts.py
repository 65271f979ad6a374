"""Keras' encodings with `sparse=True`, held as the dense counts that they stand for."""

from __future__ import annotations

from tf2torch.features.rewriting.editor import Editor
from tf2torch.features.rewriting.padded import Padded
from tf2torch.features.rewriting.ragged import (
    column_source,
    lengths_of_splits,
    pad_rows,
)
from tf2torch.tfgraph.nodes import Tensor, TfNode

_COUNTS = tuple(f"{kind}CountSparseOutput" for kind in ("Dense", "Ragged", "Sparse"))


def rewrite_counts(edit: Editor) -> None:
    padded = Padded(edit)
    for node in edit.visit(*_COUNTS):
        size, is_weighted = node.attrs["maxlength"], edit.value(node.inputs[-1]) != []
        if size <= 0 or size != node.attrs["minlength"] or is_weighted:
            continue
        if (ids := _padded_ids(padded, node)) is None:
            continue
        dtype, is_binary = node.attrs["output_type"], node.attrs["binary_output"]
        counts = edit.add(
            "MultiHot", ids, size=size, counts=not is_binary, Tout=[dtype]
        )
        indices = edit.add(
            "Where", edit.add("NotEqual", counts, edit.constant(0, dtype))
        )
        shape = edit.add("Shape", counts, out_type="int64")
        edit.replace(node, indices, edit.add("GatherNd", counts, indices), shape)


def _padded_ids(padded: Padded, node: TfNode) -> Tensor | None:
    edit, (first, second, *rest) = padded.edit, node.inputs
    if node.op.startswith("Dense"):
        return first
    padding = edit.constant(-1, edit.dtype(second))
    if node.op.startswith("Ragged"):
        return pad_rows(edit, second, lengths_of_splits(edit, first), padding)
    rows = padded.sparse(first, rest[0])
    return padded.filled(second, rows, padding) if rows else None


def dense_counts(
    padded: Padded, indices: Tensor, values: Tensor, shape: Tensor
) -> Tensor | None:
    """The dense form of a sparse tensor, if it came from `rewrite_counts`."""
    edit, rows = padded.edit, padded.rows(indices)
    if rows is None or not edit.made_by(rows.like, "MultiHot"):
        return None
    # Keras states the shape anew, as the number of rows and the depth.
    stated = edit.operands(edit.source(shape, "Cast"), "Pack")
    count = stated and edit.operands(edit.source(stated[0], "Cast"), "StridedSlice")
    if count and edit.value(count[1]) == [0]:
        shape = count[0]
    if padded.sparse(indices, shape) is None:
        return None
    return _scaled(padded, values, edit.source(indices))


def _scaled(padded: Padded, values: Tensor, indices: Tensor) -> Tensor | None:
    """The dense form of counts that may be cast, and multiplied by their IDF weights."""
    edit = padded.edit
    if cast := edit.made_by(values, "Cast"):
        inner = _scaled(padded, cast.inputs[0], indices)
        return inner and edit.like(cast, inner)
    match edit.operands(values, "Mul"), edit.operands(values, "GatherNd"):
        case [weights, counts], _:
            gathered = edit.operands(weights, "GatherV2")
            if not gathered or column_source(edit, gathered[1], -1) != indices:
                return None
            inner = _scaled(padded, counts, indices)
            return inner and edit.add("Mul", inner, gathered[0])
        case _, [counts, places] if places == indices:
            rows = padded.rows(indices)
            return counts if rows and rows.like == counts else None
    return None
