"""What a conversion produced."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tf2torch.contracts.record import Port, TrainingStep

if TYPE_CHECKING:
    from tf2torch.contracts.verification import Verification


@dataclass(frozen=True)
class WeightEntry:
    key: str  # in the state_dict
    sources: list[str]  # TensorFlow's names
    recipe: str  # as the weight script prints it
    shape: list[int]
    trainable: bool


@dataclass(frozen=True)
class LayerEntry:
    """One call of a layer, in the order of `forward`."""

    name: str  # as in named_modules()
    kind: str  # its class
    tensor: str | None  # the tensor of the flat graph that it returns
    permutation: list[int] | None
    shape: list[int | str | None] | None  # in PyTorch's order
    parameters: int
    inputs: list[int]  # the positions, in this list, of the nearest layers that feed it
    arguments: list[str]  # the arguments of `forward` that reach it through no layer


@dataclass(frozen=True)
class Conversion:
    """The result of `tf2torch.convert`."""

    source: str
    format: str
    written_by: str
    class_name: str
    files: list[Path]
    inputs: list[Port]
    outputs: list[Port]
    training_inputs: list[Port]
    weights: list[WeightEntry]
    layers: list[LayerEntry]
    notes: list[str]  # what was chosen or assumed, and the flag that changes it
    differences: list[str]  # known differences from TensorFlow
    verification: Verification | None  # None with verify=False
    training_steps: list[TrainingStep] = field(default_factory=list)
    source_files: list[Path] = field(default_factory=list)  # all that were read
    raw_inputs: list[Port] = field(default_factory=list)  # the arguments of `Features`
    decoded: list[Port] = field(default_factory=list)  # what `Features.decode` gives


@dataclass(frozen=True)
class Migration:
    """The result of `tf2torch.migrate`."""

    output: Path
    moved: dict[str, list[str]]  # for each new key, the old keys that it was made of
    dropped: list[str]  # what was stored, and has no counterpart in the new module
    not_tuned: list[str]  # new keys with no counterpart, which keep converted values
    missing: list[str]  # new keys with no counterpart and no converted value
