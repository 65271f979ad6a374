"""Ops that turn strings into ids: lookups, hashes and crosses."""

from __future__ import annotations

from typing import Any

from tf2torch.contracts.errors import Unsupported
from tf2torch.features.ops.moving import table_attribute
from tf2torch.features.ops.registry import (
    TEXT,
    Spelled,
    constant_text,
    lifts_text,
    spelled,
)
from tf2torch.ir.dtypes import python_number
from tf2torch.ir.graph import Value
from tf2torch.ir.op import Type
from tf2torch.ir.symbols import Dim, product, unknown
from tf2torch.ops.registry import TfOp
from tf2torch.ops.reshaping import with_rank


@lifts_text("tf2torch>LookUp", attrs="table")
def lift_lookup(tf: TfOp) -> Value:
    (keys, default), (dtype,) = tf.inputs, tf.attrs["Tout"]
    table = table_attribute(tf.attrs["table"])
    if dtype == "string":
        text, form = (
            constant_text(default, "default"),
            "look_up_strings({}, {}, default={})",
        )
        return spelled(form, Type(TEXT, keys.shape), keys, table, text, hint="names")
    number = python_number(tf.array(1, "default").item())
    typed = "" if dtype == "int64" else f", dtype=torch.{dtype}"
    form = f"look_up({{}}, {{}}, default={{}}{typed})"
    return spelled(form, Type(dtype, keys.shape), keys, table, number, hint="ids")


@lifts_text("tf2torch>Known", attrs="table")
def lift_check(tf: TfOp) -> Value:
    (ids, words), name = tf.inputs, tf.attrs["table"]
    return spelled("known_ids({}, {}, {})", ids.type, ids, words, name, hint="ids")


@lifts_text("tf2torch>TableSize", attrs="table")
def lift_table_size(tf: TfOp) -> Value:
    table = table_attribute(tf.attrs["table"])
    size = tf.add(Spelled("torch.tensor(len({}))", (table,), (Type("int64", ()),)))
    size.hint = f"{tf.attrs['table']}_count"
    return size


@lifts_text("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong")
def lift_hash(tf: TfOp) -> Value:
    (text,), buckets = tf.inputs, tf.attrs["num_buckets"]
    result = Type("int64", text.shape)
    if tf.op.endswith("Strong"):
        first, second = tf.attrs["key"]
        form = "salted_hash_bucket({}, buckets={}, salt={})"
        return spelled(form, result, text, buckets, (first, second), hint="hashes")
    function = "hash_bucket" if tf.op.endswith("Fast") else "old_hash_bucket"
    return spelled(function + "({}, buckets={})", result, text, buckets, hint="hashes")


@lifts_text("tf2torch>Cross", attrs="masked buckets key separator")
def lift_cross(tf: TfOp) -> Value:
    given, forms = iter(tf.inputs), []
    operands: list[Any] = []
    is_hashed, widths = "buckets" in tf.attrs, list[Dim]()
    for is_masked in tf.attrs["masked"]:
        column = with_rank(next(given), 2)
        if column.dtype != TEXT and "int" not in column.dtype:
            raise Unsupported(f"it crosses {column.dtype} values")
        if (
            column.dtype == "int64"
            and column.is_a("Cast")
            and column.node.inputs[0].dtype == "int32"
        ):
            column = column.node.inputs[0]  # each value becomes a Python int anyway
        operands += [column, next(given)] if is_masked else [column]
        form = "present_rows({}, {})" if is_masked else "present_rows({})"
        forms.append(
            f"fingerprints({form})" if is_hashed and column.dtype == TEXT else form
        )
        widths.append(column.dims[1])
    width = unknown() if any(tf.attrs["masked"]) else product(widths)
    shape, columns = (operands[0].dims[0], width), ", ".join(forms)
    if not is_hashed:
        form = f"named_cross({columns}, separator={{}})"
        return spelled(
            form, Type(TEXT, shape), *operands, tf.attrs["separator"], hint="crossed"
        )
    buckets, key = tf.attrs["buckets"] or 2**63 - 1, tf.attrs["key"] % 2**64
    form = f"hashed_cross({columns}, buckets={{}}, key={{}})"
    return spelled(form, Type("int64", shape), *operands, buckets, key, hint="crossed")
