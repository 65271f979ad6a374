"""Hold each ragged tensor as its values, and the length of each row."""

from __future__ import annotations

from tf2torch.features.rewriting.editor import Editor
from tf2torch.tfgraph.nodes import Tensor, TfNode

_LENGTHS = ("string", "int64")


def rewrite_ragged(edit: Editor) -> None:
    rewrites = {
        "StringSplit": _split,
        "StringSplitV2": _split,
        "StringNGrams": _ngrams,
        "UnicodeDecode": _decode,
        "UnicodeEncode": _encode,
        "RaggedTensorToTensor": _to_tensor,
        "RaggedTensorToSparse": _to_sparse,
        "RaggedGather": _gather,
        "RaggedBincount": _bincount,
        "Bincount": _recount,
        "DenseBincount": _recount,
        "SparseFillEmptyRows": _fill_empty_rows,
        "Maximum": _reset_shape,
    }
    for node in edit.visit(*rewrites):
        rewrites[node.op](edit, node)


def pad_rows(
    edit: Editor,
    values: Tensor,
    lengths: Tensor,
    fill: Tensor,
    width: int = -1,
    rows: int = -1,
) -> Tensor:
    """A width of -1 is that of the longest row."""
    dtypes = [edit.dtype(values)]
    return edit.add(
        "PadRows", values, lengths, fill, width=width, rows=rows, Tout=dtypes
    )


def size_of(edit: Editor, x: Tensor, axis: int = 0) -> Tensor:
    shape = edit.add("Shape", x, out_type="int64")
    return _sliced(edit, shape, [axis], [axis + 1], shrink_axis_mask=1)


def _sliced(
    edit: Editor, x: Tensor, starts: list[int], ends: list[int], **masks: int
) -> Tensor:
    bounds = (edit.constant(each, "int32") for each in (starts, ends, [1] * len(ends)))
    return edit.add("StridedSlice", x, *bounds, **masks)


def first_column(edit: Editor, x: Tensor) -> Tensor:
    return _sliced(
        edit, x, [0, 0], [0, 1], begin_mask=1, end_mask=1, shrink_axis_mask=2
    )


def column_source(edit: Editor, column: Tensor, index: int = 0) -> Tensor | None:
    """The matrix that has this as its column `index`."""
    node = edit.made_by(edit.source(column, "Cast"), "StridedSlice")
    bounds = [[0, index], [1, 1]]
    if node is None or [edit.value(x) for x in node.inputs[1::2]] != bounds:
        return None
    names = ("begin", "end", "shrink_axis", "ellipsis", "new_axis")
    is_column = [node.attrs[f"{name}_mask"] for name in names] == [1, 1, 2, 0, 0]
    return edit.source(node.inputs[0]) if is_column else None


def sparse_shape(edit: Editor, lengths: Tensor) -> Tensor:
    longest = edit.add("LongestRow", lengths, Tout=["int64"])
    return edit.add("Pack", size_of(edit, lengths), longest)


def _as_sparse(edit: Editor, node: TfNode, values: Tensor, lengths: Tensor) -> None:
    indices = edit.add("RowCoordinates", lengths, values, Tout=["int64"])
    edit.replace(node, indices, values, sparse_shape(edit, lengths))


def _splits(edit: Editor, lengths: Tensor, dtype: str) -> Tensor:
    zero = edit.constant(0, "int32")
    ends = edit.add("Cumsum", lengths, zero)
    splits = edit.add("ConcatV2", edit.constant([0], "int64"), ends, zero)
    return splits if dtype == "int64" else edit.add("Cast", splits, DstT=dtype)


def lengths_of_row_ids(edit: Editor, rows: Tensor, count: Tensor) -> Tensor:
    """`count` is the number of rows."""
    if known := edit.operands(column_source(edit, rows), "RowCoordinates"):
        first = edit.operands(edit.source(count, "Cast"), "StridedSlice")
        if first and first[0] == sparse_shape(edit, known[0]):
            return known[0]
    ones = edit.add("OnesLike", rows)
    return edit.add("UnsortedSegmentSum", ones, rows, count)


def lengths_of_splits(edit: Editor, splits: Tensor) -> Tensor:
    match edit.operands(edit.source(splits, "Cast"), "ConcatV2"):
        case [start, ends, _] if edit.value(start) == [0]:
            sums = edit.made_by(ends, "Cumsum")
            if sums and not (sums.attrs["exclusive"] or sums.attrs["reverse"]):
                return _counted(edit, sums.inputs[0])
    later = _sliced(edit, splits, [1], [0], end_mask=1)
    return edit.add("Sub", later, _sliced(edit, splits, [0], [-1], begin_mask=1))


def _counted(edit: Editor, lengths: Tensor) -> Tensor:
    """`RaggedTensor.from_value_rowids` counts again what a split has counted."""
    node = edit.made_by(lengths, "Bincount", "DenseBincount")
    if (
        node
        and edit.value(node.inputs[2]) == []
        and not node.attrs.get("binary_output")
    ):
        flattened = edit.operands(row_ids := node.inputs[0], "Reshape")
        if flattened and edit.value(flattened[1]) == [-1]:
            row_ids = flattened[0]
        rows = column_source(edit, row_ids)
        least = edit.operands(edit.source(node.inputs[1], "Cast"), "Minimum")
        if edit.operands(rows, "RowCoordinates") and least:
            return lengths_of_row_ids(edit, row_ids, least[0])
    return lengths


def _recount(edit: Editor, node: TfNode) -> None:
    lengths = _counted(edit, Tensor(node.name))
    if lengths.node != node.name and edit.dtype(lengths) == edit.dtypes(node)[0]:
        edit.replace(node, lengths)


def _with_lengths(first: Tensor) -> tuple[Tensor, Tensor]:
    return first, Tensor(first.node, 1)


def _split(edit: Editor, node: TfNode) -> None:
    if not isinstance(separator := edit.value(node.inputs[1]), bytes):
        return
    if node.op == "StringSplit":
        options = {"any_byte": True, "keep_empty": not node.attrs["skip_empty"]}
    else:
        options = {"splits": node.attrs["maxsplit"]}
    words = edit.add(
        "SplitText", node.inputs[0], separator=separator, Tout=_LENGTHS, **options
    )
    _as_sparse(edit, node, *_with_lengths(words))


def _ngrams(edit: Editor, node: TfNode) -> None:
    assert node.proto is not None
    texts = {k: node.proto.attr[k].s for k in ("separator", "left_pad", "right_pad")}
    made = edit.add(
        "NGrams",
        node.inputs[0],
        lengths_of_splits(edit, node.inputs[1]),
        Tout=_LENGTHS,
        widths=node.attrs["ngram_widths"],
        padding=node.attrs["pad_width"],
        keep_short=node.attrs["preserve_short_sequences"],
        **texts,
    )
    words, lengths = _with_lengths(made)
    edit.replace(node, words, _splits(edit, lengths, node.attrs["Tsplits"]))


def _is_utf8(node: TfNode, encoding: str) -> bool:
    is_usual = node.attrs["replacement_char"] == 0xFFFD
    return is_usual and node.attrs[encoding].upper() in ("UTF-8", "UTF8")


def _decode(edit: Editor, node: TfNode) -> None:
    if _is_utf8(node, "input_encoding"):
        made = edit.add(
            "CodePoints",
            node.inputs[0],
            Tout=("int32", "int64"),
            errors=node.attrs["errors"],
            replace_controls=node.attrs["replace_control_characters"],
        )
        codes, lengths = _with_lengths(made)
        edit.replace(node, _splits(edit, lengths, node.attrs["Tsplits"]), codes)


def _encode(edit: Editor, node: TfNode) -> None:
    if not _is_utf8(node, "output_encoding"):
        return
    codes, splits = node.inputs
    operands = [codes, lengths_of_splits(edit, splits)]
    # `unicode_split` makes each code point a row of its own.
    match edit.operands(splits, "Mul"), edit.source(codes, "Reshape", "ExpandDims"):
        case [counts, one], decoded if edit.made_by(decoded, "CodePoints"):
            bounds = [edit.value(x) for x in edit.operands(counts, "Range")]
            if bounds == [0, None, 1] and edit.value(one) == 1:
                operands = [decoded]
    errors = node.attrs["errors"]
    edit.replace(
        node, edit.add("Characters", *operands, errors=errors, Tout=["string"])
    )


def _to_tensor(edit: Editor, node: TfNode) -> None:
    wanted, values, fill, *parts = node.inputs
    kinds = list(node.attrs["row_partition_types"])
    levels: list[Tensor] = []
    count = parts.pop(0) if kinds[0] == "FIRST_DIM_SIZE" else None
    for kind, part in zip(kinds[bool(count) :], parts):
        if kind == "ROW_SPLITS":
            levels.append(lengths_of_splits(edit, part))
        elif kind == "VALUE_ROWIDS" and count:
            levels.append(lengths_of_row_ids(edit, part, count))
        else:
            return
        count = edit.add("Sum", levels[-1], edit.constant(0, "int32"))
    shape = edit.value(wanted)
    shape = [-1] * (len(levels) + 1) if shape == -1 else shape
    if not isinstance(shape, list) or len(shape) <= len(levels):
        return
    for depth in reversed(range(len(levels))):
        rows = -1 if depth else shape[0]
        values = pad_rows(edit, values, levels[depth], fill, shape[depth + 1], rows)
    if any(size >= 0 for size in shape[len(levels) + 1 :]):
        stated = [None if size < 0 else size for size in shape]
        values = edit.add("EnsureShape", values, shape=stated)
    edit.replace(node, values)


def _to_sparse(edit: Editor, node: TfNode) -> None:
    if len(node.inputs) == 2:
        splits, values = node.inputs
        _as_sparse(edit, node, values, lengths_of_splits(edit, splits))


def _gather(edit: Editor, node: TfNode) -> None:
    """The chosen rows are ranges of the values."""
    if (node.attrs["PARAMS_RAGGED_RANK"], node.attrs["OUTPUT_RAGGED_RANK"]) != (1, 1):
        return
    (splits, values, rows), axis = node.inputs, edit.constant(0, "int32")
    dtype, later = node.attrs["Tsplits"], _sliced(edit, splits, [1], [0], end_mask=1)
    bounds = (edit.add("GatherV2", each, rows, axis) for each in (splits, later))
    chosen = edit.add("RaggedRange", *bounds, edit.constant(1, dtype), Tsplits=dtype)
    edit.replace(
        node, chosen, edit.add("GatherV2", values, Tensor(chosen.node, 1), axis)
    )


def _bincount(edit: Editor, node: TfNode) -> None:
    """Counts by row, which `encodings` takes further."""
    splits, values, size, weights = node.inputs
    lengths = lengths_of_splits(edit, splits)
    ids = pad_rows(edit, values, lengths, edit.constant(-1, edit.dtype(values)))
    if edit.value(weights) != []:
        weights = pad_rows(
            edit, weights, lengths, edit.constant(0, edit.dtype(weights))
        )
    binary = node.attrs["binary_output"]
    edit.replace(
        node, edit.add("DenseBincount", ids, size, weights, binary_output=binary)
    )


def _fill_empty_rows(edit: Editor, node: TfNode) -> None:
    """The text embeddings of TensorFlow Hub give an empty text one word."""
    indices, words, shape, word = node.inputs
    parts = edit.operands(indices, "RowCoordinates")
    if edit.dtype(words) != "string" or not parts:
        return
    if edit.source(shape) == sparse_shape(edit, parts[0]):
        made = edit.add("FillRows", words, parts[0], word, Tout=_LENGTHS)
        words, lengths = _with_lengths(made)
        indices = edit.add("RowCoordinates", lengths, words, Tout=["int64"])
        edit.move(Tensor(node.name), indices)
        edit.move(Tensor(node.name, 1), words)
        edit.is_changed = True


def filled_lengths(edit: Editor, indices: Tensor | None) -> Tensor | None:
    """The lengths of the rows that have these indices, if none of them is empty."""
    parts = edit.operands(indices, "RowCoordinates")
    return parts[0] if parts and edit.made_by(parts[0], "FillRows", port=1) else None


def _reset_shape(edit: Editor, node: TfNode) -> None:
    """`tf.sparse.reset_shape` takes one more than the greatest indices."""
    total = edit.operands(node.inputs[1], "Add", "AddV2")
    if not total or edit.value(node.inputs[0]) != 0:
        return
    greatest, filling = edit.made_by(total[0], "Max"), edit.operands(total[1], "Fill")
    ones = edit.value(filling[1] if filling else total[1])
    if (
        not greatest
        or greatest.attrs["keep_dims"]
        or edit.value(greatest.inputs[1]) != 0
    ):
        return
    is_one = ones in (1, [1, 1]) or edit.made_by(total[1], "OnesLike")
    if is_one and (lengths := filled_lengths(edit, greatest.inputs[0])):
        edit.replace(node, sparse_shape(edit, lengths))
