"""Ops that change, split, join and measure strings."""

from __future__ import annotations

from typing import Any

from tf2torch.contracts.errors import Unsupported
from tf2torch.features.ops.moving import broadcast_shape, places_of, taken
from tf2torch.features.ops.registry import (
    TEXT,
    constant_text,
    lifts_text,
    or_text,
    spelled,
    spelled_many,
)
from tf2torch.features.regex import translate_pattern, translate_rewrite
from tf2torch.ir.dtypes import FLOATS, INTEGERS
from tf2torch.ir.graph import Value
from tf2torch.ir.op import Code, Type
from tf2torch.ir.symbols import product, unknown
from tf2torch.ops.elementwise import cast
from tf2torch.ops.registry import TfOp, positive_axis
from tf2torch.ops.reshaping import reshape, transpose, with_rank
from tf2torch.ops.values import scalar_in

NEWER_UNICODE = (
    "Case follows the Unicode version of your Python, which may differ from "
    "TensorFlow's for the newest characters."
)


def _call(function: str, *operands: Any, **options: Any) -> tuple[Any, ...]:
    """A form and its operands. Options that are None or False keep their defaults."""
    given = {k: v for k, v in options.items() if v is not None and v is not False}
    fields = ["{}"] * len(operands) + [f"{name}={{}}" for name in given]
    return f"{function}({', '.join(fields)})", *operands, *given.values()


def _each(dtype: str, function: str, text: Value, *more: Any, **options: Any) -> Value:
    form, *operands = _call(function, text, *more, **options)
    hint = text.hint if dtype == text.dtype else "strings" if dtype == TEXT else ""
    return spelled(form, Type(dtype, text.shape), *operands, hint=hint)


def _rows(call: tuple[Any, ...], rows: Any, dtype: str, hint: str) -> list[Value]:
    types = [Type(dtype, (unknown(),)), Type("int64", (rows,))]
    return spelled_many(call[0], types, *call[1:], hints=[hint, "lengths"])


@lifts_text("StringLower", "StringUpper")
def lift_case(tf: TfOp) -> Value:
    (text,), case = tf.inputs, tf.op[-5:].lower()
    if not tf.attrs["encoding"]:
        return _each(TEXT, f"{case}_ascii", text)
    tf.graph.differences[NEWER_UNICODE] = None
    return spelled(f"{{}}.map(str.{case})", text.type, text, hint=text.hint)


@lifts_text("StringStrip")
def lift_strip(tf: TfOp) -> Value:
    return _each(TEXT, "strip_spaces", tf.inputs[0])


@lifts_text("StringLength")
def lift_length(tf: TfOp) -> Value:
    function = "count_bytes" if tf.attrs["unit"] == "BYTE" else "count_characters"
    return _each("int32", function, tf.inputs[0])


@lifts_text("Substr")
def lift_substring(tf: TfOp) -> Value:
    text, *bounds = tf.inputs
    given = [x if scalar_in(x) is None else scalar_in(x) for x in bounds]
    form, *operands = _call(
        "substring", text, *given, of_bytes=tf.attrs["unit"] == "BYTE"
    )
    return spelled(
        form, Type(TEXT, broadcast_shape(*tf.inputs)), *operands, hint="pieces"
    )


@lifts_text("tf2torch>SplitText", attrs="separator any_byte keep_empty splits")
def lift_split(tf: TfOp) -> list[Value]:
    text, separator = with_rank(tf.inputs[0], 1), tf.attrs["separator"]
    splits = tf.attrs.get("splits", 0) > 0 and tf.attrs["splits"]
    data = separator.encode(errors="surrogateescape")
    if tf.attrs.get("any_byte") and data:
        call = _call("split_at_any", text, data, keep_empty=tf.attrs["keep_empty"])
    elif tf.attrs.get("any_byte"):
        call = _call("split_bytes", text)
    elif not data:
        call = _call(
            "split_first_words" if splits else "split_words", text, splits=splits
        )
    elif data.decode(errors="ignore") == separator:
        call = _call("split_at", text, separator, splits=splits)
    else:
        raise Unsupported("its separator is part of a character")
    return _rows(call, text.dims[0], TEXT, "words")


@lifts_text(
    "tf2torch>NGrams", attrs="widths padding keep_short separator left_pad right_pad"
)
def lift_ngrams(tf: TfOp) -> list[Value]:
    (words, lengths), attrs = tf.inputs, tf.attrs
    if attrs["keep_short"] and attrs["padding"] < 0:
        raise Unsupported("it keeps short rows, and does not say how to pad them")
    call = _call(
        "make_ngrams",
        words,
        cast(lengths, "int64"),
        widths=attrs["widths"],
        separator=attrs["separator"] != " " and attrs["separator"],
        ends=bool(attrs["padding"]) and (attrs["left_pad"], attrs["right_pad"]),
        padding=attrs["padding"] or None,
        keep_short=attrs["keep_short"],
    )
    return _rows(call, lengths.dims[0], TEXT, "ngrams")


@lifts_text("tf2torch>FillRows")
def lift_filling(tf: TfOp) -> list[Value]:
    words, lengths, word = tf.inputs
    given = words, cast(lengths, "int64"), constant_text(word, "default")
    return _rows(_call("fill_with_word", *given), lengths.dims[0], TEXT, "words")


@lifts_text("tf2torch>CodePoints", attrs="errors replace_controls")
def lift_decoding(tf: TfOp) -> list[Value]:
    (text,), errors = tf.inputs, tf.attrs["errors"]
    if errors == "strict" and tf.attrs["replace_controls"]:
        raise Unsupported("it is strict about control characters")
    call = _call(
        "to_code_points",
        text,
        errors=errors != "replace" and errors,
        replace_controls=tf.attrs["replace_controls"],
    )
    return _rows(call, product(text.dims), "int32", "codes")


@lifts_text("tf2torch>Characters", attrs="errors")
def lift_encoding(tf: TfOp) -> Value:
    errors = tf.attrs["errors"] != "replace" and tf.attrs["errors"]
    form, *operands = _call("from_code_points", *tf.inputs, errors=errors)
    return spelled(form, Type(TEXT, tf.inputs[-1].shape), *operands, hint="characters")


@lifts_text("StringJoin", "Add")
def lift_join(tf: TfOp) -> Value:
    parts = [or_text(x) for x in tf.inputs]
    if all(isinstance(part, str) for part in parts):
        parts[0] = tf.inputs[0]
    form, *operands = _call(
        "join_strings", *parts, separator=tf.attrs.get("separator") or None
    )
    return spelled(
        form, Type(TEXT, broadcast_shape(*tf.inputs)), *operands, hint="joined"
    )


@lifts_text("ReduceJoin")
def lift_reduce_join(tf: TfOp) -> Value:
    text = tf.inputs[0]
    axes = [positive_axis(axis, text) for axis in tf.ints(1, "list of axes")]
    kept = [axis for axis in range(text.rank) if axis not in axes]
    sizes = [text.dims[axis] for axis in kept]
    # The axis that is named first varies fastest.
    places = transpose(places_of(text), [*kept, *reversed(axes)])
    rows = taken(text, reshape(places, [*sizes, product(text.dims[a] for a in axes)]))
    form, *operands = _call(
        "join_last_axis", rows, separator=tf.attrs["separator"] or None
    )
    joined = spelled(form, Type(TEXT, tuple(sizes)), *operands, hint="joined")
    if not tf.attrs["keep_dims"]:
        return joined
    shape = [1 if axis in axes else size for axis, size in enumerate(text.dims)]
    return taken(joined, reshape(places_of(joined), shape))


@lifts_text("UnsortedSegmentJoin")
def lift_segment_join(tf: TfOp) -> Value:
    text, segments = (with_rank(x, 1) for x in tf.inputs[:2])
    (count,), separator = tf.sizes(2), tf.attrs["separator"] or None
    form, *operands = _call("join_segments", text, segments, count, separator=separator)
    return spelled(form, Type(TEXT, (count,)), *operands, hint="joined")


def _texts(tf: TfOp, *names: str) -> list[str]:
    """What the static form of an op has as attributes, and the other as operands."""
    if "Static" in tf.op:
        return [tf.attrs[name] for name in names]
    return [constant_text(x, name) for x, name in zip(tf.inputs[1:], names)]


@lifts_text("StaticRegexReplace", "RegexReplace")
def lift_replacement(tf: TfOp) -> Value:
    source, rewrite = _texts(tf, "pattern", "rewrite")
    pattern = translate_pattern(source, is_whole=False)
    given = tf.inputs[0], pattern.text, translate_rewrite(rewrite, pattern)
    if not tf.attrs["replace_global"]:
        return _each(TEXT, "replace_matches", *given, count=1)
    function = "replace_empty_matches" if pattern.can_be_empty else "replace_matches"
    return _each(TEXT, function, *given)


@lifts_text("StaticRegexFullMatch", "RegexFullMatch")
def lift_match(tf: TfOp) -> Value:
    (written,) = _texts(tf, "pattern")
    pattern = translate_pattern(written, is_whole=True)
    return _each("bool", "matches_whole", tf.inputs[0], pattern.text)


@lifts_text("StringToNumber")
def lift_parsing(tf: TfOp) -> Value:
    if (dtype := tf.attrs["out_type"]) not in FLOATS | INTEGERS:
        raise Unsupported(f"it computes in {dtype}")
    return _each(dtype, "parse_numbers", tf.inputs[0], Code(f"torch.{dtype}"))


@lifts_text("AsString")
def lift_formatting(tf: TfOp) -> Value:
    (x,), attrs = tf.inputs, tf.attrs
    width = (
        attrs["fill"] + str(attrs["width"]) if attrs["width"] >= 0 else attrs["fill"]
    )
    if x.dtype == TEXT and not width:
        return x
    if x.dtype == "bool" and not width:
        form = 'Strings(["false", "true"]).take({})'
        return spelled(form, Type(TEXT, x.shape), x, hint="strings")
    if x.dtype not in FLOATS | INTEGERS or attrs["fill"] not in ("", *" +-0#"):
        raise Unsupported("its format is not supported")
    if max(attrs["width"], attrs["precision"]) > 1000:
        raise Unsupported("its format is over 1,000 characters wide")
    precision = f".{attrs['precision']}" if attrs["precision"] >= 0 else ""
    letter = "g" if attrs["shortest"] else "e" if attrs["scientific"] else "f"
    form = f"%{width}{precision}{letter if x.dtype in FLOATS else 'd'}"
    return _each(TEXT, "format_numbers", x, form=form != "%d" and form)
