"""Write net_vocabularies.json, and tell the weight script where a later file has its tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tf2torch.features.split import Split
from tf2torch.modules.members import StoredTensor
from tf2torch.ops.lookup import table_label


def vocabularies_text(split: Split) -> str | None:
    """With the weight script's own code. None if `Features` reads no table."""
    from tf2torch.templates.weights.vocabularies import as_json, json_text

    held = [each for each in split.vocabularies.values() if each.name]
    tables = {v.name: as_json(*v.read(), is_list=v.key_dtype is None) for v in held}
    return json_text(tables) if tables else None


def vocabulary_notes(split: Split) -> list[str]:
    notes = []
    for each in split.vocabularies.values():
        keys = each.read()[0] if each.name and each.key_dtype == "string" else ()
        if any(key.startswith(b"\xef\xbb\xbf") for key in keys):
            notes.append(
                f"Warning: a word of the vocabulary {each.name} starts with a byte order mark, as its file was saved with one. TensorFlow does not find that word without the mark, and neither does Features."
            )
    return notes


def vocabulary_places(split: Split, stored: Sequence[StoredTensor]) -> list[Any]:
    """The `vocabularies` of the record."""
    keys = {entry.weight.label: entry.key for entry in stored}
    places = []
    for each in split.vocabularies.values():
        labels = (table_label(each.node, part) for part in ("keys", "values"))
        buffers = [keys[label] for label in labels if label in keys]
        if each.name or buffers:
            listed: dict[str, Any] = {
                "node": each.node,
                "name": each.name,
                "buffers": buffers,
            }
            listed |= {"place": each.place, "has_constants": split.has_idf}
            places.append({key: value for key, value in listed.items() if value})
    return places
