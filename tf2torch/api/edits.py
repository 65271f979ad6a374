"""Keep a copy of a generated file that the user has edited, before it is replaced."""

from __future__ import annotations

import hashlib
import itertools
import os
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from tf2torch.api.output_files import Transaction
from tf2torch.contracts.errors import Refusal
from tf2torch.verification.generated import Script


def digest(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:16]


def keep_edited(
    files: Transaction, module: Path, sources: Mapping[Path, str]
) -> list[str]:
    """Copy those of `sources` whose present text would be lost, and give a note for each."""
    try:
        generated = Script(module).record.digests
    except Refusal:  # nothing was generated here
        return []
    notes = []
    for path, source in sources.items():
        if not path.is_file():
            continue
        present = digest(path.read_text(encoding="utf-8-sig", errors="replace"))
        if present not in (generated.get(path.name), digest(source)):
            copy = _free_name(path)
            files.write(copy, partial(shutil.copyfile, path))
            was = "was" if path.name in generated else "may have been"
            notes.append(f"The old {path.name} {was} edited, so it is kept as {copy}.")
    return notes


def _free_name(path: Path) -> Path:
    numbers = itertools.chain([""], itertools.count(2))
    names = (path.with_name(f"{path.stem}_edited{n}{path.suffix}") for n in numbers)
    return next(name for name in names if not os.path.lexists(name))
