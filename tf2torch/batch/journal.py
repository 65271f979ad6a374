"""What earlier runs did, so that a later one can skip it."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tf2torch.contracts.batch import ModelOutcome

NAME = "progress.jsonl"


def stamps(files: Iterable[Path]) -> dict[str, list[int] | None]:
    """The size and time of each file; for a folder, of each thing in it."""
    found: dict[str, list[int] | None] = {}
    for file in files:
        found[str(file)] = None
        with contextlib.suppress(OSError):
            inside = (
                [path.stat() for path in file.iterdir() if path.is_file()]
                if file.is_dir()
                else [file.stat()]
            )
            found[str(file)] = [
                sum(each.st_size for each in inside),
                sum(each.st_mtime_ns for each in inside),
            ]
    return found


class Journal:
    """A line is added as each model starts and ends, so an interrupt loses no result."""

    def __init__(self, output: Path, settings: Mapping[str, Any]) -> None:
        self.path, self._settings = output / NAME, json.loads(json.dumps(settings))
        self._entries: dict[str, dict[str, Any]] = {}
        for line in self.path.read_bytes().splitlines() if self.path.is_file() else ():
            with contextlib.suppress(ValueError, KeyError, TypeError):  # cut short
                entry = json.loads(line)
                self._entries[entry["folder"]] = entry

    def owns(self, folder: str) -> bool:
        """Whether the files in a model's folder are an earlier run's."""
        return bool(self._entries.get(folder, {}).get("owned"))

    def finished(self, folder: str, model: str) -> ModelOutcome | None:
        """An earlier outcome, if the model, the settings and what was written still stand."""
        entry = self._entries.get(folder, {})
        if (
            entry.get("settings") != self._settings
            or entry["outcome"]["model"] != model
        ):
            return None
        unchanged = stamps(map(Path, entry["read"])) == entry["read"]
        written = all(
            (self.path.parent / folder / n).is_file() for n in entry["written"]
        )
        if not (unchanged and written) or entry["outcome"]["result"] == "failed":
            return None
        return ModelOutcome(**entry["outcome"] | {"reused": True})

    def begin(self, folder: str, owned: bool) -> None:
        self._add({"folder": folder, "owned": owned})

    def end(
        self, outcome: ModelOutcome, read: Mapping[str, Any], written: list[str]
    ) -> None:
        self._add(
            {
                **self._entries[outcome.folder],
                "settings": self._settings,
                "outcome": dataclasses.asdict(outcome),
                "read": read,
                "written": written,
            }
        )

    def _add(self, entry: dict[str, Any]) -> None:
        self._entries[entry["folder"]] = entry
        with self.path.open("a", encoding="ascii") as file:
            file.write(f"\n{json.dumps(entry)}")
