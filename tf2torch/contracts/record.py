"""How a module was converted, as its weight script records it for `verify`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Port:
    """An argument or a result of the module."""

    name: str  # in Python
    tensor: str  # the graph's tensor, the signature key or the Keras layer
    graph_tensor: str  # in the flat graph
    permutation: list[int] | None  # PyTorch value = TensorFlow value, permuted
    dtype: str
    # In TensorFlow's order. A string names a free size, and None is any other size.
    shape: list[int | str | None] | None
    # For an integer input: a bound, exclusive, that its values must stay under.
    limit: int | str | None = None


@dataclass(frozen=True)
class TrainingStep:
    """One method of the Trainer."""

    method: str
    loss: str  # a tensor of the flat graph; empty where the file has none
    inputs: list[Port]
    train_ops: list[str] = field(default_factory=list)  # the nodes that it stands for
    sample_weights: list[Port] = field(default_factory=list)  # optional arguments
    # Where one call stands for several runs of the graph, the nodes of each in turn.
    train_op_runs: list[list[str]] = field(default_factory=list)


@dataclass(frozen=True)
class Record:
    """The CONVERSION literal of a weight script."""

    class_name: str
    weights: str | None  # relative to the script
    options: dict[str, Any]  # those fields of Options that were given
    inputs: list[Port]
    outputs: list[Port]
    training_inputs: list[Port] = field(default_factory=list)
    # Placeholders that became self.training, each with its value while training.
    training_flags: dict[str, bool] = field(default_factory=dict)
    # Placeholders that became nn.Dropout, each with the value that drops nothing.
    dropout_feeds: dict[str, float] = field(default_factory=dict)
    fixed: dict[str, Any] = field(default_factory=dict)  # placeholders given to --set
    # What TensorFlow's nodes can run: "both", "training" or "inference".
    modes: str = "inference"
    # Free sizes that the graph accepts, smallest first. Empty if none was found.
    sample_sizes: list[dict[str, int]] = field(default_factory=list)
    # The batch size that the file fixes, where the module takes any.
    freed_batch: int | None = None
    state: list[str] = field(default_factory=list)  # nodes that assign inference state
    updates: list[str] = field(default_factory=list)  # nodes that move the statistics
    training_steps: list[TrainingStep] = field(default_factory=list)
    raw_inputs: list[Port] = field(default_factory=list)  # the arguments of `Features`
    decoded: list[Port] = field(default_factory=list)  # what `Features.decode` gives
    # Each table's node, where the conversion put it, and where a later file has it.
    vocabularies: list[dict[str, Any]] = field(default_factory=list)
    # By file name, a digest of each Python file as it was generated, to notice edits.
    digests: dict[str, str] = field(default_factory=dict)
