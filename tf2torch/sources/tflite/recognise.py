"""Tell a TensorFlow Lite file by its content."""

from __future__ import annotations

import zipfile
from pathlib import Path


def is_tflite(file: Path) -> bool:
    """Whether it is a model, or a MediaPipe bundle, which pads its start to align them."""
    with file.open("rb") as stream:
        head = stream.read(16)
    if head[4:8] == b"TFL3":
        return True
    if not head.lstrip(b"\0").startswith(b"PK\x03\x04"):
        return False
    try:
        with zipfile.ZipFile(file) as bundle:
            return any(
                name.endswith((".tflite", ".task")) for name in bundle.namelist()
            )
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return file.suffix == ".task"
