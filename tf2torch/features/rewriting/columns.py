"""Feature columns: their crosses, their indicators and their bags of embeddings."""

from __future__ import annotations

from typing import NamedTuple

from tf2torch.features.rewriting.counts import dense_counts
from tf2torch.features.rewriting.editor import Editor
from tf2torch.features.rewriting.padded import Padded, Rows
from tf2torch.features.rewriting.ragged import (
    column_source,
    filled_lengths,
    first_column,
    lengths_of_row_ids,
)
from tf2torch.tfgraph.nodes import Tensor, TfNode

_GATHERS = ("ResourceGather", "GatherV2", "Gather")
_SPARSE_SEGMENTS = ("SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN")
_SEGMENT_SUMS = ("SegmentSum", "UnsortedSegmentSum")


class _Bag(NamedTuple):
    """What `embedding_lookup_sparse` was given."""

    table: Tensor
    ids: Tensor
    segments: Tensor
    combiner: str
    weights: Tensor | None = None


def rewrite_columns(edit: Editor) -> None:
    columns = _Columns(edit)
    rewrites = {
        "SparseCross": columns.cross,
        "SparseCrossV2": columns.cross,
        "SparseReshape": columns.reshape,
        "SparseToDense": columns.to_dense,
        "SparseBincount": columns.bincount,
        "Select": columns.bag,
        "SelectV2": columns.bag,
        "Reshape": columns.unfolded_bag,
        "SparseTensorDenseMatMul": columns.product,
        **dict.fromkeys(_SPARSE_SEGMENTS, columns.bag_of_filled_rows),
        "SegmentSum": columns.product_by_lookup,
    }
    for node in edit.visit(*rewrites):
        rewrites[node.op](node)


class _Columns:
    def __init__(self, edit: Editor) -> None:
        self.edit, self.padded = edit, Padded(edit)
        self._learned = edit.learned(edit.needed(edit.endpoints.results))
        self._bags: dict[Tensor, tuple[_Bag, Rows]] = {}

    def reshape(self, node: TfNode) -> None:
        """Its new shape is that of a dense tensor, and needs none of the indices."""
        if rows := self.padded.rows(Tensor(node.name)):
            shape = self.edit.add("Shape", rows.like, out_type="int64")
            self.edit.move(Tensor(node.name, 1), shape)

    def to_dense(self, node: TfNode) -> None:
        indices, shape, values, fill = node.inputs
        rows = (
            None if node.name in self._learned else self.padded.sparse(indices, shape)
        )
        if rows and (dense := self.padded.filled(values, rows, fill)):
            self.edit.replace(node, dense)

    def bincount(self, node: TfNode) -> None:
        edit, (indices, values, shape, size, weights) = self.edit, node.inputs
        rows = self.padded.sparse(indices, shape)
        padding = edit.constant(-1, edit.dtype(values))
        ids = rows and self.padded.filled(values, rows, padding)
        if ids and edit.value(weights) == []:
            binary = node.attrs["binary_output"]
            counts = edit.add("DenseBincount", ids, size, weights, binary_output=binary)
            edit.replace(node, counts)

    def product(self, node: TfNode) -> None:
        is_plain = not (node.attrs["adjoint_a"] or node.attrs["adjoint_b"])
        if is_plain and (counts := dense_counts(self.padded, *node.inputs[:3])):
            self.edit.become(node, "MatMul", counts, node.inputs[3])

    def product_by_lookup(self, node: TfNode) -> None:
        """`Dense` takes a sparse input's columns as ids, and its values as their weights."""
        edit, bag = self.edit, self._weighted_bag(Tensor(node.name))
        if not (bag and bag.weights):
            return
        filling = edit.made_by(bag.weights, "SparseFillEmptyRows", port=1)
        if filling is None or edit.value(filling.inputs[3]) != 0:
            return
        matrices = column_source(edit, bag.segments), column_source(edit, bag.ids, 1)
        indices, values, shape, _ = filling.inputs
        if set(matrices) == {Tensor(filling.name)} and (
            counts := dense_counts(self.padded, indices, values, shape)
        ):
            edit.become(node, "MatMul", counts, bag.table)

    def cross(self, node: TfNode) -> None:
        edit, attrs, inputs = self.edit, node.attrs, list(node.inputs)
        separator = edit.value(inputs.pop()) if node.op == "SparseCrossV2" else b"_X_"
        if not isinstance(separator, bytes):
            return
        count = attrs["N"]
        columns = [self._column(*inputs[i : 3 * count : count]) for i in range(count)]
        columns += [(dense, None) for dense in inputs[3 * count :]]
        operands = [x for column in columns for x in column if x]
        masked = [mask is not None for _, mask in columns]
        if attrs.get("hashed_output"):
            options = {"buckets": attrs["num_buckets"], "key": attrs["hash_key"]}
            dtype, padding = "int64", edit.constant(-1, "int64")
        else:
            options = {"separator": separator}
            dtype, padding = "string", edit.constant(b"", "string")
        ids = edit.add("Cross", *operands, masked=masked, Tout=[dtype], **options)
        mask = edit.add("NotEqual", ids, padding)
        if not any(masked):
            self.padded.full.add(mask)
        indices = edit.add("Where", mask)
        shape = edit.add("Shape", ids, out_type="int64")
        edit.replace(node, indices, edit.add("GatherNd", ids, indices), shape)

    def _column(
        self, indices: Tensor, values: Tensor, shape: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        edit, rows = self.edit, self.padded.sparse(indices, shape)
        if not (rows and self.padded.dense(values, rows)):
            count = edit.add("GatherV2", shape, *[edit.constant(0, "int32")] * 2)
            lengths = lengths_of_row_ids(edit, first_column(edit, indices), count)
            rows = self.padded.ragged(lengths, values)
        return self.padded.dense(values, rows) or values, rows.mask

    def bag(self, node: TfNode) -> None:
        """`safe_embedding_lookup_sparse` fills the empty rows, and zeroes their results."""
        edit, (is_empty, zeros, result) = self.edit, node.inputs
        tiled = edit.operands(is_empty, "Tile")
        filling = tiled and edit.made_by(
            edit.source(tiled[0], "Reshape"), "SparseFillEmptyRows", port=2
        )
        if not filling or edit.operands(zeros, "ZerosLike") != [edit.source(result)]:
            return
        bag = self._plain_bag(result) or self._weighted_bag(result)
        if bag is None or bag.ids != Tensor(filling.name, 1):
            return
        indices, ids, shape, _ = map(edit.source, filling.inputs)
        if column_source(edit, bag.segments) != Tensor(filling.name):
            return
        if bag.weights:
            weighting = edit.made_by(bag.weights, "SparseFillEmptyRows", port=1)
            if weighting is None:
                return
            bag = bag._replace(weights=weighting.inputs[1])
        bag, rows = bag._replace(ids=ids), self.padded.sparse(indices, shape)
        if rows and (made := self._made(bag, rows, fold=True)):
            self._bags[made] = bag, rows
            edit.replace(node, made)

    def bag_of_filled_rows(self, node: TfNode) -> None:
        """`embedding_lookup_sparse` is a bag too, where no row is empty."""
        edit, bag = self.edit, self._plain_bag(Tensor(node.name))
        lengths = bag and filled_lengths(edit, column_source(edit, bag.segments))
        if bag and lengths:
            rows = self.padded.ragged(lengths, bag.ids)
            if made := self._made(bag, rows, fold=True):
                edit.replace(node, made)

    def unfolded_bag(self, node: TfNode) -> None:
        """The rows of a bag are folded into one axis first, and unfolded at the end."""
        edit = self.edit
        if (found := self._bags.get(edit.source(node.inputs[0]))) is None:
            return
        _, rows = found
        while rows.kept and rows.parent:
            rows = rows.parent
        parts = edit.operands(node.inputs[1], "ConcatV2")
        leading, trailing = (
            edit.operands(x, "Slice") for x in (parts or node.inputs)[:2]
        )
        folding = edit.operands(rows.view, "Pack")
        if not (leading and trailing and rows.parent and len(folding) == 2):
            return
        counted = edit.operands(edit.source(folding[0], "Prod"), "Slice")
        bounds = [edit.value(x) for x in (*leading[1:], *trailing[1:], *counted[1:])]
        is_same = counted[:1] == [edit.source(leading[0], "Cast")]
        is_inverse = is_same and bounds == [[0], bounds[1], [1], [-1], [0], bounds[1]]
        if is_inverse and (made := self._made(*found, fold=False)):
            edit.replace(node, made)

    def _made(self, bag: _Bag, rows: Rows, fold: bool) -> Tensor | None:
        """The bag over the last axis of `rows`, or of what they were before the fold."""
        edit, padded = self.edit, self.padded
        ids, weights, whole = bag.ids, bag.weights, rows
        keeps = []
        while whole.kept and whole.parent:
            test = edit.operands(edit.source(whole.kept, "Reshape"), "Where")[0]
            kept = [edit.operands(x, *_GATHERS) for x in filter(None, (ids, weights))]
            if any(each[1:2] != [whole.kept] for each in kept):
                return None
            ids, weights, whole = kept[0][0], weights and kept[1][0], whole.parent
            keeps.append((test, ids, weights))
        whole = whole if fold else whole.parent or whole
        padding = edit.constant(-1, edit.dtype(ids))
        operands = [padded.filled(ids, whole, padding), bag.table]
        operands += [padded.dense(weights, whole)] if weights else []
        for test, own_ids, own_weights in keeps:
            if own_weights and self._compares(test, "Greater", own_weights):
                zero = edit.constant(0, edit.dtype(own_weights))
                operands[2] = operands[2] and edit.add("Maximum", operands[2], zero)
            elif not self._compares(test, "GreaterEqual", own_ids):
                return None  # the layer itself passes over negative ids
        if None in operands:
            return None
        dtypes = [edit.dtype(bag.table)]
        given = filter(None, operands)
        return edit.add("EmbeddingBag", *given, combiner=bag.combiner, Tout=dtypes)

    def _compares(self, test: Tensor, op: str, values: Tensor) -> bool:
        """Whether the test is `values op 0`, perhaps beside one that always holds."""
        edit = self.edit
        both = edit.operands(test, "LogicalAnd")
        if both and edit.made_by(both[1], "Fill", "OnesLike"):
            filling = edit.operands(both[1], "Fill")
            test = both[0] if not filling or edit.value(filling[1]) else test
        compared = edit.operands(test, op)
        return compared[:1] == [values] and edit.value(compared[1]) == 0

    def _looked_up(self, rows: Tensor, places: Tensor) -> tuple[Tensor, Tensor] | None:
        """The table and the ids, for `rows[places]`. The rows may be the distinct ones."""
        edit = self.edit
        unique = edit.made_by(edit.source(places, "Cast"), "Unique", port=1)
        if unique is None:
            return self._table(rows), edit.source(places, "Cast")
        gather = edit.made_by(rows, *_GATHERS)
        if not gather or edit.source(gather.inputs[1]) != Tensor(unique.name):
            return None
        return self._table(gather.inputs[0]), edit.source(unique.inputs[0])

    def _table(self, tensor: Tensor) -> Tensor:
        edit = self.edit
        if handle := edit.made_by(tensor, "VarHandleOp"):
            return edit.add("ReadVariableOp", tensor, dtype=handle.attrs["dtype"])
        return tensor

    def _plain_bag(self, result: Tensor) -> _Bag | None:
        if (node := self.edit.made_by(result, *_SPARSE_SEGMENTS)) is None:
            return None
        found = self._looked_up(*node.inputs[:2])
        combiner = node.op.removeprefix("SparseSegment").lower()
        return self._if_stored(found and _Bag(*found, node.inputs[2], combiner))

    def _weighted_bag(self, result: Tensor) -> _Bag | None:
        edit, combiner = self.edit, "sum"
        quotient = edit.operands(result, "DivNoNan", "RealDiv", "Div")
        summed = edit.operands(quotient[0] if quotient else result, *_SEGMENT_SUMS)
        product = summed and edit.operands(summed[0], "Mul")
        gathered = product and edit.operands(product[0], *_GATHERS)
        if not gathered:
            return None
        if quotient:
            root = edit.operands(quotient[1], "Sqrt")
            total = edit.operands((root or quotient)[-1], *_SEGMENT_SUMS)
            power = total and edit.operands(total[0], "Pow")
            is_square = power and edit.value(power[1]) == 2
            terms = power if root and is_square else [] if root else total
            if terms[:1] != [product[1]] or total[1] != summed[1]:
                return None
            combiner = "sqrtn" if root else "mean"
        found = self._looked_up(*gathered[:2])
        weights = edit.source(product[1], "Reshape", "Cast")
        return self._if_stored(found and _Bag(*found, summed[1], combiner, weights))

    def _if_stored(self, bag: _Bag | None) -> _Bag | None:
        """The parts of a partitioned table, or a clipped one, convert op by op."""
        edit = self.edit
        table = bag and edit.source(bag.table, "ReadVariableOp")
        stores = ("VarHandleOp", "VariableV2", "Variable", "Const")
        return bag if table and edit.made_by(table, *stores) else None
