"""What a comparison with TensorFlow found."""

from dataclasses import dataclass, field
from typing import Literal

Status = Literal["verified", "differs", "not verified"]
Quantity = Literal[
    "output",
    "layer",
    "statistic",
    "gradient",
    "dropout",
    "draws",
    "argument",
    "loss",
    "change",
    "slot",
    "vocabulary",
]
Check = Literal["eval", "sizes", "train", "gradients", "trainer"]


@dataclass(frozen=True)
class Comparison:
    """One value of the module beside TensorFlow's, at its worst over all trials."""

    subject: Quantity
    name: str  # an output's name, a module's path or a state_dict key
    tensor: str  # TensorFlow's name for it
    # The largest difference over TensorFlow's largest magnitude; for integers and
    # bools, the share of values that differ. None where the shapes do not match.
    error: float | None
    tolerance: float
    agrees: bool
    training: bool = False  # whether it was taken in train mode
    discrete: bool = False
    informative: bool = True  # False for a value that is constant, NaN or mostly noise
    detail: str = ""


@dataclass(frozen=True)
class Verification:
    """The result of `tf2torch.verify`."""

    status: Status
    reason: str = ""  # why it differs or is not verified, or which mode is left out
    comparisons: list[Comparison] = field(default_factory=list)
    trials: list[str] = field(default_factory=list)  # the input shapes that were run
    notes: list[str] = field(default_factory=list)  # what applied
    checks: list[Check] = field(default_factory=list)  # what was compared and agreed
    reference: str = ""  # what it was compared with, such as "the Keras model"

    def of(self, subject: Quantity) -> list[Comparison]:
        return [each for each in self.comparisons if each.subject == subject]

    @property
    def outputs(self) -> list[Comparison]:
        return self.of("output")

    @property
    def layers(self) -> list[Comparison]:
        """In the order of `forward`."""
        return self.of("layer")

    @property
    def first_divergence(self) -> Comparison | None:
        """The earliest layer whose result is not TensorFlow's."""
        return next((layer for layer in self.layers if not layer.agrees), None)


class Unverifiable(Exception):
    """No comparison can be made. The message says why, as a lower-case clause."""


class OutOfTime(Unverifiable):
    """The time limit of the whole verification has passed."""


class WrongInterface(Exception):
    """The module does not return what its weight script says that it does."""
