"""PyTorch's side of a comparison."""

from __future__ import annotations

import contextlib
import copy
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from tf2torch.contracts.record import Port, Record
from tf2torch.contracts.verification import WrongInterface
from tf2torch.verification.draws import Draws
from tf2torch.verification.dropout import FED_RATE
from tf2torch.verification.generated import Script, as_tensor
from tf2torch.verification.measure import Observed, observe
from tf2torch.verification.module_draws import module_draws
from tf2torch.verification.observations import (
    Cotangents,
    Inputs,
    Key,
    Observations,
    Trial,
)

DROPOUTS = nn.modules.dropout._DropoutNd
BATCH_NORMS = nn.modules.batchnorm._BatchNorm


def with_fed_rates(module: nn.Module, record: Record) -> nn.Module:
    """The module as built by a user who gives it a rate for each rate placeholder."""
    parameters = inspect.signature(type(module)).parameters.values()
    rates = {p.name: FED_RATE for p in parameters if isinstance(p.default, float)}
    if not (rates and record.dropout_feeds):
        return module
    dropping = type(module)(**rates)
    dropping.load_state_dict(module.state_dict())
    return dropping


def dropout_rates(module: nn.Module) -> set[float]:
    return {layer.p for layer in module.modules() if isinstance(layer, DROPOUTS)} - {0}


class Candidate:
    """The generated module, with the random numbers that TensorFlow gets."""

    def __init__(
        self,
        module: nn.Module,
        script: Script,
        draws: Draws,
        scales: bool,
        check_time: Callable[[], None],
    ) -> None:
        self._module, self._script, self._record = module, script, script.record
        self._draws, self._scales = draws, scales
        self._check_time = check_time  # which raises, and is called after each layer
        self._generator = torch.Generator().manual_seed(0)
        self._running: list[str] = []  # the layers that have been entered

    def run(
        self,
        trial: Trial,
        cotangents: Cotangents | None = None,
        jitter: float = 0,
    ) -> Observations:
        """With `jitter`, every input and weight is first moved by about that share."""
        changes = trial.training or self._record.state or jitter or cotangents
        module = copy.deepcopy(self._module) if changes else self._module
        module.train(trial.training)
        calls = [self._arguments(inputs) for inputs in trial.calls]
        if jitter:
            self._shake(
                [*module.parameters(), *module.buffers(), *chain(*calls)], jitter
            )
        seen = Observations()
        before = {name: each.clone() for name, each in module.named_buffers()}
        # The same seed each time, or a stray draw would pass for round-off.
        noise = torch.default_generator.manual_seed(0).get_state()
        for call, arguments in enumerate(calls):
            differentiate = cotangents is not None and call == 0
            with torch.set_grad_enabled(differentiate):
                results = self._call(module, arguments, seen, call)
            if cotangents is not None and differentiate:
                self._add_gradients(module, results, cotangents, seen)
        seen.unshared = not torch.equal(noise, torch.get_rng_state())
        _add_statistics(module, before, seen)
        return seen

    def _shake(self, tensors: list[torch.Tensor], share: float) -> None:
        for tensor in tensors:
            if tensor.is_floating_point() or tensor.is_complex():
                noise = torch.empty_like(tensor).normal_(generator=self._generator)
                if tensor.is_floating_point():  # a whole number may be an id or a size
                    noise *= tensor != tensor.round()
                tensor.data = tensor.data * (1 + share * noise)

    def _call(
        self,
        module: nn.Module,
        arguments: list[torch.Tensor],
        seen: Observations,
        call: int,
    ) -> list[torch.Tensor]:
        versions = [each._version for each in arguments]
        with (
            self._watching(module, seen, call),
            module_draws(self._draws, self._scales, self._running) as drawn,
        ):
            results = self._results(module(*arguments))
        for port, result in zip(self._record.outputs, results):
            key = Key("output", port.name, port.tensor, call)
            seen.values[key] = _observed(result, port.permutation)
        if call == 0:
            features = self._script.features
            taken = features.arguments if features else self._record.inputs
            ports = zip(taken, arguments, versions)
            seen.overwritten = [p.name for p, x, old in ports if x._version != old]
            seen.drawn = drawn
        return results

    def _arguments(self, inputs: Inputs) -> list[torch.Tensor]:
        if features := self._script.features:
            return [each.clone() for each in features(inputs).values()]
        return [
            _as_port(port, value) for port, value in zip(self._record.inputs, inputs)
        ]

    def _results(self, returned: Any) -> list[torch.Tensor]:
        results = list(returned) if isinstance(returned, tuple) else [returned]
        if len(results) != len(self._record.outputs):
            raise WrongInterface(
                f"the module returns {len(results)} values, not {len(self._record.outputs)}"
            )
        if odd := [each for each in results if not isinstance(each, torch.Tensor)]:
            raise WrongInterface(
                f"the module returns a {type(odd[0]).__name__}, not a tensor"
            )
        return results

    @contextlib.contextmanager
    def _watching(
        self, module: nn.Module, seen: Observations, call: int
    ) -> Iterator[None]:
        """Record each layer's result, where it ran as often as the script lists it."""
        rows = defaultdict(list)
        for layer in self._script.layers:
            rows[layer.path].append(layer)
        results: dict[str, list[Observed | None]] = defaultdict(list)

        def watch(path: str, layer: nn.Module) -> Any:
            def hook(_: nn.Module, arguments: Any, result: Any) -> None:
                self._check_time()
                index = len(results[path])
                result = result[0] if isinstance(result, tuple) else result
                listed = index < len(rows[path]) and isinstance(result, torch.Tensor)
                row = rows[path][index] if listed else None
                results[path].append(
                    _observed(result, row.permutation, thin=True)
                    if row and row.tensor
                    else None
                )

            return layer.register_forward_hook(hook)

        with contextlib.ExitStack() as hooks:
            for path, layer in module.named_modules():
                if self._draws.ops:
                    hooks.enter_context(_tracking(path, layer, self._running))
                if path in rows:
                    hooks.enter_context(watch(path, layer))
                if isinstance(layer, BATCH_NORMS) and layer.training:
                    hooks.enter_context(_watch_variance(path, layer, seen))
            yield
        for path, found in results.items():
            for row, result in zip(rows[path], found):
                if result is not None and row.tensor and len(found) == len(rows[path]):
                    seen.values[Key("layer", path, row.tensor, call)] = result

    def _add_gradients(
        self,
        module: nn.Module,
        results: list[torch.Tensor],
        cotangents: Cotangents,
        seen: Observations,
    ) -> None:
        terms = [
            (result * _as_port(port, cotangent)).sum()
            for port, result, cotangent in zip(
                self._record.outputs, results, cotangents
            )
            if cotangent is not None and result.requires_grad
        ]
        if terms:
            torch.autograd.backward(terms)
        for name, parameter in module.named_parameters():
            gradient = (
                torch.zeros_like(parameter)
                if parameter.grad is None
                else parameter.grad
            )
            key = Key("gradient", name)
            seen.values[key] = _observed(gradient.to_dense())
            if not parameter.requires_grad:
                seen.frozen.add(name)


def _add_statistics(
    module: nn.Module, before: dict[str, torch.Tensor], seen: Observations
) -> None:
    for name, buffer in module.named_buffers():
        old = before.get(name)
        if old is not None and buffer.is_floating_point() and buffer.shape == old.shape:
            change = _observed(buffer - old)
            seen.values[Key("statistic", name)] = change
            seen.moved += [name] * bool(np.nan_to_num(change.values).any())


@contextlib.contextmanager
def _tracking(path: str, layer: nn.Module, running: list[str]) -> Iterator[None]:
    def leave(*_: Any) -> None:
        running.pop()

    with (
        layer.register_forward_pre_hook(lambda *_: running.append(path)),
        layer.register_forward_hook(leave, always_call=True),
    ):
        yield


def _watch_variance(path: str, layer: Any, seen: Observations) -> Any:
    """Note how far the running variance would move with no Bessel correction."""

    key = Key("statistic", f"{path}.running_var")

    def hook(_: nn.Module, arguments: Any) -> None:
        if layer.running_var is not None and layer.momentum is not None and arguments:
            x = arguments[0].detach()
            variance = x.transpose(0, 1).flatten(1).var(dim=1, correction=0)
            mean = x.transpose(0, 1).flatten(1).mean(dim=1)
            for name, new in (("running_mean", mean), ("running_var", variance)):
                move = layer.momentum * (new - getattr(layer, name)).abs().max()
                seen.races[f"{path}.{name}"].append(float(layer.momentum * move))
            start = seen.starts.setdefault(key, _observed(layer.running_var)).values
            so_far = seen.alternatives[key].values if key in seen.alternatives else 0
            step = _observed(variance).values - start - so_far
            seen.alternatives[key] = observe(so_far + layer.momentum * step)

    return layer.register_forward_pre_hook(hook)


def _as_port(port: Port, value: NDArray[Any]) -> torch.Tensor:
    tensor: torch.Tensor = as_tensor(value).to(getattr(torch, port.dtype))
    if not port.permutation:
        return tensor
    # With one channel, contiguous() would keep strides that select channels-last kernels.
    return tensor.permute(port.permutation).clone(memory_format=torch.contiguous_format)


def _observed(
    tensor: torch.Tensor, permutation: list[int] | None = None, thin: bool = False
) -> Observed:
    tensor = tensor.detach()
    if permutation and len(permutation) == tensor.dim():
        tensor = tensor.permute(np.argsort(permutation).tolist())
    if tensor.dtype == torch.bfloat16:
        tensor = tensor.float()
    return observe(tensor.numpy(force=True), thin)
