"""An optimiser as it is ported, and the PyTorch class that equals each of TensorFlow's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray


@dataclass(frozen=True)
class Argument:
    """A number that the Trainer has at hand as it takes a step."""

    name: str
    # The global step, a placeholder, a scalar variable, or a Measure of gradients.
    kind: Literal["step", "fed", "kept", "norm", "finite"]
    sources: tuple[str, ...] = ()  # the tensor and its dtype, or variables' keys
    is_early: bool = False  # whether it measures the gradients before any clipping


STEP = Argument("step", "step")


@dataclass(frozen=True)
class Rate:
    """A learning rate or another setting: a constant, or the body of a function."""

    constant: float | None = None
    lines: tuple[str, ...] = ()  # none where it is just its one argument
    arguments: tuple[Argument, ...] = (STEP,)


NO_RATE = Rate(arguments=())


@dataclass(frozen=True)
class Slot:
    """A key of PyTorch's state, which holds TensorFlow's slot times `scale`, plus `shift`."""

    name: str
    scale: float = 1.0
    shift: float = 0.0


@dataclass(frozen=True)
class Algorithm:
    title: str
    kind: str  # a class of torch.optim, or one under templates/training
    rate: Rate  # NO_RATE where it has none
    arguments: Mapping[str, Any] = field(default_factory=dict)
    slots: tuple[Slot, ...] = ()
    counts_steps: bool = False
    scalars: Mapping[str, float] = field(default_factory=dict)  # in each one's state
    scheduled: Mapping[str, Rate] = field(default_factory=dict)  # besides the rate
    takes_lookups: bool = False
    definition: tuple[
        str, ...
    ] = ()  # the body of a class that the Trainer's file holds


@dataclass(frozen=True)
class Clip:
    kind: str  # "global norm", "norm", "value", "multiply" or "divide"
    bounds: tuple[float | Rate, ...]
    variables: tuple[str, ...] = ()  # their keys; none for all of its optimiser's


@dataclass(frozen=True)
class Optimizer:
    algorithm: Algorithm
    clips: Sequence[Clip]  # in the order that they apply
    variables: Sequence[str]  # the keys of those that it updates
    # By variable key, in the order of the algorithm's slots. Empty if none were saved.
    slots: Mapping[str, Sequence[NDArray[Any]]]
    global_step: int
    updates_made: int  # Adam's own count, which need not be the global step
    differences: Sequence[str] = ()
    # Variables whose settings differ from the algorithm's, each set with its own.
    groups: Sequence[tuple[Sequence[str], Mapping[str, Any]]] = ()
    # Tables whose gradient TensorFlow keeps as rows, one for each lookup.
    lookups: Sequence[str] = ()
    lazy: Sequence[str] = ()  # those of them in which only the used rows move
    # Where the update is printed from the graph: the variables whose values it uses,
    # and whether it takes the norm of each variable.
    needs_values: Sequence[str] = ()
    needs_whole: bool = False
    needs_axes: bool = False  # whether it must see each as TensorFlow arranged it
    slot_nodes: frozenset[str] = frozenset()  # which tell that two steps share it


def _set(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value}


def gradient_descent(rate: Rate) -> Algorithm:
    return Algorithm("SGD", "torch.optim.SGD", rate)


def momentum_sgd(
    rate: Rate, momentum: float, nesterov: bool, scale: float = 1.0
) -> Algorithm:
    if not momentum:
        return gradient_descent(rate)
    arguments = _set(momentum=momentum, nesterov=nesterov)
    slots = (Slot("momentum_buffer", scale),)
    return Algorithm("SGD with momentum", "torch.optim.SGD", rate, arguments, slots)


def keras_sgd(rate: Rate, momentum: float, nesterov: bool) -> Algorithm:
    """Keras' velocity includes the rate, which only matters where the rate changes."""
    if rate.constant or not momentum:
        return momentum_sgd(rate, momentum, nesterov, -1 / (rate.constant or 1))
    arguments = _set(momentum=momentum, nesterov=nesterov)
    return Algorithm(
        "SGD with momentum", "KerasSGD", rate, arguments, (Slot("velocity"),)
    )


def adam(
    rate: Rate, beta1: float, beta2: float, epsilon: float, weight_decay: float = 0.0
) -> Algorithm:
    arguments = {
        "betas": (beta1, beta2),
        "epsilon": epsilon,
        **_set(weight_decay=weight_decay),
    }
    slots = Slot("exp_avg"), Slot("exp_avg_sq")
    return Algorithm(
        "Adam", "TensorFlowAdam", rate, arguments, slots, counts_steps=True
    )


def rmsprop(
    rate: Rate,
    rho: float,
    momentum: float,
    epsilon: float,
    centered: bool,
    initial: float,
) -> Algorithm:
    """With epsilon under the root."""
    arguments = {"rho": rho, "epsilon": epsilon}
    arguments |= _set(momentum=momentum, centered=centered, initial_square=initial)
    names = [
        "mean_square",
        *["velocity"] * bool(momentum),
        *["mean_gradient"] * centered,
    ]
    return Algorithm(
        "RMSProp", "TensorFlowRMSprop", rate, arguments, tuple(map(Slot, names))
    )


def legacy_rmsprop(rate: Rate, rho: float, epsilon: float, centered: bool) -> Algorithm:
    """With epsilon outside the root, and no momentum."""
    arguments = {"alpha": rho, "eps": epsilon, **_set(centered=centered)}
    slots = (Slot("square_avg"), *[Slot("grad_avg")] * centered)
    return Algorithm("RMSProp", "torch.optim.RMSprop", rate, arguments, slots, True)


def adagrad(
    rate: Rate, initial: float, outside: float = 0.0, inside: float = 0.0
) -> Algorithm:
    """An epsilon `inside` the root is the same as a larger accumulator."""
    arguments = {
        "initial_accumulator_value": round(initial + inside, 12),
        "eps": outside,
    }
    slots = (Slot("sum", shift=inside),)
    return Algorithm("Adagrad", "torch.optim.Adagrad", rate, arguments, slots, True)


def adadelta(rate: Rate, rho: float, epsilon: float) -> Algorithm:
    arguments, slots = {"rho": rho, "eps": epsilon}, (
        Slot("square_avg"),
        Slot("acc_delta"),
    )
    return Algorithm("Adadelta", "torch.optim.Adadelta", rate, arguments, slots, True)
