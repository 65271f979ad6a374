"""Open a model's weights with the reader that its weight script will embed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.model import TfModel
from tf2torch.sources.recognise import refuse_foreign


def attach_weights(
    model: TfModel, reader: Callable[[Path], Mapping[str, Any]], path: Path
) -> None:
    """Set `model.weights`, so that a fault in the files, now or later, is a Refusal."""
    from tf2torch.templates.weights.lazy import LazyArrays

    files = _files_of(path)

    def refusal(error: ValueError) -> Refusal:
        for file in files:
            # A data shard is raw numbers, which can start like anything.
            is_raw = ".data-" in file.name and not _is_text(file)
            if not is_raw and not file.name.endswith(".meta"):
                refuse_foreign(file)
        return Refusal(str(error))

    def read(key: str) -> Any:
        try:
            return arrays[key]
        except ValueError as error:
            raise refusal(error) from None

    try:
        arrays = reader(path)
    except ValueError as error:
        raise refusal(error) from None
    model.weights, model.weights_path = LazyArrays(arrays, read), path
    model.files += tuple(file for file in files if file not in model.files)


def _files_of(path: Path) -> list[Path]:
    from tf2torch.templates.weights.reading import checkpoint_stem

    siblings = sorted(path.parent.iterdir()) if path.parent.is_dir() else []
    return [
        f
        for f in siblings
        if path.name in (f.name, checkpoint_stem(f) or ".index") and f.is_file()
    ]


def _is_text(file: Path) -> bool:
    with file.open("rb") as stream:
        head = stream.read(64)
    return head.isascii() and b"\0" not in head
