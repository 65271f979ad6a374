"""Write vocabularies as JSON, and bring those of a later file along with its weights."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch


def as_json(keys: Any, values: Any, is_list: bool = False) -> Any:
    """In the order of the ids. A byte that is no UTF-8 becomes a lone surrogate."""
    order = np.argsort(keys if values.dtype == object else values, kind="stable")
    keys, values = (
        [
            item.decode(errors="surrogateescape") if isinstance(item, bytes) else item
            for item in array[order].tolist()
        ]
        for array in (keys, values)
    )
    return values if is_list else dict(zip(map(str, keys), values))


def json_text(tables: Mapping[str, Any]) -> str:
    text = json.dumps(tables, ensure_ascii=False, indent=2) + "\n"
    return text.encode(errors="backslashreplace").decode()


def convert_vocabularies(
    listed: Sequence[Mapping[str, Any]],
    open_source: Callable[[Path], Callable[[Any], Any]],
    source: Path,
    state: dict[str, torch.Tensor],
    output: Path,
) -> dict[Path, str]:
    """Put the source's tables of integers into `state`, and give the others as a file.

    A checkpoint holds no fixed table, so any that the source lacks stays as converted.
    """
    stem = Path(__file__).stem.removesuffix("_weights")
    first = Path(__file__).with_name(f"{stem}_vocabularies.json")
    has_file = any("name" in each for each in listed)
    tables = json.loads(first.read_bytes()) if has_file else {}
    find = open_source(source)
    for each in listed:
        title = each.get("name") or each["buffers"][0].removesuffix(".keys")
        if (entries := "place" in each and find(each["place"])) in (None, False):
            print(f"The vocabulary {title} stays as converted: {source} has none.")
            continue
        is_new = False
        if "name" in each:
            keys, values = entries
            table = as_json(keys, values, is_list=isinstance(tables[title], list))
            is_new, tables[title] = table != tables[title], table
        for key, array in zip(each.get("buffers", ()), entries):
            if array.shape != state[key].shape:
                raise ValueError(f"Its vocabulary {title} has another size.")
            held = torch.tensor(array[entries[0].argsort()], dtype=state[key].dtype)
            is_new, state[key] = is_new or not held.equal(state[key]), held
        if is_new and each.get("has_constants"):
            raise ValueError(
                f"Its vocabulary {title} is another, and so are the IDF weights that were "
                "adapted with it. Run `tf2torch convert` on it."
            )
    target = output.with_name(f"{output.stem}_vocabularies.json")
    return {target: json_text(tables)} if has_file else {}
