"""Ops that only move strings about. They run as they do on numbers, on the strings' places."""

from __future__ import annotations

from dataclasses import replace

from tf2torch.features.ops.registry import (
    TEXT,
    Spelled,
    Texts,
    constant_text,
    lifts_text,
    or_text,
    spelled,
    spelled_many,
    text_in,
)
from tf2torch.ir.graph import Value
from tf2torch.ir.op import Code, Type
from tf2torch.ir.symbols import Expr, Shape, unknown
from tf2torch.ops.bags import lift_pad_rows, padded_shape
from tf2torch.ops.elementwise import cast, pointwise
from tf2torch.ops.registry import TfOp, registry
from tf2torch.ops.reshaping import Reshape, with_rank
from tf2torch.ops.values import scalar_in

_MOVES = (
    *("Reshape", "Squeeze", "ExpandDims", "Transpose", "Tile", "BroadcastTo", "Fill"),
    *("Slice", "StridedSlice", "Gather", "GatherV2", "ResourceGather", "GatherNd"),
    *("ConcatV2", "Pack", "Unpack", "Split", "SplitV", "ReverseV2", "PadV2"),
    *("Select", "SelectV2", "SparseToDense", "SparseFillEmptyRows", "SparseReorder"),
    *("SparseSlice", "SparseConcat", "StopGradient"),
)


def table_attribute(name: str) -> Code:
    return Code(f"self.{name}_vocabulary")


@lifts_text("Const", attrs="shape items table")
def lift_constant(tf: TfOp) -> Value:
    shape = tf.attrs["shape"]
    if "items" in tf.attrs:
        return tf.add(Texts(tf.attrs["items"], shape))
    listed, result = table_attribute(tf.attrs["table"]), (Type(TEXT, shape),)
    if len(shape) == 1:
        return tf.add(Spelled("Strings({})", (listed,), result))
    return tf.add(Spelled("Strings({}, {})", (listed, shape), result))


def places_of(text: Value) -> Value:
    return spelled("{}.places()", Type("int64", text.shape), text, hint="places")


def _reshaped(text: Value, shape: Shape) -> Value:
    if shape == text.shape:
        return text
    free = [size for size in shape if isinstance(size, Expr)]
    is_plain = len(free) == 1 and 0 not in shape
    sizes = [-1 if is_plain and size in free else size for size in shape]
    form = f"{{}}.reshape({', '.join(['{}'] * len(sizes))})"
    return spelled(form, Type(TEXT, shape), text, *sizes, hint=text.hint or "rows")


def taken(text: Value, places: Value) -> Value:
    """The strings at these places among the items of `text`."""
    source = places.node.inputs[0] if places.made_by(Reshape) else places
    op = source.made_by(Spelled)
    if op and op.form == "{0}.places()" and source.node.inputs == [text]:
        return _reshaped(text, places.dims)
    return spelled(
        "{}.take({})", Type(TEXT, places.shape), text, places, hint="strings"
    )


@lifts_text(*_MOVES)
def lift_move(tf: TfOp) -> list[Value]:
    op, texts = tf.op.rpartition(">")[2], [x for x in tf.inputs if x.dtype == TEXT]
    pool = texts[0]
    is_lookup = op in ("Gather", "GatherV2", "ResourceGather")
    if is_lookup and pool.rank == 1 and not tf.attrs.get("batch_dims"):
        return [taken(pool, tf.inputs[1])]
    if len(texts) == 1:
        places = [places_of(pool)]
    else:
        types = [Type(TEXT, (unknown(),)), *(Type("int64", x.shape) for x in texts)]
        form = f"pooled_strings({', '.join(['{}'] * len(texts))})"
        hints = ["pool", *["places"] * len(texts)]
        given = [texts[0], *map(or_text, texts[1:])]
        pool, *places = spelled_many(form, types, *given, hints=hints)
    stand_ins = iter(places)
    inputs = [next(stand_ins) if x.dtype == TEXT else x for x in tf.inputs]
    lift = registry()[op].lift
    assert lift is not None
    count = tf.attrs.get("num") or tf.attrs.get("num_split") or 1
    moved = lift(replace(tf, op=op, inputs=inputs, dtypes=["int64"] * count))
    results = [moved] if isinstance(moved, Value) else list(moved)
    # Of a sparse tensor's parts, only the values are strings.
    is_sparse = op.startswith("Sparse") and op != "SparseToDense"
    return [
        taken(pool, y) if port == 1 or not is_sparse else y
        for port, y in enumerate(results)
    ]


@lifts_text("tf2torch>PadRows", attrs="rows width")
def lift_padding(tf: TfOp) -> list[Value]:
    words, lengths, fill = tf.inputs
    if words.dtype != TEXT:
        return lift_pad_rows(tf)
    (width, sizes), padding = padded_shape(tf, lengths), constant_text(fill, "padding")
    given = with_rank(words, 1), cast(lengths, "int64"), padding
    if width is None:
        return [
            spelled("pad_strings({}, {}, {})", Type(TEXT, sizes), *given, hint="words")
        ]
    form = "pad_strings({}, {}, {}, width={})"
    return [spelled(form, Type(TEXT, sizes), *given, width, hint="words")]


def broadcast_shape(*values: Value) -> Shape | None:
    shaped = [x for x in values if x.shape != () and scalar_in(x) is None]
    total = places_of(shaped[0]) if shaped else None
    for x in shaped[1:]:
        total = pointwise("add", total, places_of(x))  # type: ignore[arg-type]
    return total.shape if total else ()


@lifts_text("Equal", "NotEqual")
def lift_equality(tf: TfOp) -> Value:
    a, b = sorted(tf.inputs, key=lambda x: text_in(x) is not None)
    result = Type("bool", broadcast_shape(a, b))
    if (text := text_in(b)) is None:
        same = spelled("same_strings({}, {})", result, a, b)
    else:
        same = spelled("{}.equals({})", result, a, text)
    return pointwise("not", same) if tf.op.endswith("NotEqual") else same


@lifts_text("Unique")
def lift_unique(tf: TfOp) -> list[Value]:
    (text,) = tf.inputs
    types = [Type(TEXT, (unknown(),)), Type("int64", text.shape)]
    hints = ["distinct", "places"]
    found, places = spelled_many("strings_in_order({})", types, text, hints=hints)
    return [found, cast(places, tf.attrs["out_idx"])]
