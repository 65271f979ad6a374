"""Open a file or a bundle, and choose the model and the signature to convert."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

from tf2torch.contracts.errors import BadRequest, Refusal
from tf2torch.contracts.limits import MOST_ARCHIVE_RATIO, MOST_NODES
from tf2torch.sources.graphs.saved_model import SignatureNeeded

_ALWAYS_UNPACKED_BYTES = 1 << 26


@dataclass(frozen=True)
class Contents:
    model: Any  # the schema's ModelT
    size: int  # in bytes
    member: str  # of the bundle; empty for a plain file
    signature: Any  # a SignatureDefT, or None
    key: str  # that --signature would choose it by
    keys: tuple[str, ...]


def read_contents(file: Path, wanted: str | None) -> Contents:
    """Raises ValueError for a damaged file."""
    from tf2torch.templates.weights.tflite_reading import (
        tflite_bytes,
        tflite_damage,
        tflite_model,
    )

    with tflite_damage():
        members = {
            name.replace(".task/", "/").removesuffix(".tflite"): name
            for name in _members(file.read_bytes())
        }
    key = ""
    if members:
        name, _, rest = (wanted or "").partition(":")
        key, wanted = (
            _choose(list(members), name, "The bundle holds several models."),
            rest,
        )
    data = tflite_bytes(file, members.get(key, ""))
    with tflite_damage():
        _refuse_too_large(data)
    model = tflite_model(data)
    signatures = {
        (each.signatureKey or b"").decode(errors="replace"): each
        for each in model.signatureDefs or ()
    }
    chosen = ""
    if signatures or wanted:
        prefix = f"{key}:" * bool(members)
        chosen = _choose(
            list(signatures), wanted, "The model has no default signature.", prefix
        )
    keys = tuple(members or signatures)
    return Contents(
        model,
        len(data),
        members.get(key, ""),
        signatures.get(chosen),
        key or chosen,
        keys,
    )


def _choose(
    keys: Sequence[str], wanted: str | None, problem: str, prefix: str = ""
) -> str:
    listed = ", ".join(repr(prefix + key) for key in keys[:20])
    if wanted and wanted not in keys:
        advice = f"Choose one of {listed}." if keys else "It has none: leave that out."
        raise BadRequest(f"--signature: the file has no {wanted!r}. {advice}")
    if wanted or "serving_default" in keys or len(keys) == 1:
        return wanted or ("serving_default" if len(keys) > 1 else keys[0])
    raise SignatureNeeded(
        f"{problem} Choose one with --signature: {listed}.",
        tuple(prefix + key for key in keys),
    )


def _members(data: bytes, depth: int = 0) -> Iterator[str]:
    """The models of a bundle, and of the bundles in it."""
    if data[4:8] == b"TFL3":
        return
    with zipfile.ZipFile(BytesIO(data)) as bundle:
        unpacked = sum(member.file_size for member in bundle.infolist())
        if unpacked > max(
            MOST_ARCHIVE_RATIO * len(data), _ALWAYS_UNPACKED_BYTES * (not depth)
        ):
            raise Refusal(
                f"The bundle would unpack to over {MOST_ARCHIVE_RATIO} times its size, which is the limit. Unpack it yourself, and give the model inside."
            )
        for name in bundle.namelist():
            if name.endswith(".tflite") and not name.startswith("__MACOSX"):
                yield name
            elif name.endswith(".task") and not depth:
                yield from (f"{name}/{each}" for each in _members(bundle.read(name), 1))


def _refuse_too_large(data: bytes) -> None:
    """Entries can share a table, so that a small file unpacks to a huge one."""
    tables = letters = 0
    for count, length in _sizes(data):
        tables, letters = tables + count, letters + length
        if (
            tables > 4 * MOST_NODES
            or tables * 4 > len(data) * 2
            or letters > 64 * len(data)
        ):
            raise ValueError("it lists more entries than it has room for")


def _sizes(data: bytes) -> Iterator[tuple[int, int]]:
    """How many tables the next list holds, and how long the last name was."""
    from tensorflow.lite.python import schema_py_generated as schema

    def entries(table: Any, field: str) -> Iterator[tuple[int, int]]:
        count = getattr(table, f"{field}Length")()
        yield count, 0
        for entry in (getattr(table, field)(index) for index in range(count)):
            yield 0, sum(
                len(getattr(entry, name)() or b"") for name in _TEXTS.get(field, ())
            )
            for inner in _LISTS.get(field, ()):
                yield from entries(entry, inner)
            if field == "Tensors" and (sparsity := entry.Sparsity()):
                yield sparsity.DimMetadataLength(), 0

    model = schema.Model.GetRootAs(data, 0)
    yield model.BuffersLength(), 0
    for field in ("Subgraphs", "OperatorCodes", "SignatureDefs", "Metadata"):
        yield from entries(model, field)


_LISTS = {
    "Subgraphs": ("Tensors", "Operators"),
    "Tensors": ("VariantTensors",),
    "SignatureDefs": ("Inputs", "Outputs"),
}
_TEXTS = {
    **dict.fromkeys(
        ("Subgraphs", "Tensors", "Inputs", "Outputs", "Metadata"), ("Name",)
    ),
    "OperatorCodes": ("CustomCode",),
    "SignatureDefs": ("SignatureKey",),
}
