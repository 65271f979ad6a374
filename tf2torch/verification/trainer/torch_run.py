"""PyTorch's side: the generated Trainer takes the calls that TensorFlow took.

After each call the module gets TensorFlow's weights, so that round-off does not compound.
The optimiser's state is never corrected.
"""

from __future__ import annotations

import contextlib
import copy
import inspect
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from tf2torch.contracts.record import Port
from tf2torch.contracts.verification import OutOfTime, WrongInterface
from tf2torch.verification.generated import Script, as_tensor
from tf2torch.verification.module_draws import module_draws
from tf2torch.verification.process import ReferenceProcess
from tf2torch.verification.trainer.chance import Chance
from tf2torch.verification.trainer.slots import SlotKey, SlotPlaces, slot_tensors
from tf2torch.verification.trainer.steps import Arrays
from tf2torch.verification.trainer.tensorflow_run import Batch, Call, Course

# A gradient this much smaller than the largest may be round-off, as a bias before a norm has.
NEGLIGIBLE_GRADIENT = 1e-4


@dataclass
class Outcome:
    """Of one call."""

    loss: float
    changes: dict[str, NDArray[Any]]  # by state_dict key
    # How far a moving statistic may be from TensorFlow's, by a known difference.
    leeway: dict[str, NDArray[Any]]


@dataclass
class Ledger:
    """The Trainer's saved state through one run."""

    slots: dict[SlotKey, dict[int, NDArray[Any]]] = field(default_factory=dict)
    global_step: int | None = None
    # Its scalars by path, with a value for each moment.
    numbers: dict[str, list[float]] = field(default_factory=dict)


@dataclass
class TorchRun:
    module: nn.Module
    trainer_class: Any
    state: Mapping[str, Any] | None  # to resume from
    script: Script
    weights: Arrays  # TensorFlow's, for what its steps do not touch
    places: SlotPlaces
    chance: Chance
    process: ReferenceProcess  # for its time limit

    def takes_float(self, method: str, argument: str) -> bool:
        if not callable(function := getattr(self.trainer_class, method, None)):
            raise WrongInterface(f"the Trainer has no method {method}")
        parameter = inspect.signature(function).parameters.get(argument)
        return parameter is not None and parameter.annotation in (float, "float")

    def made_by_features(self, batch: Batch) -> dict[str, torch.Tensor]:
        """The module's arguments, where TensorFlow is fed raw inputs in their place."""
        if (features := getattr(self.script, "features", None)) is None:
            return {}
        return dict(features([batch[port.name] for port in self.script.record.inputs]))

    def tensorflows(self, course: Course, moment: int) -> dict[str, NDArray[Any]]:
        """TensorFlow's weights as the module holds them, by state_dict key."""
        known = course.weights[moment]
        source = ChainMap(known, self.weights)  # type: ignore[arg-type]
        return {
            key: np.asarray(recipe.evaluate(source))
            for key, recipe in self.script.recipes().items()
            if not known.keys().isdisjoint(recipe.names)
        }

    def take(
        self, course: Course, ledger: Ledger, shake: float = 0
    ) -> Iterator[Outcome]:
        """With `shake`, weights and inputs are first moved by about that share.

        Its two signs move them in opposite directions.
        """
        module = copy.deepcopy(self.module).train()
        if self.script.record.dropout_feeds:
            self.chance.switch_off_fed_dropout(module)
        trainer = self.trainer_class(module)
        if self.state is not None:
            trainer.load_state_dict(copy.deepcopy(self.state))
        shaker = _Shaker(shake)
        for optimizer in _optimizers(trainer) if shake else ():
            optimizer.register_step_pre_hook(shaker.blur_gradients)
        self._note_state(trainer, ledger, 0)
        for moment, call in enumerate(course.calls):
            if self.process.seconds_left <= 0:
                raise OutOfTime(
                    f"the time limit of {self.process.limit:g} seconds passed"
                )
            exact = self.tensorflows(course, moment) if moment else {}
            for key, tensor in _float_tensors(module).items():
                if key in exact:
                    tensor.copy_(as_tensor(exact[key]))
            for parameter in module.parameters() if shake else ():
                parameter.detach().copy_(shaker.shaken(parameter.detach()))
            before = {key: each.clone() for key, each in _float_tensors(module).items()}
            with _watching_statistics(module) as leeway:
                loss = self._call(trainer, call, shaker)
            changes = {
                key: _array(after - before[key])
                for key, after in _float_tensors(module).items()
                if key in before and after.shape == before[key].shape
            }
            self._note_state(trainer, ledger, moment + 1)
            yield Outcome(loss, changes, leeway)

    def _call(self, trainer: Any, call: Call, shaker: _Shaker) -> float:
        step, batch = call
        inputs = {port.name for port in self.script.record.inputs}
        made = self.made_by_features(batch)
        arguments: dict[str, Any] = {
            port.name: (
                float(batch[port.name])
                if self.takes_float(step.method, port.name)
                else shaker.shaken(as_argument(port, batch[port.name]), port)
            )
            for port in step.ports
            if not (made and port.name in inputs)
        }
        taken = inspect.signature(getattr(trainer, step.method)).parameters
        arguments |= {name: value for name, value in made.items() if name in taken}
        with torch.enable_grad(), module_draws(self.chance.draws):
            loss = getattr(trainer, step.method)(**arguments)
        if not isinstance(loss, torch.Tensor | float):
            raise WrongInterface(f"Trainer.{step.method} does not return its loss")
        return float(torch.as_tensor(loss).detach().sum())

    def _note_state(self, trainer: Any, ledger: Ledger, moment: int) -> None:
        state = trainer.state_dict()
        ledger.global_step = state.get("global_step")
        for path, number in _numbers(state):
            ledger.numbers.setdefault(path, []).append(number)
        for path, key, tensor in slot_tensors(state, self.script.recipes()):
            values = _array(tensor)
            if path.endswith("/average"):  # of the weight, with what is folded into it
                values = values - self.places.folded(key)
            for source, sample in self.places.sampled(key, values):
                slot = SlotKey(path, key, source, len(self.places.of(key)) > 1)
                ledger.slots.setdefault(slot, {})[moment] = sample


def as_argument(port: Port, value: NDArray[Any]) -> torch.Tensor:
    tensor: torch.Tensor = as_tensor(value).to(getattr(torch, port.dtype))
    if not port.permutation:
        return tensor
    return tensor.permute(port.permutation).clone(memory_format=torch.contiguous_format)


class _Shaker:
    """Stands in for round-off, to show how much of a difference that can explain."""

    def __init__(self, share: float) -> None:
        self._share, self._generator = share, torch.Generator().manual_seed(0)

    def shaken(self, tensor: torch.Tensor, port: Port | None = None) -> torch.Tensor:
        if not (self._share and tensor.is_floating_point()):
            return tensor
        moved = tensor * (1 + self._share * self._noise(tensor))
        # Labels and masks are tested for these values, and may not leave [0, 1].
        return moved.where(tensor.abs() != 1, tensor) if port else moved

    def blur_gradients(self, optimizer: Any, *_: Any) -> None:
        """A gradient that cancels out may come to exactly zero in one library alone."""
        held = (p.grad for group in optimizer.param_groups for p in group["params"])
        gradients = [g for g in held if g is not None and g.numel() and not g.is_sparse]
        sizes = [float(gradient.abs().max()) for gradient in gradients]
        for gradient, size in zip(gradients, sizes):
            if size < NEGLIGIBLE_GRADIENT * max(sizes):
                gradient.add_(self._share * max(sizes) * self._noise(gradient).sign())

    def _noise(self, like: torch.Tensor) -> torch.Tensor:
        return torch.empty(like.shape).normal_(generator=self._generator).to(like.dtype)


def _numbers(state: Any, path: str = "") -> Iterator[tuple[str, float]]:
    if isinstance(state, Mapping):
        for name, inner in state.items():
            yield from _numbers(inner, f"{path}/{name}")
    elif isinstance(state, int | float) or getattr(state, "shape", None) in ((), (1,)):
        yield path, float(state)


def _optimizers(trainer: Any) -> list[torch.optim.Optimizer]:
    held = vars(trainer).values()
    return [each for each in held if isinstance(each, torch.optim.Optimizer)]


def _float_tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    """Views that share the module's memory, with each tied weight once."""
    named = (*module.named_parameters(), *module.named_buffers())
    return {key: each.detach() for key, each in named if each.is_floating_point()}


def _array(tensor: torch.Tensor) -> NDArray[Any]:
    tensor = tensor.detach().to_dense()
    return (tensor.float() if tensor.element_size() < 4 else tensor).numpy()


@contextlib.contextmanager
def _watching_statistics(module: nn.Module) -> Iterator[dict[str, NDArray[Any]]]:
    """Measure the two known differences in how a batch norm's statistics move.

    PyTorch scales a batch's variance by n/(n-1), and only some of TensorFlow's layers do.
    Where a layer runs several times in a step, TensorFlow's updates race.
    """
    leeway: dict[str, NDArray[Any]] = {}
    moved: dict[str, torch.Tensor] = {}

    def note(path: str, layer: Any, x: torch.Tensor) -> None:
        rows = x.detach().transpose(0, 1).flatten(1)
        variance, mean = torch.var_mean(rows, dim=1, correction=0)
        bessel = variance / max(rows.shape[1] - 1, 1)
        for name, value in (("running_mean", mean), ("running_var", variance)):
            key = f"{path}.{name}".lstrip(".")
            change = layer.momentum * (value - getattr(layer, name)).abs()
            allowed = layer.momentum * bessel * (name == "running_var")
            if key in moved:
                allowed = allowed + layer.momentum * (moved[key] + change)
            moved[key] = moved.get(key, 0) + change
            leeway[key] = leeway.get(key, 0) + _array(allowed)

    def watch(path: str, layer: Any) -> Any:
        return layer.register_forward_pre_hook(
            lambda _, given: note(path, layer, given[0]) if layer.training else None
        )

    with contextlib.ExitStack() as hooks:
        for path, layer in module.named_modules():
            is_norm = isinstance(layer, nn.modules.batchnorm._BatchNorm)
            if is_norm and layer.running_var is not None and layer.momentum is not None:
                hooks.enter_context(watch(path, layer))
        yield leeway
