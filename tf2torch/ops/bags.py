"""Rows of ids and of values. `features/` writes these ops in place of sparse and ragged ones."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.dtypes import INTEGERS, python_number
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Layer, Op, Printer, Type
from tf2torch.ir.symbols import Dim, unknown
from tf2torch.ops.calls import calling
from tf2torch.ops.elementwise import cast
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import with_rank

_WIDE = ("int32", "int64", "float32", "float64")
# What lies in front of each column's own name, and would only lengthen its layer's.
_COLUMN_SCOPES = re.compile(
    r".*(input_layer|input_from_feature_columns|dense_features|sequence_features)(_\d+)?/"
    r"|linear/(?=linear_model/)"
)


@dataclass(frozen=True)
class EmbeddingBag(Op):
    """Takes padded ids, a matrix, and perhaps a weight for each id."""

    combiner: str

    def infer(self, node: Node) -> Type:
        ids, table, *weights = node.inputs
        for each in weights:
            node.require(ids.dims[0], each.dims[0])
        return Type(table.dtype, (*ids.dims[:-1], table.dims[1]))

    def index_limit(self, node: Node, position: int) -> Dim | None:
        return node.inputs[1].dims[0] if position == 0 else None

    def layer(self, node: Node) -> Layer:
        weight = node.inputs[1].weight
        assert weight is not None
        label = _COLUMN_SCOPES.sub("", weight.label).replace("linear_model/", "linear_")
        weight = replace(weight, label=label)
        sizes = zip(("num_embeddings", "embedding_dim"), weight.shape)
        arguments = {**dict(sizes), "combiner": self.combiner}
        return Layer("PaddedEmbeddingBag", "embedding", arguments, {"weight": weight})

    def call(self, node: Node, p: Printer, layer: str) -> str:
        ids, _, *weights = node.inputs
        return f"{layer}({', '.join(map(p, [ids, *weights]))})"


@lifts("tf2torch>EmbeddingBag", attrs="Tout combiner")
def lift_bag(tf: TfOp) -> Value:
    ids, table, *weights = tf.inputs
    if table.weight is None or table.rank != 2:
        raise Unsupported("its embeddings are not a stored matrix")
    ids = with_rank(ids, 2) if ids.shape is None else ids
    weights = [with_rank(each, ids.rank) for each in weights]
    return tf.add(EmbeddingBag(tf.attrs["combiner"]), ids, table, *weights)


@dataclass(frozen=True)
class MultiHot(Op):
    size: int
    dtype: str
    counts: bool

    def infer(self, node: Node) -> Type:
        shape = node.inputs[0].shape
        return Type(self.dtype, shape and (*shape[:-1], self.size))

    def index_limit(self, node: Node, position: int) -> Dim:
        return self.size

    def code(self, node: Node, p: Printer) -> str:
        given = f"{p(node.inputs[0])}, {self.size}, {p.dtype(self.dtype)}"
        if (node.inputs[0].shape or ())[-1:] == (1,):
            return f"encode_column({given})"
        return f"to_multi_hot({given}{', counts=True' * self.counts})"


@lifts("tf2torch>MultiHot", attrs="Tout size counts")
def lift_multi_hot(tf: TfOp) -> Value:
    (ids,), (dtype,) = tf.inputs, tf.attrs["Tout"]
    # Keras casts ids to floats and back, which changes none that is below the size.
    source = ids
    while source.is_a("Cast") and source.dtype in _WIDE and tf.attrs["size"] < 1 << 24:
        source = source.node.inputs[0]
        ids = source if source.dtype in ("int32", "int64") else ids
    return tf.add(MultiHot(tf.attrs["size"], dtype, tf.attrs["counts"]), ids)


def padded_shape(tf: TfOp, lengths: Value) -> tuple[int | None, tuple[Dim, Dim]]:
    """The `width` to give a function that pads, and the first two sizes of its result."""
    rows, width = with_rank(lengths, 1).dims[0], tf.attrs["width"]
    if tf.attrs["rows"] >= 0 and rows != tf.attrs["rows"]:
        raise Unsupported("it changes the number of rows")
    return (None, (rows, unknown())) if width < 0 else (width, (rows, width))


@lifts("tf2torch>PadRows", attrs="Tout rows width")
def lift_pad_rows(tf: TfOp) -> list[Value]:
    values, lengths = tf.inputs[:2]
    fill: Any = python_number(tf.array(2, "padding").item())
    width, sizes = padded_shape(tf, lengths)
    return calling(
        "pad_rows",
        [values, cast(lengths, "int64")],
        Type(values.dtype, (*sizes, *values.dims[1:])),
        reads_data=width is None,
        fill=(int(fill) if isinstance(fill, bool) else fill) or None,
        width=width,
    )


@lifts("tf2torch>RowCoordinates", attrs="Tout")
def lift_row_coordinates(tf: TfOp) -> list[Value]:
    lengths, values = tf.inputs
    result = Type("int64", (values.dims[0], 2))
    return calling("row_coordinates", [cast(lengths, "int64")], result, reads_data=True)


@lifts("tf2torch>LongestRow", attrs="Tout")
def lift_longest_row(tf: TfOp) -> list[Value]:
    return calling("longest_row", [cast(tf.inputs[0], "int64")], Type("int64", ()))


@lifts("RaggedRange", attrs="Tsplits", limits="Of integers.")
def lift_ragged_range(tf: TfOp) -> list[Value]:
    if (dtype := tf.inputs[0].dtype) not in INTEGERS:
        raise Unsupported(f"it counts in {dtype}")
    counts = [x.dims[0] for x in tf.inputs if x.rank]
    rows = counts[0] if counts else 1
    types = Type("int64", (rows + 1,)), Type(dtype, (unknown(),))
    splits, values = calling("ranges_by_row", tf.inputs, *types, reads_data=True)
    return [cast(splits, tf.attrs["Tsplits"]), values]
