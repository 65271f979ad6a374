"""What `tf2torch.inspect` returns."""

from dataclasses import dataclass, field

from tf2torch.contracts.record import Port
from tf2torch.contracts.results import LayerEntry


@dataclass(frozen=True)
class Problem:
    op: str
    reason: str
    nodes: list[str]


@dataclass(frozen=True)
class ModeSwitch:
    tensor: str
    becomes: str


@dataclass(frozen=True)
class Candidate:
    """A tensor that could be an output of a graph with no signature."""

    tensor: str
    reason: str
    chosen: bool = False


@dataclass(frozen=True)
class Inspection:
    """The result of `tf2torch.inspect`."""

    source: str
    format: str
    written_by: str
    nodes: int  # in the graph and its functions
    signatures: list[str]
    signature: str | None  # the one that the rest describes
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    mode_switches: list[ModeSwitch] = field(default_factory=list)
    modes: str | None = None  # which the file holds: "both", "training" or "inference"
    layers: list[LayerEntry] = field(default_factory=list)
    trainable: int = 0  # values
    unsupported: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    obstacle: str | None = None  # why it cannot be converted, even with stubs
    command: str | None = None  # None where there is an obstacle, or no file
    candidates: list[Candidate] = field(default_factory=list)  # best first
    raw_inputs: list[Port] = field(default_factory=list)  # the arguments of `Features`
