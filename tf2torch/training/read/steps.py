"""What a Trainer is to do: its steps, each with a loss and the optimisers that follow it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray

from tf2torch.frontend.lifter import Subject
from tf2torch.training.read.optimizers import Clip, Optimizer, Rate
from tf2torch.training.write.loss_code import LossCode, Network
from tf2torch.training.write.parameters import Parameters


@dataclass(frozen=True)
class Kept:
    """What an attribute of the Trainer starts from, where it is saved with the Trainer."""

    # For a torch.optim.Optimizer: by the slot's name, then by the variable's key.
    slots: Mapping[str, Mapping[str, NDArray[Any]]] = field(default_factory=dict)
    plain: Any = None  # for anything else: a number, or its `state_dict()`
    are_weights: bool = False  # whether the slots hold what is folded into the weights


@dataclass(frozen=True)
class Update:
    """The source lines of one step, in the order that they run."""

    listed: str  # the attribute that lists the parameters that it trains
    setup: list[str]  # in the constructor
    backward: list[str]  # sets `loss`, and the gradients
    clipping: list[str]
    apply: list[str]
    after: list[str]
    kept: Mapping[str, Kept] = field(default_factory=dict)  # by attribute


@dataclass(frozen=True)
class KeptNumber:
    """A scalar variable that training changes, which becomes an attribute."""

    name: str
    initial: float
    saved: float


@dataclass(frozen=True)
class Change:
    """`number sign value`, as in `count += 1`. All of a step's see the old numbers."""

    key: str
    sign: str
    value: float | Rate


@dataclass(frozen=True)
class Average:
    """Variables that each step moves a share of the way towards others."""

    sources: Mapping[str, str]  # by the key of the variable that follows
    share: Rate
    is_early: bool  # whether they see the sources from before the update
    saved: Mapping[str, NDArray[Any]]  # by the same keys


@dataclass(frozen=True)
class Call:
    """A method of the module that computes only some of its results."""

    method: str
    arguments: Sequence[int]
    results: Sequence[int]


@dataclass(frozen=True, kw_only=True)
class TrainStep:
    """One train op, which becomes one method."""

    loss: Callable[[Network], LossCode]
    optimizers: Sequence[Optimizer]
    topic: str = ""  # what tells it from the other steps, as in `step_generator`
    loss_tensor: str = ""  # empty where the file has no tensor for it
    train_ops: Sequence[str] = ()
    # Adds what the train op does besides its optimisers.
    wrap: Callable[[Update, Parameters], Update] | None = None

    trained: Sequence[str] = ()  # where that is less than its optimisers hold
    shares: int = 1  # of each batch, which the towers took one each of
    fills: bool = False  # whether a branch can leave a parameter without a gradient
    clips: Sequence[Clip] = ()  # before those of its optimisers
    changes: Sequence[Change] = ()
    counts: bool = True  # whether the global step rises by 1 with no variable for it
    averages: Sequence[Average] = ()
    # Where gradients add up over batches: each batch's changes, and the runs of the graph.
    accumulation: Sequence[Change] | None = None
    runs: Sequence[Sequence[str]] = ()

    results: Sequence[int] = ()  # of the module, where it needs only these
    inputs: Sequence[int] = ()  # of the module, that its loss reads itself
    call: Call | None = None  # the method that gives them, once the module is organised
    still: Sequence[str] = ()  # moving statistics that only other steps update
    # The steps that its train op waits for, and what it does before it waits.
    earlier: Sequence[str] = ()
    waits: Literal["at once", "after the loss", "after the gradients"] = "at once"

    @property
    def method(self) -> str:
        return f"step_{self.topic}" if self.topic else "step"


@dataclass(frozen=True)
class Plan:
    subject: Subject  # its outputs include what the losses need
    steps: Sequence[TrainStep]
    differences: Sequence[str] = ()
    notes: Sequence[str] = ()
    numbers: Mapping[str, KeptNumber] = field(default_factory=dict)  # by key
    # Whether the first release refused it, so that no stored weights fix the module's keys.
    has_new_keys: bool = False
