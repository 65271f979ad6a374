"""TensorFlow's hashes, and the crosses of features that it makes with them."""

import itertools
import struct
from collections.abc import Sequence
from typing import Any

import farmhash
import siphash24
import torch
from tf2torch.templates.features.strings import (
    Strings,
    cut_rows,
    joined_rows,
    pad_strings,
    utf8,
)
from torch import Tensor


def hash_bucket(text: Strings, buckets: int) -> Tensor:
    return text.numbers(lambda item: farmhash.Fingerprint64(utf8(item)) % buckets)


def salted_hash_bucket(text: Strings, buckets: int, salt: tuple[int, int]) -> Tensor:
    key = struct.pack("<qq", *salt)

    def bucket(item: str) -> int:
        digest = siphash24.siphash24(utf8(item), key=key).digest()
        return int.from_bytes(digest, "little") % buckets

    return text.numbers(bucket)


def old_hash_bucket(text: Strings, buckets: int) -> Tensor:
    """TensorFlow's first hash: MurmurHash64A, with a seed wider than libraries take."""
    factor, modulus = 0xC6A4A7935BD1E995, 1 << 64

    def bucket(item: str) -> int:
        data = utf8(item)
        state = (0xDECAFCAFFE ^ len(data) * factor) % modulus
        for start in range(0, len(data), 8):
            word = int.from_bytes(data[start : start + 8], "little")
            if start + 8 <= len(data):
                word = word * factor % modulus
                word = (word ^ word >> 47) * factor % modulus
            state = (state ^ word) * factor % modulus
        state = (state ^ state >> 47) * factor % modulus
        return (state ^ state >> 47) % buckets

    return text.numbers(bucket)


def present_rows(x: Strings | Tensor, mask: Tensor | None = None) -> list[list[Any]]:
    """The values of each row of a matrix, where `mask` is true."""
    items = x.items if isinstance(x, Strings) else x.flatten().tolist()
    if mask is None:
        return cut_rows(items, torch.full(x.shape[:1], x.shape[1]))
    kept = itertools.compress(items, mask.flatten().tolist())
    return cut_rows(list(kept), mask.sum(1))


def fingerprints(rows: list[list[str]]) -> list[list[int]]:
    return [[farmhash.Fingerprint64(utf8(item)) for item in row] for row in rows]


def hashed_cross(*columns: list[list[int]], buckets: int, key: int) -> Tensor:
    """For each row, a bucket for each choice of one value a column, padded with -1."""
    factor, modulus = 0xC6A4A7935BD1E995, 1 << 64

    def bucket(values: Sequence[int]) -> int:
        state = key % modulus
        for value in values:  # TensorFlow's FingerprintCat64
            value = value * factor % modulus
            state = (state ^ factor ^ (value ^ value >> 47) * factor) * factor % modulus
            state = (state ^ state >> 47) * factor % modulus
            state ^= state >> 47
        return state % buckets

    rows = [list(map(bucket, itertools.product(*row))) for row in zip(*columns)]
    width = max(map(len, rows), default=0)
    padded = [row + [-1] * (width - len(row)) for row in rows]
    return torch.tensor(padded, dtype=torch.int64).reshape(len(rows), width)


def named_cross(*columns: list[list[Any]], separator: str) -> Strings:
    """For each row, each choice of one value a column as one string, padded with ""."""
    choices = [itertools.product(*row) for row in zip(*columns)]
    rows = [[separator.join(map(str, values)) for values in row] for row in choices]
    return pad_strings(*joined_rows(rows), fill="")
