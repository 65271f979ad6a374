"""See a sparse tensor of a feature column as a dense one and a mask.

A column makes its input sparse, works on the values one by one, and filters them. The
same work on the dense input gives the same values wherever the mask is true.
"""

from __future__ import annotations

from dataclasses import dataclass

from tf2torch.features.rewriting.editor import Editor
from tf2torch.features.rewriting.ragged import pad_rows, sparse_shape
from tf2torch.tfgraph.nodes import Tensor, TfNode

# Ops that work on each value alone, and take any value, so that padding does no harm.
_ELEMENTWISE = (
    *("Add", "AddV2", "Sub", "Mul", "FloorMod", "Maximum", "Minimum", "Cast"),
    *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"),
    *("LogicalAnd", "LogicalOr", "LogicalNot", "Select", "SelectV2", "Bucketize"),
    *("AsString", "StringLower", "StringUpper", "StringStrip", "LookUp"),
    *("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong"),
)
DEEPEST = 64  # ops between a column's input and its ids


@dataclass(frozen=True)
class Rows:
    """Where the entries of one sparse tensor lie."""

    mask: Tensor | None  # None if every place has an entry
    like: Tensor  # a dense tensor of its shape
    shape: Tensor | None = None  # as the graph states it, if not as that of `like`
    lengths: Tensor | None = None  # of the rows, if it was ragged
    # What it was made from: by keeping the entries at `kept`, or by a reshape to `view`.
    parent: Rows | None = None
    kept: Tensor | None = None
    view: Tensor | None = None


class Padded:
    def __init__(self, edit: Editor) -> None:
        self.edit = edit
        self.full: set[Tensor] = set()  # masks that are known to be true everywhere
        self._rows: dict[Tensor, Rows | None] = {}
        self._dense: dict[tuple[Tensor, Rows], Tensor | None] = {}
        self._idle: set[Tensor] = set()  # the shapes of reshapes that change nothing
        self._depth = 0

    def sparse(self, indices: Tensor, shape: Tensor) -> Rows | None:
        """The rows of a sparse tensor, if that is their shape."""
        rows, edit = self.rows(indices), self.edit
        shape = edit.source(shape, "Cast")
        if rows and (
            shape == rows.shape or edit.operands(shape, "Shape") == [rows.like]
        ):
            return rows
        return None

    def rows(self, indices: Tensor) -> Rows | None:
        indices = self.edit.source(indices, "Cast")
        if indices not in self._rows and self._depth < DEEPEST:
            self._depth += 1
            self._rows[indices] = self._find_rows(indices)
            self._depth -= 1
        return self._rows.get(indices)

    def _find_rows(self, indices: Tensor) -> Rows | None:
        edit = self.edit
        if masks := edit.operands(indices, "Where"):
            compared = edit.operands(masks[0], "NotEqual")
            is_plain = compared and self._is_scalar(compared[1])
            like = compared[0] if is_plain else masks[0]
            if edit.dtype(masks[0]) != "bool":
                return None
            return Rows(None if masks[0] in self.full else masks[0], like)
        if parts := edit.operands(indices, "RowCoordinates"):
            return self.ragged(parts[0], parts[1])
        if parts := edit.operands(indices, "SparseReshape"):
            if (parent := self.sparse(*parts[:2])) is None:
                return None
            if self._is_matrix(parent.like) and self._keeps_rows(*parts[1:]):
                self._idle.add(parts[2])
            mask = parent.mask and self._viewed(parent.mask, parts[2])
            like = self._viewed(parent.like, parts[2])
            return Rows(mask, like, parent=parent, view=parts[2])
        if parts := edit.operands(indices, "GatherV2", "Gather"):
            return self._filtered(parts)
        return self._of_buckets(indices)

    def _viewed(self, x: Tensor, view: Tensor) -> Tensor:
        is_same = view in self._idle or self._is_scalar(x)
        return x if is_same else self.edit.add("Reshape", x, view)

    def _is_matrix(self, x: Tensor) -> bool:
        edit = self.edit
        x = edit.source(x, "Cast", "NotEqual")
        if reshaped := edit.operands(x, "Reshape"):
            return len(edit.value(reshaped[1]) or ()) == 2
        expanded = edit.operands(x, "ExpandDims")
        stated = edit.nodes[(expanded or [x])[0].node].attrs.get("shape") or ()
        return len(stated) + bool(expanded) == 2 or bool(edit.made_by(x, "Cross"))

    def _keeps_rows(self, shape: Tensor, new: Tensor) -> bool:
        """Whether `new` is [shape[0], -1], as a linear model asks of each column."""
        edit = self.edit
        sizes = edit.operands(edit.source(new, "Cast"), "Pack")
        if len(sizes) != 2 or edit.value(sizes[1]) != -1:
            return False
        first = edit.operands(sizes[0], "StridedSlice")
        is_own = first and edit.source(first[0], "Cast") == edit.source(shape, "Cast")
        return bool(is_own) and edit.value(first[1]) == [0]

    def ragged(self, lengths: Tensor, values: Tensor) -> Rows:
        edit = self.edit
        count, true = edit.add("Shape", values), edit.constant(True, "bool")
        present = edit.add("Fill", count, true)
        mask = pad_rows(edit, present, lengths, edit.constant(False, "bool"))
        return Rows(mask, mask, sparse_shape(edit, lengths), lengths)

    def _filtered(self, gathered: list[Tensor]) -> Rows | None:
        """`tf.sparse.retain`."""
        edit, (indices, kept, *axis) = self.edit, gathered
        tests = edit.operands(edit.source(kept, "Reshape"), "Where")
        if not tests or [*map(edit.value, axis)] not in ([], [0]):
            return None
        parent = self.rows(indices)
        if parent is None or (keep := self.dense(tests[0], parent)) is None:
            return None
        mask = edit.add("LogicalAnd", parent.mask, keep) if parent.mask else keep
        return Rows(mask, parent.like, parent.shape, parent=parent, kept=kept)

    def _of_buckets(self, indices: Tensor) -> Rows | None:
        """A bucketized column lists every place of its input, as [[0, 0], [0, 1], ...]."""
        edit = self.edit
        match edit.operands(indices, "Transpose"):
            case [stacked, order] if edit.value(order) == [1, 0]:
                pair = edit.operands(stacked, "Pack")
            case _:
                return None
        if len(pair) != 2 or not (columns := self._columns(pair[1])):
            return None
        width, count = columns
        tiled = edit.operands(edit.source(pair[0], "Reshape"), "Tile")
        bounds = tiled and edit.operands(edit.source(tiled[0], "ExpandDims"), "Range")
        measured = edit.operands(count, "StridedSlice")
        buckets = measured and edit.operands(measured[0], "Shape")
        if not (bounds and buckets) or edit.value(tiled[1]) != [1, width]:
            return None
        if bounds[1] != count or [*map(edit.value, bounds[::2])] != [0, 1]:
            return None
        like = edit.add("Reshape", buckets[0], edit.constant([-1, width], "int32"))
        return Rows(None, like, edit.add("Pack", count, edit.constant(width, "int32")))

    def _columns(self, tensor: Tensor) -> tuple[int, Tensor] | None:
        """For `tile(range(width), [count])`, the width and the count."""
        edit = self.edit
        if not (tiled := edit.operands(tensor, "Tile")):
            return None
        bounds = [edit.value(x) for x in edit.operands(tiled[0], "Range")]
        counts = edit.operands(tiled[1], "Pack")
        is_range = bounds[::2] == [0, 1] and isinstance(bounds[1], int)
        return (bounds[1], counts[0]) if is_range and len(counts) == 1 else None

    def dense(self, values: Tensor, rows: Rows) -> Tensor | None:
        """A tensor that has these values where the rows have entries. It may be a scalar."""
        key = self.edit.source(values), rows
        if key not in self._dense and self._depth < DEEPEST:
            self._depth += 1
            self._dense[key] = self._find_dense(*key)
            self._depth -= 1
        return self._dense.get(key)

    def _find_dense(self, values: Tensor, rows: Rows) -> Tensor | None:
        edit = self.edit
        if self._is_scalar(values):
            return values
        if filled := edit.operands(values, "Fill"):
            return filled[1]
        if rows.view and rows.parent:
            before = self.dense(values, rows.parent)
            return before and self._viewed(before, rows.view)
        if rows.lengths:
            blank = edit.constant(blank_of(edit.dtype(values)), edit.dtype(values))
            return pad_rows(edit, values, rows.lengths, blank)
        if node := edit.made_by(values, *_ELEMENTWISE, "OnesLike", "ZerosLike"):
            return self._elementwise(node, rows)
        if rows.parent:
            gathered = edit.operands(values, "GatherV2", "Gather")
            is_kept = gathered[1:2] == [rows.kept]
            return self.dense(gathered[0], rows.parent) if is_kept else None
        if gathered := edit.operands(values, "GatherNd"):
            # A weighted column takes its weights to lie where its ids do.
            own = self.rows(gathered[1])
            is_weight = own and "float" in edit.dtype(values)
            fits = own and own.like == gathered[0] and (own == rows or is_weight)
            return gathered[0] if fits else None
        return self._of_full(values, rows) if rows.mask is None else None

    def _elementwise(self, node: TfNode, rows: Rows) -> Tensor | None:
        edit, dtype = self.edit, self.edit.dtypes(node)[0]
        if node.op in ("OnesLike", "ZerosLike"):
            return (
                edit.constant(node.op == "OnesLike", dtype) if dtype == "bool" else None
            )
        found = [self.dense(operand, rows) for operand in node.inputs]
        operands = [operand for operand in found if operand]
        if len(operands) < len(found):
            return None
        known = [edit.value(operand) for operand in operands]
        if node.op == "Mul" and 0 in known and "int" in dtype:
            return edit.constant(0, dtype)
        if node.op in ("Add", "AddV2") and known[1] == 0:
            return operands[0]
        if node.op == "LogicalAnd" and known[1] is True:
            return operands[0]
        if node.op == "Select":  # which does not broadcast
            return edit.add("SelectV2", *operands)
        return edit.like(node, *operands)

    def _of_full(self, values: Tensor, rows: Rows) -> Tensor | None:
        edit = self.edit
        flattened, whole = (edit.operands(x, "Reshape") for x in (values, rows.like))
        if flattened and flattened[:1] == whole[:1]:
            return rows.like
        if rows.shape and (columns := self._columns(values)):
            numbers = list(range(columns[0])) if columns[0] > 1 else 0
            return edit.constant(numbers, edit.dtype(values))
        return None

    def _is_scalar(self, tensor: Tensor) -> bool:
        array = self.edit.array(tensor)
        is_size = self.edit.made_by(self.edit.source(tensor, "Cast"), "TableSize")
        return bool(is_size) or (array is not None and array.ndim == 0)

    def filled(self, values: Tensor, rows: Rows, fill: Tensor) -> Tensor | None:
        """The dense tensor, with the scalar `fill` where there is no entry."""
        edit = self.edit
        if rows.view and rows.parent:
            before = self.filled(values, rows.parent, fill)
            return before and self._viewed(before, rows.view)
        if rows.lengths:
            return pad_rows(edit, values, rows.lengths, fill)
        dense = self.dense(values, rows)
        if dense is None or self._is_scalar(dense):
            return None
        widened = edit.operands(dense, "Cast") if edit.dtype(dense) == "int64" else []
        same = [dense, *(x for x in widened if edit.dtype(x) == "int32")]
        match edit.operands(rows.mask, "NotEqual"):
            case [x, padding] if x in same and edit.value(padding) == edit.value(fill):
                return dense
        return edit.add("SelectV2", rows.mask, dense, fill) if rows.mask else dense


def blank_of(dtype: str) -> object:
    return b"" if dtype == "string" else False if dtype == "bool" else 0
