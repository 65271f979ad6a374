"""What `convert_all` found."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Result = Literal["verified", "not verified", "differs", "refused", "failed"]


@dataclass(frozen=True)
class ModelOutcome:
    """What became of one model."""

    model: str  # relative to the folder that was searched
    folder: str  # of its files, relative to the output
    result: Result  # "failed" is a crash, or a limit that it passed
    message: str = ""  # why it is not verified
    causes: list[str] = field(default_factory=list)  # the same, alike across models
    format: str = ""
    error: float | None = None  # of its worst output
    parameters: int | None = None  # the values in its state_dict
    lines: int | None = None  # of its module
    seconds: float = 0.0
    reused: bool = False  # whether an earlier run converted it


@dataclass(frozen=True)
class FolderConversion:
    """The result of `tf2torch.convert_all`."""

    folder: Path
    output: Path
    models: list[ModelOutcome]

    @property
    def all_verified(self) -> bool:
        return all(model.result == "verified" for model in self.models)

    @property
    def counts(self) -> dict[Result, int]:
        return dict(Counter(model.result for model in self.models).most_common())

    @property
    def causes(self) -> list[tuple[str, int]]:
        """Each cause with the number of models that it blocks, the most first."""
        return Counter(c for model in self.models for c in model.causes).most_common()
