"""What a Trainer is to do: its steps, each with a loss and the optimisers that follow it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from tf2torch.frontend.lifter import Subject
from tf2torch.training.read.optimizers import Optimizer
from tf2torch.training.write.loss_code import LossCode, Network
from tf2torch.training.write.parameters import Parameters


@dataclass(frozen=True)
class Kept:
    """What an attribute of the Trainer starts from, where it is saved with the Trainer."""

    # For a torch.optim.Optimizer: by the slot's name, then by the variable's key.
    slots: Mapping[str, Mapping[str, NDArray[Any]]] = field(default_factory=dict)
    plain: Any = None  # for anything else: a number, or its `state_dict()`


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


@dataclass(frozen=True, kw_only=True)
class TrainStep:
    """One train op, which becomes one method."""

    loss: Callable[[Network], LossCode]
    optimizers: Sequence[Optimizer]
    method: str = "step"
    loss_tensor: str = ""  # empty where the file has no tensor for it
    train_ops: Sequence[str] = ()
    # Adds what the train op does besides its optimisers.
    wrap: Callable[[Update, Parameters], Update] | None = None


@dataclass(frozen=True)
class Plan:
    subject: Subject  # its outputs include what the losses need
    steps: Sequence[TrainStep]
    differences: Sequence[str] = ()
    notes: Sequence[str] = ()
