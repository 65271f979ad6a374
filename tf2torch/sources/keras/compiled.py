"""What a Keras model records about its training, whichever Keras or format it came from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

from tf2torch.contracts.errors import Refusal

Config: TypeAlias = Mapping[str, Any]
_KERAS_PACKAGES = ("keras", "tf_keras", "tensorflow", "builtins")


def unported(what: str) -> Refusal:
    return Refusal(
        f"The model was compiled or built with {what}, which is not ported. Convert without "
        "--training, and write the training loop in PyTorch."
    )


def is_keras_own(module: str | None) -> bool:
    return str(module).partition(".")[0] in _KERAS_PACKAGES


@dataclass(frozen=True)
class Spec:
    """A loss, an optimiser, an initialiser or the like, as Keras names it."""

    name: str
    settings: Config = field(default_factory=dict)
    is_custom: bool = False  # known not to be Keras' own, whatever its name
    is_function: bool = False
    package: str = ""  # that it was registered under: "Addons" for "Addons>AdamW"
    live: Any = field(default=None, compare=False)  # the object, in a model in memory

    @property
    def plain_name(self) -> str:
        """The same for a class and its function: `GlorotUniform`, `glorot_uniform`."""
        return self.name.replace("_", "").lower()


def read_spec(given: Any) -> Spec:
    """`given` is a name, a serialised dict or the object itself."""
    if not isinstance(given, str | dict):
        named = given if hasattr(given, "__name__") else type(given)
        is_own = is_keras_own(named.__module__)
        settings = getattr(given, "__dict__", {}) if is_own else {}
        return Spec(named.__name__, settings, not is_own, named is given, live=given)
    fields = given if isinstance(given, dict) else {"class_name": given}
    settings, is_function = fields.get("config"), fields.get("class_name") == "function"
    name = str(settings if is_function else fields.get("class_name"))
    package, _, name = name.rpartition(">")
    package = package or str(fields.get("registered_name")).rpartition(">")[0]
    # Keras 2.11 registered its own new optimisers under "Custom".
    is_custom = package not in ("", "experimentalOptimizer") and not (
        isinstance(settings, dict) and "is_legacy_optimizer" in settings
    )
    is_custom |= not is_keras_own(fields.get("module", "keras"))
    settings = settings if isinstance(settings, dict) else {}
    return Spec(name, settings, is_custom, is_function, package)


@dataclass(frozen=True)
class Origin:
    """What a weight's layer says about it."""

    initializer: Spec | None = None
    regularizer: Spec | None = None
    constraint: Spec | None = None
    unit_forget_bias: bool = False  # the second quarter starts as ones
    equation: str | None = None  # of the EinsumDense that it is the kernel of
    variable: Any = None  # Keras' own, in a model in memory


@dataclass(frozen=True)
class OutputLoss:
    """The strings are keys of the signature's outputs."""

    output: str
    title: str
    # `function(target, prediction, **settings)` gives the loss of each sample.
    function: Callable[..., Any]
    settings: Config
    is_stock: bool
    reduction: str
    weight: float = 1.0
    logits: str | None = None  # what Keras takes a cross-entropy from instead
    mask: str | None = None


@dataclass(frozen=True)
class LossScaling:
    scale: float
    growth_steps: int | None  # None where the scale is fixed


@dataclass(frozen=True)
class KerasOptimizer:
    spec: Spec
    # "standalone" is Keras up to 2.3, "legacy" tf.keras up to 2.10, and "new" all since.
    generation: Literal["standalone", "legacy", "new"]
    scaling: LossScaling | None = None
    schedule: Callable[[Any], Any] | None = None  # gives the rate at a step, in a trace


@dataclass(frozen=True)
class SavedOptimizer:
    """The state of a compiled Keras model's optimiser. Arrays go by variable node."""

    iterations: int
    # In the order that Keras makes them: Adam's (m, v), RMSprop's (mean square,
    # momentum, mean gradient), Adadelta's (gradient, update).
    slots: dict[str, tuple[NDArray[Any], ...]]
    averages: dict[str, NDArray[Any]] = field(default_factory=dict)
    accumulated: dict[str, NDArray[Any]] = field(default_factory=dict)
    learning_rate: float | None = None  # where a variable holds it
    loss_scale: tuple[float, int] | None = None  # and the steps since it changed


@dataclass(frozen=True)
class Compiled:
    losses: Sequence[OutputLoss]
    optimizer: KerasOptimizer
    # Gives the penalties on the weights, and is to be called in a trace.
    penalties: Callable[[], list[Any]]
    variables: Mapping[str, Any]  # the `tf.Variable`s that it reads, by key
    layer_loss: str | None = None  # the output that sums what layers add as they run
    undecayed: frozenset[str] = frozenset()  # the keys that weight decay passes over
    knows_masks: bool = True  # False where a mask may reach the loss unseen
    differences: Sequence[str] = ()

    @property
    def outputs(self) -> list[str]:
        """The signature's keys that the loss needs."""
        keys = [
            k for each in self.losses for k in (each.output, each.logits, each.mask)
        ]
        return list(filter(None, [*keys, self.layer_loss]))
